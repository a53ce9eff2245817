//! The whole agent, as the control socket, the metrics and systemd see it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use stallscope_protocol::control::Status;

use super::Fleet;
use crate::config::Profile;
use crate::hooks::Hooks;
use crate::uplink::Uplink;

pub struct Overview {
    pub fleet: Arc<Fleet>,
    pub hooks: Hooks,
    pub started: SystemTime,
    settings: Mutex<Settings>,
    uplink: Mutex<Option<Uplink>>,
}

/// What a reload changes.
#[derive(Clone, Default)]
pub struct Settings {
    pub profile: Profile,
    pub metrics_address: Option<SocketAddr>,
    pub reloads: u64,
    pub config_error: Option<String>,
}

impl Overview {
    pub fn new(fleet: Arc<Fleet>, hooks: Hooks) -> Self {
        Self { fleet, hooks, started: SystemTime::now(), settings: Mutex::default(), uplink: Mutex::default() }
    }

    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the old one back, since dropping it takes time.
    pub fn replace_uplink(&self, uplink: Option<Uplink>) -> Option<Uplink> {
        std::mem::replace(&mut self.uplink.lock().unwrap_or_else(PoisonError::into_inner), uplink)
    }

    pub fn status(&self) -> Status {
        let uplink = self.uplink.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(Uplink::status);
        Status { uplink, ..self.local_status() }
    }

    /// Without the uplink's part, so that the uplink itself can ask.
    pub fn local_status(&self) -> Status {
        let Settings { profile, metrics_address, reloads, config_error } = self.settings().clone();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            profile: profile.name().to_owned(),
            hooks: self.hooks.status(),
            metrics_address,
            reloads,
            config_error,
            ..self.fleet.status()
        }
    }
}
