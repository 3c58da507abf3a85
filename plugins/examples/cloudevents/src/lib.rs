//! Sends each event as a structured CloudEvents 1.0 message. Config: `{"source": "/my/service"}`.

use postern_plugin::{
    Lifecycle, Result, json,
    transform::{Event, Outcome, Rewritten, Transform},
};

pub struct CloudEvents;

fn parse_source_setting(config: &str) -> Result<String> {
    match json::members(config).as_deref() {
        Some([]) => Ok("/postern".into()),
        Some([(key, value)]) if key == "source" => {
            let uri = json::unquote(value).unwrap_or_default();
            if uri.is_empty() || !uri.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err("`source` must be a URI reference, such as \"/billing\"".into());
            }
            Ok(uri.into())
        }
        _ => Err("the only setting is `source`".into()),
    }
}

impl Transform for CloudEvents {
    fn check_config(config: &str) -> Result<()> {
        parse_source_setting(config).map(drop)
    }

    fn apply(event: &Event) -> Result<Outcome> {
        let lifecycle = match event.lifecycle {
            Lifecycle::Provisional => "provisional",
            Lifecycle::Final => "final",
            Lifecycle::Retracted => "retracted",
        };
        let source = parse_source_setting(&event.config)?;
        // Extension attributes may have only lower-case letters and digits in their names.
        let attributes = [
            ("id", Some(&*event.id)),
            ("source", Some(&source)),
            ("type", Some(&event.event_type)),
            ("time", Some(&event.timestamp)),
            ("datacontenttype", Some("application/json")),
            ("sourceid", event.source_id.as_deref()),
            ("lifecyclestate", Some(lifecycle)),
            ("supersedes", event.supersedes.as_deref()),
        ];
        let mut body = String::from(r#"{"specversion":"1.0""#);
        for (name, value) in attributes {
            if let Some(value) = value {
                body += &format!(r#","{name}":{}"#, json::quote(value));
            }
        }
        body += &format!(r#","dataversion":{}"#, event.version);
        if event.is_replay {
            body += r#","isreplay":true"#;
        }
        body += &format!(r#","data":{}}}"#, event.payload);
        let content_type = Some("application/cloudevents+json; charset=utf-8".into());
        Ok(Outcome::Rewrite(Rewritten {
            body,
            content_type,
            headers: Vec::new(),
        }))
    }
}

postern_plugin::export_transform!(CloudEvents);
