//! What the driver is told to read, and how.

use std::path::PathBuf;

use serde::Deserialize;
use smart_default::SmartDefault;
use stallscope_protocol::tenstorrent::{Layout, Layouts};

use crate::driver::Rate;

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

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct TileName(pub (u8, u8));

impl TryFrom<String> for TileName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = text.split_once(',').and_then(|(x, y)| Some((x.trim().parse().ok()?, y.trim().parse().ok()?)));
        parsed
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a tile; write its translated coordinates, like \"1,2\""))
    }
}

#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "struct TenstorrentConfig")]
pub struct Settings {
    #[default(true)]
    pub enabled: bool,
    /// The workload's kernel names and ELF files are copied into incidents.
    #[default(true)]
    pub names: bool,
    /// Reset and the kernel driver depend on NOC0, so NOC1 is the cheaper one to lose.
    #[default(1)]
    pub noc: u8,
    pub layout: Option<String>,
    pub layout_file: Option<PathBuf>,
    /// Added to the built-in list.
    pub monitors: Vec<String>,
    /// Whether the debug bus may be used outside a capture.
    pub debug_bus: bool,
    pub rate_hz: Option<Rate>,
    /// What the `full` profile samples. `None` is all of them, here and in `groups`.
    pub tiles: Option<Vec<TileName>>,
    pub groups: Option<Vec<Group>>,
    #[serde(skip)]
    #[default(Layouts::built_in())]
    pub layouts: Layouts,
}

impl Settings {
    pub fn forced_layout(&self) -> Option<&Layout> {
        self.layouts.for_release(self.layout.as_ref()?).ok()
    }

    pub fn has_group(&self, group: Group) -> bool {
        self.groups.as_ref().is_none_or(|groups| groups.contains(&group))
    }
}
