use http::HeaderMap;
use postern_receiver::{Secret, Verifier};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

// The test vector that Standard Webhooks publishes.
const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const BODY: &[u8] = br#"{"test": 2432232314}"#;
const SIGNATURE: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
const OTHER_SECRET: &str = "dalp_whsk_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// Returns the test vector's timestamp plus `offset_seconds`.
fn get_test_time(offset_seconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_614_265_330u64.strict_add_signed(offset_seconds))
}

fn build_headers(signature: &str) -> HeaderMap {
    let pairs = [
        ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
        ("webhook-timestamp", "1614265330"),
        ("webhook-signature", signature),
        ("webhook-delivery-id", "dlv_1"),
        ("webhook-endpoint-id", "ep_1"),
    ];
    pairs
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect()
}

fn build_verifier(secrets: &[&str]) -> Verifier {
    Verifier::new(secrets.iter().map(|secret| secret.parse().unwrap()))
}

#[test]
fn signing_gives_the_published_vector() {
    assert_eq!(
        SECRET
            .parse::<Secret>()
            .unwrap()
            .sign("msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", BODY),
        SIGNATURE
    );
}

#[test]
fn any_secret_and_any_signature_may_match_within_five_minutes() {
    let get_error_code = |secrets: &[&str], body, offset_seconds| {
        let headers = build_headers(&format!("v1a,AAAA v1,!! {SIGNATURE}"));
        build_verifier(secrets)
            .verify_at(&headers, body, get_test_time(offset_seconds))
            .err()
            .map(|error| error.code())
    };
    assert_eq!(get_error_code(&[OTHER_SECRET, SECRET], BODY, 300), None);
    assert_eq!(get_error_code(&[SECRET], BODY, -300), None);
    assert_eq!(
        get_error_code(&[SECRET], BODY, 301),
        Some("TIMESTAMP_OUT_OF_RANGE")
    );
    assert_eq!(
        get_error_code(&[SECRET], BODY, -301),
        Some("TIMESTAMP_OUT_OF_RANGE")
    );
    assert_eq!(
        get_error_code(&[OTHER_SECRET], BODY, 0),
        Some("SIGNATURE_INVALID")
    );
    assert_eq!(
        get_error_code(&[SECRET], b"{}", 0),
        Some("SIGNATURE_INVALID")
    );
}

#[test]
fn a_receipt_is_bound_to_its_secret_and_fields() {
    let verifier = build_verifier(&[OTHER_SECRET, SECRET]);
    let headers = build_headers(SIGNATURE);
    let mut receipt = verifier
        .verify_at(&headers, BODY, get_test_time(0))
        .unwrap()
        .receipt()
        .unwrap();
    assert!(receipt.is_signed_by(&SECRET.parse().unwrap()));
    assert!(!receipt.is_signed_by(&OTHER_SECRET.parse().unwrap()));
    receipt.delivery_id = "dlv_2".into();
    assert!(!receipt.is_signed_by(&SECRET.parse().unwrap()));
}
