//! Logs the errors that no request receives. `http::error` logs the others.

use crate::{
    error::{Error, ErrorCode, Result},
    model::id::TenantId,
};

/// Logs nothing if a clone of `error` has been logged.
fn log_background_error(operation: &'static str, tenant: Option<TenantId>, error: &Error) {
    if !error.mark_logged() {
        return;
    }
    let tenant_id = tenant.map(|tenant| tenant.0);
    // The `detail` of a plugin's error may quote a payload.
    let (code, cause) = (error.code, error.get_cause());
    if code == ErrorCode::Internal {
        tracing::error!(operation, tenant_id, %code, cause, "background operation failed");
    } else {
        tracing::warn!(operation, tenant_id, %code, cause, "background operation failed");
    }
}

pub trait LogError<T> {
    /// Like `ok`, for an operation that a background task will try again.
    fn log_error(self, operation: &'static str, tenant: Option<TenantId>) -> Option<T>;
}

impl<T, E: Into<Error>> LogError<T> for Result<T, E> {
    fn log_error(self, operation: &'static str, tenant: Option<TenantId>) -> Option<T> {
        match self {
            Ok(value) => Some(value),
            Err(error) => {
                log_background_error(operation, tenant, &error.into());
                None
            }
        }
    }
}
