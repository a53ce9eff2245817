//! What a sampler shows the other threads. Only taking a device or letting it go takes the lock, never a sweep.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use stallscope_protocol::control::{DeviceState, DeviceStatus};

use crate::clock::millis;
use crate::driver::Fault;
use crate::sync::locked;

/// A thread that has been inside one step for this long is stuck in a read.
pub const STUCK_AFTER_NS: u64 = millis(5000);

pub fn stuck_text(stuck_ns: u64) -> String {
    format!("a read has not returned for {} s", stuck_ns / millis(1000))
}

/// The states that a sweep can give.
const ACTIVITIES: [DeviceState; 3] = [DeviceState::Idle, DeviceState::Running, DeviceState::Standstill];

#[derive(Default)]
pub struct Gauges {
    pub sweeps: AtomicU64,
    /// Dropped because the ring was full.
    pub dropped: AtomicU64,
    /// Due, but not written for another reason.
    pub unwritten: AtomicU64,
    /// Records that the sampler still held when it ended.
    pub unsent: AtomicU64,
    /// 0 when no work is owed.
    pub still_since_ns: AtomicU64,
    /// 0 between steps.
    pub step_began_ns: AtomicU64,
    /// Counts from 1 into `ACTIVITIES`, and overrides the state in `status`.
    activity: AtomicUsize,
    pub status: Mutex<DeviceStatus>,
}

impl Gauges {
    pub fn new(name: &str, arch: &str) -> Self {
        let status = DeviceStatus { name: name.to_owned(), arch: arch.to_owned(), ..DeviceStatus::default() };
        Self { status: Mutex::new(status), ..Self::default() }
    }

    /// Gives true when that was a change.
    pub fn set(&self, state: DeviceState, detail: &str) -> bool {
        let mut status = locked(&self.status);
        let changed = status.state != state || status.detail != detail;
        (status.state, status.has_other_owner) = (state, false);
        self.activity.store(0, Relaxed);
        detail.clone_into(&mut status.detail);
        changed
    }

    pub fn set_fault(&self, fault: &Fault) -> bool {
        let changed = self.set(fault.state(), &fault.to_string());
        locked(&self.status).has_other_owner = matches!(fault, Fault::OtherOwner(_));
        changed
    }

    /// Changes the state and leaves the detail.
    pub fn set_activity(&self, state: DeviceState) {
        self.activity.store(ACTIVITIES.iter().position(|&known| known == state).map_or(0, |index| index + 1), Relaxed);
    }

    pub fn read(&self, now_ns: u64) -> DeviceStatus {
        let age =
            |since: &AtomicU64| Some(since.load(Relaxed)).filter(|&at| at != 0).map(|at| now_ns.saturating_sub(at));
        let mut status = locked(&self.status).clone();
        status.state = self.activity.load(Relaxed).checked_sub(1).map_or(status.state, |index| ACTIVITIES[index]);
        status.sweeps = self.sweeps.load(Relaxed);
        status.lost_sweeps = self.dropped.load(Relaxed) + self.unwritten.load(Relaxed);
        status.still_seconds = age(&self.still_since_ns).map(|ns| (ns / millis(1)) as f64 / 1e3);
        if let Some(stuck) = age(&self.step_began_ns).filter(|&ns| ns > STUCK_AFTER_NS) {
            status.state = DeviceState::Unreadable;
            status.detail = stuck_text(stuck);
        }
        status
    }
}
