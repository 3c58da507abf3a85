use postern_plugin::{
    Result, json, log,
    transform::{Event, Outcome, Transform},
};

pub struct Plugin;

impl Transform for Plugin {
    /// Skips test data and wraps the rest.
    fn apply(event: &Event) -> Result<Outcome> {
        if json::member(&event.payload, "test") == Some("true") {
            return Ok(Outcome::Skip);
        }
        log(&format!("wrapping {}", event.event_type));
        Ok(Outcome::json(format!(
            r#"{{"kind":{},"data":{}}}"#,
            json::quote(&event.event_type),
            event.payload
        )))
    }
}

postern_plugin::export_transform!(Plugin);
