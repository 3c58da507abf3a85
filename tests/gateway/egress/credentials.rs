//! Signing secrets, OAuth settings and certificates.

use super::*;

async fn rotate_secret(api: &ApiClient, receiver: &Receiver, rotation: Value) -> String {
    expect_string(
        &api.send_post(&receiver.get_endpoint_path("/secret-rotations"), rotation)
            .await
            .expect_success()["secret"],
    )
}

#[tokio::test]
async fn five_previous_secrets_sign_until_an_overlap_of_zero_revokes_them() {
    let mut gateway = Gateway::start_default().await;
    let receiver = gateway.create_receiver(json!({})).await;
    let mut secrets = vec![receiver.secret.clone()];
    for _ in 0..6 {
        secrets.push(rotate_secret(&gateway, &receiver, json!({})).await);
    }
    gateway.restart_process().await;
    let find_valid_indexes = async |secrets: &[String]| {
        gateway
            .wait_for_event_state(&gateway.publish_message("t", json!(1)).await, "delivered")
            .await;
        let request = receiver.received_requests().pop().unwrap();
        let is_valid = |secret: &str| {
            standardwebhooks::Webhook::new(secret)
                .unwrap()
                .verify(&request.body, &request.headers)
        };
        Vec::from_iter((0..secrets.len()).filter(|index| is_valid(&secrets[*index]).is_ok()))
    };
    assert_eq!(find_valid_indexes(&secrets).await, [1, 2, 3, 4, 5, 6]);
    secrets.push(rotate_secret(&gateway, &receiver, json!({"overlapSeconds": 0})).await);
    assert_eq!(find_valid_indexes(&secrets).await, [7]);
}

#[tokio::test]
async fn a_token_request_has_audience_and_resource_and_its_error_is_in_the_snippet() {
    let gateway = Gateway::start_default().await;
    let issuer = Receiver::start_server().await;
    let receiver = Receiver::start_server().await;
    issuer.set_handler(|_| async {
        let error =
            json!({"error": "access_denied", "error_description": "no grant for marked-secret"});
        (http::StatusCode::FORBIDDEN, axum::Json(error))
    });
    let oauth2 = json!({
        "tokenUrl": issuer.url,
        "clientId": "id",
        "clientSecret": "marked-secret",
        "audience": "https://api/",
        "resource": "urn:r",
    });
    let (_, attempt) = run_first_attempt(
        &gateway,
        json!({"url": receiver.url, "auth": {"oauth2": oauth2}}),
    )
    .await;
    assert!(
        expect_string(&attempt["snippet"])
            .ends_with("403 Forbidden: access_denied: no grant for [redacted]"),
        "{attempt}"
    );
    let expected_form =
        "grant_type=client_credentials&audience=https%3A%2F%2Fapi%2F&resource=urn%3Ar";
    assert_eq!(
        issuer.wait_for_nth_request(1).await.get_text(),
        expected_form
    );
}

#[tokio::test]
async fn a_self_signed_ca_certificate_on_the_receiver_is_refused_with_a_hint() {
    let authority = CertificateAuthority::new();
    let receiver = Receiver::start_server().await;
    let gateway = Gateway::start_with_env(&[(
        "POSTERN_EXTRA_CA_FILE",
        authority.file.path().to_str().unwrap(),
    )])
    .await;
    let (url, _server) = authority
        .start_tls_server_with_certificate(&receiver, false, authority.get_own_pem())
        .await;
    let (_, attempt) = run_first_attempt(&gateway, json!({"url": url})).await;
    assert_eq!(attempt["errorCode"], "TLS_CERTIFICATE_INVALID");
    assert!(
        expect_string(&attempt["snippet"]).contains("basicConstraints=critical,CA:FALSE"),
        "{attempt}"
    );
}

#[tokio::test]
async fn a_version_1_client_certificate_is_refused_for_its_version() {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let gateway = Gateway::start_default().await;
    let (cert, key) = CertificateAuthority::new().issue_certificate();
    // The version is the first field: [0] INTEGER, where 2 is v3 and 0 is v1.
    let mut der = CertificateDer::from_pem_slice(cert.as_bytes())
        .unwrap()
        .to_vec();
    let offset = memchr::memmem::find(&der, &[0xa0, 3, 2, 1, 2]).unwrap();
    der[offset + 4] = 0;
    let cert = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        STANDARD.encode(der)
    );
    let settings = json!({
        "url": "https://example.com",
        "auth": {"clientCertificate": {"certPem": cert, "keyPem": key}},
    });
    assert!(
        gateway
            .send_post("/webhooks", settings)
            .await
            .expect_problem(422, "VALIDATION_FAILED")
            .contains("X.509 v3")
    );
}
