//! A transform for the tests, whose behaviour is selected by `do` in the payload.

use postern_plugin::{
    Header, Result, json, log,
    transform::{Event, Outcome, Rewritten, Transform},
};

pub struct ScriptedTransform;

fn build_rewrite(body: String, content_type: &str, header_name: &str) -> Outcome {
    let headers = vec![Header {
        name: header_name.into(),
        value: "yes".into(),
    }];
    Outcome::Rewrite(Rewritten {
        body,
        content_type: Some(content_type.into()),
        headers,
    })
}

impl Transform for ScriptedTransform {
    fn apply(event: &Event) -> Result<Outcome> {
        log(&format!("given {}", event.payload));
        let action = json::member(&event.payload, "do")
            .and_then(json::unquote)
            .unwrap_or_default();
        Ok(match &*action {
            "skip" => Outcome::Skip,
            "panic" => panic!("asked to panic"),
            "reject" => return Err("asked to reject".into()),
            "garble" => build_rewrite("{not json".into(), "application/json", "x-rewritten"),
            "forge" => build_rewrite("text".into(), "text/plain", "webhook-signature"),
            // The random suffix lets a test detect whether a retry ran the transform again.
            "rewrite" => {
                let nonce = wasip2::random::random::get_random_u64();
                let body = format!("{} {} {nonce}", event.config, event.payload);
                build_rewrite(body, "text/plain", "x-rewritten")
            }
            _ => Outcome::Keep,
        })
    }
}

postern_plugin::export_transform!(ScriptedTransform);
