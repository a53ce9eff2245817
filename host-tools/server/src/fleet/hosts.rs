//! How each host last stood, how far its clock is off, and whether its silence means anything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_protocol::control::DeviceState;
use stallscope_protocol::uplink::{DevicePulse, Pulse};

use crate::time::Time;

/// A measurement of a clock gives way to a worse one after this, since clocks drift.
const CLOCK_LIFE: Duration = Duration::from_secs(60);
/// A longer gap between two pulses is not counted as work.
const MAX_BUSY_STEP: Duration = Duration::from_secs(60);

/// The analyzer's clock is ahead of the host's by `offset_ms`, give or take about `error_ms`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    pub offset_ms: i64,
    pub error_ms: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostState {
    /// It fell silent while a device had work, which is how a host that hangs or dies looks.
    Silent,
    /// It fell silent with no work.
    Absent,
    /// Its agent said that it was stopping.
    Stopped,
    #[default]
    Reporting,
}

impl HostState {
    pub const ALL: [Self; 4] = [Self::Silent, Self::Absent, Self::Stopped, Self::Reporting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::Absent => "absent",
            Self::Stopped => "stopped",
            Self::Reporting => "reporting",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub state: HostState,
    pub last_heard: Time,
    pub pod: Option<String>,
    pub version: String,
    pub clock: Option<Clock>,
    pub pending_bytes: u64,
    pub lost_files: u64,
    pub devices: Vec<Device>,
    #[serde(skip)]
    clock_measured: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    #[serde(flatten)]
    pub pulse: DevicePulse,
    /// How long it has been seen running.
    pub busy_seconds: f64,
}

impl Device {
    pub fn is(&self, state: DeviceState) -> bool {
        self.pulse.state == state.name()
    }
}

#[derive(Clone)]
pub struct Roster {
    hosts: BTreeMap<String, Host>,
    unsaved: BTreeSet<String>,
    /// Silence before this may have been the analyzer's own.
    listening_since: Time,
}

impl Roster {
    pub fn new(hosts: Vec<Host>, now: Time) -> Self {
        let hosts = hosts.into_iter().map(|host| (host.name.clone(), host)).collect();
        Self { hosts, unsaved: BTreeSet::new(), listening_since: now }
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.values()
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.get(name)
    }

    /// False for a new host when there are `limit` already.
    pub fn admit(&mut self, name: &str, limit: usize, now: Time) -> bool {
        if !self.hosts.contains_key(name) && self.hosts.len() < limit {
            self.hosts.insert(name.to_owned(), Host { name: name.to_owned(), last_heard: now, ..Host::default() });
        }
        self.hosts.contains_key(name)
    }

    pub fn hear(&mut self, name: &str, pulse: Pulse, at: Time) {
        let host = self.hosts.entry(name.to_owned()).or_default();
        if at < host.last_heard && host.last_heard <= Time::now() {
            return;
        }
        if pulse.sent_ns != 0 && pulse.round_trip_ns != 0 {
            // The pulse was on its way for a time between nothing and a round trip. The shortest way tells most.
            let error_ms = pulse.round_trip_ns.div_ceil(2_000_000) as i64;
            let clock = Clock { offset_ms: at.0 - Time::from_nanos(pulse.sent_ns).0 - error_ms, error_ms };
            let is_better = |known: Clock| clock.offset_ms + clock.error_ms <= known.offset_ms + known.error_ms;
            if host.clock.is_none_or(is_better) || at.since(host.clock_measured) > CLOCK_LIFE {
                (host.clock, host.clock_measured) = (Some(clock), at);
            }
        }
        let step = Some(at.since(host.last_heard)).filter(|step| *step <= MAX_BUSY_STEP).unwrap_or_default();
        let busy = |earlier: &Device| {
            earlier.busy_seconds + if earlier.is(DeviceState::Running) { step.as_secs_f64() } else { 0.0 }
        };
        let earlier: BTreeMap<&str, f64> =
            host.devices.iter().map(|device| (&*device.pulse.name, busy(device))).collect();
        let device =
            |pulse: DevicePulse| Device { busy_seconds: earlier.get(&*pulse.name).copied().unwrap_or(0.0), pulse };
        // A stopping agent has let go of its devices already.
        if !pulse.leaving {
            host.devices = pulse.devices.into_iter().map(device).collect();
        }
        host.state = if pulse.leaving { HostState::Stopped } else { HostState::Reporting };
        (host.name, host.last_heard, host.pod, host.version) = (name.to_owned(), at, pulse.pod, pulse.version);
        (host.pending_bytes, host.lost_files) = (pulse.pending_bytes, pulse.lost_files);
        self.unsaved.insert(name.to_owned());
    }

    /// The analyzer could not hear, so the silence so far is no host's fault.
    pub fn excuse(&mut self, now: Time) {
        self.listening_since = now;
    }

    /// Gives the hosts that have now fallen silent while busy.
    pub fn judge(&mut self, silent_after: Duration, now: Time) -> Vec<String> {
        let mut fallen = Vec::new();
        for host in self.hosts.values_mut().filter(|host| host.state == HostState::Reporting) {
            if now.since(host.last_heard.max(self.listening_since)) > silent_after {
                let is_busy = |device: &Device| device.is(DeviceState::Running) || device.is(DeviceState::Standstill);
                host.state = if host.devices.iter().any(is_busy) { HostState::Silent } else { HostState::Absent };
                fallen.extend((host.state == HostState::Silent).then(|| host.name.clone()));
                self.unsaved.insert(host.name.clone());
            }
        }
        fallen
    }

    pub fn take_unsaved(&mut self) -> Vec<Host> {
        std::mem::take(&mut self.unsaved).iter().filter_map(|name| self.hosts.get(name).cloned()).collect()
    }

    /// Forgets the hosts that have not been heard for `age`, and gives their names.
    pub fn forget(&mut self, age: Duration, now: Time) -> Vec<String> {
        let gone: Vec<String> =
            self.hosts().filter(|host| now.since(host.last_heard) > age).map(|host| host.name.clone()).collect();
        gone.iter().for_each(|name| drop(self.hosts.remove(name)));
        gone
    }
}
