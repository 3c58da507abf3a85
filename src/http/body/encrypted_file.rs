//! An unlinked temporary file whose key exists only in memory, so that what it leaves on the disk
//! cannot be read. It is not authenticated: whoever can write to it can also write to the process.

use postern_cipher::apply_keystream;
use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
};

pub struct EncryptedFile {
    file: File,
    /// Used for this file only, whose bytes are never overwritten.
    key: [u8; 32],
    byte_count: usize,
}

struct DecryptingReader<'a> {
    file: &'a File,
    key: &'a [u8; 32],
    offset: usize,
}

impl EncryptedFile {
    pub fn create_in(directory: &Path) -> io::Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(directory)?,
            key: rand::random(),
            byte_count: 0,
        })
    }

    /// An error drops the file, since a repeated write would reuse the keystream.
    pub fn append_bytes(mut self, mut bytes: Vec<u8>) -> io::Result<Self> {
        apply_keystream(&self.key, self.byte_count, &mut bytes);
        self.file.write_all(&bytes)?;
        self.byte_count += bytes.len();
        Ok(self)
    }

    /// Reads from the start. Call it only after the last [`Self::append_bytes`].
    pub fn open_reader(&mut self) -> io::Result<impl Read + '_> {
        self.file.rewind()?;
        Ok(DecryptingReader {
            file: &self.file,
            key: &self.key,
            offset: 0,
        })
    }
}

impl Read for DecryptingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.file.read(buffer)?;
        apply_keystream(self.key, self.offset, &mut buffer[..byte_count]);
        self.offset += byte_count;
        Ok(byte_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn chunks_of_any_size_are_read_back_unchanged_by_each_reader() {
        let directory = tempfile::tempdir().unwrap();
        for seed in 0..50 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut file = EncryptedFile::create_in(directory.path()).unwrap();
            let mut expected = Vec::new();
            for _ in 0..10 {
                let chunk =
                    Vec::from_iter((0..random.random_range(0..300)).map(|_| random.random()));
                expected.extend_from_slice(&chunk);
                file = file.append_bytes(chunk).unwrap();
            }
            for _ in 0..2 {
                let mut actual = Vec::new();
                let mut reader = file.open_reader().unwrap();
                reader.read_to_end(&mut actual).unwrap();
                assert_eq!(actual, expected, "seed {seed}");
            }
        }
    }
}
