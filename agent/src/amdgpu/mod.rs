//! The driver for AMD GPUs. `docs/reference/amdgpu.md` lists every access that it makes.
//!
//! Fences and queue pointers ([`work`]) are in memory, and are always read. Everything that reaches the GPU goes through
//! [`hardware`], and only while shaders have work and the kernel is not resetting it.

mod aftermath;
mod attached;
mod capture;
mod code;
mod config;
mod describe;
mod doctor;
mod hardware;
mod hive;
mod identity;
mod ioctl;
mod journal;
mod pacing;
mod page_walk;
mod paths;
mod patrol;
mod process_reader;
mod queue_search;
mod registers;
mod timeouts;
mod user_queues;
mod work;

use std::collections::BTreeMap;
use std::io::ErrorKind;

pub use config::AmdgpuConfig;
use stallscope_protocol::amdgpu::schema::ARCH;
use stallscope_protocol::lock::FileLock;
use stallscope_protocol::stall::StallRule;
use stallscope_protocol::sweep::{Depth, Readings};

use self::attached::Attached;
use self::hive::Warning;
use self::paths::Paths;
use crate::discovery::{Found, Host, Survey, lock_device};
use crate::doctor::{Check, Trial};
use crate::driver::{Advice, Attachment, CapturePart, Driver, Fault, Progress};
use crate::reach::{DropIn, REGISTERS};

struct Gpu {
    host: Host,
    paths: Paths,
    warning: Warning,
    /// Dropping it undoes any halt or hold, so it goes before the lock.
    attached: Option<Attached>,
    lock: Option<FileLock>,
}

#[derive(Default)]
pub struct Surveyor {
    /// By hive id.
    warnings: BTreeMap<u64, Warning>,
}

impl Surveyor {
    pub fn survey(&mut self, host: &Host, survey: &mut Survey) {
        if !host.config.amdgpu.enabled {
            return;
        }
        for paths in Paths::all(&host.sysroot) {
            let name = paths.name();
            if let Err(error) = paths.fences.metadata() {
                let why = format!("{}: {error}", paths.fences.display());
                if error.kind() == ErrorKind::PermissionDenied {
                    survey.cannot_reach(name, why, Some(DropIn::Amdgpu.lacking(REGISTERS, "debugfs may not be read")));
                } else {
                    survey.cannot_observe(name, format!("{why}. An AMD GPU needs root and a mounted debugfs"));
                }
                continue;
            }
            survey.present(format!("amdgpu {} {name}", paths.pci_address), || {
                let warning =
                    paths.hive_id().map(|id| self.warnings.entry(id).or_default().clone()).unwrap_or_default();
                let driver = Box::new(Gpu { host: host.clone(), paths, warning, attached: None, lock: None });
                Found { name, arch: ARCH.to_owned(), driver, heeds_resets: false }
            });
        }
    }
}

impl Gpu {
    fn attached(&mut self) -> Result<&mut Attached, Fault> {
        self.attached.as_mut().ok_or(Fault::Changed)
    }
}

impl Driver for Gpu {
    fn attach(&mut self, now_ns: u64) -> Result<Attachment, Fault> {
        self.detach();
        self.lock = Some(lock_device(&self.paths.device, "GPU")?);
        let (attached, attachment) = Attached::new(&self.host, &self.paths, self.warning.clone(), now_ns)?;
        self.attached = Some(attached);
        Ok(attachment)
    }

    fn check(&mut self) -> Result<(), Fault> {
        let attached = self.attached.as_mut().ok_or(Fault::Changed)?;
        let is_stale = attached.check() && attached.gpu_ids() != identity::gpu_ids(&self.host.sysroot, &self.paths);
        // A change of compute partition replaces KFD's nodes, and nothing else.
        if is_stale { Err(Fault::Changed) } else { Ok(()) }
    }

    fn sweep(&mut self, now_ns: u64, _: Depth, readings: &mut Readings) -> Result<Depth, Fault> {
        self.attached()?.sweep(now_ns, readings)
    }

    fn capture(&mut self, step: usize, now_ns: u64, part: &mut CapturePart) -> Result<Progress, Fault> {
        self.attached()?.capture(step, now_ns, &mut part.records)
    }

    fn advise(&mut self, now_ns: u64, _: &StallRule) -> Option<Advice> {
        self.attached.as_mut()?.advise(now_ns)
    }

    fn diagnose(&mut self, trial: &Trial) -> Vec<Check> {
        doctor::checks(&self.host, &self.paths, trial)
    }

    fn runs_code(&self) -> bool {
        true
    }

    fn detach(&mut self) {
        self.attached = None;
        self.lock = None;
    }
}
