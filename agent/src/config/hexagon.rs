//! `[hexagon]`.

use serde::Deserialize;
use stallscope_protocol::user_input;

use super::Rate;
use crate::hexagon::Settings;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HexagonConfig {
    /// Off unless asked for, since a dump may hold user data.
    core_dump: bool,
    #[serde(deserialize_with = "user_input::size")]
    core_dump_size: u64,
    rate_hz: Option<Rate>,
}

impl Default for HexagonConfig {
    fn default() -> Self {
        Self { core_dump: false, core_dump_size: 64 << 20, rate_hz: None }
    }
}

impl HexagonConfig {
    /// Refuses settings that contradict each other.
    pub fn check(&self) -> Result<(), String> {
        let keeps_nothing = self.core_dump && self.core_dump_size == 0;
        if keeps_nothing { Err("hexagon.core_dump is on, but core_dump_size is 0".to_owned()) } else { Ok(()) }
    }

    pub fn settings(&self) -> Settings {
        Settings { period: self.rate_hz.map(|rate| rate.0), dump_limit: self.core_dump.then_some(self.core_dump_size) }
    }
}
