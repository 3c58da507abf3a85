//! Where a body waits until it is complete: in memory while that is within its budget, and
//! otherwise encrypted on disk.

use super::encrypted_file::EncryptedFile;
use crate::error::{Error, Result};
use bytes::Bytes;
use std::{
    io::{self, Read},
    path::PathBuf,
    sync::Arc,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MEMORY_BUDGET_BYTES: usize = 16 << 20;
const DISK_BUDGET_KIB: usize = 6 << 20;
/// Each file operation occupies a thread.
const MAX_FILE_OPERATIONS: usize = 8;

/// The budgets that all incomplete bodies share.
pub struct Spooler {
    directory: PathBuf,
    memory: Arc<Semaphore>,
    disk: Arc<Semaphore>,
    file_operations: Arc<Semaphore>,
}

pub enum Storage {
    Memory(Vec<u8>),
    File(EncryptedFile),
}

pub struct Spool {
    pub storage: Storage,
    pub byte_count: usize,
    /// Of the memory budget in bytes, or of the disk budget in KiB.
    permit: Option<OwnedSemaphorePermit>,
}

impl Spool {
    /// For a body that arrived in one read, which the limit on connections already bounds.
    pub fn from_complete(body: &[u8]) -> Self {
        Self {
            storage: Storage::Memory(body.into()),
            byte_count: body.len(),
            permit: None,
        }
    }

    pub fn open_reader(&mut self) -> io::Result<Box<dyn Read + '_>> {
        Ok(match &mut self.storage {
            Storage::Memory(bytes) => Box::new(&bytes[..]),
            Storage::File(file) => Box::new(file.open_reader()?),
        })
    }

    /// Blocks if the body is on disk.
    pub fn into_bytes(self) -> io::Result<Bytes> {
        match self.storage {
            Storage::Memory(bytes) => Ok(bytes.into()),
            Storage::File(mut file) => {
                let mut bytes = vec![0; self.byte_count];
                file.open_reader()?.read_exact(&mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}

impl Spooler {
    pub fn new(directory: PathBuf) -> Self {
        let [memory, disk, file_operations] =
            [MEMORY_BUDGET_BYTES, DISK_BUDGET_KIB, MAX_FILE_OPERATIONS]
                .map(|count| Arc::new(Semaphore::new(count)));
        Self {
            directory,
            memory,
            disk,
            file_operations,
        }
    }

    /// An empty spool, with a buffer of `capacity` bytes if the memory budget allows. Past that it
    /// moves to disk.
    pub fn create_spool(&self, capacity: usize) -> Spool {
        let permit = self
            .memory
            .clone()
            .try_acquire_many_owned(capacity as u32)
            .ok();
        let buffer = Vec::with_capacity(if permit.is_some() { capacity } else { 0 });
        Spool {
            storage: Storage::Memory(buffer),
            byte_count: 0,
            permit,
        }
    }

    pub async fn append_chunk(&self, mut spool: Spool, chunk: Bytes) -> Result<Spool> {
        spool.byte_count += chunk.len();
        match &mut spool.storage {
            Storage::Memory(buffer) if spool.byte_count <= buffer.capacity() => {
                buffer.extend_from_slice(&chunk);
                Ok(spool)
            }
            _ => Box::pin(self.append_to_file(spool, chunk)).await,
        }
    }

    async fn append_to_file(&self, spool: Spool, chunk: Bytes) -> Result<Spool> {
        let Spool {
            storage,
            byte_count,
            permit: old_permit,
        } = spool;
        let (disk_permit, memory_permit) = if matches!(storage, Storage::File(_)) {
            (old_permit, None)
        } else {
            (None, old_permit)
        };
        let missing_kib = byte_count.div_ceil(1024)
            - disk_permit
                .as_ref()
                .map_or(0, OwnedSemaphorePermit::num_permits);
        let mut permit = self
            .disk
            .clone()
            .try_acquire_many_owned(missing_kib as u32)
            .map_err(|_| Error::new_overloaded())?;
        if let Some(disk_permit) = disk_permit {
            permit.merge(disk_permit);
        }

        let directory = self.directory.clone();
        let write = move || {
            let file = match storage {
                Storage::File(file) => file,
                Storage::Memory(buffer) => {
                    EncryptedFile::create_in(&directory)?.append_bytes(buffer)?
                }
            };
            drop(memory_permit);
            file.append_bytes(chunk.to_vec())
        };
        Ok(Spool {
            storage: Storage::File(self.run_file_operation(write).await?),
            byte_count,
            permit: Some(permit),
        })
    }

    pub async fn run_file_operation<T: Send + 'static>(
        &self,
        operation: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.file_operations.clone().acquire_owned().await;
        let result = tokio::task::spawn_blocking(move || (operation(), permit).0).await?;
        result.map_err(|error| {
            Error::new_unavailable(format!(
                "cannot hold an upload in the data directory: {error}"
            ))
        })
    }
}
