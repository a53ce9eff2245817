//! One pass over a device's registers.

mod readings;

use serde::{Deserialize, Serialize};

pub use self::readings::{Iter, Reading, Readings, Span};

/// How hard a sweep looked. Deeper costs more reads, and takes more risk with a running device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub enum Depth {
    #[default]
    Glance = 0,
    Closer = 1,
    /// Everything that could show progress.
    Deep = 2,
    /// Part of a capture. It may cover only some instances.
    Capture = 3,
}

impl From<u8> for Depth {
    fn from(number: u8) -> Self {
        [Self::Closer, Self::Deep, Self::Capture].into_iter().find(|&depth| depth as u8 == number).unwrap_or_default()
    }
}

impl From<Depth> for u8 {
    fn from(depth: Depth) -> Self {
        depth as u8
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    /// Counts a device's sweeps, dropped ones included.
    pub number: u64,
    /// On the stream's monotonic clock.
    pub start_ns: u64,
    pub width_ns: u64,
    pub depth: Depth,
    /// In rising column order. A column that was not sampled is absent.
    pub readings: Readings,
}
