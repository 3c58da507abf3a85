use super::*;
use serde_json::json;

async fn scrape_metrics(api: &ApiClient) -> ApiResponse {
    ApiResponse::from_request(
        api.http
            .get(format!("{}/metrics", api.url))
            .bearer_auth(&api.key),
    )
    .await
    .unwrap()
}

async fn read_metric(api: &ApiClient, series: &str) -> f64 {
    let text = scrape_metrics(api).await.text;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value
        .unwrap_or_else(|| panic!("no {series} in\n{text}"))
        .parse()
        .unwrap()
}

/// The contents of each length-delimited field `number` in a protobuf message.
fn decode_fields(mut message: &[u8], number: usize) -> Vec<&[u8]> {
    fn read_varint(bytes: &mut &[u8]) -> usize {
        let digits = bytes
            .split_off(..=bytes.iter().position(|byte| *byte < 0x80).unwrap())
            .unwrap();
        digits
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f))
    }
    let mut contents = Vec::new();
    while !message.is_empty() {
        let tag = read_varint(&mut message);
        match tag & 7 {
            0 => _ = read_varint(&mut message),
            1 => message = &message[8..],
            5 => message = &message[4..],
            _ => {
                let length = read_varint(&mut message);
                let field = message.split_off(..length);
                if tag >> 3 == number {
                    contents.extend(field);
                }
            }
        }
    }
    contents
}

#[derive(Debug)]
struct Span {
    name: String,
    trace: String,
    id: String,
    parent: String,
    status: String,
}

fn decode_spans(collector: &Receiver) -> Vec<Span> {
    let exports = collector.received_requests();
    let resources = exports
        .iter()
        .flat_map(|export| decode_fields(&export.body, 1));
    let spans = resources
        .flat_map(|resource| decode_fields(resource, 2))
        .flat_map(|scope| decode_fields(scope, 2));
    let decode_span = |span: &[u8]| {
        let [trace, id, parent] =
            [1, 2, 4].map(|number| hex::encode(decode_fields(span, number).concat()));
        let [name, status] = [5, 15]
            .map(|number| String::from_utf8_lossy(&decode_fields(span, number).concat()).into());
        Span {
            name,
            trace,
            id,
            parent,
            status,
        }
    };
    spans.map(decode_span).collect()
}

#[tokio::test]
async fn metrics_count_the_traffic_and_show_the_age_of_the_backlog() {
    const OLDEST_EVENT_SERIES: &str = "postern_oldest_unfinished_event_seconds";
    let gateway = Gateway::start_default().await;
    scrape_metrics(&gateway.create_key(json!({"scopes": ["manage"]})).await)
        .await
        .expect_problem(403, "FORBIDDEN");
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    receiver.set_statuses([400, 200]);
    for number in 0..3 {
        gateway.publish_message("kind.of.fact", json!(number)).await;
    }
    wait_until("the backlog to age", async || {
        (read_metric(&gateway, OLDEST_EVENT_SERIES).await > 0.0).then_some(())
    })
    .await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway.wait_until_drained(&receiver).await;
    for (series, value) in [
        (r#"postern_messages_total{origin="api"}"#, 3),
        (r#"postern_attempts_total{result="success"}"#, 2),
        (r#"postern_attempts_total{result="http_failure"}"#, 1),
        ("postern_dead_letters_total", 1),
        (r#"postern_attempt_seconds_bucket{le="+Inf"}"#, 3),
        ("postern_delivery_seconds_count", 2),
        ("postern_store_up", 1),
        (OLDEST_EVENT_SERIES, 0),
    ] {
        wait_until(series, async || {
            (read_metric(&gateway, series).await == f64::from(value)).then_some(())
        })
        .await;
    }
    let metrics = scrape_metrics(&gateway).await.text;
    assert!(
        !metrics.contains(&receiver.id) && !metrics.contains("kind.of.fact"),
        "a label is unbounded:\n{metrics}"
    );
}

#[tokio::test]
async fn a_trace_propagates_from_the_publisher_to_the_receiver_across_a_restart() {
    let trace = "0123456789abcdef0123456789abcdef";
    let caller_span = "00000000000000aa";
    let collector = Receiver::start_server().await;
    let mut gateway = Gateway::start_with_env(&[("POSTERN_OTLP_ENDPOINT", &collector.url)]).await;
    let receiver = gateway
        .create_receiver(json!({"paused": true, "retry": {"baseSeconds": 0.01}}))
        .await;
    receiver.set_statuses([503, 410]);
    let request = gateway
        .build_request(http::Method::POST, "/messages")
        .header("traceparent", format!("00-{trace}-{caller_span}-01"));
    ApiResponse::from_request(request.json(&json!({"type": "t", "payload": 1})))
        .await
        .unwrap()
        .expect_success();
    gateway.restart_process().await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    gateway.wait_until_drained(&receiver).await;
    gateway.stop_process().await;

    let spans = decode_spans(&collector);
    let [publish, first, last] = &spans[..] else {
        panic!("{spans:#?}")
    };
    assert_eq!(
        (&*publish.name, &*publish.trace, &*publish.parent),
        ("publish", trace, caller_span)
    );
    for (attempt, request) in [first, last].into_iter().zip(receiver.received_requests()) {
        assert_eq!(
            (&*attempt.name, &*attempt.trace, &attempt.parent),
            ("attempt", trace, &publish.id)
        );
        assert_eq!(
            request.get_header("traceparent"),
            format!("00-{trace}-{}-01", attempt.id)
        );
    }
    assert!(
        !first.status.contains("gave up") && last.status.contains("gave up"),
        "{spans:#?}"
    );
}

/// Publishes one message and stops the gateway, which flushes its spans. Returns its log.
async fn run_traced_gateway(env: &[(&str, &str)]) -> String {
    let mut gateway = Gateway::start_with_env(env).await;
    gateway
        .send_post("/messages", json!({"type": "t", "payload": 1}))
        .await
        .expect_success();
    gateway.stop_process().await;
    gateway.read_log()
}

fn get_resource_attribute(export: &ReceivedRequest, key: &str) -> String {
    let resource = decode_fields(decode_fields(&export.body, 1)[0], 1)[0];
    let attribute = decode_fields(resource, 1)
        .into_iter()
        .find(|pair| decode_fields(pair, 1)[0] == key.as_bytes())
        .expect(key);
    String::from_utf8(decode_fields(decode_fields(attribute, 2)[0], 1).concat()).unwrap()
}

#[tokio::test]
async fn the_standard_variables_set_the_headers_and_the_resource() {
    let collector = Receiver::start_server().await;
    let mut env = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20token"),
        (
            "OTEL_RESOURCE_ATTRIBUTES",
            "service.name=from-attributes,region=eu%2Cwest",
        ),
    ];
    run_traced_gateway(&env).await;
    env.push(("OTEL_SERVICE_NAME", "hooks"));
    run_traced_gateway(&env).await;
    let [first, second] = &collector.received_requests()[..] else {
        panic!("expected two exports")
    };
    assert_eq!(first.get_header("authorization"), "Bearer token");
    assert_eq!(get_resource_attribute(first, "region"), "eu,west");
    assert_eq!(
        get_resource_attribute(first, "service.name"),
        "from-attributes"
    );
    assert_eq!(get_resource_attribute(second, "service.name"), "hooks");
}

#[tokio::test]
async fn the_most_specific_endpoint_setting_receives_the_spans() {
    let (sender, mut request_paths) = tokio::sync::mpsc::unbounded_channel();
    let router = axum::Router::new()
        .fallback(async move |uri: http::Uri| sender.send(uri.to_string()).unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, router).await });

    let urls = ["general", "traces", "own?tenant=1"].map(|path| format!("http://{address}/{path}"));
    let mut env = Vec::new();
    for (name, value, expected) in [
        (
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            &*urls[0],
            Some("/general/v1/traces"),
        ),
        (
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
            &urls[1],
            Some("/traces"),
        ),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", None),
        (
            "POSTERN_OTLP_ENDPOINT",
            &urls[2],
            Some("/own/v1/traces?tenant=1"),
        ),
    ] {
        env.push((name, value));
        let log = run_traced_gateway(&env).await;
        assert_eq!(request_paths.try_recv().ok().as_deref(), expected, "{name}");
        assert_eq!(
            log.contains("tracing is disabled"),
            expected.is_none(),
            "{log}"
        );
    }
}

#[tokio::test]
async fn a_refusal_by_the_collector_is_logged_without_secrets() {
    let collector = Receiver::start_server().await;
    collector
        .set_handler(|_| async { (http::StatusCode::UNAUTHORIZED, "hunter2 is not a valid key") });
    let url = format!("{}?key=hunter2", collector.url);
    let log = run_traced_gateway(&[
        ("POSTERN_OTLP_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=hunter2"),
    ])
    .await;
    assert!(
        log.contains("status code: 401") && !log.contains("hunter2"),
        "{log}"
    );
}

#[tokio::test]
async fn tracestate_reaches_the_receiver_across_a_restart() {
    let collector = Receiver::start_server().await;
    let mut gateway = Gateway::start_with_env(&[("POSTERN_OTLP_ENDPOINT", &collector.url)]).await;
    let receiver = gateway.create_receiver(json!({"paused": true})).await;
    let request = (gateway.build_request(http::Method::POST, "/messages"))
        .header(
            "traceparent",
            "00-0123456789abcdef0123456789abcdef-00000000000000aa-01",
        )
        .header(
            "tracestate",
            format!("first=1, oversized={}", "x".repeat(600)),
        )
        .header("tracestate", "second=2");
    ApiResponse::from_request(request.json(&json!({"type": "t", "payload": 1})))
        .await
        .unwrap()
        .expect_success();
    gateway.publish_message("t", json!(2)).await;
    gateway.restart_process().await;
    gateway
        .update_endpoint(&receiver, json!({"paused": false}))
        .await;
    assert_eq!(
        receiver
            .wait_for_nth_request(1)
            .await
            .get_header("tracestate"),
        "first=1,second=2"
    );
    assert!(
        !receiver
            .wait_for_nth_request(2)
            .await
            .headers
            .contains_key("tracestate")
    );
}

/// Valid base64, so that it can also be a signing secret.
const CANARY: &str = "MarkedMarkedMarkedMarkedMarked00";

/// Creates one healthy and three failing endpoints with `CANARY` in their credentials. Returns
/// their servers, the healthy one first.
async fn create_canary_endpoints(gateway: &Gateway) -> [Receiver; 3] {
    let [healthy, echoing, tls_mismatch] = [
        Receiver::start_server().await,
        Receiver::start_server().await,
        Receiver::start_server().await,
    ];
    echoing.set_handler(|request| async move { (http::StatusCode::BAD_GATEWAY, request.body) });
    let oauth2 = json!({
        "tokenUrl": format!("{}?q={CANARY}", echoing.url),
        "clientId": "c",
        "clientSecret": CANARY,
    });
    for (url, auth) in [
        (
            healthy.url.replace("//", &format!("//user:{CANARY}@")),
            Value::Null,
        ),
        (echoing.url.clone(), Value::Null),
        (tls_mismatch.url.replace("http:", "https:"), Value::Null),
        (healthy.url.clone(), json!({"oauth2": oauth2})),
    ] {
        let endpoint = json!({
            "url": format!("{url}?token={CANARY}"),
            "secret": format!("whsec_{CANARY}"),
            "auth": auth,
            "headers": {"x-token": CANARY},
            "retry": {"maxAttempts": 2, "baseSeconds": 0.01},
        });
        gateway
            .send_post("/webhooks", endpoint)
            .await
            .expect_success();
    }
    [healthy, echoing, tls_mismatch]
}

/// Sends a refused and an accepted request with `CANARY` in the token, the query and the body.
async fn send_canary_source_requests(gateway: &Gateway) {
    let source = gateway
        .send_post(
            "/sources",
            json!({"name": "s", "plugin": "gitlab", "secrets": [CANARY]}),
        )
        .await
        .expect_success();
    for (token, status) in [(format!("{CANARY}x"), 401), (CANARY.into(), 202)] {
        let request = gateway
            .http
            .post(format!("{}?q={CANARY}", expect_string(&source["url"])))
            .header("x-gitlab-token", token);
        assert_eq!(
            ApiResponse::from_request(
                request.json(&json!({"object_kind": "push", "note": CANARY}))
            )
            .await
            .unwrap()
            .status,
            status
        );
    }
}

#[tokio::test]
async fn json_logs_traces_and_metrics_hold_no_payload_secret_header_or_query() {
    let collector = Receiver::start_server().await;
    let env = [
        ("POSTERN_OTLP_ENDPOINT", &*collector.url),
        ("POSTERN_LOG", "debug"),
        ("POSTERN_LOG_FORMAT", "json"),
    ];
    let mut gateway = Gateway::start_with_env(&env).await;
    gateway
        .put_catalogue(json!({"events": [{"type": "t", "schema": {"type": "object"}}]}))
        .await;

    let [healthy, _echoing, _tls_mismatch] = create_canary_endpoints(&gateway).await;
    let published = gateway
        .send_post(
            "/messages",
            json!({"type": "t", "payload": {"note": CANARY}}),
        )
        .await
        .expect_success();
    for event in published["events"].as_array().unwrap() {
        gateway
            .wait_for_event_field(&expect_string(&event["evtId"]), "waitingFor", Value::Null)
            .await;
    }
    assert!(
        healthy
            .wait_for_nth_request(1)
            .await
            .get_text()
            .contains(CANARY)
    );
    gateway
        .send_post("/messages", json!({"type": "t", "payload": CANARY}))
        .await
        .expect_problem(422, "PAYLOAD_INVALID");
    assert_eq!(
        gateway
            .send_get(&format!("/messages?limit={CANARY}"))
            .await
            .status,
        422
    );
    assert_eq!(
        ApiClient {
            key: CANARY.into(),
            ..gateway.api.clone()
        }
        .send_get("/messages")
        .await
        .status,
        401
    );
    send_canary_source_requests(&gateway).await;
    let metrics = scrape_metrics(&gateway).await.text;
    gateway.stop_process().await;

    let log = gateway.read_log();
    let levels: Vec<_> = log
        .lines()
        .map(|line| expect_string(&line.parse::<Value>().unwrap()["level"]))
        .collect();
    assert!(
        levels.contains(&"DEBUG".into()) && levels.contains(&"WARN".into()),
        "{log}"
    );
    assert!(decode_spans(&collector).len() >= 8 && metrics.contains("network_error"));
    let traces: String = collector
        .received_requests()
        .iter()
        .map(|export| String::from_utf8_lossy(&export.body).into_owned())
        .collect();
    for output in [log, traces, metrics] {
        assert!(
            !output.contains("Marked") && !output.contains(ADMIN_KEY),
            "{output}"
        );
    }
}
