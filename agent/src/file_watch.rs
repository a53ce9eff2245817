//! A device with nothing to record lets its thread sleep. Waking a thread costs more than reading a small file, so one
//! thread reads the files of all the sleepers.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;

use crate::sysroot::read_into;

/// Tells when a small kernel file no longer reads as it did.
#[derive(Clone)]
pub struct FileWatch {
    pub path: PathBuf,
    digest: u64,
}

impl FileWatch {
    pub const MAX_FILE_BYTES: usize = 8192;

    pub fn new(path: PathBuf) -> Self {
        Self { path, digest: digest(&[]) }
    }

    /// Reads the file, which is then what later readings are compared with.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8; Self::MAX_FILE_BYTES]) -> std::io::Result<&'a [u8]> {
        read_into(&self.path, buffer).inspect(|bytes| self.digest = digest(bytes))
    }

    pub fn has_changed(&self) -> bool {
        read_into(&self.path, &mut [0; Self::MAX_FILE_BYTES]).map(digest).ok() != Some(self.digest)
    }
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}
