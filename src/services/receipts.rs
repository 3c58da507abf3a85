//! Counter-signed receipts.

use super::paging::{Page, define_list_query};
use crate::{
    auth::{Authorized, ManageEndpoints, SubmitReceipts},
    error::{Error, ErrorCode, Result},
    model::{
        attempt::StoredReceipt,
        id::{EndpointId, EventId, ReceiptId},
    },
    platform::clock::Clock,
    store::{AttemptKey, IdRange, ReceiptFilter, Store},
    write::{AcceptedReceipt, CommitQueue, Idempotency, ReceiptJob, build_attempt_not_found},
};
use postern_receiver::Receipt;
use std::sync::Arc;

define_list_query!(ReceiptQuery {
    endpoint_id: EndpointId,
    evt_id: EventId
});

pub struct ReceiptService {
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    pub commit_queue: Arc<CommitQueue>,
}

impl ReceiptService {
    pub async fn submit_receipt(
        &self,
        principal: &Authorized<SubmitReceipts>,
        receipt: Receipt,
        idempotency: Option<Idempotency<AcceptedReceipt>>,
    ) -> Result<AcceptedReceipt> {
        let (Ok(endpoint), Ok(event), Ok(attempt)) = (
            receipt.endpoint_id.parse(),
            receipt.evt_id.parse(),
            receipt.delivery_id.parse(),
        ) else {
            return Err(build_attempt_not_found());
        };
        principal
            .get_endpoint(endpoint)
            .map_err(|_| build_attempt_not_found())?;
        let job = ReceiptJob {
            tenant: principal.tenant.id,
            endpoint,
            attempt: AttemptKey { event, attempt },
            receipt,
            idempotency,
        };
        self.commit_queue.commit_receipt(job).await
    }

    pub async fn list_receipts(
        &self,
        principal: &Authorized<ManageEndpoints>,
        query: ReceiptQuery,
    ) -> Result<Page<StoredReceipt>> {
        let pager = query.create_pager(&self.clock)?;
        let filter = ReceiptFilter {
            consumer: principal.get_consumer(),
            endpoint: query.endpoint_id,
            event: query.evt_id,
        };
        let receipts = self
            .store
            .acquire_reader()
            .await?
            .list_receipts(principal.tenant.id, &filter, pager.range)
            .await?;
        Ok(pager.build_page(receipts, |receipt| receipt.id.0))
    }

    pub async fn get_receipt(
        &self,
        principal: &Authorized<ManageEndpoints>,
        id: ReceiptId,
    ) -> Result<StoredReceipt> {
        let filter = ReceiptFilter {
            consumer: principal.get_consumer(),
            ..ReceiptFilter::default()
        };
        let mut reader = self.store.acquire_reader().await?;
        let mut receipts = reader
            .list_receipts(principal.tenant.id, &filter, IdRange::from_single_id(id.0))
            .await?;
        receipts.pop().ok_or_else(|| {
            Error::not_found(ErrorCode::WebhookReceiptNotFound, format!("receipt {id}"))
        })
    }
}
