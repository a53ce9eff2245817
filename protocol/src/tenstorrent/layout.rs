//! Where each tt-metal release keeps its mailbox fields. None of it is a stable interface.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Chip;
use super::chip::STREAMS;
use crate::user_input::{TomlError, nearest, parse_toml};

/// The mailbox lies below the firmware, so no field of it is further than this from its base.
const MAX_OFFSET: u32 = 0x8000;

/// Offsets are from the mailbox base. Maps are by chip name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// The first is the layout's name.
    pub releases: Vec<String>,
    pub go: u32,
    pub go_index: Option<u32>,
    pub watcher: u32,
    pub assert: u32,
    #[serde(default)]
    pub core_magic: BTreeMap<String, u32>,
    pub cb_count: BTreeMap<String, u32>,
    pub cb_first_stream: u32,
    pub launch: LaunchFields,
}

/// Offsets within one launch message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchFields {
    pub bytes: u32,
    pub config_base: u32,
    pub semaphore_offset: u32,
    pub cb_offset: u32,
    pub argument_offsets: u32,
    pub mode: u32,
    pub text_offsets: u32,
    pub text_sizes: Option<u32>,
    pub cb_mask: u32,
    pub brisc_noc: u32,
    pub run_id: u32,
    pub enables: u32,
    pub kernel_ids: u32,
    /// The three TRISCs have one enable bit, kernel id and argument offset between them.
    #[serde(default)]
    pub triscs_share_entries: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error("layout {name:?}: {cause}")]
    Invalid { name: String, cause: String },
    #[error("there is no layout for release {name:?}; the nearest are {}", .nearest.join(", "))]
    Unknown { name: String, nearest: Vec<String> },
}

impl Layout {
    pub fn name(&self) -> &str {
        self.releases.first().map_or("", String::as_str)
    }

    /// Whether it is of release 0.`minor` or a later one. A layout that is named after no release counts as new.
    pub fn is_from(&self, minor: u32) -> bool {
        let own = self.name().strip_prefix("0.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
        own.is_none_or(|own| own >= minor)
    }

    pub fn cb_count(&self, chip: &Chip) -> u32 {
        self.cb_count.get(chip.base_name()).copied().unwrap_or(0)
    }

    /// The form in which a recording carries a layout. [`Layouts::parse`] reads it.
    pub fn to_toml(&self) -> String {
        toml::to_string(&Layouts { layout: vec![self.clone()] }).unwrap_or_default()
    }

    fn check(&self) -> Result<(), String> {
        let launch = &self.launch;
        let words = [self.go, self.watcher, self.assert, launch.bytes].into_iter().chain(self.go_index);
        if let Some(bad) = words.chain(self.core_magic.values().copied()).find(|at| at % 4 != 0 || *at > MAX_OFFSET) {
            return Err(format!("offset {bad} is not a multiple of 4 from 0 to {MAX_OFFSET}"));
        }
        let fields = [
            ("config_base", launch.config_base, 4),
            ("semaphore_offset", launch.semaphore_offset, 2),
            ("cb_offset", launch.cb_offset, 2),
            ("argument_offsets", launch.argument_offsets, 2),
            ("mode", launch.mode, 1),
            ("text_offsets", launch.text_offsets, 4),
            ("text_sizes", launch.text_sizes.unwrap_or(0), 4),
            ("cb_mask", launch.cb_mask, 4),
            ("brisc_noc", launch.brisc_noc, 1),
            ("run_id", launch.run_id, 4),
            ("enables", launch.enables, 1),
            ("kernel_ids", launch.kernel_ids, 2),
        ];
        if let Some((key, ..)) = fields.iter().find(|(_, at, size)| at % size != 0 || *at >= launch.bytes) {
            return Err(format!("launch.{key} is misaligned, or lies outside the message's {} bytes", launch.bytes));
        }
        if let Some(chip) = self.cb_count.keys().chain(self.core_magic.keys()).find(|name| Chip::named(name).is_none())
        {
            let known: Vec<_> = Chip::all().into_iter().map(Chip::name).collect();
            return Err(format!("{chip:?} is not a chip; use {}", known.join(" or ")));
        }
        if self.cb_count.values().any(|count| count.saturating_add(self.cb_first_stream) > STREAMS) {
            return Err(format!("its circular buffers go past the tile's {STREAMS} streams"));
        }
        if self.releases.is_empty() { Err("it names no release".to_owned()) } else { Ok(()) }
    }
}

/// Checked layouts, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layouts {
    layout: Vec<Layout>,
}

impl Layouts {
    pub fn built_in() -> Self {
        Self::parse(include_str!("layouts.toml")).expect("a test parses the built-in tables")
    }

    pub fn parse(text: &str) -> Result<Self, LayoutError> {
        let layouts: Self = parse_toml(text)?;
        for layout in &layouts.layout {
            layout.check().map_err(|cause| LayoutError::Invalid { name: layout.name().to_owned(), cause })?;
        }
        Ok(layouts)
    }

    /// A layout in `more` replaces one of the same name.
    pub fn extend(&mut self, more: Self) {
        self.layout.retain(|old| more.layout.iter().all(|new| new.name() != old.name()));
        self.layout.extend(more.layout);
    }

    pub fn all(&self) -> &[Layout] {
        &self.layout
    }

    /// Takes `0.77`, `0.77.0` or `v0.77.0-rc1`.
    pub fn for_release(&self, release: &str) -> Result<&Layout, LayoutError> {
        let version = release.trim().trim_start_matches('v');
        let covers = |name: &String| {
            name == release || version.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.layout.iter().rev().find(|layout| layout.releases.iter().any(covers)).ok_or_else(|| {
            let names = self.layout.iter().flat_map(|layout| &layout.releases).map(String::as_str);
            let nearest = nearest(version, names, 3).into_iter().map(str::to_owned).collect();
            LayoutError::Unknown { name: release.to_owned(), nearest }
        })
    }
}
