//! One line of the doctor's report.

use serde::Serialize;
use stallscope_protocol::control::{DeviceState, DeviceStatus};

pub const KERNEL_LOG: &str = "kernel log";
pub const KERNEL_NAMES: &str = "kernel names";
pub const REGISTERS: &str = "registers";
pub const SLEEP_COUNTERS: &str = "sleep counters";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Ok,
    /// It works in part, or cannot be tried now.
    Limited,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub subject: &'static str,
    pub outcome: Outcome,
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    pub(crate) fn ok(subject: &'static str, detail: impl Into<String>) -> Self {
        Self { subject, outcome: Outcome::Ok, detail: detail.into(), fix: None }
    }

    pub(crate) fn limited(subject: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { outcome: Outcome::Limited, fix: Some(fix.into()), ..Self::ok(subject, detail) }
    }

    pub(crate) fn failed(subject: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed, ..Self::limited(subject, detail, fix) }
    }

    /// As it is unless it is out of the agent's reach.
    pub(crate) fn kernel_log() -> Self {
        Self::ok(KERNEL_LOG, "it can be read")
    }

    /// From how attaching to the device went.
    pub(crate) fn registers(attach: &DeviceStatus) -> Self {
        let (outcome, detail) = match attach.state {
            DeviceState::Failed | DeviceState::Unreadable | DeviceState::NotObserved => {
                (Outcome::Failed, attach.detail.clone())
            }
            DeviceState::Waiting => (Outcome::Limited, format!("not tried: {}", attach.detail)),
            DeviceState::Paused => return Self::limited(REGISTERS, "the agent is paused", "stallscope resume"),
            _ if attach.detail.is_empty() => (Outcome::Ok, "they can be read".to_owned()),
            _ => (Outcome::Limited, format!("they can be read, but {}", attach.detail)),
        };
        Self { subject: REGISTERS, outcome, detail, fix: None }
    }
}
