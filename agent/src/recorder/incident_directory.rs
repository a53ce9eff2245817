//! The directory of incidents, and its budget. Room is made before each write, so the budget holds at every moment.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::storms::{Opening, Storms};
use crate::file_limit;
use crate::files::{self, Numbered};

/// An incident's name starts with this until it holds its trigger.
pub const DRAFT_PREFIX: &str = ".draft";

pub struct IncidentDirectory {
    pub path: PathBuf,
    pub limit: u64,
    /// It never goes down, even when files are removed.
    pub next_number: u64,
    storms: Storms,
    /// Those that may go, in that order.
    removable: VecDeque<Numbered>,
    /// Of all the others.
    kept_bytes: u64,
}

impl IncidentDirectory {
    /// A draft that a crash left behind goes: it held only a copy of the history.
    pub fn open(agent_directory: &Path, path: PathBuf, limit: u64) -> Self {
        let storms = Storms::load(agent_directory, &path);
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Self { path, limit, next_number: 1, storms, removable: VecDeque::new(), kept_bytes: 0 }
    }

    /// Looks at the directory again. The first incident of the latest storm stays. So do those that are `open`, which
    /// are given by number and size, those whose hang has outlasted a restart, and the newest unless another is
    /// `opening`.
    pub fn rescan(
        &mut self,
        open: impl Iterator<Item = (u64, u64)>,
        still_hangs: impl Fn(u64) -> bool,
        opening: Option<Opening>,
    ) -> io::Result<()> {
        files::create_directory(&self.path)?;
        let (open, mut listed): (Vec<_>, _) = (open.collect(), files::list(&self.path)?);
        let newest = listed.last().map(|file| file.number);
        self.next_number = self.next_number.max(newest.map_or(1, |newest| newest.saturating_add(1)));
        let begins_storm = matches!(opening, Some(Opening::Hang(now)) if self.storms.is_calm(now));
        let first = self.storms.arrange(&mut listed, self.limit / 3).filter(|_| !begins_storm);
        let closed = listed.into_iter().filter(|file| open.iter().all(|&(number, _)| number != file.number));
        let (kept, removable): (VecDeque<_>, _) = closed.partition(|file| {
            Some(file.number) == first || still_hangs(file.number) || (opening.is_none() && Some(file.number) == newest)
        });
        self.kept_bytes = kept.iter().map(|file| file.bytes).chain(open.iter().map(|&(_, bytes)| bytes)).sum();
        self.removable = removable;
        Ok(())
    }

    pub fn note_incident(&mut self, number: u64, opening: Opening) {
        self.next_number = number.saturating_add(1);
        self.storms.note_incident(number, opening);
    }

    /// How much history an incident may copy now. Its captures matter more, and may take all the rest.
    pub fn room_for_history(&self) -> u64 {
        (self.limit.min(file_limit::bytes()) / 4).min(self.limit.saturating_sub(self.kept_bytes) / 2)
    }

    /// Removes old incidents until `bytes` more would fit.
    pub fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let left = self.limit.checked_sub(self.kept_bytes + bytes);
        let left = left.ok_or_else(|| io::Error::other("there is no room within storage.incidents_size"))?;
        let mut removable_bytes: u64 = self.removable.iter().map(|file| file.bytes).sum();
        while let Some(oldest) = self.removable.front().filter(|_| removable_bytes > left) {
            files::remove(&oldest.path)?;
            log::warn!("removed {} to stay within storage.incidents_size", oldest.path.display());
            removable_bytes -= oldest.bytes;
            self.removable.pop_front();
        }
        Ok(())
    }

    pub fn note_growth(&mut self, bytes: u64) {
        self.kept_bytes += bytes;
    }
}
