//! `stallscope doctor`: for each device, what can be read, what cannot, why, and the fix.
//!
//! It keeps the agent's own rules, because it uses the agent's own drivers. A device that a running agent watches is
//! not touched: the agent is asked.

mod first_contact;

use std::sync::Arc;

use serde::Serialize;
use stallscope_protocol::control::{DeviceState, DeviceStatus, OutOfReach, Request, Response};
use stallscope_protocol::sweep::{Depth, Readings};

pub use self::first_contact::FirstContact;
pub use crate::check::{Check, Outcome};
use crate::clock::Clock;
use crate::control::client::{ClientError, ask};
use crate::discovery::Discovery;
use crate::driver::{Driver, Fault};
use crate::error::AgentError;
use crate::options::Options;
pub use crate::tenstorrent::Step as FirstContactStep;

/// What a running agent would say of the device.
fn try_attach(driver: &mut dyn Driver) -> DeviceStatus {
    let now = Clock::System.now();
    let swept =
        driver.attach(now).and_then(|attached| match driver.sweep(now, Depth::Glance, &mut Readings::default()) {
            Ok(_) | Err(Fault::Changed) => Ok((DeviceState::Idle, attached.limits)),
            Err(fault) => Err(fault),
        });
    driver.detach();
    let (state, detail) = swept.unwrap_or_else(|fault| (fault.state(), fault.to_string()));
    DeviceStatus { state, detail, ..DeviceStatus::default() }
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

/// The privileges that count are those of the running agent, if there is one, and else this process's.
pub fn examine(options: &Options) -> Result<Report, AgentError> {
    let (config, host) = (Arc::new(options.load_config()?), options.existing_host()?);
    let (running, agent_error) = match ask(&host.directory, &Request::Status) {
        Ok(Response::Status(status)) => (Some(status), None),
        Ok(_) | Err(ClientError::NotRunning(_)) => (None, None),
        Err(error) => (None, Some(error.to_string())),
    };
    let watched = running.as_ref().map_or(&[][..], |status| &status.devices);
    let (mut devices, mut not_observed) = (Vec::new(), Vec::new());
    for scan in Discovery::all(&host, &config).map(|mut discovery| discovery.scan()) {
        for (key, mut found) in scan.added {
            let status = watched.iter().find(|device| device.name == found.name);
            let attach = status.cloned().unwrap_or_else(|| try_attach(&mut *found.driver));
            let gaps = status.map_or(&scan.present[&key], |status| &status.out_of_reach);
            let checks = with_gaps(found.driver.checks(&attach), gaps);
            devices.push(DeviceReport { checks, name: found.name, arch: found.arch });
        }
        not_observed.extend(scan.not_observed);
    }
    // The running agent may have a configuration or a privilege that this process was not given.
    for status in watched.iter().chain(&not_observed) {
        if devices.iter().all(|device| device.name != status.name) {
            devices.push(DeviceReport {
                name: status.name.clone(),
                arch: status.arch.clone(),
                checks: with_gaps(vec![Check::registers(status)], &status.out_of_reach),
            });
        }
    }
    Ok(Report { agent: running.map(|status| status.pid), agent_error, devices })
}
