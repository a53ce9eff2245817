//! The families of devices. Each joins its driver to the configuration, to the agent's privileges and to the doctor.

mod amdgpu;
mod hexagon;
mod tenstorrent;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stallscope_protocol::control::{DeviceState, DeviceStatus, OutOfReach};

use crate::check::Check;
use crate::config::Config;
use crate::driver::{Driver, Host};
use crate::privileges::Privileges;

/// In the order in which `status` and the doctor list their devices, each with what messages call those.
pub fn all() -> [(&'static str, Box<dyn Family>); 4] {
    [
        ("windows", Box::new(window::Windows)),
        ("Tenstorrent cards", Box::<tenstorrent::Cards>::default()),
        ("AMD GPUs", Box::<amdgpu::Gpus>::default()),
        ("Hexagon DSPs", Box::new(hexagon::Dsps)),
    ]
}

pub trait Family: Send {
    fn scan(&mut self, context: &Context, scan: &mut Scan);

    /// Whether the driver or the sampler of the device with this key reads anything that differs.
    fn is_concerned(&self, key: &str, old: &Config, new: &Config) -> bool;
}

pub trait Diagnose: Driver {
    /// What can be read, and the fix for what cannot. `attach` says how attaching went.
    fn checks(&mut self, attach: &DeviceStatus) -> Vec<Check>;
}

pub struct Context {
    pub host: Host,
    pub config: Arc<Config>,
    pub privileges: Privileges,
}

pub struct Found {
    pub name: String,
    pub arch: String,
    pub driver: Box<dyn Diagnose>,
    /// Whether a Tenstorrent reset notice concerns it.
    pub heeds_resets: bool,
}

/// One look for a family's devices. They are told apart by a key, since their numbers change when the kernel probes
/// them again.
#[derive(Default)]
pub struct Scan {
    /// An index into [`all`].
    pub family: usize,
    /// The keys of the devices that have a driver already.
    pub known: BTreeSet<String>,
    /// By key, with what the agent may not read of each.
    pub present: BTreeMap<String, Vec<OutOfReach>>,
    pub added: Vec<(String, Found)>,
    pub not_observed: Vec<DeviceStatus>,
}

impl Scan {
    /// `make` is called only for a device that is new.
    fn present(&mut self, key: String, gaps: &[Option<OutOfReach>], make: impl FnOnce() -> Found) {
        if self.known.insert(key.clone()) {
            self.added.push((key.clone(), make()));
        }
        self.present.insert(key, gaps.iter().flatten().cloned().collect());
    }

    /// `gap` names the privilege that would help.
    fn cannot_observe(&mut self, name: String, why: String, gap: Option<OutOfReach>) {
        let (state, out_of_reach) = (DeviceState::NotObserved, Vec::from_iter(gap));
        self.not_observed.push(DeviceStatus { name, state, detail: why, out_of_reach, ..DeviceStatus::default() });
    }
}
