//! The error of a plugin call, and its conversions for API responses and attempts.

use super::OUTPUT_LIMIT;
use crate::error::{Error, ErrorCode};

/// Why a plugin call returned no result.
#[derive(Clone, Debug)]
pub struct PluginFailure {
    pub kind: PluginFailureKind,
    pub message: String,
    /// The guest's log output. It may contain payload values.
    pub logs: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PluginFailureKind {
    /// The plugin returned an error.
    Rejected,
    /// The plugin trapped, exceeded a limit or returned invalid output.
    Failed,
    /// The plugin did not run, because the wait for a concurrency permit timed out.
    Busy,
}

impl PluginFailure {
    pub(super) fn new(kind: PluginFailureKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
            logs: String::new(),
        }
    }

    /// Creates a failure of the kind [`PluginFailureKind::Failed`].
    pub fn from_message(message: impl ToString) -> Self {
        Self::new(PluginFailureKind::Failed, message)
    }

    /// Fails if `added_bytes`, the total by which the outputs for one request exceed their inputs,
    /// is more than one call may return.
    pub fn check_growth(added_bytes: usize) -> Result<(), Self> {
        if added_bytes > OUTPUT_LIMIT {
            return Err(Self::from_message(format!(
                "its outputs for one request add more than the limit of {} MiB",
                OUTPUT_LIMIT >> 20
            )));
        }
        Ok(())
    }

    /// Formats the failure as the snippet of a failed attempt.
    pub fn to_snippet(&self, plugin_name: &str) -> String {
        let verb = match self.kind {
            PluginFailureKind::Rejected => "rejected it",
            PluginFailureKind::Failed | PluginFailureKind::Busy => "failed",
        };
        let Self { message, logs, .. } = self;
        let snippet = format!("the plugin `{plugin_name}` {verb}: {message}\n{logs}");
        snippet.trim_end().replace('\0', "\u{fffd}")
    }

    /// Converts the failure to an API error.
    pub fn to_error(&self, plugin_name: &str) -> Error {
        let message = &self.message;
        let error = match self.kind {
            PluginFailureKind::Rejected => {
                let detail = format!("the plugin `{plugin_name}` rejected it: {message}");
                Error::new(ErrorCode::PluginRejected, detail)
            }
            PluginFailureKind::Failed | PluginFailureKind::Busy => {
                let detail = format!(
                    "the plugin `{plugin_name}` failed, so nothing was recorded: {message}"
                );
                let is_busy = self.kind == PluginFailureKind::Busy;
                Error::new(
                    if is_busy {
                        ErrorCode::PluginBusy
                    } else {
                        ErrorCode::PluginFailed
                    },
                    detail,
                )
            }
        };
        if self.logs.is_empty() {
            return error;
        }
        error.with_member("logs", self.logs.lines().collect::<Vec<_>>())
    }
}
