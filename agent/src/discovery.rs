//! Which devices this host has now.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stallscope_protocol::control::{DeviceState, DeviceStatus};

use crate::config::Config;
use crate::driver::{Driver, Fault};
use crate::sysroot::Sysroot;
use crate::{amdgpu, hexagon, tenstorrent, window};

/// What every driver is given.
#[derive(Clone)]
pub struct Host {
    pub config: Arc<Config>,
    pub sysroot: Sysroot,
    /// The agent's own, for what a driver must remember across restarts.
    pub directory: PathBuf,
}

pub struct Found {
    pub name: String,
    pub arch: String,
    pub driver: Box<dyn Driver>,
    /// Whether a Tenstorrent reset notice concerns it.
    pub heeds_resets: bool,
}

/// One agent owns a device, by a lock on its sysfs directory: that writes nothing, and is no handle on the device.
pub fn lock_device(directory: &Path, noun: &str) -> Result<File, Fault> {
    let failed = |error| Fault::Failed(format!("cannot lock {}: {error}", directory.display()));
    let lock = File::open(directory).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(Fault::Unavailable(format!("another agent owns this {noun}"))),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

/// One look at the host. Devices are told apart by a key, since their numbers change when the kernel probes them again.
#[derive(Default)]
pub struct Survey {
    known: BTreeSet<String>,
    present: BTreeSet<String>,
    pub added: Vec<(String, Found)>,
    pub not_observed: Vec<DeviceStatus>,
}

impl Survey {
    /// `make` is called only for a device that is new.
    pub fn present(&mut self, key: String, make: impl FnOnce() -> Found) {
        if self.present.insert(key.clone()) && !self.known.contains(&key) {
            self.added.push((key, make()));
        }
    }

    pub fn cannot_observe(&mut self, name: String, why: String) {
        self.not_observed.push(DeviceStatus {
            name,
            state: DeviceState::NotObserved,
            detail: why,
            ..DeviceStatus::default()
        });
    }

    pub fn is_present(&self, key: &str) -> bool {
        self.present.contains(key)
    }
}

pub struct Discovery {
    host: Host,
    known: BTreeSet<String>,
    cards: tenstorrent::Surveyor,
}

impl Discovery {
    pub fn new(host: Host) -> Self {
        Self { host, known: BTreeSet::new(), cards: tenstorrent::Surveyor::default() }
    }

    /// Touches no device.
    pub fn survey(&mut self) -> Survey {
        let mut survey = Survey { known: std::mem::take(&mut self.known), ..Survey::default() };
        window::survey(&self.host, &mut survey);
        self.cards.survey(&self.host, &mut survey);
        amdgpu::survey(&self.host, &mut survey);
        hexagon::survey(&self.host, &mut survey);
        self.known = survey.present.clone();
        survey
    }
}
