//! Converts between messages and their rows, whose details and payloads are encrypted.
//!
//! A row of format 1 has them in `clear_details` and `clear_payload` until they are encrypted. Its
//! `size` is null until its payload is.

use super::data_keys::decrypt_column;
use crate::{
    crypto::{DataKey, ValueLocation},
    model::{
        chain::Block,
        id::MessageId,
        json::to_text,
        message::{Message, MessageDetails},
    },
    store::{
        ReadConnection,
        codec::Row,
        error::{Result, StoreError},
        sql::Sql,
    },
};
use bytes::Bytes;

/// The columns of `messages m` that [`read_message`] needs: all but the payload.
pub const MESSAGE_COLUMNS: &str = "m.tenant_id, m.id, m.type, m.version, m.lifecycle, m.dedup, \
    m.correlation, m.chain_id, m.block_number, m.block_hash, m.clear_details, m.details";
/// The length of the payload of `messages m`.
pub const PAYLOAD_BYTES: &str = "coalesce(m.size, CAST(length(m.clear_payload) AS BIGINT))";
/// Stored as null, since most messages have no details.
const EMPTY_DETAILS: &str = "{}";

pub fn encrypt_details(key: &DataKey, message: &Message) -> Option<Vec<u8>> {
    encrypt_details_text(key, message.id, to_text(&message.details))
}

pub fn encrypt_details_text(key: &DataKey, id: MessageId, text: String) -> Option<Vec<u8>> {
    (text != EMPTY_DETAILS).then(|| key.encrypt_text(ValueLocation::Details(id), text))
}

pub fn read_details(row: &Row, key: &DataKey, id: MessageId) -> Result<MessageDetails> {
    let text = match row.get_column::<Option<Bytes>>("details")? {
        Some(ciphertext) => decrypt_column(key, ValueLocation::Details(id), &ciphertext)?,
        None => match row.get_column::<String>("clear_details")? {
            text if text.is_empty() => return Ok(MessageDetails::default()),
            text => text.into(),
        },
    };
    // Not serde's message, which can quote the text.
    serde_json::from_slice(&text)
        .map_err(|_| StoreError::InvalidData("the stored details are not valid".into()))
}

fn build_message(row: &Row, details: MessageDetails) -> Result<Message> {
    let block = match row.get_column("chain_id")? {
        Some(chain) => Some(Block {
            chain,
            number: row.get_column("block_number")?,
            hash: row.get_column("block_hash")?,
        }),
        None => None,
    };
    Ok(Message {
        id: row.get_column("id")?,
        event_type: row.get_column("type")?,
        version: row.get_column("version")?,
        lifecycle: row.get_column("lifecycle")?,
        deduplication_key: row.get_column("dedup")?,
        correlation: row.get_column("correlation")?,
        block,
        details,
    })
}

pub fn add_message_id(id: MessageId) -> impl Fn(StoreError) -> StoreError {
    move |error| StoreError::InvalidData(format!("message {id}: {error}"))
}

/// A decoding error names the message.
pub fn read_message(row: &Row, key: &DataKey) -> Result<Message> {
    let id = row.get_column("id")?;
    read_details(row, key, id)
        .and_then(|details| build_message(row, details))
        .map_err(add_message_id(id))
}

/// For lists and scans, which one damaged row must not stop. Details that cannot be decoded are
/// replaced by [`MessageDetails::new_unreadable`].
pub fn read_listed_message(row: &Row, key: &DataKey) -> Result<Message> {
    let details = read_details(row, key, row.get_column("id")?);
    build_message(
        row,
        details.unwrap_or_else(|_| MessageDetails::new_unreadable()),
    )
}

/// Reads the column `content`, which is a ciphertext unless the column `size` is null.
pub fn read_content(row: &Row, key: &DataKey, location: ValueLocation) -> Result<Bytes> {
    let content: Bytes = row.get_column("content")?;
    match row.get_column::<Option<usize>>("size")? {
        Some(_) => decrypt_column(key, location, &content),
        None => Ok(content),
    }
}

impl ReadConnection {
    /// Calls `read_row` with each row and the key of the tenant in its column `tenant_id`.
    pub(super) async fn fetch_decrypted<T>(
        &mut self,
        query: Sql<'_>,
        read_row: impl Fn(&Row, &DataKey) -> Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.connection.fetch_rows(query).await?;
        let mut values = Vec::with_capacity(rows.len());
        for row in rows {
            let key = self.get_data_key(row.get_column("tenant_id")?).await?;
            values.push(read_row(&row, &key)?);
        }
        Ok(values)
    }
}
