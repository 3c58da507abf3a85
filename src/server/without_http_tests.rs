//! Runs the core with no listener and no HTTP client.

use super::Components;
use crate::{
    auth::{Authorized, Consistency, Permission},
    config::Settings,
    connectors::{Destination, OutboundEvent},
    error::ErrorCode,
    ingest::NewMessage,
    model::{
        counters::Fence, id::EndpointId, json::MergePatch, key::KeyHash, outcome::DeliveryOutcome,
    },
    write::{CommitRequest, EventRecorder, PublishStatus, WorkerCommitJob, run_group_committers},
};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tempfile::TempDir;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

const ADMIN_KEY: &str = "an-admin-key-for-the-tests";

struct ChannelDestination(mpsc::UnboundedSender<Bytes>);

impl Destination for ChannelDestination {
    fn send_event<'a>(&'a self, event: OutboundEvent<'a>) -> BoxFuture<'a, DeliveryOutcome> {
        self.0.send(event.content.body).unwrap();
        Box::pin(async { DeliveryOutcome::from_success(None) })
    }
}

struct Fixture {
    components: Components,
    endpoint: EndpointId,
    _directory: TempDir,
}

async fn authorize_admin<P: Permission>(components: &Components) -> Authorized<P> {
    let principal = components.authenticator.authenticate_key(
        KeyHash::from_key(ADMIN_KEY),
        None,
        Consistency::Latest,
    );
    Authorized::new(principal.await.unwrap()).unwrap()
}

async fn create_fixture() -> Fixture {
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings {
        data_dir: Some(directory.path().into()),
        admin_key: Some(ADMIN_KEY.into()),
        ..Settings::default()
    };
    let components = Components::from_config(settings.resolve_config().unwrap())
        .await
        .unwrap();
    let metrics = PrometheusBuilder::new().build_recorder().handle();
    let services = components.build_services(&Arc::default(), metrics, CancellationToken::new());
    let patch = MergePatch::parse_body(br#"{"url": "https://receiver.test"}"#, None).unwrap();
    let view = services
        .endpoints
        .create_endpoint(&authorize_admin(&components).await, patch, None)
        .await
        .unwrap();
    let endpoint = json!(view)["id"].as_str().unwrap().parse().unwrap();
    Fixture {
        components,
        endpoint,
        _directory: directory,
    }
}

fn build_message(source_id: &str, payload: u32) -> NewMessage {
    NewMessage::from_json(
        &json!({"type": "order.placed", "sourceId": source_id, "payload": payload})
            .to_string()
            .into(),
    )
    .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_reaches_any_destination_once_and_in_order() {
    let Fixture {
        components,
        _directory,
        ..
    } = create_fixture().await;
    let (sender, mut bodies) = mpsc::unbounded_channel();
    let stop = CancellationToken::new();
    let mut tasks = components.spawn_tasks(Arc::new(ChannelDestination(sender)), stop.clone());

    let principal = authorize_admin(&components).await;
    let publish_message = |source_id, payload| {
        components
            .ingest
            .publish_message(&principal, build_message(source_id, payload), None)
    };
    assert_eq!(
        publish_message("a", 1).await.unwrap().status,
        PublishStatus::Accepted
    );
    assert_eq!(
        publish_message("a", 1).await.unwrap().status,
        PublishStatus::Duplicate
    );
    assert_eq!(
        publish_message("a", 2).await.err().unwrap().code,
        ErrorCode::SourceIdConflict
    );
    assert_eq!(
        publish_message("b", 3).await.unwrap().status,
        PublishStatus::Accepted
    );
    for expected in [1, 3] {
        let body = timeout(Duration::from_secs(60), bodies.recv())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(&body).unwrap()["payload"],
            expected
        );
    }
    stop.cancel();
    tasks.shard_owner.await.unwrap();
    tasks.long_running.shutdown().await;
    assert!(bodies.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_leases_in_one_group_the_newer_gets_the_event() {
    for fences in [[1, 2], [2, 1]] {
        let Fixture {
            components,
            endpoint,
            _directory,
        } = create_fixture().await;
        let tenant = authorize_admin::<crate::auth::Publish>(&components)
            .await
            .tenant
            .clone();
        let mut transaction = components
            .transactions
            .begin_transaction(tenant.id)
            .await
            .unwrap();
        let event = EventRecorder::new(&mut transaction, &tenant)
            .record_test_event(endpoint)
            .await
            .unwrap()
            .event;
        transaction.commit_and_notify().await.unwrap();

        // Both jobs are waiting before the committer starts, so they share a group.
        let replies = fences.map(|fence| {
            components
                .commit_queue
                .submit_worker_job(Arc::new(WorkerCommitJob {
                    tenant: tenant.clone(),
                    endpoint: tenant.routes.get_endpoint(endpoint).unwrap().clone(),
                    fence: Fence(fence),
                    request: CommitRequest {
                        claims: vec![event.id],
                        ..CommitRequest::default()
                    },
                }))
        });
        let committers = tokio::spawn(run_group_committers(
            components.commit_queue.clone(),
            components.transactions.clone(),
        ));
        for (fence, mut reply) in fences.into_iter().zip(replies) {
            assert_eq!(
                reply.receive_reply().await.unwrap().claimed.len(),
                usize::from(fence == 2)
            );
        }
        committers.abort();
    }
}
