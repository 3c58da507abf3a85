//! A family for receivers that may count and join records but not identify people. It removes
//! withheld fields, replaces each of the catalogue entry's `identifiers` with a stable pseudonym,
//! and redacts email addresses from every string. Set `{"key": "…"}` as the config; without a key,
//! anyone who guesses an identifier can confirm it by computing its pseudonym.

use hmac::{Hmac, KeyInit, Mac};
use postern_plugin::{
    Result,
    family::{Family, Message, strip},
    json,
};

const PSEUDONYM_BYTES: usize = 12;

pub struct Pseudonymise;

fn parse_key_setting(config: &str) -> Result<String> {
    match json::members(config).as_deref() {
        Some([]) => Ok(String::new()),
        Some([(name, value)]) if name == "key" => {
            let key = json::unquote(value).ok_or("`key` must be a string")?;
            Ok(key.into())
        }
        _ => Err("the only setting is `key`".into()),
    }
}

/// Returns the pseudonym for the JSON text `value`, as a JSON string token.
fn compute_pseudonym(key: &str, value: &str) -> Result<String> {
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes())?;
    mac.update(json::canonical(value)?.as_bytes());
    let digest = mac.finalize().into_bytes();
    let hex_digits: String = digest[..PSEUDONYM_BYTES]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    Ok(format!("\"anon_{hex_digits}\""))
}

fn replace_identifiers(payload: &str, identifiers: &[String], key: &str) -> Result<String> {
    let mut output = String::new();
    let mut copied_until = 0;
    for value in json::Paths::parse(identifiers)?.select(payload)? {
        if value == "null" {
            continue;
        }
        // Each `value` is a slice of `payload`.
        let value_start = value.as_ptr().addr() - payload.as_ptr().addr();
        output.push_str(&payload[copied_until..value_start]);
        output.push_str(&compute_pseudonym(key, value)?);
        copied_until = value_start + value.len();
    }
    output.push_str(&payload[copied_until..]);
    Ok(output)
}

/// Replaces each email address in `text` with `[email]`. Returns `None` if there is none.
fn redact_emails(text: &str) -> Option<String> {
    let mut output = String::new();
    let mut copied_until = 0;
    for (at_sign_index, _) in text.match_indices('@') {
        let Some(before_at_sign) = text.get(copied_until..at_sign_index) else {
            continue;
        };
        let before_address = before_at_sign.trim_end_matches(is_local_part_character);
        let has_local_part = before_address.len() < before_at_sign.len();
        let domain_start = at_sign_index + 1;
        let domain = text[domain_start..]
            .split(|character| !is_domain_character(character))
            .next()?
            .trim_end_matches(['.', '-']);
        // `left-pad@1.3.0` is not an address.
        let has_top_level_domain = domain
            .rsplit_once('.')
            .is_some_and(|(_, label)| label.starts_with(char::is_alphabetic));
        if has_local_part && has_top_level_domain {
            output.extend([before_address, "[email]"]);
            copied_until = domain_start + domain.len();
        }
    }
    if copied_until == 0 {
        return None;
    }
    output.push_str(&text[copied_until..]);
    Some(output)
}

fn is_local_part_character(character: char) -> bool {
    character.is_alphanumeric() || "._%+-'".contains(character)
}

fn is_domain_character(character: char) -> bool {
    character.is_alphanumeric() || ".-".contains(character)
}

impl Family for Pseudonymise {
    fn check_config(config: &str) -> Result<()> {
        parse_key_setting(config).map(drop)
    }

    fn shape(message: &Message, withheld: &[String]) -> Result<String> {
        let thin_payload = strip(&message.payload, withheld)?;
        let key = parse_key_setting(&message.config)?;
        let pseudonymised = replace_identifiers(&thin_payload, &message.identifiers, &key)?;
        Ok(json::map_strings(&pseudonymised, redact_emails)?)
    }
}

postern_plugin::export_family!(Pseudonymise);
