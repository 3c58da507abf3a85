//! Prints a command's error and maps it to one of the exit codes in `docs/cli.md`.

use super::{client::ApiError, output::print_diagnostic};
use std::{io, process::ExitCode};

const EXIT_LOCAL_ERROR: u8 = 1;
const EXIT_REJECTED: u8 = 3;
const EXIT_UNAUTHORIZED: u8 = 4;
const EXIT_NOT_FOUND: u8 = 5;
const EXIT_UNAVAILABLE: u8 = 6;
const EXIT_CATALOGUE_DIFFERS: u8 = 7;
/// The code that a shell reports for SIGPIPE.
const EXIT_BROKEN_PIPE: u8 = 141;

/// `catalogue diff --exit-code` found a difference.
#[derive(Debug, thiserror::Error)]
#[error("the file differs from the gateway's catalogue")]
pub struct CatalogueDiffers;

pub fn report_error(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` closed the pipe, which needs no message.
    if let Some(io_error) = error.downcast_ref::<io::Error>()
        && io_error.kind() == io::ErrorKind::BrokenPipe
    {
        return ExitCode::from(EXIT_BROKEN_PIPE);
    }

    let message = format!("error: {error:#}");
    if error.is::<ApiError>() {
        // Line breaks in the server's text are escaped. Only local errors may span several lines.
        print_diagnostic(message);
    } else {
        for line in message.lines() {
            print_diagnostic(line);
        }
    }
    ExitCode::from(get_exit_code(error))
}

fn get_exit_code(error: &anyhow::Error) -> u8 {
    if let Some(api_error) = error.downcast_ref::<ApiError>() {
        return match api_error.status {
            401 | 403 => EXIT_UNAUTHORIZED,
            404 => EXIT_NOT_FOUND,
            429 | 500.. => EXIT_UNAVAILABLE,
            _ => EXIT_REJECTED,
        };
    }
    if error.is::<reqwest::Error>() {
        EXIT_UNAVAILABLE
    } else if error.is::<CatalogueDiffers>() {
        EXIT_CATALOGUE_DIFFERS
    } else {
        EXIT_LOCAL_ERROR
    }
}
