//! Devices as they stood: their units, their queues, and what is claimed about them.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::Address;
use crate::detail::Detail;
use crate::difference::LastGood;
use crate::finding::Finding;

/// Ordered so that the greatest is the one to report for a whole host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Idle,
    /// One snapshot cannot tell.
    #[default]
    Unknown,
    Running,
    Stalled,
    Crashed,
    Unreadable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Unknown => "unknown",
            Self::Running => "running",
            Self::Stalled => "stalled",
            Self::Crashed => "crashed",
            Self::Unreadable => "unreadable",
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What will become of a device that is left alone. Ordered so that the greatest is the one to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// It waits for a peer or the host, or in a way that is not understood.
    MayResolve,
    Stuck,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UnitState {
    /// It has no part in the work.
    Idle,
    Busy,
    Finished,
    #[default]
    Unknown,
}

impl UnitState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Busy => "busy",
            Self::Finished => "finished",
            Self::Unknown => "unknown",
        }
    }
}

/// Something that executes: a core, a wave, a DSP.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Unit {
    pub id: String,
    pub state: UnitState,
    /// The PC at which it was seen most often.
    pub pc: Option<Address>,
    /// Every PC at which it was seen, in order.
    pub pcs: Vec<Address>,
    /// The instruction at `pc`.
    pub instruction: Option<String>,
    /// The names below in a few words. All of them are there only when the recording has names.
    pub source: Option<String>,
    pub operation: Option<String>,
    pub kernel: Option<String>,
    /// The function at `pc`, then those that it is inlined in.
    pub frames: Vec<Frame>,
    /// Shared by the units at its PC, and shown with their group.
    #[serde(skip)]
    pub detail: Option<Arc<Detail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Unit {
    pub fn seen_at(id: String, state: UnitState, samples: impl IntoIterator<Item = u64>) -> Self {
        let mut pcs: Vec<Address> = samples.into_iter().map(Address).collect();
        pcs.sort_unstable();
        let pc = pcs.chunk_by(|a, b| a == b).rev().max_by_key(|same| same.len()).map(|same| same[0]);
        pcs.dedup();
        Self { id, state, pc, pcs, ..Self::default() }
    }
}

/// A resource that is a produced and a consumed count.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Queue {
    pub id: String,
    pub produced: u64,
    pub consumed: u64,
    /// The difference, allowing for counters that wrap.
    pub length: u64,
    pub capacity: Option<u64>,
    /// For how long the consumed count is known not to have moved.
    pub still_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Device {
    pub name: String,
    pub arch: String,
    pub host: Option<String>,
    pub state: State,
    /// `None` when it is in no trouble.
    pub outlook: Option<Outlook>,
    /// For how long owed work had not moved.
    pub still_seconds: Option<f64>,
    /// Since when, as RFC 3339.
    pub still_since: Option<String>,
    /// Set when it moved again after all: how long it stood in the end.
    pub resumed_after_seconds: Option<f64>,
    pub units: Vec<Unit>,
    pub queues: Vec<Queue>,
}

/// The busy units that stand at one PC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Group {
    pub pc: Address,
    pub count: usize,
    pub instruction: Option<String>,
    pub source: Option<String>,
    /// The first of them.
    pub unit: String,
    #[serde(flatten)]
    pub detail: Option<Detail>,
}

/// What a job had said that it was doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Phase {
    pub label: String,
    pub long: bool,
    /// Tells apart the jobs that share an agent.
    pub job: Option<u64>,
}

/// What `explain` gives.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub schema: u32,
    pub state: State,
    /// The same for the same cause, wherever and whenever it strikes.
    pub fingerprint: String,
    /// The cause first.
    pub findings: Vec<Finding>,
    /// The largest first.
    pub groups: Vec<Group>,
    pub devices: Vec<Device>,
    /// What is missing from the evidence, and what else a reader should know.
    pub notes: Vec<String>,
    /// Each job's phase when the trouble began, the one that was named last first.
    pub phases: Vec<Phase>,
    pub last_good: Option<LastGood>,
}
