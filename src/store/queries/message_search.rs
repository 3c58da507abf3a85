//! Lists a tenant's messages with their statuses, for the API.

use super::{
    IdRange,
    message_codec::{MESSAGE_COLUMNS, read_listed_message},
};
use crate::{
    crypto::DataKey,
    model::{
        id::{MessageId, TenantId},
        message::{Message, TEST_TYPE},
        message_status::MessageStatus,
    },
    store::{
        ReadConnection,
        codec::{FromColumn, Row},
        error::Result,
        sql::{Sql, row, sql},
    },
};

impl FromColumn for MessageStatus {
    type Stored = String;

    fn from_column(name: String) -> Option<Self> {
        name.parse().ok()
    }
}

/// The [`MessageStatus`] of message `m`, as [`MessageStatus::add_event`] computes it. Skipped
/// events (state 7) do not count.
const STATUS: &str = "(SELECT CASE WHEN count(*) = 0 THEN 'unrouted' \
    WHEN count(*) FILTER (WHERE state IN (1, 2, 3, 4)) > 0 THEN 'pending' \
    WHEN max(state) = 0 THEN 'delivered' WHEN min(state) = 0 THEN 'partial' ELSE 'failed' END \
    FROM events WHERE message_id = m.id AND state <> 7)";

/// Neither has an SQL index.
#[derive(Default)]
pub struct MessageFilter<'a> {
    /// Some types that do not match it pass too.
    pub type_pattern: Option<&'a str>,
    pub status: Option<MessageStatus>,
}

pub struct ListedMessage {
    pub message: Message,
    pub status: MessageStatus,
}

/// Matches at least the types that `pattern` does, whichever way the database treats case and
/// backslashes.
pub(super) fn to_like_pattern(pattern: &str) -> String {
    pattern.replace('*', "%").replace('\\', "_")
}

fn add_conditions<'a>(query: Sql<'a>, filter: &MessageFilter<'_>) -> Sql<'a> {
    query
        .add_filter("type <> ?", Some(TEST_TYPE))
        .add_filter("type LIKE ?", filter.type_pattern.map(to_like_pattern))
        .add_filter(&format!("{STATUS} = ?"), filter.status.map(<&str>::from))
}

fn read_message_and_status(row: &Row, key: &DataKey) -> Result<ListedMessage> {
    Ok(ListedMessage {
        message: read_listed_message(row, key)?,
        status: row.get_column("status")?,
    })
}

impl ReadConnection {
    /// Scans `range`, the newest first.
    pub async fn list_messages(
        &mut self,
        tenant: TenantId,
        filter: &MessageFilter<'_>,
        range: IdRange,
    ) -> Result<Vec<ListedMessage>> {
        let text = format!(
            "SELECT {MESSAGE_COLUMNS}, {STATUS} AS status FROM messages m \
             WHERE tenant_id = ? AND id BETWEEN ? AND ?"
        );
        let query = add_conditions(sql!(text, tenant, range.low, range.high), filter)
            .push_text("ORDER BY id DESC LIMIT ?")
            .bind_value(&range.limit);
        self.fetch_decrypted(query, read_message_and_status).await
    }

    /// Those of `ids` that match `filter`, in no particular order.
    pub async fn get_listed_messages(
        &mut self,
        tenant: TenantId,
        filter: &MessageFilter<'_>,
        ids: &[MessageId],
    ) -> Result<Vec<ListedMessage>> {
        let text = format!(
            "WITH r (tenant_id, id) AS ({{rows}}) SELECT {MESSAGE_COLUMNS}, {STATUS} AS status \
             FROM r {} WHERE true",
            self.format_lookup_join("messages", "m", "m.tenant_id = r.tenant_id AND m.id = r.id")
        );
        let rows = ids.iter().map(|id| row![tenant, *id]);
        let query = add_conditions(sql!(text), filter).bind_rows(rows);
        self.fetch_decrypted(query, read_message_and_status).await
    }
}
