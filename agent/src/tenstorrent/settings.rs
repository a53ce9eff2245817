//! What the driver is told to read, and how.

use std::time::Duration;

use serde::Deserialize;
use stallscope_protocol::tenstorrent::{Layout, Layouts};

/// Registers that the `full` profile samples together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Noc,
    CommandBuffers,
    Cb,
    Semaphores,
    Pc,
    PcBuf,
    Watcher,
}

pub struct Settings {
    pub stall_after: Duration,
    pub read_only: bool,
    /// The chosen `tiles` and `groups` are sampled all the time, and not only on suspicion.
    pub is_full: bool,
    pub period: Option<Duration>,
    /// The workload's kernel names and ELF files are copied into incidents.
    pub copies_names: bool,
    pub noc: u8,
    pub layouts: Layouts,
    pub forced_layout: Option<Layout>,
    /// Added to the built-in list.
    pub monitors: Vec<String>,
    /// Whether the debug bus may be used outside a capture.
    pub debug_bus: bool,
    /// `None` is all of them, here and in `groups`.
    pub tiles: Option<Vec<(u8, u8)>>,
    pub groups: Option<Vec<Group>>,
}

impl Settings {
    pub fn always_samples(&self, group: Group) -> bool {
        self.is_full && self.groups.as_ref().is_none_or(|groups| groups.contains(&group))
    }
}
