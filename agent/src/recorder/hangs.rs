//! The hangs that have their incident, kept in a file so that a restart or a pause gives them no second one.
//!
//! It is only a hint. If it is missing or wrong in any way, the hang gets a new incident.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use stallscope_protocol::frame::{HEADER_BYTES, Header, StreamId};
use stallscope_protocol::record::{Mark, Record};
use stallscope_protocol::writer::{FrameWriter, Moment, Origin};

use crate::files;

const FILE_NAME: &str = "standing.json";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// No stream counts this far by itself.
const LATE_SEQUENCES: u64 = 1 << 62;

#[derive(Clone, Serialize, Deserialize)]
pub struct Hang {
    /// See [`crate::event::Trigger::digest`].
    pub digest: u64,
    /// The number of its incident.
    pub incident: u64,
    /// How that incident's frames name the device.
    pub stream: StreamId,
    pub device: u32,
    pub description_hash: u64,
    /// Its [`crate::event::Announcement::hang_id`], for as long as no alert has been raised.
    pub unalerted: Option<u64>,
}

impl Hang {
    /// A frame that tells the incident how the hang ended. It is of the incident's stream, whichever agent wrote that,
    /// because a reader takes another stream for another story.
    pub fn ending(&self, mark: Mark, now: Moment) -> io::Result<Vec<u8>> {
        let origin = Origin { device: self.device, description_hash: self.description_hash };
        let frame = FrameWriter::new(self.stream)?.encode(origin, now, &[Record::Mark(mark)])?;
        let sequence = LATE_SEQUENCES + now.monotonic_ns + u64::from(self.device);
        Ok([&Header { sequence, ..frame.header }.encode(), &frame.bytes[HEADER_BYTES..]].concat())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    boot: String,
    /// By the device's name.
    hangs: BTreeMap<String, Hang>,
}

#[derive(Default)]
pub struct Hangs {
    path: PathBuf,
    saved: Saved,
}

impl Hangs {
    pub fn load(directory: &Path) -> Self {
        let (path, boot) = (directory.join(FILE_NAME), fs::read_to_string(BOOT_ID).unwrap_or_default());
        let saved = files::read_hint::<Saved>(&path);
        Self { path, saved: saved.filter(|saved| saved.boot == boot).unwrap_or(Saved { boot, ..Saved::default() }) }
    }

    pub fn get(&self, device: &str) -> Option<&Hang> {
        self.saved.hangs.get(device)
    }

    pub fn has_incident(&self, number: u64) -> bool {
        self.saved.hangs.values().any(|hang| hang.incident == number)
    }

    pub fn remember(&mut self, device: &str, hang: Hang) {
        self.saved.hangs.insert(device.to_owned(), hang);
        self.save();
    }

    pub fn note_alert(&mut self, hang_id: u64) {
        let taken = self.saved.hangs.values_mut().filter_map(|hang| hang.unalerted.take_if(|own| *own == hang_id));
        if taken.count() > 0 {
            self.save();
        }
    }

    pub fn forget(&mut self, device: &str) -> Option<Hang> {
        self.saved.hangs.remove(device).inspect(|_| self.save())
    }

    fn save(&self) {
        files::write_hint(&self.path, Some(&self.saved).filter(|saved| !saved.hangs.is_empty()));
    }
}
