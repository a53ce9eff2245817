//! What the analyzer counts about itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub struct Counters {
    pub batches: Counter,
    pub frames: Counter,
    pub repeats: Counter,
    pub bytes: Counter,
    pub refusals: Counter,
    /// That NATS dropped before this analyzer had read them.
    pub missed_messages: Counter,
    pub explained: Counter,
    /// Verdicts taken from another analyzer.
    pub borrowed: Counter,
    pub alerts: Counter,
    pub failed_alerts: Counter,
    pub history_bytes: Counter,
    pub incident_bytes: Counter,
    /// Written since retention last ran.
    pub unswept_bytes: Counter,
    /// Of the housekeeping thread.
    pub rounds: Counter,
}
