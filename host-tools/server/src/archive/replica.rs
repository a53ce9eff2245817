//! The copy of one of an agent's files. It holds each frame once, however often that is sent.

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use stallscope_protocol::frame::{self, Fault, Header, StreamId};
use stallscope_protocol::uplink::frame_bytes;

/// Files above this are read one at a time, since each is held whole.
const LARGE_BYTES: u64 = 8 << 20;

pub struct Replica {
    pub path: PathBuf,
    pub length: u64,
    /// Runs of sequence numbers: first to last.
    held: HashMap<StreamId, BTreeMap<u64, u64>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Appended {
    pub frames: u64,
    pub repeats: u64,
    pub bytes: u64,
}

impl Replica {
    /// Creates it if need be. What an earlier process wrote and may not have synced is made durable, since it will be
    /// acknowledged as a repeat.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let mut file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o640).open(&path)?;
        static LARGE_FILES: Mutex<()> = Mutex::new(());
        let _turn = (file.metadata()?.len() > LARGE_BYTES).then(|| LARGE_FILES.lock());
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut replica = Self { path, length: bytes.len() as u64, held: HashMap::new() };
        for item in frame::frames(&bytes) {
            match item {
                Ok(frame) => drop(replica.hold(&frame.header)),
                // A torn end was never acknowledged.
                Err(damage)
                    if damage.offset + damage.length == bytes.len() && !matches!(damage.fault, Fault::Newer(_)) =>
                {
                    replica.length = damage.offset as u64;
                    file.set_len(replica.length)?;
                }
                Err(_) => {}
            }
        }
        if !bytes.is_empty() {
            file.sync_data()?;
        }
        replica.path.parent().map_or(Ok(()), sync_directory)?;
        Ok(replica)
    }

    /// False if retention or a person has removed or changed the file.
    pub fn is_intact(&self) -> bool {
        self.path.metadata().is_ok_and(|about| about.len() == self.length)
    }

    /// Durable on return. After an error this must be opened again.
    pub fn append(&mut self, frames: &[u8]) -> io::Result<Appended> {
        let (mut fresh, mut appended) = (Vec::with_capacity(frames.len()), Appended::default());
        for frame in frame::frames(frames).flatten() {
            if self.hold(&frame.header) {
                fresh.extend_from_slice(frame_bytes(frames, &frame));
                appended.frames += 1;
            } else {
                appended.repeats += 1;
            }
        }
        if !fresh.is_empty() {
            let file = OpenOptions::new().write(true).open(&self.path)?;
            // After a failed sync the pages may pass for clean, so they must not stay to be taken for stored.
            let written = file.write_all_at(&fresh, self.length).and_then(|()| file.sync_data());
            let take_back =
                || if self.length == 0 { std::fs::remove_file(&self.path) } else { file.set_len(self.length) };
            written.inspect_err(|_| drop(take_back()))?;
            appended.bytes = fresh.len() as u64;
            self.length += appended.bytes;
        }
        Ok(appended)
    }

    /// False if it was held already.
    fn hold(&mut self, header: &Header) -> bool {
        let runs = self.held.entry(header.stream).or_default();
        match runs.range_mut(..=header.sequence).next_back() {
            Some((_, last)) if header.sequence <= *last => return false,
            Some((_, last)) if header.sequence == *last + 1 => *last = header.sequence,
            _ => drop(runs.insert(header.sequence, header.sequence)),
        }
        true
    }
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
