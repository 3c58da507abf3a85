//! The process's resources: clocks, threads, files, descriptors and shared quotas.

pub mod clock;
pub mod descriptors;
#[cfg(test)]
pub mod fail_point;
pub mod files;
pub mod quota;
pub mod threads;
