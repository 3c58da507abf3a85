//! Verifies third parties' webhooks with their source's plugin, and stores them as messages.

mod conversion;

use super::{IngestService, RefusalCounter};
use crate::{
    config_cache::TenantSnapshot,
    error::{Error, ErrorCode, Result},
    model::{
        id::SourceId, outcome::DeliveryOutcome, plugin::World, plugin_config::PluginConfig,
        source::Source,
    },
    platform::clock::Clock,
    sandbox::{AcceptedWebhook, SourceInput, SourceReply, SourceVerdict},
    shaping::{PluginCall, PluginResult, PreparedMessage},
    write::{PublishJob, Published},
};
use bytes::Bytes;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// After this the message's events are stored as dead letters, which recovery repairs.
const FAMILY_WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// What a source's plugin sees of a request.
#[derive(Clone)]
pub struct ProviderRequest {
    pub method: String,
    /// Some providers sign the URL.
    pub has_trailing_slash: bool,
    pub query: Option<String>,
    pub headers: Vec<(String, String)>,
    /// As it arrived.
    pub body: Bytes,
    /// Present if `body` is gzip.
    pub decoded_body: Option<Bytes>,
}

pub enum SourceOutcome {
    /// The plugin specified the response. A message may have been stored.
    Reply(SourceReply),
    /// The provider was checking that the URL exists.
    UrlCheck,
    Stored(Published),
}

pub struct SourceReceiver {
    pub ingest: Arc<IngestService>,
    pub clock: Arc<Clock>,
    pub refusals: Arc<RefusalCounter>,
    pub public_url: String,
}

fn build_source_not_found() -> Error {
    Error::new(
        ErrorCode::SourceNotFound,
        "there is no such source: check the URL",
    )
}

fn get_enabled_source(tenant: &TenantSnapshot, id: SourceId) -> Result<&Arc<Source>> {
    let source = tenant.sources.get(&id).ok_or_else(build_source_not_found)?;
    if source.settings.disabled {
        return Err(Error::new(
            ErrorCode::SourceDisabled,
            "this source is disabled",
        ));
    }
    Ok(source)
}

impl SourceReceiver {
    /// Looks up a source before its request's body is read.
    pub async fn find_source(&self, id: &str) -> Result<(Arc<TenantSnapshot>, Arc<Source>)> {
        let IngestService { store, tenants, .. } = &*self.ingest;
        let id = id.parse().map_err(|_| build_source_not_found())?;
        if let Some(tenant) = tenants.get_cached_by_source(id)
            && let Ok(source) = get_enabled_source(&tenant, id).cloned()
        {
            return Ok((tenant, source));
        }
        let tenant = store
            .acquire_reader()
            .await?
            .find_source_tenant(id)
            .await?
            .ok_or_else(build_source_not_found)?;
        let tenant = tenants
            .find_latest(tenant)
            .await?
            .ok_or_else(build_source_not_found)?;
        match get_enabled_source(&tenant, id).cloned() {
            Ok(source) => Ok((tenant, source)),
            Err(error) => {
                self.refusals.record_refusal(id, &error.detail);
                Err(error)
            }
        }
    }

    pub async fn receive_webhook(
        &self,
        mut tenant: Arc<TenantSnapshot>,
        id: SourceId,
        request: &ProviderRequest,
    ) -> Result<SourceOutcome> {
        let mut verdict = self.verify_request(&tenant, id, request).await?;
        if self.ingest.store.is_shared() && matches!(verdict, SourceVerdict::Refuse(_)) {
            // Another node may just have added the secret.
            let latest = self.ingest.tenants.get_latest(tenant.id).await?;
            if latest.version != tenant.version {
                tenant = latest;
                verdict = self.verify_request(&tenant, id, request).await?;
            }
        }
        match verdict {
            SourceVerdict::Accept(webhook) => {
                let published = self.store_webhook(tenant, id, request, &webhook).await?;
                Ok(webhook
                    .reply
                    .map_or(SourceOutcome::Stored(published), SourceOutcome::Reply))
            }
            SourceVerdict::Handshake(reply) => Ok(SourceOutcome::Reply(reply)),
            SourceVerdict::Refuse(reason)
                if self.is_url_check(&tenant, id, request, &reason).await =>
            {
                Ok(SourceOutcome::UrlCheck)
            }
            SourceVerdict::Refuse(reason) => Err(self.refuse_request(id, reason)),
        }
    }

    /// `webhook` is what the plugin of `tenant` made of `request`.
    async fn store_webhook(
        &self,
        tenant: Arc<TenantSnapshot>,
        id: SourceId,
        request: &ProviderRequest,
        webhook: &AcceptedWebhook,
    ) -> Result<Published> {
        let verified_version = tenant.version;
        let prepare_job = |tenant: Arc<TenantSnapshot>| async move {
            // The secret may have been removed, or the plugin replaced, since the request was
            // verified.
            if tenant.version != verified_version {
                match self.verify_request(&tenant, id, request).await? {
                    SourceVerdict::Refuse(reason) => return Err(self.refuse_request(id, reason)),
                    SourceVerdict::Accept(webhook) => {
                        return self.prepare_job(tenant, id, request, &webhook).await;
                    }
                    SourceVerdict::Handshake(_) => {}
                }
            }
            self.prepare_job(tenant, id, request, webhook).await
        };
        let mut results = self
            .ingest
            .commit_with_restarts(tenant, prepare_job)
            .await?;
        metrics::counter!("postern_messages_total", "origin" => "source").increment(1);
        Ok(results.remove(0))
    }

    async fn prepare_job(
        &self,
        tenant: Arc<TenantSnapshot>,
        id: SourceId,
        request: &ProviderRequest,
        webhook: &AcceptedWebhook,
    ) -> Result<PublishJob> {
        let mut prepared =
            conversion::route_webhook(&tenant, get_enabled_source(&tenant, id)?, request, webhook);
        // The message is authentic, so it is stored whatever its family does.
        prepared.failure = self.admit_with_retries(&tenant, &mut prepared).await?;
        prepared.compress_content();
        Ok(PublishJob {
            tenant,
            messages: vec![prepared],
            is_batch: false,
            idempotency: None,
        })
    }

    /// Runs the message's family, and returns its failure. It waits for a busy one, since some
    /// providers never retry.
    async fn admit_with_retries(
        &self,
        tenant: &TenantSnapshot,
        prepared: &mut PreparedMessage,
    ) -> Result<Option<DeliveryOutcome>> {
        let started_at = Instant::now();
        loop {
            match self
                .ingest
                .shaper
                .admit_message(tenant, prepared, None)
                .await
            {
                Ok(admitted) => return Ok(admitted.err().map(|failure| failure.outcome)),
                Err(error) if error.code != ErrorCode::PluginBusy => return Err(error),
                Err(error) if started_at.elapsed() >= FAMILY_WAIT_TIMEOUT => {
                    return Ok(Some(DeliveryOutcome::from_plugin_failure(&error.detail)));
                }
                Err(_) => {}
            }
        }
    }

    /// Whether a refused request is a HEAD or GET with no query, body or signature. Only the plugin
    /// knows its signature headers, so it is asked whether the headers made a difference.
    async fn is_url_check(
        &self,
        tenant: &TenantSnapshot,
        id: SourceId,
        request: &ProviderRequest,
        reason: &str,
    ) -> bool {
        let has_data = !request.body.is_empty()
            || request
                .query
                .as_ref()
                .is_some_and(|query| !query.is_empty());
        if has_data || !matches!(&*request.method, "GET" | "HEAD") {
            return false;
        }
        let without_headers = ProviderRequest {
            headers: Vec::new(),
            ..request.clone()
        };
        let verdict = self.verify_request(tenant, id, &without_headers).await;
        matches!(verdict, Ok(SourceVerdict::Refuse(other_reason)) if other_reason == reason)
    }

    fn refuse_request(&self, id: SourceId, reason: String) -> Error {
        self.refusals.record_refusal(id, &reason);
        Error::new(ErrorCode::SignatureInvalid, reason)
    }

    /// A gzip body is given to the plugin decoded and, if that fails, as it arrived: a plugin may
    /// hash or decode it itself.
    async fn verify_request(
        &self,
        tenant: &TenantSnapshot,
        id: SourceId,
        request: &ProviderRequest,
    ) -> Result<SourceVerdict> {
        let source = get_enabled_source(tenant, id)?;
        let input = self.build_input(source, request);
        let mut decoded_refusal = None;
        if let Some(decoded_body) = request.decoded_body.clone() {
            let mut decoded = SourceInput {
                body: decoded_body,
                compressed_body: Some(request.body.clone()),
                ..input.clone()
            };
            decoded
                .headers
                .retain(|(name, _)| name != "content-encoding");
            match self.run_source_plugin(tenant, source, decoded).await? {
                Ok(refusal @ SourceVerdict::Refuse(_)) => decoded_refusal = Some(refusal),
                Ok(verdict) => return Ok(verdict),
                Err(_) => {}
            }
        }
        match (
            self.run_source_plugin(tenant, source, input).await?,
            decoded_refusal,
        ) {
            (Ok(SourceVerdict::Refuse(_)) | Err(_), Some(refusal)) => Ok(refusal),
            (Ok(verdict), _) => Ok(verdict),
            (Err(failure), None) => {
                // The sender is not authenticated, so the plugin's message and log go to the
                // source's owner only.
                self.refusals
                    .record_refusal(id, &failure.outcome.snippet.unwrap_or_default());
                let detail = "this source's plugin failed, so nothing was stored: send the \
                    request again later";
                Err(Error::new(ErrorCode::PluginFailed, detail))
            }
        }
    }

    fn build_input(&self, source: &Source, request: &ProviderRequest) -> SourceInput {
        let query = request
            .query
            .as_ref()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let slash = if request.has_trailing_slash { "/" } else { "" };
        SourceInput {
            method: request.method.clone(),
            url: format!("{}{slash}{query}", source.build_url(&self.public_url)),
            headers: request.headers.clone(),
            body: request.body.clone(),
            compressed_body: None,
            now: self.clock.read_wall_time().to_unix_seconds().unsigned_abs(),
            config: PluginConfig::to_text(source.settings.config.as_ref()),
            secrets: source.settings.secrets.clone(),
        }
    }

    async fn run_source_plugin(
        &self,
        tenant: &TenantSnapshot,
        source: &Source,
        input: SourceInput,
    ) -> PluginResult<SourceVerdict> {
        let body_bytes = input.body.len() + input.compressed_body.as_ref().map_or(0, Bytes::len);
        let call = PluginCall {
            reference: &source.settings.plugin,
            world: World::Source,
            cost_bytes: body_bytes * (1 + input.secrets.len()) + input.config.len(),
        };
        let result = self
            .ingest
            .shaper
            .run_plugin(tenant, call, move |session| session.receive_request(&input))
            .await?;
        Ok(result.map(|output| output.value))
    }
}
