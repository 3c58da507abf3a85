//! Snapshots of the public interfaces, so that a change shows up in review. `INSTA_UPDATE=always`
//! rewrites the files.

use crate::harness::*;
use serde_json::json;
use std::collections::BTreeSet;

#[tokio::test]
async fn the_openapi_document_is_unchanged() {
    let document = Gateway::start_default()
        .await
        .get_from_root("/openapi.json")
        .await
        .expect_success();
    insta::assert_snapshot!("openapi", format!("{document:#}"));
}

#[tokio::test]
async fn the_metric_series_are_unchanged() {
    // A gateway on PostgreSQL also has `postern_shards`, which the cluster tests read.
    let gateway = Gateway::start_on_database(Database::Sqlite, &[]).await;
    let receiver = gateway.create_receiver(json!({})).await;
    gateway.publish_message("t", json!(1)).await;
    gateway.wait_until_drained(&receiver).await;
    let metrics = gateway.get_from_root("/metrics").await.text;
    let remove_value = |line: &str| match line.rsplit_once(' ') {
        Some((series, _)) if !line.starts_with('#') => series.to_owned(),
        _ => line.to_owned(),
    };
    let series: BTreeSet<_> = metrics
        .lines()
        .filter(|line| !line.is_empty())
        .map(remove_value)
        .collect();
    insta::assert_snapshot!("metrics", Vec::from_iter(series).join("\n"));
}

#[tokio::test]
async fn the_help_of_every_command_is_unchanged() {
    let mut pending_commands = vec![Vec::<String>::new()];
    let mut all_help = String::new();
    while let Some(command) = pending_commands.pop() {
        let output = build_postern_command()
            .args(&command)
            .arg("--help")
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{command:?}");
        let help = String::from_utf8(output.stdout).unwrap();
        let command_lines = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        let names = Vec::from_iter(command_lines.filter_map(|line| line.split_whitespace().next()));
        for name in names.into_iter().rev().filter(|name| *name != "help") {
            pending_commands.push([&command[..], &[name.to_owned()]].concat());
        }
        all_help += &format!(
            "$ postern {}\n{help}\n",
            [&command[..], &["--help".to_owned()]].concat().join(" ")
        );
    }
    insta::assert_snapshot!("cli_help", all_help);
}
