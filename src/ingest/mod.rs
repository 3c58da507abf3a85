//! From a submitted message to its commit: routing, validation and shaping, all before any lock is
//! taken. Nothing here needs an HTTP request.
//!
//! Then `write::group` commits the [`PublishJob`], `write::recorder` creates one event for each
//! endpoint, and `delivery::WorkerRegistry` notifies their workers.

mod new_message;
mod rate_limit;
mod refusals;
mod source;

pub use new_message::{BatchJson, NewMessage, NewMessageJson};
pub use rate_limit::PublishRateLimiter;
pub use refusals::RefusalCounter;
pub use source::{ProviderRequest, SourceOutcome, SourceReceiver};

use crate::{
    auth::{Authorized, Publish},
    config_cache::{TenantCache, TenantSnapshot},
    error::{Error, ErrorCode, Result},
    model::message::compute_fingerprint,
    platform::threads::run_cpu_bound,
    sandbox::PluginFailure,
    shaping::{PreparedMessage, Shaper},
    store::Store,
    write::{CommitQueue, Idempotency, PublishJob, Published, count_inherited_events},
};
use std::sync::Arc;

const MAX_EVENTS_PER_PUBLISH: usize = 100_000;
/// The maximum number of times that a publish is prepared again after a configuration change.
const MAX_RESTARTS: usize = 20;
/// A larger payload is fingerprinted here: comparing it with its duplicate would delay the group
/// commit.
const MAX_UNHASHED_PAYLOAD_BYTES: usize = 128 << 10;
const MESSAGES_PER_YIELD: usize = 16;

pub struct IngestService {
    pub store: Arc<Store>,
    pub tenants: Arc<TenantCache>,
    pub shaper: Arc<Shaper>,
    pub queue: Arc<CommitQueue>,
    pub rate_limiter: Arc<PublishRateLimiter>,
}

struct PublishCommand<'a> {
    messages: &'a [NewMessage],
    is_batch: bool,
    idempotency: Option<Arc<Idempotency<Vec<Published>>>>,
}

impl PublishCommand<'_> {
    fn locate_error(&self, error: Error, index: usize) -> Error {
        if self.is_batch {
            error.with_batch_index(index)
        } else {
            error
        }
    }
}

impl IngestService {
    /// Returns once the message is durable.
    pub async fn publish_message(
        &self,
        principal: &Authorized<Publish>,
        message: NewMessage,
        idempotency: Option<Idempotency<Published>>,
    ) -> Result<Published> {
        let idempotency = idempotency
            .map(|idempotency| idempotency.adapt_result(|results: &Vec<Published>| &results[0]));
        let command = PublishCommand {
            messages: &[message],
            is_batch: false,
            idempotency: idempotency.map(Arc::new),
        };
        Ok(self.run_command(principal, command).await?.remove(0))
    }

    /// Records all of `messages` or none. An error names the index of the message at fault.
    pub async fn publish_batch(
        &self,
        principal: &Authorized<Publish>,
        messages: &[NewMessage],
        idempotency: Option<Idempotency<Vec<Published>>>,
    ) -> Result<Vec<Published>> {
        self.run_command(
            principal,
            PublishCommand {
                messages,
                is_batch: true,
                idempotency: idempotency.map(Arc::new),
            },
        )
        .await
    }

    async fn run_command(
        &self,
        principal: &Authorized<Publish>,
        command: PublishCommand<'_>,
    ) -> Result<Vec<Published>> {
        self.rate_limiter
            .take_tokens(&principal.tenant, command.messages.len())?;
        let results = self
            .commit_with_restarts(principal.tenant.clone(), |tenant| {
                self.prepare_job(tenant, &command)
            })
            .await?;
        metrics::counter!("postern_messages_total", "origin" => "api")
            .increment(results.len() as u64);
        Ok(results)
    }

    /// Commits the job that `prepare_job` makes from a snapshot, and starts again if that snapshot
    /// proves stale.
    async fn commit_with_restarts<F>(
        &self,
        mut tenant: Arc<TenantSnapshot>,
        prepare_job: impl Fn(Arc<TenantSnapshot>) -> F,
    ) -> Result<Vec<Published>>
    where
        F: Future<Output = Result<PublishJob>>,
    {
        let mut restart_count = 0;
        loop {
            let error = match prepare_job(tenant.clone()).await {
                Ok(job) => match self.queue.commit_publish(job).await {
                    Err(error) if error.code == ErrorCode::ConfigurationChanging => error,
                    result => return result,
                },
                // Another node may just have changed the configuration that caused the rejection.
                Err(error) if self.store.is_shared() => error,
                Err(error) => return Err(error),
            };
            restart_count += 1;
            if restart_count > MAX_RESTARTS {
                return Err(error);
            }
            let latest = self.tenants.get_latest(tenant.id).await?;
            if latest.version == tenant.version {
                return Err(error);
            }
            tenant = latest;
        }
    }

    async fn prepare_job(
        &self,
        tenant: Arc<TenantSnapshot>,
        command: &PublishCommand<'_>,
    ) -> Result<PublishJob> {
        // Everything that needs no plugin comes first, so that a rejection is quick.
        let mut messages = Vec::with_capacity(command.messages.len());
        let mut event_count = 0;
        for (index, message) in command.messages.iter().enumerate() {
            let prepared = route_and_check_event_type(&tenant, message)
                .map_err(|error| command.locate_error(error, index))?;
            event_count += prepared.endpoints.len();
            check_event_count(event_count).map_err(|error| command.locate_error(error, index))?;
            messages.push(prepared);
            yield_periodically(index).await;
        }
        let mut added_bytes = 0;
        for (index, prepared) in messages.iter_mut().enumerate() {
            let source_id = command.messages[index].source_id.as_deref();
            let admitted = self
                .validate_and_admit(&tenant, prepared, source_id, &mut added_bytes)
                .await;
            admitted.map_err(|error| command.locate_error(error, index))?;
            yield_periodically(index).await;
        }
        self.check_inherited_events(&tenant, command, &messages, event_count)
            .await?;
        Ok(PublishJob {
            tenant,
            messages,
            is_batch: command.is_batch,
            idempotency: command.idempotency.clone(),
        })
    }

    /// `added_bytes` is what families have added to the command's payloads so far.
    async fn validate_and_admit(
        &self,
        tenant: &TenantSnapshot,
        prepared: &mut PreparedMessage,
        source_id: Option<&str>,
        added_bytes: &mut usize,
    ) -> Result<()> {
        let payload_bytes = prepared.payload.len();
        run_cpu_bound(
            prepared.rules.estimate_validation_cost(payload_bytes),
            || prepared.rules.validate_payload(&prepared.payload),
        )?;
        self.shaper
            .admit_message(tenant, prepared, source_id)
            .await?
            .map_err(|failure| failure.error)?;
        *added_bytes += prepared.count_added_bytes();
        PluginFailure::check_growth(*added_bytes)
            .map_err(|failure| failure.to_error(&prepared.rules.plugin))?;
        prepared.compress_content();
        let message = &mut prepared.message;
        if payload_bytes > MAX_UNHASHED_PAYLOAD_BYTES
            && message.deduplication_key.is_some()
            && message.details.fingerprint.is_none()
        {
            message.details.fingerprint = Some(run_cpu_bound(payload_bytes, || {
                compute_fingerprint(&prepared.payload)
            }));
        }
        Ok(())
    }

    /// A retraction also goes wherever its original went. That takes a query only if it could
    /// exceed the limit.
    async fn check_inherited_events(
        &self,
        tenant: &TenantSnapshot,
        command: &PublishCommand<'_>,
        messages: &[PreparedMessage],
        mut event_count: usize,
    ) -> Result<()> {
        let retraction_count = messages
            .iter()
            .filter(|prepared| !prepared.retraction_targets.is_empty())
            .count();
        if event_count + retraction_count * tenant.routes.endpoints.len() <= MAX_EVENTS_PER_PUBLISH
        {
            return Ok(());
        }
        let mut reader = self.store.acquire_reader().await?;
        let inherited_counts = count_inherited_events(&mut reader, tenant, messages).await?;
        for (index, inherited_count) in inherited_counts.into_iter().enumerate() {
            event_count += inherited_count;
            check_event_count(event_count).map_err(|error| command.locate_error(error, index))?;
        }
        Ok(())
    }
}

fn route_and_check_event_type(
    tenant: &TenantSnapshot,
    message: &NewMessage,
) -> Result<PreparedMessage> {
    let prepared = PreparedMessage::route_message(
        tenant,
        &message.event_type,
        message.details.clone(),
        message.payload.clone(),
    );
    if !prepared.rules.is_listed && !tenant.catalogue.document.events.is_empty() {
        let detail = format!(
            "the catalogue has no type `{}`: check the spelling, or add it with PUT \
             /api/v2/catalogue",
            message.event_type
        );
        return Err(Error::new(ErrorCode::EventTypeUnknown, detail));
    }
    Ok(prepared)
}

fn check_event_count(event_count: usize) -> Result<()> {
    if event_count <= MAX_EVENTS_PER_PUBLISH {
        return Ok(());
    }
    let detail = format!(
        "one publish or batch may record at most {MAX_EVENTS_PER_PUBLISH} events: \
         send fewer messages at once, or address fewer consumers"
    );
    Err(Error::new(ErrorCode::TooManyEvents, detail))
}

/// Keeps a large batch from delaying the other tasks on its thread.
async fn yield_periodically(index: usize) {
    if (index + 1).is_multiple_of(MESSAGES_PER_YIELD) {
        tokio::task::yield_now().await;
    }
}
