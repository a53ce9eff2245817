use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use stallscope_protocol::writer::Moment;

/// Time in nanoseconds. It stops while the host is suspended, so a sleep is never a standstill.
#[derive(Clone)]
pub enum Clock {
    System,
    Manual { now_ns: Arc<AtomicU64>, wall_at_zero_ns: Arc<AtomicU64> },
}

impl Clock {
    pub fn now(&self) -> u64 {
        match self {
            Self::System => clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| nanos(time.into())),
            Self::Manual { now_ns, .. } => now_ns.load(Ordering::Relaxed),
        }
    }

    pub fn moment(&self) -> Moment {
        let monotonic_ns = self.now();
        let wall_ns = match self {
            Self::System => SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos),
            Self::Manual { wall_at_zero_ns, .. } => wall_at_zero_ns.load(Ordering::Relaxed).wrapping_add(monotonic_ns),
        };
        Moment { monotonic_ns, wall_ns }
    }
}

/// Saturates far enough below the limit that adding it to a time cannot overflow.
pub const fn nanos(duration: Duration) -> u64 {
    const LIMIT: u128 = 1 << 62;
    if duration.as_nanos() < LIMIT { duration.as_nanos() as u64 } else { LIMIT as u64 }
}

pub const fn millis(count: u64) -> u64 {
    count * 1_000_000
}
