//! The URLs that endpoints have had. An attempt stores its endpoint's version, and not the URL.

use crate::{
    crypto::ValueLocation,
    model::{
        counters::ConfigVersion,
        id::{EndpointId, TenantId},
    },
    store::{
        WriteTransaction,
        error::Result,
        sql::{row, sql},
    },
};
use url::Url;

/// The URL that an endpoint has from `version` on, without credentials, query or fragment.
pub struct EndpointUrl {
    endpoint: EndpointId,
    version: ConfigVersion,
    url: String,
}

impl EndpointUrl {
    pub fn new(endpoint: EndpointId, version: ConfigVersion, url: &Url) -> Self {
        Self {
            endpoint,
            version,
            url: url.origin().ascii_serialization() + url.path(),
        }
    }
}

impl WriteTransaction {
    pub async fn insert_endpoint_urls(
        &mut self,
        tenant: TenantId,
        urls: Vec<EndpointUrl>,
    ) -> Result<()> {
        let key = self.get_data_key(tenant).await?;
        // They are encrypted, since many receivers have a secret in the path.
        let rows = urls.into_iter().map(
            |EndpointUrl {
                 endpoint,
                 version,
                 url,
             }| {
                let ciphertext = key.encrypt_text(ValueLocation::Url(endpoint, version), url);
                row![endpoint, version, tenant; ciphertext]
            },
        );
        let statement =
            sql!("INSERT INTO endpoint_urls (endpoint_id, version, tenant_id, url) {rows}");
        self.execute_statement(statement.bind_rows(rows)).await
    }
}
