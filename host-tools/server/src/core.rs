//! The state that all of the analyzer's threads share.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::archive::Archive;
use crate::backlog::Backlog;
use crate::counters::Counters;
use crate::fleet::hangs::Hang;
use crate::fleet::hosts::Roster;
use crate::index::Index;
use crate::nats::Bus;
use crate::settings::Settings;
use crate::stop::Stop;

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
        self.settings.lock().clone()
    }

    pub fn hang(&self, id: &str) -> rusqlite::Result<Option<Hang>> {
        let (members, settings) = (self.index.members(id)?, self.settings());
        Ok(Hang::of(members, &self.roster.lock(), settings.config.join_within))
    }
}
