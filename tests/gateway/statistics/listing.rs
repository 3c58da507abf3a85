//! Filtering and sorting endpoints by health, through the API and the CLI.

use super::*;

/// Follows the cursor two rows at a time, and returns the consumers in the list's order.
async fn list_consumers(api: &ApiClient, query: &str) -> String {
    let mut consumers = Vec::new();
    let mut cursor = String::new();
    loop {
        let path = format!("/webhooks?limit=2&{query}{cursor}");
        let page = api.send_get(&path).await.expect_success();
        let rows = page["data"].as_array().unwrap();
        consumers.extend(rows.iter().map(|row| expect_string(&row["consumer"])));
        let Some(next_cursor) = page["nextCursor"].as_str() else {
            return consumers.join(" ");
        };
        assert_eq!(rows.len(), 2, "{path}");
        cursor = format!("&cursor={next_cursor}");
    }
}

async fn run_cli(gateway: &Gateway, args: &[&str]) -> String {
    let output = gateway.build_command(args).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Each consumer is named after the condition of its endpoint.
async fn create_endpoints(gateway: &Gateway) -> Vec<Receiver> {
    let open_settings = json!({"consumer": "open", "breaker": {"threshold": 1}});
    let receivers = vec![
        create_paused_receiver(gateway, "large").await,
        create_receiver(gateway, "dead", 400).await,
        gateway.create_receiver(open_settings).await,
        create_receiver(gateway, "idle", 200).await,
        create_paused_receiver(gateway, "small").await,
    ];
    receivers[2].set_statuses([500]);
    for (consumer, count) in [("large", 9), ("dead", 3), ("open", 2), ("small", 2)] {
        publish_batch(gateway, consumer, count).await;
    }
    wait_for_counts(gateway, [0, 4, 13, 3]).await;
    receivers
}

#[tokio::test]
async fn endpoints_are_filtered_and_sorted_by_health() {
    let gateway = Gateway::start_default().await;
    let _receivers = create_endpoints(&gateway).await;
    for (query, expected) in [
        ("health=healthy", "small idle large"),
        ("health=failing", "open dead"),
        ("health=breaker_open", "open"),
        ("health=backlog", "small open large"),
        ("health=dead_letters", "dead"),
        ("sort=backlog", "large small open idle dead"),
        ("sort=deadLetters", "dead small idle open large"),
        ("sort=failures", "dead open small idle large"),
        ("sort=backlog&health=healthy", "large small idle"),
        ("sort=backlog&paused=false", "open idle dead"),
        ("health=backlog&consumer=small", "small"),
        ("sort=backlog&until=2020-01-01T00:00:00Z", ""),
    ] {
        assert_eq!(list_consumers(&gateway, query).await, expected, "{query}");
    }
    let small = create_consumer_client(&gateway, "small").await;
    for (query, expected) in [("health=failing", ""), ("sort=backlog", "small")] {
        assert_eq!(list_consumers(&small, query).await, expected, "{query}");
    }
    for query in ["health=unknown", "sort=url", "sort=backlog&cursor=1"] {
        let response = gateway.send_get(&format!("/webhooks?{query}")).await;
        assert_eq!(response.status, 422, "{query}");
    }
}

#[tokio::test]
async fn the_cli_lists_by_health_and_prints_the_overview() {
    let gateway = Gateway::start_default().await;
    let receivers = create_endpoints(&gateway).await;
    let args = "endpoint list --health backlog --sort backlog --json".split(' ');
    let endpoints: Value = run_cli(&gateway, &Vec::from_iter(args))
        .await
        .parse()
        .unwrap();
    assert_eq!(
        collect_field(&endpoints, "consumer"),
        json!(["large", "small", "open"])
    );

    let table = run_cli(&gateway, &["overview", "--period", "30d"]).await;
    let rows = Vec::from_iter(
        table
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace())),
    );
    assert_eq!(rows[1][1..3], ["0", "4"], "{table}");
    assert_eq!(rows[1][5..], ["5", "13", "3"], "{table}");
    assert_eq!(rows[4], [&receivers[0].id, "9", "0"], "{table}");
    let overview = run_cli(&gateway, &["overview", &receivers[1].id, "--json"]).await;
    assert_eq!(extract_counts(&overview.parse().unwrap()), [0, 3, 0, 3]);
}
