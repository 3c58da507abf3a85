//! Lists messages by type, consumer, status and `sourceId`.

use super::{candidates::CandidateReader, index_view::IndexView};
use crate::{
    auth::{Authorized, ReadTenant},
    error::Result,
    model::{
        deduplication::SourceIdTarget,
        id::{MessageId, TenantId},
        message::Message,
        message_status::MessageStatus,
        search::Term,
        time::Time,
    },
    services::{
        messages::{MessageService, MessageView},
        paging::{Page, define_list_query},
    },
    store::{IdRange, ListedMessage, MessageFilter, ReadConnection, to_consumer_term},
};
use postern_json::glob;
use std::cmp::Reverse;

/// How many messages one query loads, once a filter has rejected some.
const BATCH_SIZE: usize = 256;

define_list_query!(MessageQuery {
    /// A type, or a pattern in which `*` matches any text.
    #[serde(rename = "type")]
    event_type: String,
    /// A name in the message's `consumers`.
    consumer: String,
    status: MessageStatus,
    /// The `sourceId` as it was published, a provider's id, or the envelope's `source_id`.
    source_id: String,
});

impl MessageQuery {
    fn to_store_filter(&self) -> MessageFilter<'_> {
        MessageFilter {
            type_pattern: self.event_type.as_deref(),
            status: self.status,
        }
    }

    /// The conditions that SQL cannot check exactly.
    fn matches_message(&self, message: &Message) -> bool {
        let consumers = message.details.consumers.as_deref().unwrap_or_default();
        (self.event_type.as_ref()).is_none_or(|pattern| glob(pattern, &message.event_type))
            && (self.consumer.as_ref()).is_none_or(|name| consumers.contains(name))
    }
}

/// Collects the first `range.limit` matching messages.
struct MessageSearch<'a> {
    tenant: TenantId,
    query: &'a MessageQuery,
    range: IdRange,
    rows: Vec<ListedMessage>,
}

impl MessageService {
    pub async fn list_messages(
        &self,
        principal: &Authorized<ReadTenant>,
        query: MessageQuery,
    ) -> Result<Page<MessageView>> {
        let pager = query.create_pager(&self.clock)?;
        let mut search = MessageSearch {
            tenant: principal.tenant.id,
            query: &query,
            range: pager.range,
            rows: Vec::new(),
        };
        let reader = &mut self.store.acquire_reader().await?;
        if let Some(source_id) = &query.source_id {
            search.read_by_source_id(reader, source_id).await?;
        } else if query.event_type.is_some() || query.consumer.is_some() || query.status.is_some() {
            let index = IndexView::open_snapshot(reader, search.tenant).await?;
            let last_indexed = MessageId::last_at(Time(index.indexed_through));
            search.scan_from(reader, last_indexed.0 + 1).await?;
            search.read_indexed(reader, &index).await?;
        } else {
            search.scan_from(reader, 0).await?;
        }
        let page = pager.build_page(search.rows, |row| row.message.id.0);
        Ok(page.map_items(MessageView::from))
    }
}

impl MessageSearch<'_> {
    fn count_missing_rows(&self) -> usize {
        self.range.limit - self.rows.len()
    }

    /// `rows` have passed the store's filter, and are older than those before.
    fn add_rows(&mut self, mut rows: Vec<ListedMessage>) {
        rows.retain(|row| self.query.matches_message(&row.message));
        rows.sort_by_key(|row| Reverse(row.message.id));
        rows.truncate(self.count_missing_rows());
        self.rows.append(&mut rows);
    }

    /// Reads every message down to the id `low`, until the page is full.
    async fn scan_from(&mut self, reader: &mut ReadConnection, low: u128) -> Result<()> {
        let mut range = IdRange {
            low: self.range.low.max(low),
            ..self.range
        };
        while self.count_missing_rows() > 0 && range.low <= range.high {
            let filter = self.query.to_store_filter();
            let rows = reader.list_messages(self.tenant, &filter, range).await?;
            let last_id = rows.get(range.limit - 1).map(|row| row.message.id);
            self.add_rows(rows);
            let Some(MessageId(last_id)) = last_id else {
                break;
            };
            range.high = last_id.saturating_sub(1);
            range.limit = BATCH_SIZE;
        }
        Ok(())
    }

    /// Checks `ids`, the newest first, until the page is full.
    async fn read_candidates(
        &mut self,
        reader: &mut ReadConnection,
        mut ids: Vec<MessageId>,
    ) -> Result<()> {
        ids.retain(|id| (self.range.low..=self.range.high).contains(&id.0));
        ids.sort_by_key(|id| Reverse(*id));
        ids.dedup();
        for batch in ids.chunks(BATCH_SIZE) {
            if self.count_missing_rows() == 0 {
                break;
            }
            let filter = self.query.to_store_filter();
            let rows = reader.get_listed_messages(self.tenant, &filter, batch);
            self.add_rows(rows.await?);
        }
        Ok(())
    }

    async fn read_by_source_id(&mut self, reader: &mut ReadConnection, text: &str) -> Result<()> {
        let mut ids = reader.find_messages_by_fact(self.tenant, text).await?;
        match SourceIdTarget::from_source_id(text) {
            SourceIdTarget::Key(key) => {
                let found = reader.find_messages_by_key(&[(self.tenant, &key)]).await?;
                ids.extend(found.into_keys());
            }
            SourceIdTarget::Message(id) => ids.push(id),
        }
        self.read_candidates(reader, ids).await
    }

    async fn read_indexed(&mut self, reader: &mut ReadConnection, index: &IndexView) -> Result<()> {
        if self.count_missing_rows() == 0 {
            return Ok(());
        }
        let mut clauses = Vec::new();
        let mut last_key = index.indexed_through;
        if let Some(pattern) = &self.query.event_type {
            let mut types = reader.list_indexed_types(self.tenant, pattern).await?;
            types.retain(|indexed| glob(pattern, &indexed.name));
            last_key = (types.iter().map(|indexed| indexed.last_key).max()).unwrap_or(0);
            let terms = (types.iter()).map(|indexed| Term::from_message_type(&indexed.name));
            clauses.push(terms.collect());
        }
        if let Some(consumer) = &self.query.consumer {
            let data_key = reader.get_data_key(self.tenant).await?;
            clauses.push(vec![to_consumer_term(&data_key, consumer)]);
        }
        if let Some(status) = self.query.status {
            clauses.push(vec![Term::from_message_status(status)]);
        }
        // A message's type never changes. A retraction that is admitted late inherits consumers.
        let stale_keys = if self.query.status.is_some() || self.query.consumer.is_some() {
            index.list_stale_keys(reader).await?
        } else {
            Vec::new()
        };
        let range = IdRange {
            high: self.range.high.min(MessageId::last_at(Time(last_key)).0),
            ..self.range
        };
        let mut candidates = CandidateReader::new(self.tenant, clauses, stale_keys, range);
        while let Some(keys) = (candidates.read_batch(reader, self.count_missing_rows())).await? {
            let ids = reader.resolve_message_keys(self.tenant, &keys).await?;
            self.read_candidates(reader, ids).await?;
        }
        Ok(())
    }
}
