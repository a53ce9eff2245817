//! Tenstorrent cards. Nothing here opens one.

use nix::unistd::{AccessFlags, access};
use stallscope_protocol::control::{DeviceState, DeviceStatus};

use super::{Context, Diagnose, Family, Found, Scan};
use crate::check::{Check, KERNEL_NAMES, Outcome};
use crate::config::Config;
use crate::privileges::{DAC_OVERRIDE, DAC_READ_SEARCH, DropIn, SETGID, SETUID, SYS_PTRACE};
use crate::tenstorrent::{HIDDEN_CLIENT, OLDEST_DRIVER, Scanner, TenstorrentDriver};

/// From here on, the driver also takes mappings away when a card is removed.
const GOOD_DRIVER: (u8, u8) = (2, 10);

#[derive(Default)]
pub struct Cards(Scanner);

impl Family for Cards {
    fn scan(&mut self, Context { host, config, privileges }: &Context, scan: &mut Scan) {
        if !config.tenstorrent.enabled {
            return;
        }
        self.0.scan(&host.sysroot).into_iter().for_each(|(name, why)| scan.cannot_observe(name, why, None));
        for card in &self.0.cards {
            let may_look = privileges.has(DAC_READ_SEARCH) || privileges.has(DAC_OVERRIDE);
            let is_denied = config.tenstorrent.names && !(may_look && privileges.has(SYS_PTRACE | SETUID | SETGID));
            let detail = "other users' workloads get no kernel names or source lines";
            scan.present(card.key(), &[is_denied.then(|| DropIn::WorkloadFiles.lacking(KERNEL_NAMES, detail))], || {
                let driver =
                    TenstorrentDriver::new(card.clone(), &config.tenstorrent, config.policy(), &host.directory);
                Found {
                    name: card.name(),
                    arch: card.chip.name().to_owned(),
                    driver: Box::new(driver),
                    heeds_resets: true,
                }
            });
        }
    }

    fn is_concerned(&self, _: &str, old: &Config, new: &Config) -> bool {
        old.policy() != new.policy() || old.tenstorrent != new.tenstorrent
    }
}

impl Diagnose for TenstorrentDriver {
    fn checks(&mut self, attach: &DeviceStatus) -> Vec<Check> {
        vec![kernel_driver(self), node(self), clients(self), registers(self, attach), debug_bus(self), names(self)]
    }
}

fn kernel_driver(driver: &TenstorrentDriver) -> Check {
    let text = driver.info.driver_version().unwrap_or_default();
    let mut numbers = text.split('.').map(|number| number.parse::<u8>().ok());
    let fix = "install tt-kmd 2.10 or later";
    match numbers.next().flatten().zip(numbers.next().flatten()) {
        None => Check::limited("driver", "its version is not in /sys/module/tenstorrent", fix),
        Some(version) if version < OLDEST_DRIVER => {
            Check::failed("driver", format!("tt-kmd {text} is not safe across resets"), fix)
        }
        Some(version) if version < GOOD_DRIVER => {
            Check::limited("driver", format!("tt-kmd {text} does not revoke mappings when a card is removed"), fix)
        }
        Some(_) => Check::ok("driver", format!("tt-kmd {text}, at {}", driver.info.pci_address)),
    }
}

fn node(driver: &TenstorrentDriver) -> Check {
    let path = driver.info.nodes().into_iter().next().unwrap_or_else(|| driver.info.numbered_node());
    let node = path.display();
    match access(&path, AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => Check::ok("device node", format!("{node} may be opened")),
        Err(error) => Check::failed(
            "device node",
            format!("{node}: {}", error.desc()),
            "install tt-kmd's udev rule; in a container, pass the device in",
        ),
    }
}

fn clients(driver: &mut TenstorrentDriver) -> Check {
    if let Err(fault) = driver.refresh_clients() {
        return Check::failed(
            "clients",
            fault.to_string(),
            "make the host's /proc/driver visible, or name it with --sysroot",
        );
    }
    let pids: Vec<String> = driver.clients.workloads().map(|pid| pid.to_string()).collect();
    match &pids[..] {
        [] if driver.clients.has_hidden() => {
            Check::limited("clients", HIDDEN_CLIENT, "run the agent in the host's pid namespace, or in the workload's")
        }
        [] => Check::ok("clients", "no workload has the card open"),
        _ if pids.iter().any(|pid| !driver.info.sysroot.join(format!("/proc/{pid}/comm")).exists()) => Check::limited(
            "clients",
            "a client's name is hidden, so it counts as a workload even if it is a monitor",
            "if /proc is mounted with hidepid, add the agent's user to the group that its gid option names",
        ),
        _ => Check::ok("clients", format!("workloads: pid {}", pids.join(", "))),
    }
}

fn registers(driver: &TenstorrentDriver, attach: &DeviceStatus) -> Check {
    if let Some(reason) = driver.lost.reason() {
        return Check::failed("registers", reason, "reset the card with `tt-smi -r`, or reboot the host");
    }
    let mut check = Check::registers(attach);
    let fix = match (attach.state, check.outcome) {
        (DeviceState::Waiting, _) => {
            "tiles are read only while a workload has the card, and by one agent; try again then"
        }
        (DeviceState::Idle | DeviceState::Running | DeviceState::Standstill, Outcome::Limited) => {
            "if the workload uses tt-metal, name its release in tenstorrent.layout, or describe it in tenstorrent.layout_file"
        }
        _ => return check,
    };
    check.fix = Some(fix.to_owned());
    check
}

fn debug_bus(driver: &TenstorrentDriver) -> Check {
    let pcs = if driver.info.chip.pc_registers().is_some() { "" } else { "PCs, " };
    let what = format!("{pcs}PC_BUF and the Tensix threads' waits");
    match driver.policy.read_only {
        true => Check::limited("debug bus", format!("{what} need a write to its selector"), "set read_only = false"),
        false => Check::ok("debug bus", format!("a capture reads {what}")),
    }
}

fn names(driver: &TenstorrentDriver) -> Check {
    match driver.settings.names {
        false => Check::limited(KERNEL_NAMES, "they are turned off", "set tenstorrent.names = true"),
        true => Check::ok(KERNEL_NAMES, "they are copied from the workload's Inspector logs and ELF files"),
    }
}
