//! `stallscope doctor`: for each device, what can be read, what cannot, why, and the fix.
//!
//! It keeps the agent's own rules, because it uses the agent's own drivers. A device that a running agent watches is
//! not touched: the agent is asked.

use std::sync::Arc;

use serde::Serialize;
use stallscope_protocol::control::{DeviceState, DeviceStatus, OutOfReach, Request, Response};
use stallscope_protocol::sweep::{Depth, Readings};

use crate::clock::Clock;
use crate::control::client::ClientError;
use crate::daemon::{Options, default_directory};
use crate::discovery::{Discovery, Family, Host};
use crate::driver::{Driver, Fault};
use crate::error::AgentError;
use crate::reach::{KERNEL_LOG, REGISTERS};
pub use crate::tenstorrent::{FirstContact, FirstContactStep};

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

/// What is out of reach takes the place of the check that it is about. A failure keeps its own cause.
fn with_gaps(mut checks: Vec<Check>, gaps: &[OutOfReach]) -> Vec<Check> {
    for OutOfReach { subject, detail, fix } in gaps {
        match checks.iter_mut().find(|check| check.subject == subject) {
            Some(check) if check.outcome == Outcome::Failed => check.fix = Some(fix.clone()),
            Some(check) => *check = Check::limited(check.subject, detail, fix),
            None => checks.push(Check::limited("privileges", detail, fix)),
        }
    }
    checks
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DeviceReport {
    pub name: String,
    pub arch: String,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Report {
    /// The process id of the agent that records into the directory, if one does.
    pub agent: Option<u32>,
    /// Why an agent that may be there could not be asked.
    pub agent_error: Option<String>,
    pub devices: Vec<DeviceReport>,
}

/// How attaching to a device went: in the running agent, or else in this process.
pub(crate) struct Trial {
    pub state: DeviceState,
    pub detail: String,
}

impl Trial {
    fn run(driver: &mut dyn Driver) -> Self {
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

    fn of(status: &DeviceStatus) -> Self {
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

pub(crate) fn host(options: &Options) -> Result<Host, AgentError> {
    let directory = options.dir.clone().unwrap_or_else(default_directory);
    Ok(Host::new(Arc::new(options.load_config()?), options.sysroot()?, directory))
}

/// The privileges that count are those of the running agent, if there is one, and else this process's.
pub fn examine(options: &Options) -> Result<Report, AgentError> {
    let host = host(options)?;
    let (running, agent_error) = match crate::ask(&host.directory, &Request::Status) {
        Ok(Response::Status(status)) => (Some(status), None),
        Ok(_) | Err(ClientError::NotRunning(_)) => (None, None),
        Err(error) => (None, Some(error.to_string())),
    };
    let watched = running.as_ref().map_or(&[][..], |status| &status.devices);
    let survey = Discovery::new(host).survey(&Family::ALL);
    let mut devices = Vec::new();
    for (key, mut found) in survey.added {
        let status = watched.iter().find(|device| device.name == found.name);
        let trial = status.map_or_else(|| Trial::run(&mut *found.driver), Trial::of);
        let gaps = status.map_or(&survey.out_of_reach[&key], |status| &status.out_of_reach);
        let checks = with_gaps(found.driver.diagnose(&trial), gaps);
        devices.push(DeviceReport { checks, name: found.name, arch: found.arch });
    }
    // The running agent may have a configuration or a privilege that this process was not given.
    for status in watched.iter().chain(&survey.not_observed) {
        if devices.iter().all(|device| device.name != status.name) {
            devices.push(DeviceReport {
                name: status.name.clone(),
                arch: status.arch.clone(),
                checks: with_gaps(vec![Trial::of(status).check()], &status.out_of_reach),
            });
        }
    }
    Ok(Report { agent: running.map(|status| status.pid), agent_error, devices })
}
