//! The `chain-log` family: blockchain logs, identified by their position in a block.

use postern_plugin::{
    Result,
    family::{ChainPosition, Facts, Family, Message},
    json,
};
use std::borrow::Cow;

const POSITION_FIELD_NAMES: [&str; 5] = [
    "chainId",
    "blockNumber",
    "blockHash",
    "transactionHash",
    "logIndex",
];
const MAX_HASH_LENGTH: usize = 200;

pub struct ChainLog;

impl Family for ChainLog {
    fn admit(message: &Message) -> Result<Facts> {
        let members =
            json::members(&message.payload).ok_or("a chain-log payload must be an object")?;
        let fields = members
            .iter()
            .map(|(name, raw_value)| Field { name, raw_value });

        let [
            chain_id,
            block_number,
            block_hash,
            transaction_hash,
            log_index,
        ] = POSITION_FIELD_NAMES.map(|name| find_unique_field(fields.clone(), name));
        let position_fields = [
            chain_id?,
            block_number?,
            block_hash?,
            transaction_hash?,
            log_index?,
        ];
        let [
            chain_id,
            block_number,
            block_hash,
            transaction_hash,
            log_index,
        ] = position_fields;
        let chain_id = chain_id.parse_integer()?;
        let block_number = block_number.parse_integer()?;
        let log_index = log_index.parse_integer()?;
        let block_hash = block_hash.parse_hash()?;
        let transaction_hash = transaction_hash.parse_hash()?;
        let id = format!("{chain_id}:{block_hash}:{transaction_hash}:{log_index}");

        let other_fields = fields.filter(|field| !POSITION_FIELD_NAMES.contains(&field.name));
        Ok(Facts {
            source_id: Some(id.clone()),
            correlation_key: Some(id),
            ordering_key: None,
            // The position fields other than `blockNumber` are in `id`, normalized.
            fingerprint: Some(format!("[{block_number},{}]", format_object(other_fields))),
            chain: Some(ChainPosition {
                chain_id,
                block_number,
                block_hash,
                bare_retraction: format_object(position_fields),
            }),
        })
    }

    /// Returns the log as it was published, so that a receiver can revert it without a lookup.
    fn retract(message: &Message) -> Result<String> {
        Ok(message.payload.clone())
    }
}

/// A top-level member of the payload.
#[derive(Clone, Copy)]
struct Field<'a> {
    name: &'a str,
    /// JSON text.
    raw_value: &'a str,
}

impl Field<'_> {
    /// Accepts a JSON number, or a decimal or `0x` string as blockchain nodes return them.
    fn parse_integer(self) -> Result<u64, String> {
        let text = json::unquote(self.raw_value).unwrap_or(Cow::Borrowed(self.raw_value));
        let text = text.trim();
        let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(hex_digits) => (hex_digits, 16),
            None => (text, 10),
        };
        match i64::from_str_radix(digits, radix) {
            Ok(integer) if !digits.starts_with(['+', '-']) => Ok(integer.unsigned_abs()),
            _ => Err(format!(
                "`{}` must be a whole number from 0 to 2^63 - 1, or a hex string such as \"0x1b4\"",
                self.name
            )),
        }
    }

    fn parse_hash(self) -> Result<String, String> {
        let text = json::unquote(self.raw_value).unwrap_or_default();
        let text = text.trim();
        // Colons separate the parts of the id, so allowing them would let two logs share an id.
        let has_valid_characters = text
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b':');
        if !(1..=MAX_HASH_LENGTH).contains(&text.len()) || !has_valid_characters {
            return Err(format!(
                "`{}` must be a hash of up to {MAX_HASH_LENGTH} characters, \
                 as a string such as \"0x4e3a…\"",
                self.name
            ));
        }
        Ok(text.to_ascii_lowercase())
    }
}

fn find_unique_field<'a>(
    fields: impl Iterator<Item = Field<'a>>,
    name: &str,
) -> Result<Field<'a>, String> {
    let mut matching_fields = fields.filter(|field| field.name == name);
    let Some(field) = matching_fields.next() else {
        let required_names = POSITION_FIELD_NAMES.join(", ");
        return Err(format!(
            "`{name}` is missing; a chain-log payload needs {required_names}"
        ));
    };
    if matching_fields.next().is_some() {
        return Err(format!("`{name}` appears twice; send it once"));
    }
    Ok(field)
}

fn format_object<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> String {
    let mut output = String::from("{");
    for (index, field) in fields.into_iter().enumerate() {
        if index > 0 {
            output.push(',');
        }
        output.extend([&json::quote(field.name), ":", field.raw_value]);
    }
    output.push('}');
    output
}

postern_plugin::export_family!(ChainLog);
