//! `[hexagon]`.

use serde::Deserialize;
use stallscope_protocol::user_input;

use crate::driver::Rate;
use crate::hexagon::Settings;

#[derive(Deserialize)]
#[serde(remote = "Settings", default = "defaults", deny_unknown_fields, expecting = "a table")]
pub struct Keys {
    core_dump: bool,
    #[serde(deserialize_with = "user_input::size")]
    core_dump_size: u64,
    #[serde(rename = "rate_hz")]
    rate: Option<Rate>,
}

/// A dump may hold user data, so none is kept unless asked for.
pub fn defaults() -> Settings {
    Settings { core_dump: false, core_dump_size: 64 << 20, rate: None }
}
