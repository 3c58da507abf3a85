//! Typed access to a source's `config` object.

use postern_plugin::{Result, json};
use std::borrow::Cow;

pub struct Config<'a> {
    settings: Vec<Setting<'a>>,
}

struct Setting<'a> {
    name: Cow<'a, str>,
    /// JSON text.
    raw_value: &'a str,
}

impl<'a> Config<'a> {
    /// Fails unless `text` is a JSON object whose keys are all in `allowed_names`.
    pub fn parse_object(text: &'a str, allowed_names: &[&str]) -> Result<Self> {
        let members = json::members(text).ok_or("the config must be an object")?;
        let mut settings = Vec::new();
        for (name, raw_value) in members {
            if allowed_names.is_empty() {
                return Err(format!("unknown setting `{name}`: this plugin has none").into());
            }
            if !allowed_names.contains(&name.as_ref()) {
                let allowed = allowed_names.join(", ");
                return Err(format!("unknown setting `{name}`: the settings are {allowed}").into());
            }
            settings.push(Setting { name, raw_value });
        }
        Ok(Self { settings })
    }

    /// For a duplicate `name`, returns the last value.
    fn get_raw_value(&self, name: &str) -> Option<&'a str> {
        let setting = self.settings.iter().rfind(|setting| setting.name == name)?;
        Some(setting.raw_value)
    }

    pub fn get_string(&self, name: &str) -> Result<Option<Cow<'a, str>>> {
        let Some(raw_value) = self.get_raw_value(name) else {
            return Ok(None);
        };
        let text = json::unquote(raw_value).ok_or_else(|| format!("`{name}` must be a string"))?;
        Ok(Some(text))
    }

    pub fn get_string_or(&self, name: &str, default: &str) -> Result<String> {
        Ok(self
            .get_string(name)?
            .map_or_else(|| default.into(), String::from))
    }

    pub fn get_integer(&self, name: &str) -> Result<Option<u64>> {
        let Some(raw_value) = self.get_raw_value(name) else {
            return Ok(None);
        };
        let integer = raw_value
            .parse()
            .map_err(|_| format!("`{name}` must be a whole number"))?;
        Ok(Some(integer))
    }

    /// Returns the value in `options` that the setting names. The first option is the default.
    pub fn get_option<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.get_string(name)? else {
            let (_, default) = options[0];
            return Ok(default);
        };
        for (option_name, value) in options {
            if option_name.eq_ignore_ascii_case(text.trim()) {
                return Ok(*value);
            }
        }
        let option_names: Vec<_> = options
            .iter()
            .map(|(option_name, _)| *option_name)
            .collect();
        Err(format!("`{name}` must be {}", option_names.join(" or ")).into())
    }
}
