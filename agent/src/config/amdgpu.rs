//! `[amdgpu]`.

use std::time::Duration;

use serde::Deserialize;
use stallscope_protocol::user_input;

use crate::amdgpu::Settings;
use crate::driver::Rate;

#[derive(Deserialize)]
#[serde(remote = "Settings", default = "defaults", deny_unknown_fields, expecting = "a table")]
pub struct Keys {
    enabled: bool,
    #[serde(rename = "rate_hz")]
    rate: Rate,
    #[serde(deserialize_with = "user_input::duration")]
    wave_period: Duration,
    halt: bool,
    vgprs: bool,
    ring_contents: bool,
}

pub fn defaults() -> Settings {
    let (rate, wave_period) = (Rate(Duration::from_millis(20)), Duration::from_secs(1));
    Settings { enabled: true, rate, wave_period, halt: false, vgprs: false, ring_contents: false }
}
