//! One attached device, as the recorder sees it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use stallscope_protocol::codec::Packer;
use stallscope_protocol::record::{Mark, Record};
use stallscope_protocol::sweep::Sweep;

use super::losses::{Count, Losses};
use super::source::Source;
use crate::clock::millis;
use crate::event::{Attached, DeviceId};
use crate::gauges::{STUCK_AFTER_NS, stuck_text};

/// With the drain period, this closes and syncs every block within a second.
pub const FLUSH_PERIOD_NS: u64 = millis(800);

pub type Devices = BTreeMap<DeviceId, RecordedDevice>;

pub struct RecordedDevice {
    pub source: Source,
    pub attached: Attached,
    packer: Packer,
    step: Step,
}

/// The step that the sampler was in at the last flush.
#[derive(Default)]
struct Step {
    began_ns: u64,
    /// Flushes count the time, since the clock also runs while the whole process is stopped.
    flushes: u64,
    sweeps_missed: u64,
}

impl Step {
    fn is_blocked(&self) -> bool {
        self.flushes * FLUSH_PERIOD_NS > STUCK_AFTER_NS
    }
}

impl RecordedDevice {
    pub fn new(source: Source, attached: Attached) -> Self {
        Self { source, attached, packer: Packer::default(), step: Step::default() }
    }

    pub fn name(&self) -> &str {
        &self.attached.description.name
    }

    /// Moves sweeps from the ring into the block. True when it stopped because the block is full.
    pub fn drain(&mut self, scratch: &mut Sweep, losses: &mut Losses) -> bool {
        while !self.packer.is_full() && self.attached.ring.pop(scratch) {
            if let Err(error) = self.packer.push(scratch) {
                let name = self.name();
                log::error!(stallscope_device = name; "{name}: a sweep cannot be stored: {error}");
                losses.lose(self.source.origin.device, Count::sweeps(1), "a sweep could not be stored");
            }
        }
        self.packer.is_full()
    }

    /// Closes the block, and adds whatever was lost since the last one.
    pub fn take_records(&mut self, time_ns: u64, losses: &mut Losses) -> Vec<Record> {
        let block = (!self.packer.is_empty()).then(|| Record::Sweeps(self.packer.finish(&self.attached.description)));
        block.into_iter().chain(losses.take_reports(self.source.origin.device, time_ns)).collect()
    }

    /// Called at each flush. A sampler that is stuck in a read can count nothing, so the sweeps that it misses are
    /// counted here. Gives a mark when that begins.
    pub fn watch_sampler(&mut self, now_ns: u64, losses: &mut Losses) -> Option<Mark> {
        let began_ns = self.attached.gauges.step_began_ns.load(Relaxed);
        if began_ns == 0 || began_ns != self.step.began_ns {
            self.step = Step { began_ns, ..Step::default() };
            return None;
        }
        let was_blocked = self.step.is_blocked();
        self.step.flushes += 1;
        if !self.step.is_blocked() {
            return None;
        }
        let stuck_ns = now_ns.saturating_sub(began_ns);
        let missed = stuck_ns / self.attached.period_ns - self.step.sweeps_missed;
        self.step.sweeps_missed += missed;
        self.attached.gauges.sweeps.fetch_add(missed, Relaxed);
        losses.lose(self.source.origin.device, Count::sweeps(missed), "a read did not return");
        (!was_blocked).then(|| Mark::new(now_ns, Mark::BLOCKED, stuck_text(stuck_ns)))
    }

    /// Whether it is in a read that was overdue already at `time_ns`.
    pub fn was_blocked_at(&self, time_ns: u64) -> bool {
        self.step.is_blocked() && self.step.began_ns + STUCK_AFTER_NS <= time_ns
    }
}
