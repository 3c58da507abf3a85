//! `postern plugin`: creates, builds, tests and uploads plugins.

mod build;
mod candidate;
mod fixture;
mod format;
mod project;
mod recent;
mod runner;
mod scaffold;
mod test;

use super::client::ConnectionArgs;
use crate::model::plugin::World;
use anyhow::Result;
use candidate::Candidate;
use http::Method;
use project::{Language, Project};
use serde_json::Value;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a plugin in a new folder, with a passing fixture
    New {
        /// The folder to create; its name is the plugin's
        #[arg(value_name = "FOLDER")]
        directory: PathBuf,
        #[arg(long, visible_alias = "lang", default_value = "rust")]
        language: Language,
        /// What the plugin decides
        #[arg(long, default_value = "family")]
        world: WorldArg,
    },
    /// Compile a plugin's folder to NAME.wasm
    Build {
        #[arg(default_value = ".", value_name = "FOLDER")]
        directory: PathBuf,
    },
    /// Run fixtures, or a gateway's latest messages, through the sandbox
    Test(Box<test::TestArgs>),
    /// Upload a plugin as its newest version
    Push {
        /// A plugin's folder, which is built first, or a .wasm file
        #[arg(default_value = ".")]
        plugin: PathBuf,
        /// Its name on the gateway [default: the one in plugin.toml, or the file's]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
}

// The values of `--world`. Separate from `World`, so that the model does not depend on clap.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum WorldArg {
    Family,
    Transform,
    Source,
}

impl From<WorldArg> for World {
    fn from(world: WorldArg) -> Self {
        match world {
            WorldArg::Family => Self::Family,
            WorldArg::Transform => Self::Transform,
            WorldArg::Source => Self::Source,
        }
    }
}

pub async fn run_command(command: Command) -> Result<()> {
    match command {
        Command::New {
            directory,
            language,
            world,
        } => scaffold::create_project(&directory, language, world.into()),
        Command::Build { directory } => {
            build::build_component(&Project::from_directory(&directory)?)?;
            Ok(())
        }
        Command::Test(args) => test::test_plugin(*args).await,
        Command::Push {
            plugin,
            name,
            connection,
        } => push_plugin(&plugin, name, &connection).await,
    }
}

async fn push_plugin(
    target: &Path,
    name: Option<String>,
    connection: &ConnectionArgs,
) -> Result<()> {
    let client = connection.build_client()?;
    let candidate = Candidate::resolve_target(target)?;
    let name = name.unwrap_or(candidate.name);
    let request = client
        .build_request(Method::PUT, &["plugins", &name])
        .body(candidate.component);
    let response = client.send_request(request).await?;

    let plugin: Value = serde_json::from_slice(&response.body)?;
    let version = &plugin["version"];
    let world = plugin["world"].as_str().unwrap_or_default();
    let digest = plugin["digest"].as_str().unwrap_or_default();
    println!("pushed {name}@{version} ({world}, {digest})");
    Ok(())
}
