use postern_plugin::{
    Result,
    family::{Facts, Family, Message, facts},
    json,
};

pub struct Plugin;

// `check_config`, `shape` and `retract` keep the standard rules until you override them.
impl Family for Plugin {
    /// Keeps each account's events in order.
    fn admit(message: &Message) -> Result<Facts> {
        let account = json::member(&message.payload, "account").and_then(json::unquote);
        Ok(Facts {
            ordering_key: account.map(Into::into),
            ..facts(message)?
        })
    }
}

postern_plugin::export_family!(Plugin);
