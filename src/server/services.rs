//! Gives each service its dependencies.

use super::Components;
use crate::{
    http::{App, BodyReader, RequestThreads, Services},
    ingest::SourceReceiver,
    services::{
        attempts::AttemptService, audit::AuditService, catalogue::CatalogueService,
        chains::ChainService, custody::CustodyService, endpoints::EndpointService,
        erasures::ErasureService, events::EventService, keys::KeyService, messages::MessageService,
        node_status::NodeStatusService, overview::OverviewService, plugins::PluginService,
        receipts::ReceiptService, replay::ReplayService, response_budget::ResponseBudget,
        sessions::SessionService, sources::SourceService, tenants::TenantService,
    },
    write::StoredResults,
};
use metrics_exporter_prometheus::PrometheusHandle;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// `Service { a, b, c: value }` with each bare field cloned from the variable of that name.
macro_rules! with_clones {
    ($service:ident { $($shared:ident),* $(; $($field:ident: $value:expr),+)? }) => {
        $service { $($shared: $shared.clone(),)* $($($field: $value),+)? }
    };
}
pub(super) use with_clones;

impl Components {
    /// `stop` is cancelled when shutdown begins, and `shutdown` when it must end.
    pub(super) fn build_app(
        &self,
        metrics: PrometheusHandle,
        stop: CancellationToken,
        shutdown: CancellationToken,
    ) -> App {
        let Self {
            store,
            clock,
            keyring,
            config,
            ..
        } = self;
        let response_budget = Arc::default();
        App {
            services: self.build_services(&response_budget, metrics, stop),
            authenticator: self.authenticator.clone(),
            stored_results: with_clones!(StoredResults {
                store,
                clock,
                keyring
            }),
            response_budget,
            bodies: BodyReader::new(config.data_dir.clone()),
            threads: RequestThreads::new(shutdown),
            is_public_url_https: config.get_public_url().starts_with("https:"),
        }
    }

    #[expect(clippy::too_many_lines, reason = "one struct literal, with no logic")]
    pub(super) fn build_services(
        &self,
        response_budget: &Arc<ResponseBudget>,
        metrics: PrometheusHandle,
        stop: CancellationToken,
    ) -> Services {
        let Self {
            store,
            clock,
            keyring,
            signer,
            egress,
            sandbox,
            admin_key,
            authenticator,
            shaper,
            registry,
            transactions,
            commit_queue,
            ingest,
            refusals,
            jobs,
            erasure_runner,
            ..
        } = self;
        let public_url = self.config.get_public_url();
        Services {
            attempts: with_clones!(AttemptService { store, clock }),
            audit: with_clones!(AuditService {
                store,
                clock,
                keyring
            }),
            catalogue: with_clones!(CatalogueService {
                store,
                transactions,
                shaper,
                response_budget
            }),
            chains: with_clones!(ChainService {
                store,
                transactions,
                shaper
            }),
            custody: with_clones!(CustodyService {
                store,
                keyring,
                signer
            }),
            endpoints: with_clones!(EndpointService {
                store,
                clock,
                keyring,
                transactions,
                shaper,
                egress,
                jobs
            }),
            erasures: with_clones!(ErasureService {
                store,
                clock,
                transactions,
                erasure_runner
            }),
            events: with_clones!(EventService {
                store,
                clock,
                keyring,
                transactions,
                shaper,
                response_budget
            }),
            ingest: ingest.clone(),
            keys: with_clones!(KeyService {
                store,
                clock,
                transactions,
                admin_key,
                public_url
            }),
            messages: with_clones!(MessageService {
                store,
                clock,
                transactions,
                response_budget
            }),
            node_status: with_clones!(NodeStatusService {
                store,
                clock,
                registry,
                commit_queue,
                metrics,
                stop
            }),
            overview: with_clones!(OverviewService { store, clock }),
            plugins: with_clones!(PluginService {
                clock,
                transactions,
                sandbox
            }),
            receipts: with_clones!(ReceiptService {
                store,
                clock,
                commit_queue
            }),
            replay: with_clones!(ReplayService {
                store,
                clock,
                transactions,
                jobs
            }),
            sessions: with_clones!(SessionService {
                store,
                clock,
                keyring,
                authenticator
            }),
            source_receiver: with_clones!(SourceReceiver {
                ingest,
                clock,
                refusals,
                public_url
            }),
            sources: with_clones!(SourceService {
                store,
                clock,
                keyring,
                transactions,
                shaper,
                refusals,
                public_url
            }),
            tenants: with_clones!(TenantService {
                store,
                clock,
                transactions,
                jobs
            }),
        }
    }
}
