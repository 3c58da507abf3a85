//! Separates the failures that a retry may repair from bugs and undecodable rows.

use crate::error::{Error, ErrorCode};
use libsqlite3_sys::{
    SQLITE_CONSTRAINT, SQLITE_ERROR, SQLITE_MISMATCH, SQLITE_MISUSE, SQLITE_RANGE, SQLITE_TOOBIG,
};
use sqlx::{error::DatabaseError, postgres::PgDatabaseError};

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The connection, a timeout, a lock, the disk (full or corrupt) or a privilege. The statement
    /// may have taken effect.
    #[error("{0}")]
    Unavailable(String),
    /// The database rejected the statement itself, or it violated a constraint.
    #[error("{0}")]
    InvalidStatement(String),
    /// A row is missing or cannot be decoded.
    #[error("{0}")]
    InvalidData(String),
    /// PostgreSQL cannot store or compare it.
    #[error("a value holds a NUL character: remove it")]
    NulInText,
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let build_error = match &error {
            sqlx::Error::Database(database_error) => classify_database_error(&**database_error),
            sqlx::Error::Encode(_) | sqlx::Error::ColumnNotFound(_) => Self::InvalidStatement,
            sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. } => Self::InvalidData,
            _ => Self::Unavailable,
        };
        build_error(error.to_string())
    }
}

fn classify_database_error(error: &dyn DatabaseError) -> fn(String) -> StoreError {
    let code = error.code().unwrap_or_default();
    if error.try_downcast_ref::<PgDatabaseError>().is_some() {
        classify_sqlstate(&code)
    } else {
        classify_sqlite_code(code.parse().unwrap_or_default())
    }
}

/// The codes are in <https://www.postgresql.org/docs/current/errcodes-appendix.html>.
fn classify_sqlstate(sqlstate: &str) -> fn(String) -> StoreError {
    match sqlstate {
        // A missing privilege, and a prepared statement that a pooler has left on the connection.
        "42501" | "42P05" => StoreError::Unavailable,
        // Cardinality, data, integrity and syntax errors.
        _ if matches!(sqlstate.get(..2), Some("21" | "22" | "23" | "42")) => {
            StoreError::InvalidStatement
        }
        _ => StoreError::Unavailable,
    }
}

/// The low byte of an extended code is its primary code: <https://sqlite.org/rescode.html>.
fn classify_sqlite_code(extended_code: i32) -> fn(String) -> StoreError {
    match extended_code & 0xff {
        SQLITE_ERROR | SQLITE_CONSTRAINT | SQLITE_MISMATCH | SQLITE_MISUSE | SQLITE_RANGE
        | SQLITE_TOOBIG => StoreError::InvalidStatement,
        _ => StoreError::Unavailable,
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::new_unavailable(error),
            StoreError::InvalidStatement(_) | StoreError::InvalidData(_) => {
                Self::new_internal(error)
            }
            StoreError::NulInText => Self::new(ErrorCode::ValidationFailed, error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_error_code(build_error: fn(String) -> StoreError) -> ErrorCode {
        Error::from(build_error(String::new())).code
    }

    #[test]
    fn only_a_failure_that_may_be_transient_is_retryable() {
        // A unique violation, an undefined table, a syntax error, and a value out of range.
        for sqlstate in ["23505", "42P01", "42601", "22003"] {
            assert_eq!(
                get_error_code(classify_sqlstate(sqlstate)),
                ErrorCode::Internal,
                "{sqlstate}"
            );
        }
        // A lost connection, a deadlock, a full disk, a lock timeout, a shutdown, a standby, a
        // missing privilege, and a corrupt page.
        for sqlstate in [
            "08006", "40P01", "53100", "55P03", "57P01", "25006", "42501", "XX001",
        ] {
            assert_eq!(
                get_error_code(classify_sqlstate(sqlstate)),
                ErrorCode::StoreUnavailable,
                "{sqlstate}"
            );
        }
        for code in [SQLITE_ERROR, libsqlite3_sys::SQLITE_CONSTRAINT_UNIQUE] {
            assert_eq!(
                get_error_code(classify_sqlite_code(code)),
                ErrorCode::Internal,
                "{code}"
            );
        }
        for code in [
            libsqlite3_sys::SQLITE_BUSY,
            libsqlite3_sys::SQLITE_CORRUPT,
            libsqlite3_sys::SQLITE_FULL,
            libsqlite3_sys::SQLITE_IOERR_WRITE,
        ] {
            assert_eq!(
                get_error_code(classify_sqlite_code(code)),
                ErrorCode::StoreUnavailable,
                "{code}"
            );
        }
    }
}
