//! Which incidents go first. A storm is a run of hangs with no quiet hour between them, and its first incident explains
//! it. A capture that a person asked for is no part of one.
//!
//! Removing incidents leaves gaps that were not quiet, so the storms are noted in a file. Without that file, the
//! incidents' names are all that there is to go by.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use stallscope_protocol::writer::Moment;

use crate::clock::{millis, nanos};
use crate::files::{self, Numbered};

const FILE_NAME: &str = "storms.json";
const QUIET_NS: u64 = millis(3_600_000);

/// The part of an incident's name after its number.
pub fn stamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace([':', '-'], "")
}

fn opened_ns(file: &Numbered) -> Option<u64> {
    let (_, stamp) = file.path.file_stem()?.to_str()?.split_once('-')?;
    let [year, month, day_and_hour, minute, second] = [0..4, 4..6, 6..11, 11..13, 13..16].map(|part| stamp.get(part));
    let time = humantime::parse_rfc3339(&format!("{}-{}-{}:{}:{}", year?, month?, day_and_hour?, minute?, second?));
    time.ok()?.duration_since(SystemTime::UNIX_EPOCH).ok().map(nanos)
}

fn is_quiet(last_ns: Option<u64>, now_ns: u64) -> bool {
    last_ns.is_none_or(|last_ns| now_ns.saturating_sub(last_ns) >= QUIET_NS)
}

#[derive(Default, Deserialize, Serialize)]
struct Saved {
    /// The numbers of the incidents that followed a quiet hour.
    firsts: BTreeSet<u64>,
    last_hang_wall_ns: Option<u64>,
}

impl Saved {
    fn guess(files: &[Numbered]) -> Self {
        let mut saved = Self::default();
        for (number, wall_ns) in files.iter().filter_map(|file| Some((file.number, opened_ns(file)?))) {
            saved.firsts.extend(is_quiet(saved.last_hang_wall_ns, wall_ns).then_some(number));
            saved.last_hang_wall_ns = Some(wall_ns);
        }
        saved
    }
}

pub struct Storms {
    path: PathBuf,
    saved: Saved,
    /// The wall clock can step, so it is used only across a restart.
    last_hang_monotonic_ns: Option<u64>,
}

impl Storms {
    pub fn load(directory: &Path, incidents: &Path) -> Self {
        let path = directory.join(FILE_NAME);
        let saved =
            files::read_hint(&path).unwrap_or_else(|| Saved::guess(&files::list(incidents).unwrap_or_default()));
        Self { path, saved, last_hang_monotonic_ns: None }
    }

    /// Whether a hang would begin a storm.
    pub fn is_calm(&self, now: Moment) -> bool {
        match self.last_hang_monotonic_ns {
            None => is_quiet(self.saved.last_hang_wall_ns, now.wall_ns),
            last_ns => is_quiet(last_ns, now.monotonic_ns),
        }
    }

    pub fn note_incident(&mut self, number: u64, opening: Opening) {
        // A number is used again if its file was the newest, and was removed while no agent ran.
        self.saved.firsts.remove(&number);
        if let Opening::Hang(now) = opening {
            self.saved.firsts.extend(self.is_calm(now).then_some(number));
            (self.saved.last_hang_wall_ns, self.last_hang_monotonic_ns) = (Some(now.wall_ns), Some(now.monotonic_ns));
        }
        files::write_hint(&self.path, Some(&self.saved));
    }

    /// Puts incidents, given oldest first, in the order in which they go. The newest storms' firsts go last, as many as
    /// it takes to fill `reserved_bytes`. Gives the latest of the firsts.
    pub fn arrange(&mut self, files: &mut [Numbered], mut reserved_bytes: u64) -> Option<u64> {
        let firsts = &mut self.saved.firsts;
        firsts.retain(|first| files.binary_search_by_key(first, |file| file.number).is_ok());
        let newest_firsts = files.iter().rev().filter(|file| firsts.contains(&file.number));
        let fitting = newest_firsts.take_while(|file| {
            let has_room = reserved_bytes > 0;
            reserved_bytes = reserved_bytes.saturating_sub(file.bytes);
            has_room
        });
        let favoured: BTreeSet<u64> = fitting.map(|file| file.number).collect();
        files.sort_by_key(|file| favoured.contains(&file.number));
        firsts.last().copied()
    }
}

/// Why an incident opens.
#[derive(Clone, Copy)]
pub enum Opening {
    Hang(Moment),
    Request,
}
