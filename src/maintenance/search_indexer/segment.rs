//! Reads one segment's messages, events and attempts, and turns them into postings.

use crate::{
    error::Result,
    model::{
        id::TenantId,
        message::TEST_TYPE,
        message_status::MessageStatus,
        search::{PostingBuilder, Segment, Term, to_sort_key},
    },
    store::{IndexUpdate, IndexableMessage, ReadConnection, to_consumer_term},
};

/// A message can have megabytes of consumers.
const MESSAGES_PER_QUERY: usize = 128;
/// A new segment ends early once its messages have this many postings.
const MAX_MESSAGE_POSTINGS: usize = 1 << 18;

pub struct SegmentBuilder {
    tenant: TenantId,
    segment: Segment,
    /// Ascending, and without their consumers.
    messages: Vec<IndexableMessage>,
    postings: PostingBuilder,
}

impl SegmentBuilder {
    pub fn new(tenant: TenantId, segment: Segment) -> Self {
        Self {
            tenant,
            segment,
            messages: Vec::new(),
            postings: PostingBuilder::default(),
        }
    }

    /// For a segment that starts at the watermark, which it advances.
    pub async fn append_segment(
        mut self,
        reader: &mut ReadConnection,
        update: &mut IndexUpdate,
    ) -> Result<()> {
        self.read_messages(reader, MAX_MESSAGE_POSTINGS).await?;
        update.state.indexed_through = self.segment.last_key;
        for message in &self.messages {
            let type_and_version = (message.event_type.clone(), message.version);
            update.types.insert(type_and_version, message.key);
        }
        self.finish_segment(reader, update).await
    }

    pub async fn rebuild_segment(
        mut self,
        reader: &mut ReadConnection,
        update: &mut IndexUpdate,
    ) -> Result<()> {
        self.read_messages(reader, usize::MAX).await?;
        update.replaced_segments.push(self.segment);
        self.finish_segment(reader, update).await
    }

    /// Shortens the segment if it has more than `max_posting_count` postings.
    async fn read_messages(
        &mut self,
        reader: &mut ReadConnection,
        max_posting_count: usize,
    ) -> Result<()> {
        let data_key = reader.get_data_key(self.tenant).await?;
        let mut unread = self.segment;
        while unread.first_key <= unread.last_key {
            let page = reader
                .list_indexable_messages(self.tenant, unread, MESSAGES_PER_QUERY)
                .await?;
            let is_last_page = page.len() < MESSAGES_PER_QUERY;
            for mut message in page {
                let key = message.key;
                for consumer in std::mem::take(&mut message.consumers) {
                    let term = to_consumer_term(&data_key, &consumer);
                    self.postings.add_posting(term, key);
                }
                self.messages.push(message);
                if self.postings.posting_count > max_posting_count {
                    self.segment.last_key = key;
                    return Ok(());
                }
                unread.first_key = key + 1;
            }
            if is_last_page {
                break;
            }
        }
        Ok(())
    }

    /// Adds the segment to `update`, unless it has no messages.
    async fn finish_segment(
        mut self,
        reader: &mut ReadConnection,
        update: &mut IndexUpdate,
    ) -> Result<()> {
        if self.messages.is_empty() {
            return Ok(());
        }
        let statuses = self.read_events(reader).await?;
        for (message, status) in self.messages.iter().zip(statuses) {
            if message.event_type != TEST_TYPE {
                let type_term = Term::from_message_type(&message.event_type);
                for term in [type_term, Term::from_message_status(status)] {
                    self.postings.add_posting(term, message.key);
                }
            }
        }
        let rows = self.postings.build_rows(self.segment.last_key);
        update.postings.extend(rows);
        update.segments.push(self.segment);
        Ok(())
    }

    /// Adds the postings of the events and attempts, and returns the status of each message.
    async fn read_events(&mut self, reader: &mut ReadConnection) -> Result<Vec<MessageStatus>> {
        let mut statuses = vec![MessageStatus::Unrouted; self.messages.len()];
        let get_key = |message: &IndexableMessage| message.key;
        for row in reader
            .list_event_attempts(self.tenant, self.segment)
            .await?
        {
            let Ok(index) = self
                .messages
                .binary_search_by_key(&row.message_key, get_key)
            else {
                continue;
            };
            statuses[index] = statuses[index].add_event(row.state);
            let term = Term::from_event(row.endpoint, &self.messages[index].event_type, row.state);
            self.postings.add_posting(term, row.position);
            if let Some((id, result)) = row.attempt {
                let term = Term::from_attempt(row.endpoint, row.state, result);
                self.postings.add_posting(term, to_sort_key(id.0));
            }
        }
        Ok(statuses)
    }
}
