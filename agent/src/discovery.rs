//! Which devices this host has now.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stallscope_protocol::control::{DeviceState, DeviceStatus, OutOfReach};
use stallscope_protocol::lock::FileLock;

use crate::config::Config;
use crate::driver::{Driver, Fault};
use crate::reach::Reach;
use crate::sysroot::Sysroot;
use crate::{amdgpu, hexagon, tenstorrent, window};

/// What every driver is given.
#[derive(Clone)]
pub struct Host {
    pub config: Arc<Config>,
    pub sysroot: Sysroot,
    /// The agent's own, for what a driver must remember across restarts.
    pub directory: PathBuf,
    /// How long a sweep waits for a thread that reads on its behalf.
    pub helper_patience: Duration,
}

impl Host {
    pub fn new(config: Arc<Config>, sysroot: Sysroot, directory: PathBuf) -> Self {
        Self { config, sysroot, directory, helper_patience: Duration::from_millis(2) }
    }
}

pub struct Found {
    pub name: String,
    pub arch: String,
    pub driver: Box<dyn Driver>,
    /// Whether a Tenstorrent reset notice concerns it.
    pub heeds_resets: bool,
}

/// One agent owns a device, by a lock on its sysfs directory: that writes nothing, and is no handle on the device.
pub fn lock_device(directory: &Path, noun: &str) -> Result<FileLock, Fault> {
    let failed = |error| Fault::Failed(format!("cannot lock {}: {error}", directory.display()));
    match FileLock::try_take(File::open(directory).map_err(failed)?) {
        Ok(lock) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(Fault::Unavailable(format!("another agent owns this {noun}"))),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    #[default]
    Window,
    Tenstorrent,
    Amdgpu,
    Hexagon,
}

impl Family {
    pub const ALL: [Self; 4] = [Self::Window, Self::Tenstorrent, Self::Amdgpu, Self::Hexagon];

    pub fn devices(self) -> &'static str {
        match self {
            Self::Window => "windows",
            Self::Tenstorrent => "Tenstorrent cards",
            Self::Amdgpu => "AMD GPUs",
            Self::Hexagon => "Hexagon DSPs",
        }
    }
}

#[derive(Clone)]
struct Known {
    family: Family,
    name: String,
}

impl Known {
    /// Whether its driver or its sampler reads anything that differs.
    fn is_concerned(&self, old: &Config, new: &Config) -> bool {
        let general = |config: &Config| (config.stall_after, config.profile, config.read_only);
        match self.family {
            Family::Window => {
                old.stall_after != new.stall_after || old.window_named(&self.name) != new.window_named(&self.name)
            }
            Family::Tenstorrent => general(old) != general(new) || old.tenstorrent != new.tenstorrent,
            Family::Amdgpu => general(old) != general(new) || old.amdgpu != new.amdgpu,
            Family::Hexagon => old.hexagon != new.hexagon,
        }
    }
}

/// One look at the host. Devices are told apart by a key, since their numbers change when the kernel probes them again.
#[derive(Default)]
pub struct Survey {
    /// Those of the last look that this one has not met yet.
    earlier: BTreeMap<String, Known>,
    present: BTreeMap<String, Known>,
    /// Whose turn it is.
    family: Family,
    pub added: Vec<(String, Found)>,
    pub not_observed: Vec<DeviceStatus>,
    /// By key, for each device that is present.
    pub out_of_reach: BTreeMap<String, Vec<OutOfReach>>,
}

impl Survey {
    /// `make` is called only for a device that is new.
    pub fn present(&mut self, key: String, make: impl FnOnce() -> Found) {
        if self.present.contains_key(&key) {
            return;
        }
        let known = self.earlier.remove(&key).unwrap_or_else(|| {
            let found = make();
            let known = Known { family: self.family, name: found.name.clone() };
            self.added.push((key.clone(), found));
            known
        });
        self.present.insert(key, known);
    }

    pub fn cannot_observe(&mut self, name: String, why: String) {
        self.cannot_reach(name, why, None);
    }

    /// As [`Self::cannot_observe`], with the privilege that would help.
    pub fn cannot_reach(&mut self, name: String, why: String, gap: Option<OutOfReach>) {
        let (state, out_of_reach) = (DeviceState::NotObserved, Vec::from_iter(gap));
        self.not_observed.push(DeviceStatus { name, state, detail: why, out_of_reach, ..DeviceStatus::default() });
    }

    pub fn is_present(&self, key: &str) -> bool {
        self.present.contains_key(key)
    }
}

pub struct Discovery {
    host: Host,
    known: BTreeMap<String, Known>,
    cards: tenstorrent::Surveyor,
    gpus: amdgpu::Surveyor,
    reach: Reach,
}

impl Discovery {
    pub fn new(host: Host) -> Self {
        Self {
            host,
            known: BTreeMap::new(),
            cards: tenstorrent::Surveyor::default(),
            gpus: amdgpu::Surveyor::default(),
            reach: Reach::default(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.host.config
    }

    /// Gives the keys of the devices whose settings have changed.
    pub fn reconfigure(&mut self, config: Arc<Config>) -> Vec<String> {
        let old = std::mem::replace(&mut self.host.config, config);
        let concerned = self.known.iter().filter(|(_, known)| known.is_concerned(&old, &self.host.config));
        concerned.map(|(key, _)| key.clone()).collect()
    }

    /// The next survey finds this device anew.
    pub fn forget(&mut self, key: &str) {
        self.known.remove(key);
    }

    /// Touches no device.
    pub fn survey(&mut self, families: &[Family]) -> Survey {
        let mut survey = Survey { earlier: std::mem::take(&mut self.known), ..Survey::default() };
        for &family in families {
            survey.family = family;
            match family {
                Family::Window => window::survey(&self.host, &mut survey),
                Family::Tenstorrent => self.cards.survey(&self.host, &mut survey),
                Family::Amdgpu => self.gpus.survey(&self.host, &mut survey),
                Family::Hexagon => hexagon::survey(&self.host, &mut survey),
            }
        }
        self.known = survey.present.clone();
        let gaps = |known: &Known| self.reach.gaps(&self.host, known.family, &known.name);
        survey.out_of_reach = self.known.iter().map(|(key, known)| (key.clone(), gaps(known))).collect();
        survey
    }
}
