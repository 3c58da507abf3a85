//! Pages of a tenant's messages: scans for Replay, recovery and retention.

use super::message_codec::{MESSAGE_COLUMNS, PAYLOAD_BYTES, read_listed_message};
use crate::{
    crypto::DataKey,
    model::{
        chain::{BlockNumber, ChainId},
        id::{MessageId, TenantId},
        message::Message,
        time::Time,
    },
    store::{ReadConnection, codec::Row, error::Result, sql::sql},
};
use serde::{Deserialize, Serialize};

pub struct ScannedMessage {
    pub message: Message,
    pub payload_bytes: usize,
}

/// Stored in jobs as an array of its fields.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(into = "(ChainId, BlockNumber, BlockNumber)")]
pub struct BlockRange {
    pub chain: ChainId,
    pub first: BlockNumber,
    pub last: BlockNumber,
}

impl From<BlockRange> for (ChainId, BlockNumber, BlockNumber) {
    fn from(range: BlockRange) -> Self {
        (range.chain, range.first, range.last)
    }
}

/// A range of messages, and how far a pass over it has come.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct MessageScan {
    /// Restricts the scan to these blocks, and orders it by block.
    pub blocks: Option<BlockRange>,
    pub after: MessageId,
    pub through: MessageId,
    /// The first and last microsecond that was requested. After a clock step they differ from the
    /// times in ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamps: Option<[i64; 2]>,
}

impl MessageScan {
    /// All messages with an id up to `through`.
    pub fn new(through: MessageId) -> Self {
        Self {
            blocks: None,
            after: MessageId::MIN,
            through,
            timestamps: None,
        }
    }

    /// Whether `message`, which is in the range of ids, was also accepted in the range of times.
    pub fn covers_timestamp(&self, message: &Message, now: Time) -> bool {
        let Some([first, last]) = self.timestamps else {
            return true;
        };
        let is_in_range = |time: Time| (first..=last).contains(&time.0);
        // After a step forward the id has the right time, and after a step back the timestamp has.
        let id_time = message.id.get_time();
        is_in_range(message.get_timestamp()) || (id_time <= now && is_in_range(id_time))
    }

    pub fn advance_past(&mut self, message: &Message) {
        self.after = message.id;
        if let (Some(range), Some(block)) = (&mut self.blocks, &message.block) {
            range.first = block.number;
        }
    }
}

impl ReadConnection {
    /// Returns the next messages of `scan`, and advances it past them.
    pub async fn scan_messages(
        &mut self,
        tenant: TenantId,
        scan: &mut MessageScan,
        limit: usize,
    ) -> Result<Vec<ScannedMessage>> {
        let select = format!(
            "SELECT {MESSAGE_COLUMNS}, {PAYLOAD_BYTES} AS payload_bytes \
             FROM messages m WHERE tenant_id = ?"
        );
        let query = match scan.blocks {
            None => sql!(
                select + " AND id > ? AND id <= ? ORDER BY id LIMIT ?",
                tenant,
                scan.after,
                scan.through,
                limit
            ),
            Some(BlockRange { chain, first, last }) => {
                let conditions = " AND chain_id = ? AND (block_number, id) > (?, ?) \
                    AND block_number <= ? AND id <= ? ORDER BY block_number, id LIMIT ?";
                sql!(
                    select + conditions,
                    tenant,
                    chain,
                    first,
                    scan.after,
                    last,
                    scan.through,
                    limit
                )
            }
        };
        let read_row = |row: &Row, key: &DataKey| {
            Ok(ScannedMessage {
                message: read_listed_message(row, key)?,
                payload_bytes: row.get_column("payload_bytes")?,
            })
        };
        let page = self.fetch_decrypted(query, read_row).await?;
        if let Some(last) = page.last() {
            scan.advance_past(&last.message);
        }
        Ok(page)
    }
}
