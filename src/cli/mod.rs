//! The command-line interface.
//!
//! Doc comments on clap items are the `--help` text, so these items use plain comments for notes
//! to maintainers.

mod audit;
mod catalogue;
mod client;
mod custody;
mod demo;
mod endpoint;
mod erase;
mod event;
mod exit;
mod input;
mod key;
mod listen;
mod message;
mod output;
mod overview;
mod plugin;
mod publish;
mod recovery;
mod remote;
mod settings;
mod source;
mod store;
mod tail;
mod tenant;

use crate::{config::Settings, server, telemetry};
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use remote::{CommandGroup, WithRemote};
use std::{io::Write, process::ExitCode};

#[derive(Parser)]
#[command(name = "postern", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(Box<Settings>),
    /// See a gateway at work, with no set-up
    Demo,
    /// Receive webhooks on this machine, verify them and print them
    Listen(listen::ListenArgs),
    /// Publish one message, or a JSON Lines file of them
    Publish(WithRemote<publish::PublishArgs>),
    /// Check, compare and apply a catalogue of event types
    Catalogue(WithRemote<CommandGroup<catalogue::Command>>),
    /// Manage the URLs that events go to
    Endpoint(WithRemote<CommandGroup<endpoint::Command>>),
    /// Manage the URLs on which third parties' webhooks arrive
    Source(WithRemote<CommandGroup<source::Command>>),
    /// Manage API keys
    Key(WithRemote<CommandGroup<key::Command>>),
    /// Manage tenants
    Tenant(WithRemote<CommandGroup<tenant::Command>>),
    /// Search and read messages
    Message(WithRemote<CommandGroup<message::Command>>),
    /// Look at events and their attempts, or stop one
    Event(WithRemote<CommandGroup<event::Command>>),
    /// Send the same event once more
    Resend(WithRemote<recovery::ResendArgs>),
    /// Send past events again as new ones
    Replay(WithRemote<recovery::ReplayArgs>),
    /// Put an endpoint's dead letters back in line after an outage
    Recover(WithRemote<recovery::RecoverArgs>),
    /// Erase a person's data from every stored message
    Erase(WithRemote<erase::EraseArgs>),
    /// Show delivery counts, latency and the largest backlogs
    Overview(WithRemote<overview::OverviewArgs>),
    /// Follow attempts as they end
    Tail(WithRemote<tail::TailArgs>),
    /// Fetch and verify the proof of what was sent
    Custody(WithRemote<CommandGroup<custody::Command>>),
    /// Read the audit log
    Audit(WithRemote<CommandGroup<audit::Command>>),
    /// Write, test and upload plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    #[command(flatten)]
    Store(store::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub async fn main() -> ExitCode {
    crate::crypto::install_tls_provider();
    match run_command(Cli::parse().command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => exit::report_error(&error),
    }
}

async fn run_command(command: Command) -> Result<()> {
    match command {
        Command::Serve(settings) => run_server(*settings).await,
        Command::Demo => demo::run_demo().await,
        Command::Listen(args) => listen::run_receiver(args).await,
        Command::Publish(WithRemote { args, remote }) => {
            publish::publish_messages(args, &remote).await
        }
        Command::Catalogue(WithRemote { args, remote }) => {
            catalogue::run_command(args.command, &remote).await
        }
        Command::Endpoint(WithRemote { args, remote }) => {
            endpoint::run_command(args.command, &remote).await
        }
        Command::Source(WithRemote { args, remote }) => {
            source::run_command(args.command, &remote).await
        }
        Command::Key(WithRemote { args, remote }) => key::run_command(args.command, &remote).await,
        Command::Tenant(WithRemote { args, remote }) => {
            tenant::run_command(args.command, &remote).await
        }
        Command::Message(WithRemote { args, remote }) => {
            message::run_command(args.command, &remote).await
        }
        Command::Event(WithRemote { args, remote }) => {
            event::run_command(args.command, &remote).await
        }
        Command::Resend(WithRemote { args, remote }) => recovery::resend_event(args, &remote).await,
        Command::Replay(WithRemote { args, remote }) => {
            recovery::replay_events(args, &remote).await
        }
        Command::Recover(WithRemote { args, remote }) => {
            recovery::recover_events(args, &remote).await
        }
        Command::Erase(WithRemote { args, remote }) => erase::erase_subject(args, &remote).await,
        Command::Overview(WithRemote { args, remote }) => {
            overview::show_overview(args, &remote).await
        }
        Command::Tail(WithRemote { args, remote }) => tail::follow_attempts(args, &remote).await,
        Command::Custody(WithRemote { args, remote }) => {
            custody::run_command(args.command, &remote).await
        }
        Command::Audit(WithRemote { args, remote }) => {
            audit::run_command(args.command, &remote).await
        }
        Command::Plugin(command) => plugin::run_command(command).await,
        Command::Store(command) => store::run_command(command).await,
        Command::Completions { shell } => print_completions(shell),
    }
}

async fn run_server(settings: Settings) -> Result<()> {
    let config = settings.resolve_config()?;
    let telemetry = telemetry::start_telemetry(&config)?;
    let shutdown = server::listen_for_stop_signal()?;
    let server = server::Server::from_config(config, telemetry.metrics.clone()).await?;
    server.print_banner();
    server.run_until(shutdown).await
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // `generate` panics on a write error, such as a closed pipe, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "postern", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
