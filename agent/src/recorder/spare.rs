//! A copy in shared memory of an incident that the disk refuses, so that a full disk disarms no hook and no `run`.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use stallscope_protocol::FILE_EXTENSION;
use stallscope_protocol::writer::EncodedFrame;

use super::source::Source;
use crate::files;

/// Jobs need this memory too, and a container has 64 MiB of it.
const MAX_BYTES: u64 = 32 << 20;
/// What older copies may take when another begins.
const KEPT_BYTES: u64 = 8 << 20;

const MAX_REFUSED_BYTES: usize = 1 << 20;

/// The newest frames that the history could not take. They are the lead-up, and may be the start of the capture.
#[derive(Default)]
pub struct RefusedFrames {
    pub frames: VecDeque<(Source, EncodedFrame)>,
    bytes: usize,
}

impl RefusedFrames {
    pub fn push(&mut self, source: &Source, frame: EncodedFrame) {
        self.bytes += frame.bytes.len();
        self.frames.push_back((source.clone(), frame));
        while self.bytes > MAX_REFUSED_BYTES
            && let Some((_, oldest)) = self.frames.pop_front()
        {
            self.bytes -= oldest.bytes.len();
        }
    }
}

pub struct SpareCopy {
    pub path: PathBuf,
    file: File,
    /// `None` once it is torn.
    bytes: Option<u64>,
    described: HashSet<u64>,
}

impl SpareCopy {
    /// It is named after `incident`, and begins with the first `bytes` of `source`.
    pub fn create(incident: &Path, source: &Path, bytes: u64) -> io::Result<Self> {
        let directory = files::create_directory_in_memory()?;
        remove_oldest(&directory)?;
        let name = incident.file_stem().unwrap_or_default().to_string_lossy();
        // A user's agents share the directory, and may each be pid 1 of a container.
        let unique = getrandom::u32().map_err(|error| io::Error::other(error.to_string()))?;
        let path = directory.join(format!("{name}-{unique:08x}.{FILE_EXTENSION}"));
        if bytes > MAX_BYTES / 2 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut file = files::create(&path)?;
        if bytes > 0 {
            let copied = File::open(source).and_then(|source| io::copy(&mut source.take(bytes), &mut file));
            copied.inspect_err(|_| drop(files::remove(&path)))?;
        }
        Ok(Self { path, file, bytes: Some(bytes), described: HashSet::new() })
    }

    pub fn append(&mut self, source: &Source, frame: &EncodedFrame) -> io::Result<()> {
        let frames = [source.preamble(&self.described), &frame.bytes].concat();
        if self.bytes.is_some_and(|bytes| bytes + frames.len() as u64 > MAX_BYTES) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        files::append(&self.file, &mut self.bytes, &frames)?;
        self.described.insert(source.origin.description_hash);
        Ok(())
    }
}

fn remove_oldest(directory: &Path) -> io::Result<()> {
    let mut copies = files::list(directory)?;
    copies.sort_by_cached_key(|copy| std::cmp::Reverse(fs::metadata(&copy.path).and_then(|it| it.modified()).ok()));
    let mut total = 0;
    copies.into_iter().try_for_each(|copy| {
        total += copy.bytes.next_multiple_of(4096);
        if total > KEPT_BYTES { files::remove(&copy.path) } else { Ok(()) }
    })
}
