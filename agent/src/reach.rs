//! What this process lacks the privilege to read, and the drop-in in `systemd/drop-ins` that gives it to the service.

use std::cell::OnceCell;
use std::io;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};
use stallscope_protocol::control::OutOfReach;

use crate::discovery::{Family, Host};
use crate::kernel_log::KernelLog;

pub const KERNEL_LOG: &str = "kernel log";
pub const KERNEL_NAMES: &str = "kernel names";
pub const REGISTERS: &str = "registers";
pub const SLEEP_COUNTERS: &str = "sleep counters";

const DAC_OVERRIDE: u64 = 1 << 1;
const DAC_READ_SEARCH: u64 = 1 << 2;
const SETGID: u64 = 1 << 6;
const SETUID: u64 = 1 << 7;
const SYS_PTRACE: u64 = 1 << 19;

#[derive(Clone, Copy)]
pub enum DropIn {
    Amdgpu,
    DeviceFiles,
    WorkloadFiles,
}

impl DropIn {
    pub fn lacking(self, subject: &str, detail: &str) -> OutOfReach {
        let name = match self {
            Self::Amdgpu => "amdgpu",
            Self::DeviceFiles => "device-files",
            Self::WorkloadFiles => "workload-files",
        };
        let fix = format!(
            "give the service the drop-in /usr/share/stallscope/drop-ins/{name}.conf, or run the agent as root"
        );
        OutOfReach { subject: subject.to_owned(), detail: detail.to_owned(), fix }
    }
}

/// Holds what cannot change while the process lives.
#[derive(Default)]
pub struct Reach {
    capabilities: OnceCell<u64>,
    kernel_log: OnceCell<Option<OutOfReach>>,
}

/// Opens nothing.
fn is_denied(path: &Path) -> bool {
    faccessat(AT_FDCWD, path, AccessFlags::R_OK, AtFlags::AT_EACCESS) == Err(nix::Error::EACCES)
}

impl Reach {
    pub fn gaps(&self, host: &Host, family: Family, name: &str) -> Vec<OutOfReach> {
        let gaps = match family {
            Family::Window => {
                let is_denied =
                    host.config.window_named(name).is_some_and(|w| is_denied(&host.sysroot.resolve(&w.path)));
                vec![is_denied.then(|| DropIn::DeviceFiles.lacking(REGISTERS, "the window's file may not be read"))]
            }
            Family::Tenstorrent => {
                let may_look = self.has(DAC_READ_SEARCH) || self.has(DAC_OVERRIDE);
                let is_denied = host.config.tenstorrent.names && !(may_look && self.has(SYS_PTRACE | SETUID | SETGID));
                let detail = "other users' workloads get no kernel names or source lines";
                vec![is_denied.then(|| DropIn::WorkloadFiles.lacking(KERNEL_NAMES, detail))]
            }
            Family::Amdgpu => {
                let lacks =
                    |needed, subject, detail| (!self.has(needed)).then(|| DropIn::Amdgpu.lacking(subject, detail));
                vec![
                    lacks(SYS_PTRACE, "ROCm queues", "other users' ROCm queues are not watched"),
                    lacks(DAC_OVERRIDE, "holds", "GFXOFF cannot be held off, and no wave can be halted"),
                    self.kernel_log(host),
                ]
            }
            Family::Hexagon => {
                let detail = "debugfs and core dumps may not be read: no sleep counters, firmware traces or dumps";
                let is_denied = is_denied(&host.sysroot.join("/sys/kernel/debug"));
                vec![is_denied.then(|| DropIn::DeviceFiles.lacking(SLEEP_COUNTERS, detail)), self.kernel_log(host)]
            }
        };
        gaps.into_iter().flatten().collect()
    }

    fn has(&self, wanted: u64) -> bool {
        let effective = self.capabilities.get_or_init(|| {
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
            mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
        });
        effective & wanted == wanted
    }

    fn kernel_log(&self, host: &Host) -> Option<OutOfReach> {
        let gap = |error: io::Error| OutOfReach {
            subject: KERNEL_LOG.to_owned(),
            detail: format!("/dev/kmsg: {error}, so a reset or a crash has no text, and may go unseen"),
            fix: "give the agent CAP_SYSLOG and /dev/kmsg".to_owned(),
        };
        self.kernel_log.get_or_init(|| KernelLog::follow(&host.sysroot).err().map(gap)).clone()
    }
}
