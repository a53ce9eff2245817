//! The state that all of the analyzer's threads share, and the two ways in which news enters it.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stallscope_protocol::frame::{self, NO_DEVICE};
use stallscope_protocol::uplink::{FileId, FileKind, Pulse};

use crate::archive::{Archive, names};
use crate::counters::Counters;
use crate::examiner::Backlog;
use crate::fleet::hangs::Hang;
use crate::fleet::hosts::Roster;
use crate::housekeeping;
use crate::index::Index;
use crate::nats::Bus;
use crate::settings::Settings;
use crate::time::Time;

/// The agent's segments are far smaller, unless one frame is larger.
const MAX_HISTORY_FILE_BYTES: u64 = 64 << 20;
const MAX_INCIDENT_FILE_BYTES: u64 = 1 << 30;

pub struct Core {
    pub settings: Mutex<Arc<Settings>>,
    pub archive: Archive,
    pub index: Index,
    pub roster: Mutex<Roster>,
    pub backlog: Backlog,
    pub counters: Counters,
    /// Present when the store is shared with other analyzers.
    pub bus: Option<Bus>,
    pub stop: Stop,
    /// When history last made way on a full disk.
    pub room_made: Mutex<Option<Instant>>,
}

impl Core {
    pub fn settings(&self) -> Arc<Settings> {
        locked(&self.settings).clone()
    }

    pub fn hear(&self, host: &str, pulse: Pulse, at: Time) {
        locked(&self.roster).hear(host, pulse, at);
    }

    /// Durable on return.
    pub fn store(&self, host: &str, file: &FileId, frames: &[u8]) -> io::Result<()> {
        let limit = if file.kind == FileKind::Incident { MAX_INCIDENT_FILE_BYTES } else { MAX_HISTORY_FILE_BYTES };
        let appended = self.archive.append(host, file, frames, limit).inspect_err(|error| {
            if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                housekeeping::make_room(self);
            }
        })?;
        self.counters.frames.add(appended.frames);
        self.counters.repeats.add(appended.repeats);
        self.counters.bytes.add(appended.bytes);
        self.counters.unswept_bytes.add(appended.bytes);
        if file.kind == FileKind::Incident {
            // An incident's captures end with a mark about the host.
            let may_be_complete = frame::frames(frames).flatten().any(|frame| frame.header.device == NO_DEVICE);
            self.backlog.add(host, names::file_name(file), may_be_complete);
        }
        Ok(())
    }

    pub fn hang(&self, id: &str) -> rusqlite::Result<Option<Hang>> {
        let (members, settings) = (self.index.members(id)?, self.settings());
        Ok(Hang::of(members, &locked(&self.roster), settings.config.join_within))
    }
}

/// Tells the background threads to end.
#[derive(Default)]
pub struct Stop {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Stop {
    pub fn set(&self) {
        *locked(&self.is_set) = true;
        self.changed.notify_all();
    }

    /// False when it is time to stop.
    pub fn sleep(&self, time: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(locked(&self.is_set), time, |is_set| !*is_set);
        !*waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// Nothing here is left half changed by a panic, so a poisoned lock is as good as any.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
