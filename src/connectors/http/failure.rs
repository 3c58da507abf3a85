//! Classifies the requests that got no response.

use crate::{
    model::{
        attempt::AttemptResult,
        endpoint::Preset,
        outcome::{DeliveryOutcome, Disposition},
    },
    platform::descriptors::is_exhaustion,
    policy::egress::EgressRefusal,
};
use std::{error::Error, io};

/// The names are the attempts' error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum FailureKind {
    Timeout,
    DnsFailed,
    ConnectionRefused,
    TlsHandshakeFailed,
    TlsCertificateInvalid,
    /// The connection broke after the request may have been sent.
    ConnectionLost,
    OauthTokenFailed,
    /// A 403 or 407 to plain HTTP through the egress proxy. Either the proxy or the receiver sent
    /// it.
    ProxyRefused,
    DescriptorsExhausted,
    /// The egress policy does not allow the address.
    TargetRefused,
}

#[derive(Debug)]
pub struct SendFailure {
    pub kind: FailureKind,
    pub detail: Option<String>,
}

impl SendFailure {
    pub fn new(kind: FailureKind, detail: impl ToString) -> Self {
        Self {
            kind,
            detail: Some(detail.to_string()),
        }
    }

    pub fn from_lookup_error(error: &io::Error) -> Self {
        let is_exhausted = iter_causes(error).any(is_exhaustion);
        Self::new(
            if is_exhausted {
                FailureKind::DescriptorsExhausted
            } else {
                FailureKind::DnsFailed
            },
            error,
        )
    }

    /// For a failure that follows a request of the same attempt, which may have arrived.
    pub fn into_possibly_delivered(self) -> Self {
        Self {
            kind: FailureKind::ConnectionLost,
            ..self
        }
    }

    pub fn into_outcome(self, preset: Preset) -> DeliveryOutcome {
        let disposition = match self.kind {
            FailureKind::DescriptorsExhausted => Disposition::Deferred,
            FailureKind::TargetRefused => Disposition::Terminal,
            FailureKind::TlsCertificateInvalid if preset == Preset::Bounded => {
                Disposition::Terminal
            }
            _ => Disposition::Retry { after: None },
        };
        let result = match self.kind {
            FailureKind::Timeout => AttemptResult::Timeout,
            FailureKind::TargetRefused => AttemptResult::PolicyBlocked,
            _ => AttemptResult::NetworkError,
        };
        DeliveryOutcome {
            disposition,
            possibly_delivered: matches!(
                self.kind,
                FailureKind::Timeout | FailureKind::ConnectionLost | FailureKind::ProxyRefused
            ),
            result,
            status: None,
            error_code: Some(self.kind.into()),
            snippet: self.detail,
        }
    }
}

impl From<EgressRefusal> for SendFailure {
    fn from(refusal: EgressRefusal) -> Self {
        Self::new(FailureKind::TargetRefused, refusal)
    }
}

impl From<reqwest::Error> for SendFailure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let kind = classify_error(&error);
        let cause = describe_root_cause(&error);
        match find_certificate_remedy(&cause) {
            Some(remedy) => Self::new(kind, format!("{cause}: {remedy}")),
            None => Self::new(kind, cause),
        }
    }
}

/// An `io::Error` hides what it wraps from `source`.
fn iter_causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| {
        match error.downcast_ref::<io::Error>() {
            Some(io_error) => io_error.get_ref().map(|inner| inner as _),
            None => (*error).source(),
        }
    })
}

pub fn describe_root_cause(error: &reqwest::Error) -> String {
    iter_causes(error)
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn classify_error(error: &reqwest::Error) -> FailureKind {
    let tls_error = iter_causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>());
    let is_unexpected_eof = iter_causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|io_error| io_error.kind() == io::ErrorKind::UnexpectedEof);
    match tls_error {
        _ if iter_causes(error).any(|cause| cause.is::<EgressRefusal>()) => {
            FailureKind::TargetRefused
        }
        _ if iter_causes(error).any(is_exhaustion) => FailureKind::DescriptorsExhausted,
        _ if error.is_dns() => FailureKind::DnsFailed,
        Some(rustls::Error::InvalidCertificate(_)) => FailureKind::TlsCertificateInvalid,
        _ if error.is_connect() && error.is_timeout() => FailureKind::Timeout,
        _ if !error.is_connect() => FailureKind::ConnectionLost,
        Some(_) => FailureKind::TlsHandshakeFailed,
        None if is_unexpected_eof => FailureKind::TlsHandshakeFailed,
        None => FailureKind::ConnectionRefused,
    }
}

/// Only adds advice to a message. It matches names, since rustls passes these errors on as an
/// opaque `Other`.
fn find_certificate_remedy(cause: &str) -> Option<&'static str> {
    if cause.contains("CaUsedAsEndEntity") {
        Some(
            "the receiver's certificate is marked as a CA, which `openssl req -x509` does by \
             default; issue it again with `-addext basicConstraints=critical,CA:FALSE` and a \
             `subjectAltName`",
        )
    } else if cause.contains("UnsupportedCertVersion") {
        Some("the receiver's certificate is X.509 v1; issue a v3 one with a `subjectAltName`")
    } else {
        None
    }
}

/// Whether the peer closed or reset an established connection without a valid or an invalid
/// response.
pub fn is_closed_without_response(error: &reqwest::Error) -> bool {
    let is_invalid_response =
        |cause: &(dyn Error + 'static)| cause.downcast_ref().is_some_and(hyper::Error::is_parse);
    error.is_request() && !error.is_connect() && !iter_causes(error).any(is_invalid_response)
}
