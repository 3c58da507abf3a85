//! The process's file descriptors, which deliveries must not use up.

use std::{error::Error, io, sync::LazyLock};

#[cfg(unix)]
const MAX_LIMIT: u64 = 1 << 20;

/// The soft limit on open files, raised as far as the hard limit allows. Each endpoint in flight
/// needs a socket, and the usual soft limit of 1,024 is only for programs that use `select`.
pub static LIMIT: LazyLock<usize> = LazyLock::new(raise_limit);

#[derive(Debug, thiserror::Error)]
#[error("the gateway has no file descriptor free for a delivery")]
pub struct Exhausted;

#[cfg(unix)]
fn raise_limit() -> usize {
    let limit =
        rlimit::increase_nofile_limit(MAX_LIMIT).or_else(|_| rlimit::Resource::NOFILE.get_soft());
    limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX))
}

#[cfg(not(unix))]
fn raise_limit() -> usize {
    usize::MAX
}

/// Fails if a new descriptor would come from the part of [`LIMIT`] that is kept for requests and
/// the database.
pub fn check_available() -> Result<(), Exhausted> {
    #[cfg(unix)]
    {
        use std::os::fd::{AsFd, AsRawFd};
        let reserved_count = (*LIMIT / 4).clamp(32, 1024).min(*LIMIT / 2);
        // A new descriptor gets the lowest free number, so all below it are in use.
        match io::stderr().as_fd().try_clone_to_owned() {
            Ok(probe) if probe.as_raw_fd() as usize >= *LIMIT - reserved_count => {
                return Err(Exhausted);
            }
            Err(error) if is_exhaustion(&error) => return Err(Exhausted),
            _ => {}
        }
    }
    Ok(())
}

/// Whether `error` itself, not one of its sources, reports that no descriptor is free.
pub fn is_exhaustion(error: &(dyn Error + 'static)) -> bool {
    #[cfg(unix)]
    if let Some(libc::EMFILE | libc::ENFILE) = error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::raw_os_error)
    {
        return true;
    }
    error.is::<Exhausted>()
}
