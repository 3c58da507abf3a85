//! The validation errors of a catalogue, and the size-limited API error that lists them.

use crate::error::{Error, ErrorCode, truncate_text};
use serde::Serialize;
use std::{borrow::Cow, fmt::Display};

const MAX_LISTED_FINDINGS: usize = 200;
/// Further findings are discarded, so the count of omitted findings is then a lower bound.
const MAX_RECORDED_FINDINGS: usize = 20_000;
const MAX_QUOTED_BYTES: usize = 120;
const MAX_LOCATION_BYTES: usize = 300;
const MAX_MESSAGE_BYTES: usize = 500;

#[derive(Debug, Serialize)]
pub struct Finding {
    /// A path into the document, such as `events[2].type`.
    #[serde(rename = "place")]
    pub location: String,
    pub message: String,
}

impl Finding {
    fn new(location: &str, message: &str) -> Self {
        Self {
            location: truncate_text(location, MAX_LOCATION_BYTES).into(),
            message: truncate_text(message, MAX_MESSAGE_BYTES).into(),
        }
    }
}

pub fn build_catalogue_error(findings: &[Finding]) -> Error {
    let listed: Vec<_> = findings
        .iter()
        .take(MAX_LISTED_FINDINGS)
        .map(|finding| Finding::new(&finding.location, &finding.message))
        .collect();
    let mut details: Vec<_> = listed
        .iter()
        .map(|finding| format!("{}: {}", finding.location, finding.message))
        .collect();
    let omitted_count = findings.len() - listed.len();
    if omitted_count > 0 {
        let is_lower_bound = findings.len() >= MAX_RECORDED_FINDINGS;
        let qualifier = if is_lower_bound { "at least " } else { "" };
        details.push(format!("and {qualifier}{omitted_count} more problems"));
    }
    let error =
        Error::new(ErrorCode::CatalogueInvalid, details.join("; ")).with_member("problems", listed);
    if omitted_count == 0 {
        return error;
    }
    error.with_member("omittedProblems", omitted_count)
}

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn add_finding(&mut self, location: impl Display, message: impl Display) {
        if self.0.len() < MAX_RECORDED_FINDINGS {
            self.0
                .push(Finding::new(&location.to_string(), &message.to_string()));
        }
    }

    pub fn into_result(self) -> Result<(), Vec<Finding>> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(self.0)
        }
    }
}

/// Truncates a value to the length that an error message may quote.
pub fn truncate_quote(text: &str) -> Cow<'_, str> {
    truncate_text(text, MAX_QUOTED_BYTES)
}
