//! The [`Target`] for Svix's API.

use crate::{
    api::ApiClient,
    marker::Marker,
    payload::PayloadSet,
    target::{Target, format_event_type},
    workload::WorkloadConfig,
};
use anyhow::Result;
use hyper::{Request, Uri, http::request::Builder};
use serde_json::json;
use std::io::Write;

/// How endpoints are assigned to Svix applications.
#[derive(Clone, Copy, PartialEq)]
pub enum ApplicationLayout {
    /// Svix's best case, because it decodes an application's whole endpoint list twice per message.
    PerStream,
    /// One application for all endpoints, so that Svix does the same routing as Postern.
    Shared,
}

pub struct SvixTarget {
    layout: ApplicationLayout,
    /// Indexed by stream.
    publish_uris: Vec<Uri>,
}

impl SvixTarget {
    pub fn new(layout: ApplicationLayout) -> Self {
        Self {
            layout,
            publish_uris: Vec::new(),
        }
    }
}

impl Target for SvixTarget {
    async fn create_subscriptions(
        &mut self,
        api: &ApiClient,
        urls_by_stream: &[Vec<String>],
    ) -> Result<()> {
        let mut application_path = String::new();
        for (stream_index, urls) in urls_by_stream.iter().enumerate() {
            let event_type = format_event_type(stream_index);
            let definition = json!({ "name": event_type, "description": "" });
            api.post_json("/api/v1/event-type", definition).await?;
            if stream_index == 0 || self.layout == ApplicationLayout::PerStream {
                let application = json!({ "name": event_type });
                let application_id = api.create_resource("/api/v1/app", application).await?;
                application_path = format!("/api/v1/app/{application_id}");
            }
            for url in urls {
                let endpoint = json!({ "url": url, "filterTypes": [event_type] });
                api.post_json(&format!("{application_path}/endpoint"), endpoint)
                    .await?;
            }
            let publish_uri = format!("{application_path}/msg?with_content=false").parse()?;
            self.publish_uris.push(publish_uri);
        }
        Ok(())
    }

    fn build_publish_request(
        &self,
        workload: &WorkloadConfig,
        marker: Marker,
        payloads: &PayloadSet,
        body: &mut Vec<u8>,
    ) -> Builder {
        let stream_index = workload.get_stream_index(marker.sequence);
        write!(
            body,
            r#"{{"eventType":"bench.e{stream_index}.created","payload":"#
        )
        .expect("writing to a Vec cannot fail");
        payloads.write_payload(marker, body);
        body.push(b'}');
        Request::post(self.publish_uris[stream_index].clone())
    }
}
