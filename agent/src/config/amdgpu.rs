//! `[amdgpu]`.

use std::time::Duration;

use serde::Deserialize;
use stallscope_protocol::user_input;

use super::{Config, Profile, Rate};
use crate::amdgpu::Settings;

/// `docs/reference/amdgpu.md` describes the keys.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AmdgpuConfig {
    pub enabled: bool,
    pub rate_hz: Rate,
    /// How long the `full` profile takes to visit every wave slot.
    #[serde(deserialize_with = "user_input::duration")]
    pub wave_period: Duration,
    pub halt: bool,
    pub vgprs: bool,
    pub ring_contents: bool,
}

impl Default for AmdgpuConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            rate_hz: Rate(Duration::from_millis(20)),
            wave_period: Duration::from_secs(1),
            halt: false,
            vgprs: false,
            ring_contents: false,
        }
    }
}

impl AmdgpuConfig {
    pub fn settings(&self, &Config { stall_after, profile, read_only, .. }: &Config) -> Settings {
        let Self { rate_hz: Rate(period), wave_period, halt, vgprs, ring_contents, .. } = *self;
        let wave_period = (profile == Profile::Full).then_some(wave_period);
        Settings { stall_after, read_only, period, wave_period, halt, vgprs, ring_contents }
    }

    /// Refuses settings that contradict each other.
    pub fn check(&self, read_only: bool) -> Result<(), String> {
        if self.halt && read_only {
            return Err("amdgpu.halt writes to the GPU, which read_only forbids".to_owned());
        }
        if self.wave_period < Duration::from_millis(10) {
            return Err("amdgpu.wave_period must be at least 10ms".to_owned());
        }
        Ok(())
    }
}
