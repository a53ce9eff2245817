//! The whole agent, as the control socket, the metrics and systemd see it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use stallscope_protocol::control::Status;

use crate::config::Profile;
use crate::hooks::Hooks;
use crate::samplers::Samplers;
use crate::sync::locked;
use crate::uplink::Uplink;

pub struct Overview {
    pub samplers: Arc<Samplers>,
    pub hooks: Hooks,
    pub started: SystemTime,
    reloadable: Mutex<Reloadable>,
    uplink: Mutex<Option<Uplink>>,
}

/// What a reload changes.
#[derive(Clone, Default)]
pub struct Reloadable {
    pub profile: Profile,
    pub metrics_address: Option<SocketAddr>,
    pub reloads: u64,
    pub config_error: Option<String>,
}

impl Overview {
    pub fn new(samplers: Arc<Samplers>, hooks: Hooks) -> Self {
        Self { samplers, hooks, started: SystemTime::now(), reloadable: Mutex::default(), uplink: Mutex::default() }
    }

    pub fn reloadable(&self) -> MutexGuard<'_, Reloadable> {
        locked(&self.reloadable)
    }

    /// Gives the old one back, since dropping it takes time.
    pub fn replace_uplink(&self, uplink: Option<Uplink>) -> Option<Uplink> {
        std::mem::replace(&mut locked(&self.uplink), uplink)
    }

    pub fn status(&self) -> Status {
        let uplink = locked(&self.uplink).as_ref().map(Uplink::status);
        Status { uplink, ..self.local_status() }
    }

    /// Without the uplink's part, so that the uplink itself can ask.
    pub fn local_status(&self) -> Status {
        let Reloadable { profile, metrics_address, reloads, config_error } = self.reloadable().clone();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            profile: profile.name().to_owned(),
            hooks: self.hooks.status(),
            metrics_address,
            reloads,
            config_error,
            ..self.samplers.status()
        }
    }
}
