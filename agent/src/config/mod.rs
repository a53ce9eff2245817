//! The configuration file. Every key is optional; `docs/reference/agent.md` lists them.

mod amdgpu;
mod hexagon;
mod hook;
mod tenstorrent;
mod uplink;
mod window;

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _};
use stallscope_protocol::user_input::{self, TomlError};

use self::amdgpu::AmdgpuConfig;
use self::hexagon::HexagonConfig;
pub use self::hook::{CommandLine, HookConfig};
use self::tenstorrent::TenstorrentConfig;
pub use self::uplink::UplinkConfig;
pub use self::window::WindowConfig;
use crate::error::ConfigError;

const MIN_STALL_AFTER: Duration = Duration::from_millis(10);
const MIN_STORAGE_BYTES: u64 = 64 << 10;
const HISTORY_IN_MEMORY: u64 = 4 << 20;
const INCIDENTS_IN_MEMORY: u64 = 16 << 20;
const MAX_FILE_MIB: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Watch,
    Full,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::Full => "full",
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) profile: Profile,
    #[serde(deserialize_with = "stall_after")]
    pub(crate) stall_after: Duration,
    #[serde(deserialize_with = "alert_after")]
    alert_after: Option<Duration>,
    pub(crate) read_only: bool,
    pub(crate) storage: StorageConfig,
    pub(crate) tenstorrent: TenstorrentConfig,
    pub(crate) amdgpu: AmdgpuConfig,
    pub(crate) hexagon: HexagonConfig,
    pub(crate) uplink: UplinkConfig,
    pub(crate) metrics: MetricsConfig,
    pub(crate) hook: Vec<HookConfig>,
    pub(crate) window: Vec<WindowConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageConfig {
    #[serde(deserialize_with = "storage_size")]
    pub history_size: u64,
    #[serde(deserialize_with = "storage_size")]
    pub incidents_size: u64,
    /// How much history from before the standstill an incident holds.
    #[serde(deserialize_with = "user_input::duration")]
    pub lead_up: Duration,
}

/// `[metrics]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            stall_after: Duration::from_secs(10),
            alert_after: None,
            read_only: false,
            storage: StorageConfig::default(),
            tenstorrent: TenstorrentConfig::default(),
            amdgpu: AmdgpuConfig::default(),
            hexagon: HexagonConfig::default(),
            uplink: UplinkConfig::default(),
            metrics: MetricsConfig::default(),
            hook: Vec::new(),
            window: Vec::new(),
        }
    }
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self { history_size: 1 << 30, incidents_size: 1 << 30, lead_up: Duration::from_secs(60) }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_text(path)?, path)
    }

    /// `path` names the text in errors, and relative paths in the text start from its directory.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let in_file = |error: TomlError| ConfigError::new(path, error);
        let mut config: Self = user_input::parse_toml(text).map_err(in_file)?;
        let directory = path.parent().unwrap_or(Path::new(""));
        window::check_all(&config.window, text).map_err(in_file)?;
        config.window.iter_mut().for_each(|window| window.path = directory.join(&window.path));
        config.hook.iter_mut().for_each(|hook| hook.settle(directory));
        config.tenstorrent.load_layouts(directory)?;
        config.tenstorrent.check(text, config.read_only).map_err(in_file)?;
        config
            .amdgpu
            .check(config.read_only)
            .and(config.hexagon.check())
            .and(config.uplink.settle(directory))
            .map_err(|cause| ConfigError::new(path, cause))?;
        Ok(config)
    }

    /// How long a device that may resolve itself can stand before it is taken as hung.
    pub(crate) fn alert_after(&self) -> Duration {
        self.alert_after.unwrap_or_else(|| stallscope_protocol::alert::default_after(self.stall_after))
    }

    /// For an agent whose directory is in shared memory, which jobs need too.
    pub(crate) fn fit_memory(&mut self) {
        let StorageConfig { history_size, incidents_size, .. } = &mut self.storage;
        (*history_size, *incidents_size) =
            (HISTORY_IN_MEMORY.min(*history_size), INCIDENTS_IN_MEMORY.min(*incidents_size));
    }

    /// The keys outside the tables that a card's driver reads.
    pub(crate) fn general(&self) -> (Duration, Profile, bool) {
        (self.stall_after, self.profile, self.read_only)
    }
}

fn read_text(path: &Path) -> Result<String, ConfigError> {
    let (limit, mut bytes) = (MAX_FILE_MIB << 20, Vec::new());
    let read = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| ConfigError::new(path, error))? > limit {
        return Err(ConfigError::new(path, format!("it has more than {MAX_FILE_MIB} MiB, so it is no configuration")));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        ConfigError::new(path, TomlError::at(&valid, valid.len(), "this is not UTF-8; save the file as UTF-8"))
    })
}

fn stall_after<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let duration = user_input::duration(input)?;
    if duration < MIN_STALL_AFTER { Err(D::Error::custom("stall_after must be at least 10ms")) } else { Ok(duration) }
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let address = value.as_str().and_then(|text| text.parse().ok()).map(Some);
    address.ok_or_else(|| D::Error::custom("listen needs an IP address and a port; write it like \"127.0.0.1:7451\""))
}

fn alert_after<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    user_input::duration(input).map(Some)
}

fn storage_size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    let size = user_input::size(input)?;
    if size < MIN_STORAGE_BYTES { Err(D::Error::custom("the size must be at least 64KiB")) } else { Ok(size) }
}

/// A rate in hertz, kept as the time between sweeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub Duration);

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match user_input::number(input)? {
            hertz @ 0.001..=100_000.0 => Ok(Self(Duration::from_secs_f64(1.0 / hertz))),
            _ => Err(D::Error::custom("rate_hz must be from 0.001 to 100000")),
        }
    }
}
