//! The error of every operation: a code to match on, and a message for the caller.
//!
//! Creating an error logs nothing. The HTTP layer or background task that finally handles it logs
//! its cause.

mod code;
mod truncation;

pub use code::ErrorCode;
pub use truncation::truncate_text;

use serde::Serialize;
use serde_json::{Map, Value};
use std::{
    fmt::{self, Display},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use truncation::{MAX_QUOTE_BYTES, truncate_detail};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, so that a `Result` stays small.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorFields>);

#[derive(Clone, Debug)]
pub struct ErrorFields {
    pub code: ErrorCode,
    /// The cause and the remedy, for the caller.
    pub detail: String,
    /// Values for programs, such as the `field` at fault.
    pub members: Map<String, Value>,
    pub retry_after_seconds: Option<u64>,
    cause: Option<Arc<Cause>>,
}

/// Why the gateway itself failed. It may name hosts and files, so it goes to the log and never to a
/// caller.
#[derive(Debug)]
struct Cause {
    message: String,
    /// Shared by the error's clones: one failed group commit fails many workers.
    is_logged: AtomicBool,
}

impl Error {
    pub fn new(code: ErrorCode, detail: impl Display) -> Self {
        let detail = truncate_detail(detail.to_string());
        Self(Box::new(ErrorFields {
            code,
            detail,
            members: Map::new(),
            retry_after_seconds: None,
            cause: None,
        }))
    }

    pub fn invalid_field(field: impl Display, reason: impl Display) -> Self {
        Self::new(ErrorCode::ValidationFailed, format!("`{field}`: {reason}"))
            .with_member("field", truncate_text(&field.to_string(), MAX_QUOTE_BYTES))
    }

    pub fn not_found(code: ErrorCode, resource: impl Display) -> Self {
        Self::new(
            code,
            format!("there is no {resource} that this key can reach: check the id and the tenant"),
        )
    }

    pub fn new_forbidden(detail: impl Display) -> Self {
        Self::new(ErrorCode::Forbidden, detail)
    }

    pub fn new_overloaded() -> Self {
        Self::new(
            ErrorCode::Overloaded,
            "the gateway is too busy to take this request: send it again shortly",
        )
    }

    /// For a storage failure that may be transient.
    pub fn new_unavailable(cause: impl Display) -> Self {
        let detail = "the database did not confirm this request: send it again, with the same \
            `sourceId` or `Idempotency-Key` if it must not happen twice";
        Self::new(ErrorCode::StoreUnavailable, detail).with_cause(cause)
    }

    /// For a bug or corrupt data, which a retry does not repair.
    pub fn new_internal(cause: impl Display) -> Self {
        Self::new(ErrorCode::Internal, "internal server error").with_cause(cause)
    }

    fn with_cause(mut self, cause: impl Display) -> Self {
        self.0.cause = Some(Arc::new(Cause {
            message: cause.to_string(),
            is_logged: AtomicBool::new(false),
        }));
        self
    }

    #[must_use]
    pub fn with_member(mut self, name: &str, value: impl Serialize) -> Self {
        self.0
            .members
            .insert(name.into(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    #[must_use]
    pub fn remove_member(mut self, name: &str) -> Self {
        self.0.members.remove(name);
        self
    }

    #[must_use]
    pub fn with_retry_after(mut self, seconds: u64) -> Self {
        self.0.retry_after_seconds = Some(seconds.max(1));
        self
    }

    /// Names the message of a batch that was rejected.
    #[must_use]
    pub fn with_batch_index(mut self, index: usize) -> Self {
        self.0.detail = format!("messages[{index}]: {}", self.0.detail);
        self.with_member("index", index)
    }

    pub fn get_cause(&self) -> Option<&str> {
        self.0.cause.as_ref().map(|cause| &*cause.message)
    }

    /// Marks the cause as logged. Returns false if this error or a clone of it was marked before.
    pub fn mark_logged(&self) -> bool {
        self.0
            .cause
            .as_ref()
            .is_none_or(|cause| !cause.is_logged.swap(true, Relaxed))
    }
}

/// Fails with [`Error::invalid_field`] unless `is_valid`.
pub fn check_field(is_valid: bool, field: impl Display, reason: impl Display) -> Result<()> {
    if is_valid {
        Ok(())
    } else {
        Err(Error::invalid_field(field, reason))
    }
}

impl std::ops::Deref for Error {
    type Target = ErrorFields;

    fn deref(&self) -> &ErrorFields {
        &self.0
    }
}

/// For the operator's terminal, so it shows the cause.
impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} ({})",
            self.get_cause().unwrap_or(&self.detail),
            self.code
        )
    }
}

impl std::error::Error for Error {}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new_internal(error)
    }
}
