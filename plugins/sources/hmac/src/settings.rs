//! Parses the `config` of an `hmac` source.

use postern_plugin::{
    Result,
    source::{Algorithm, KeyFormat, Reply},
};
use source_common::{Config, Encoding, SignatureScheme};

pub const SETTING_NAMES: [&str; 14] = [
    "header",
    "prefix",
    "separator",
    "template",
    "algorithm",
    "key",
    "encoding",
    "id",
    "type",
    "timestamp",
    "toleranceSeconds",
    "replyStatus",
    "replyBody",
    "replyContentType",
];

pub struct Settings {
    pub signature_header: String,
    pub signature_prefix: String,
    pub separator: String,
    pub template: Vec<TemplatePart>,
    pub scheme: SignatureScheme,
    pub id: Option<ValueLocation>,
    pub event_type: Option<ValueLocation>,
    pub timestamp: Option<ValueLocation>,
    pub reply: Option<Reply>,
}

/// The location of a value in the request.
pub enum ValueLocation {
    Header(String),
    /// Dotted keys in the JSON body.
    Body(String),
    /// The entry with this prefix in the signature header's list.
    Entry(String),
}

/// A literal or placeholder in the template of the signed content.
#[derive(PartialEq)]
pub enum TemplatePart {
    Literal(String),
    Id,
    Timestamp,
    Body,
}

impl Settings {
    pub fn from_config(config: &Config) -> Result<Self> {
        let reply = parse_reply(config)?;
        let signature_header = config
            .get_string("header")?
            .ok_or("`header` is needed: the name of the header with the signature")?;
        let settings = Self {
            signature_header: signature_header.trim().into(),
            signature_prefix: config.get_string_or("prefix", "")?,
            separator: config.get_string_or("separator", " ")?,
            template: parse_template(&config.get_string_or("template", "{body}")?)?,
            scheme: parse_scheme(config)?,
            id: ValueLocation::from_setting(config, "id")?,
            event_type: ValueLocation::from_setting(config, "type")?,
            timestamp: ValueLocation::from_setting(config, "timestamp")?,
            reply,
        };
        settings.check_template()?;
        if settings.separator.is_empty() {
            return Err("`separator` cannot be empty".into());
        }
        Ok(settings)
    }

    fn check_template(&self) -> Result<()> {
        if !self.template.contains(&TemplatePart::Body) {
            return Err("`template` must hold {body}, or anyone could change the body".into());
        }
        if self.template.contains(&TemplatePart::Id) && self.id.is_none() {
            return Err("`template` holds {id}, so `id` must say where that is".into());
        }
        if self.template.contains(&TemplatePart::Timestamp) && self.timestamp.is_none() {
            return Err(
                "`template` holds {timestamp}, so `timestamp` must say where that is".into(),
            );
        }
        Ok(())
    }
}

impl ValueLocation {
    fn from_setting(config: &Config, name: &str) -> Result<Option<Self>> {
        let Some(text) = config.get_string(name)? else {
            return Ok(None);
        };
        let (kind, argument) = text.split_once(':').unwrap_or_default();
        let argument = argument.trim().to_owned();
        match kind.trim() {
            "header" => Ok(Some(Self::Header(argument))),
            "body" => Ok(Some(Self::Body(argument))),
            "entry" => Ok(Some(Self::Entry(argument))),
            _ => Err(
                format!("`{name}` must be header:NAME, body:DOTTED.KEYS or entry:PREFIX").into(),
            ),
        }
    }

    pub fn get_header_name(location: &Option<Self>) -> Option<&str> {
        match location {
            Some(Self::Header(name)) => Some(name),
            _ => None,
        }
    }
}

/// Returns `None` if neither `replyStatus` nor `replyBody` is set.
fn parse_reply(config: &Config) -> Result<Option<Reply>> {
    let status = config.get_integer("replyStatus")?;
    let body = config.get_string("replyBody")?;
    if status.is_some_and(|status| !(200..300).contains(&status)) {
        return Err("`replyStatus` must be from 200 to 299".into());
    }
    let content_type = config.get_string("replyContentType")?.map(String::from);
    if status.is_none() && body.is_none() {
        return Ok(None);
    }
    Ok(Some(Reply {
        status: status.unwrap_or(200) as u16,
        content_type,
        body: body.unwrap_or_default().into(),
    }))
}

fn parse_scheme(config: &Config) -> Result<SignatureScheme> {
    let algorithms = [("sha256", Algorithm::Sha256), ("sha1", Algorithm::Sha1)];
    let key_formats = [("text", KeyFormat::Text), ("base64", KeyFormat::Base64)];
    let encodings = [("hex", Encoding::Hex), ("base64", Encoding::Base64)];
    Ok(SignatureScheme {
        algorithm: config.get_option("algorithm", &algorithms)?,
        key_format: config.get_option("key", &key_formats)?,
        encoding: config.get_option("encoding", &encodings)?,
    })
}

fn parse_template(mut text: &str) -> Result<Vec<TemplatePart>> {
    let mut parts = Vec::new();
    while let Some((literal, rest)) = text.split_once('{') {
        let (name, remainder) = rest.split_once('}').unwrap_or_default();
        let placeholder = match name {
            "id" => TemplatePart::Id,
            "timestamp" => TemplatePart::Timestamp,
            "body" => TemplatePart::Body,
            _ => return Err("`template` may hold only {id}, {timestamp} and {body}".into()),
        };
        parts.push(TemplatePart::Literal(literal.into()));
        parts.push(placeholder);
        text = remainder;
    }
    parts.push(TemplatePart::Literal(text.into()));
    Ok(parts)
}
