//! What `stallscope doctor` says of a GPU. Nothing here wakes it.

use std::time::Duration;

use super::identity::Identity;
use super::paths::Paths;
use super::timeouts::{Engine, Timeouts};
use crate::discovery::Host;
use crate::doctor::{Check, Trial};
use crate::sysroot::read_line;

pub fn checks(host: &Host, paths: &Paths, trial: &Trial) -> Vec<Check> {
    vec![generation(host, paths), trial.check(), lockdown(host), Check::kernel_log(), timeout(host, paths)]
}

fn generation(host: &Host, paths: &Paths) -> Check {
    const SUBJECT: &str = "generation";
    match Identity::read(&host.sysroot, paths) {
        Err(error) => Check::failed(SUBJECT, error, "run as root, with debugfs mounted"),
        Ok(Identity { generation: None, .. }) => {
            Check::limited(SUBJECT, "it is not known, so waves are recorded raw", "try a newer release")
        }
        Ok(Identity { generation: Some(generation), target, .. }) => {
            Check::ok(SUBJECT, format!("{}, at {}", target.as_ref().unwrap_or(&generation.name), paths.pci_address))
        }
    }
}

fn lockdown(host: &Host) -> Check {
    match read_line(&host.sysroot.join("/sys/kernel/security/lockdown")) {
        Some(modes) if !modes.contains("[none]") => Check::limited(
            "lockdown",
            "it is on, so no wave can be halted, and by kernel either XCC 0 alone shows its waves or none does",
            "if you need either, boot without Secure Boot",
        ),
        _ => Check::ok("lockdown", "it is off"),
    }
}

fn timeout(host: &Host, paths: &Paths) -> Check {
    let timeouts = Timeouts::read(&host.sysroot, paths, paths.lacks_recovery_file());
    let source =
        if timeouts.is_stated(Engine::Graphics) { "by lockup_timeout" } else { "assumed from the kernel's version" };
    let after = |timeout_ns| format!("a graphics job is reset after {:?}, {source}", Duration::from_nanos(timeout_ns));
    Check::ok(
        "timeout",
        timeouts.of(Engine::Graphics).map_or_else(|| "graphics jobs are never reset".to_owned(), after),
    )
}
