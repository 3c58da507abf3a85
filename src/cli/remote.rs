//! The flags that all API commands share, and the operations that send a request and print its
//! response.

use super::{
    client::ConnectionArgs,
    input::parse_time_argument,
    output::{self, Column},
    settings::serialize_flags,
};
use crate::model::{json, time::Time};
use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use http::Method;
use serde_json::{Value, json};

// Adds the flags of `Remote` to a command's own.
#[derive(Args)]
pub struct WithRemote<T: Args> {
    #[command(flatten)]
    pub args: T,
    #[command(flatten)]
    pub remote: Remote,
}

// Adapts a `Subcommand` to the `Args` bound of `WithRemote`.
#[derive(Args)]
pub struct CommandGroup<T: Subcommand> {
    #[command(subcommand)]
    pub command: T,
}

#[derive(Args)]
pub struct Remote {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

#[derive(Args)]
pub struct ListArgs {
    /// How many rows, the newest first
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Every row
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// An RFC 3339 time, or how long ago: 90s, 15m, 2h, 7d
    #[arg(long, value_parser = parse_time_argument, value_name = "TIME")]
    since: Option<Time>,
    /// Like --since
    #[arg(long, value_parser = parse_time_argument, value_name = "TIME")]
    until: Option<Time>,
}

/// The precondition of a delete request.
#[derive(Clone, Copy)]
pub enum Precondition {
    /// Reads the resource's `ETag` first and sends it in `If-Match`.
    IfMatch,
    /// For an immutable resource, which has no `ETag`.
    Unconditional,
}

impl Remote {
    /// Prints `json` on one line with `--json`, and otherwise one field on each line.
    pub fn print_result(&self, json: &str) -> Result<()> {
        if self.json {
            output::print_line(output::minify_json(json))?;
        } else {
            output::print_object(json)?;
        }
        Ok(())
    }

    pub async fn show_resource(&self, path: &[&str]) -> Result<()> {
        let client = self.connection.build_client()?;
        self.print_result(&client.get_json(path).await?)
    }

    pub async fn create_resource(&self, path: &[&str], body: Value) -> Result<()> {
        let client = self.connection.build_client()?;
        self.print_result(&client.post_json(path, &body).await?)
    }

    pub async fn update_resource(&self, path: &[&str], patch: Value) -> Result<()> {
        ensure!(
            patch != json!({}),
            "nothing to change: pass a flag, --set or --file"
        );
        self.write_conditionally(Method::PATCH, path, patch).await
    }

    /// Sends `If-Match` with the `ETag` of the resource at `path[..2]`, and prints the response.
    pub async fn write_conditionally(
        &self,
        method: Method,
        path: &[&str],
        body: Value,
    ) -> Result<()> {
        let client = self.connection.build_client()?;
        let request = client.build_conditional_request(method, path).await?;
        self.print_result(&client.fetch_json(request.json(&body)).await?)
    }

    pub async fn delete_resource(
        &self,
        collection: &str,
        id: &str,
        precondition: Precondition,
    ) -> Result<()> {
        let client = self.connection.build_client()?;
        let path = [collection, id];
        let request = match precondition {
            Precondition::IfMatch => {
                client
                    .build_conditional_request(Method::DELETE, &path)
                    .await?
            }
            Precondition::Unconditional => client.build_request(Method::DELETE, &path),
        };
        client.send_request(request).await?;
        self.print_result(&json!({"deleted": id}).to_string())
    }

    pub async fn list_resources(
        &self,
        path: &[&str],
        args: &ListArgs,
        mut filters: Value,
        columns: &[Column],
    ) -> Result<()> {
        filters["since"] = json::to_value(&args.since);
        filters["until"] = json::to_value(&args.until);
        let limit = if args.all {
            usize::MAX
        } else {
            args.limit as usize
        };
        let client = self.connection.build_client()?;
        let list = client
            .list_rows(path, &serialize_flags(&filters), limit)
            .await?;
        if self.json {
            self.print_result(&format!("[{}]", list.rows.join(",")))?;
        } else {
            output::print_table(columns, &list.rows)?;
        }
        if list.has_more {
            output::print_diagnostic("There are more rows: pass --all, or a higher --limit.");
        }
        Ok(())
    }
}
