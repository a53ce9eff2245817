//! `[tenstorrent]`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use stallscope_protocol::tenstorrent::Layouts;
use stallscope_protocol::user_input::TomlError;
use toml::Spanned;

use super::{Config, Profile, Rate, read_text};
use crate::error::ConfigError;
use crate::tenstorrent::{Group, Settings};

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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenstorrentConfig {
    pub enabled: bool,
    pub names: bool,
    noc: Option<Spanned<u8>>,
    layout: Option<Spanned<String>>,
    layout_file: Option<PathBuf>,
    monitors: Vec<String>,
    debug_bus: Option<Spanned<bool>>,
    pub rate_hz: Option<Rate>,
    pub tiles: Option<Vec<TileName>>,
    groups: Option<Spanned<Vec<Group>>>,
    #[serde(skip, default = "Layouts::built_in")]
    pub layouts: Layouts,
}

impl Default for TenstorrentConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            names: true,
            noc: None,
            layout: None,
            layout_file: None,
            monitors: Vec::new(),
            debug_bus: None,
            rate_hz: None,
            tiles: None,
            groups: None,
            layouts: Layouts::built_in(),
        }
    }
}

impl TenstorrentConfig {
    pub fn settings(&self, config: &Config) -> Settings {
        let forced_layout = self.layout.as_ref().and_then(|release| self.layouts.for_release(release.get_ref()).ok());
        Settings {
            stall_after: config.stall_after,
            read_only: config.read_only,
            is_full: config.profile == Profile::Full,
            period: self.rate_hz.map(|rate| rate.0),
            copies_names: self.names,
            // Reset and the kernel driver depend on NOC0, so NOC1 is the cheaper one to lose.
            noc: self.noc.as_ref().map_or(1, |noc| *noc.get_ref()),
            layouts: self.layouts.clone(),
            forced_layout: forced_layout.cloned(),
            monitors: self.monitors.clone(),
            debug_bus: self.debug_bus(),
            tiles: self.tiles.as_ref().map(|tiles| tiles.iter().map(|name| name.0).collect()),
            groups: self.groups.clone().map(Spanned::into_inner),
        }
    }

    fn debug_bus(&self) -> bool {
        self.debug_bus.as_ref().is_some_and(|allowed| *allowed.get_ref())
    }

    pub(super) fn load_layouts(&mut self, directory: &Path) -> Result<(), ConfigError> {
        if let Some(path) = self.layout_file.as_ref().map(|file| directory.join(file)) {
            self.layouts.extend(Layouts::parse(&read_text(&path)?).map_err(|error| ConfigError::new(&path, error))?);
        }
        Ok(())
    }

    pub(super) fn check(&self, text: &str, read_only: bool) -> Result<(), TomlError> {
        let refuse = |span: std::ops::Range<usize>, message: &str| Err(TomlError::at(text, span.start, message));
        if let Some(noc) = self.noc.as_ref().filter(|noc| *noc.get_ref() > 1) {
            return refuse(noc.span(), "noc must be 0 or 1");
        }
        if let Some(release) = &self.layout
            && let Err(error) = self.layouts.for_release(release.get_ref())
        {
            return refuse(release.span(), &error.to_string());
        }
        if let Some(allowed) = self.debug_bus.as_ref().filter(|_| self.debug_bus() && read_only) {
            return refuse(allowed.span(), "the debug bus needs a write, which read_only = true forbids");
        }
        if let Some(groups) =
            self.groups.as_ref().filter(|it| it.get_ref().contains(&Group::PcBuf) && !self.debug_bus())
        {
            return refuse(groups.span(), "the pc_buf group is read through the debug bus: set debug_bus = true");
        }
        Ok(())
    }
}
