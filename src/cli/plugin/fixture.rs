//! Parses fixtures. A fixture is the input of one plugin invocation.

use crate::{
    model::{
        catalogue::WithheldPaths, json, message::Lifecycle, plugin::World, secret::SecretText,
    },
    platform::files,
    sandbox::{SourceInput, TransformInput},
};
use anyhow::{Context, Result, ensure};
use postern_json::Paths;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, path::Path, sync::Arc};

pub const EMPTY_CONFIG: &str = "{}";
const DEFAULT_EVENT_ID: &str = "evt_fixture";
const DEFAULT_TIMESTAMP: &str = "1970-01-01T00:00:00.000Z";
const DEFAULT_SOURCE_URL: &str = "https://gateway.example/in/src_fixture";

/// The file format for a family or a transform.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct MessageFixture {
    #[serde(rename = "type")]
    event_type: String,
    payload: Box<RawValue>,
    config: Option<Box<RawValue>>,
    version: Option<u32>,
    lifecycle: Option<Lifecycle>,
    // For a family.
    identifiers: Option<Vec<String>>,
    withheld: Option<Vec<String>>,
    // For a transform.
    id: Option<String>,
    timestamp: Option<String>,
    source_id: Option<String>,
    supersedes: Option<String>,
    is_replay: Option<bool>,
}

impl MessageFixture {
    fn into_input(self, config_override: Option<&str>) -> TransformInput {
        TransformInput {
            id: self.id.unwrap_or(DEFAULT_EVENT_ID.into()),
            event_type: self.event_type,
            version: self.version.unwrap_or(1),
            timestamp: self.timestamp.unwrap_or(DEFAULT_TIMESTAMP.into()),
            source_id: self.source_id,
            lifecycle: self.lifecycle.unwrap_or_default(),
            supersedes: self.supersedes,
            is_replay: self.is_replay.unwrap_or_default(),
            payload: remove_indentation(&self.payload),
            config: select_config(config_override, self.config.as_deref()),
        }
    }
}

/// The file format for a source.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RequestFixture {
    method: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    body: String,
    now: u64,
    secrets: Vec<SecretText>,
    config: Option<Box<RawValue>>,
}

pub enum Fixture {
    Family {
        message: TransformInput,
        identifiers: Vec<String>,
        withheld: Arc<WithheldPaths>,
    },
    Transform(TransformInput),
    Source(SourceInput),
}

impl Fixture {
    /// `config_override` replaces the `config` in the file.
    pub fn from_path(path: &Path, world: World, config_override: Option<&str>) -> Result<Self> {
        let text = files::read_text(path)?;
        let result = match world {
            World::Family => parse_family_fixture(&text, config_override),
            World::Transform => parse_transform_fixture(&text, config_override),
            World::Source => parse_source_fixture(&text, config_override),
        };
        result.with_context(|| format!("{} is not a fixture for a {world}", path.display()))
    }

    pub fn get_config(&self) -> &str {
        match self {
            Self::Family { message, .. } | Self::Transform(message) => &message.config,
            Self::Source(request) => &request.config,
        }
    }
}

fn parse_family_fixture(text: &str, config_override: Option<&str>) -> Result<Fixture> {
    let mut fixture: MessageFixture = parse_json(text)?;
    let identifiers = fixture.identifiers.take().unwrap_or_default();
    let withheld_paths = fixture.withheld.take().unwrap_or_default();
    for path in identifiers.iter().chain(&withheld_paths) {
        Paths::parse([path]).with_context(|| format!("the path `{path}`"))?;
    }
    Ok(Fixture::Family {
        message: fixture.into_input(config_override),
        identifiers,
        withheld: WithheldPaths::new(withheld_paths.iter()),
    })
}

fn parse_transform_fixture(text: &str, config_override: Option<&str>) -> Result<Fixture> {
    let fixture: MessageFixture = parse_json(text)?;
    ensure!(
        fixture.withheld.is_none() && fixture.identifiers.is_none(),
        "a transform receives a payload that is already shaped: remove `withheld` and `identifiers`"
    );
    Ok(Fixture::Transform(fixture.into_input(config_override)))
}

fn parse_source_fixture(text: &str, config_override: Option<&str>) -> Result<Fixture> {
    let fixture: RequestFixture = parse_json(text)?;
    let headers = fixture
        .headers
        .into_iter()
        .map(|(name, value)| (name.to_lowercase(), value))
        .collect();
    Ok(Fixture::Source(SourceInput {
        compressed_body: None,
        method: fixture.method.unwrap_or("POST".into()),
        url: fixture.url.unwrap_or(DEFAULT_SOURCE_URL.into()),
        headers,
        body: fixture.body.into(),
        now: fixture.now,
        config: select_config(config_override, fixture.config.as_deref()),
        secrets: fixture.secrets,
    }))
}

fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str::<IgnoredAny>(text).context("it is not JSON")?;
    Ok(json::parse_object(text)?)
}

fn select_config(config_override: Option<&str>, fixture_config: Option<&RawValue>) -> String {
    match (config_override, fixture_config) {
        (Some(config), _) => config.into(),
        (None, Some(config)) => remove_indentation(config),
        (None, None) => EMPTY_CONFIG.into(),
    }
}

/// A JSON token cannot contain a line break, so joining the trimmed lines changes no token.
fn remove_indentation(json: &RawValue) -> String {
    json.get().lines().map(str::trim).collect()
}
