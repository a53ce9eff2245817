//! One line of the doctor's report.

use serde::Serialize;
use stallscope_protocol::control::{DeviceState, DeviceStatus};
use stallscope_protocol::sweep::{Depth, Readings};

use crate::clock::Clock;
use crate::driver::{Driver, Fault};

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
}

/// How attaching to a device went: in the running agent, or else in this process.
pub struct AttachResult {
    pub state: DeviceState,
    pub detail: String,
}

impl AttachResult {
    pub fn run(driver: &mut dyn Driver) -> Self {
        let now = Clock::System.now();
        let swept = driver.attach(now).and_then(|attachment| {
            match driver.sweep(now, Depth::Glance, &mut Readings::default()) {
                Ok(_) | Err(Fault::Changed) => Ok(attachment.limits),
                Err(fault) => Err(fault),
            }
        });
        driver.detach();
        swept.map_or_else(
            |fault| Self { state: fault.state(), detail: fault.to_string() },
            |detail| Self { state: DeviceState::Idle, detail },
        )
    }

    pub fn of(status: &DeviceStatus) -> Self {
        Self { state: status.state, detail: status.detail.clone() }
    }

    pub fn check(&self) -> Check {
        let (outcome, detail) = match self.state {
            DeviceState::Failed | DeviceState::Unreadable | DeviceState::NotObserved => {
                (Outcome::Failed, self.detail.clone())
            }
            DeviceState::Waiting => (Outcome::Limited, format!("not tried: {}", self.detail)),
            DeviceState::Paused => return Check::limited(REGISTERS, "the agent is paused", "stallscope resume"),
            _ if self.detail.is_empty() => (Outcome::Ok, "they can be read".to_owned()),
            _ => (Outcome::Limited, format!("they can be read, but {}", self.detail)),
        };
        Check { subject: REGISTERS, outcome, detail, fix: None }
    }
}
