//! Which incidents go first. A storm is a run of incidents with no quiet hour between them, and its first explains it.
//!
//! Removing incidents leaves gaps that were not quiet, so the first of each storm is noted in a file. Without that file,
//! all the incidents are one storm.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::files::{self, Numbered};

const FILE_NAME: &str = "storms.json";
const QUIET: Duration = Duration::from_secs(3600);

/// The part of an incident's name after its number.
pub fn stamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace([':', '-'], "")
}

fn opened(file: &Numbered) -> Option<SystemTime> {
    let (_, stamp) = file.path.file_stem()?.to_str()?.split_once('-')?;
    let [year, month, day_and_hour, minute, second] = [0..4, 4..6, 6..11, 11..13, 13..16].map(|part| stamp.get(part));
    humantime::parse_rfc3339(&format!("{}-{}-{}:{}:{}", year?, month?, day_and_hour?, minute?, second?)).ok()
}

pub struct Storms {
    path: PathBuf,
    /// The numbers of the incidents that followed a quiet hour.
    firsts: BTreeSet<u64>,
}

impl Storms {
    pub fn load(directory: &Path) -> Self {
        let path = directory.join(FILE_NAME);
        Self { firsts: files::read_hint(&path).unwrap_or_default(), path }
    }

    /// `files` are the incidents so far, oldest first. A clock that steps back ends no storm.
    pub fn note_opening(&mut self, files: &[Numbered], number: u64, now: SystemTime) {
        let is_quiet = |last: SystemTime| now.duration_since(last).is_ok_and(|gap| gap >= QUIET);
        let begins = files.last().and_then(opened).is_some_and(is_quiet);
        if begins != self.firsts.contains(&number) {
            self.firsts.retain(|&first| files.binary_search_by_key(&first, |file| file.number).is_ok());
            self.firsts.extend(begins.then_some(number));
            files::write_hint(&self.path, Some(&self.firsts));
        }
    }

    /// Puts incidents, given oldest first, in the order in which they go: storm by storm, and each one's first last.
    /// Gives the first of the latest storm, unless `next` is about to begin another.
    pub fn arrange(&self, files: &mut [Numbered], next: u64) -> Option<u64> {
        files.chunk_by_mut(|_, later| !self.firsts.contains(&later.number)).for_each(|storm| storm.rotate_left(1));
        files.last().map(|file| file.number).filter(|_| !self.firsts.contains(&next))
    }
}
