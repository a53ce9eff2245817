//! Who has a card open. Any client but a known monitor is a workload.

use std::io;

use super::discovery::CardInfo;
use crate::file_watch::FileWatch;
use crate::sysroot::{Sysroot, read_into};

pub const HIDDEN_CLIENT: &str = "a client is outside the agent's pid namespace, and is not recorded";
/// How the driver lists such a client. It may be a monitor or another agent, and holding the card beside those would
/// block exclusive resets for ever.
const HIDDEN_PID: u32 = 0;

/// Programs that open a card without running work on it.
const MONITORS: [&str; 11] = [
    "stallscope",
    "stallscope-agent",
    "tt-smi",
    "tt-telemetry",
    "tt_telemetry_server",
    "tt-toplike",
    "tt-exalens",
    "tt-triage",
    "triage",
    "tt-flash",
    "tt-topology",
];

pub struct Clients {
    pub list: FileWatch,
    sysroot: Sysroot,
    monitors: Vec<String>,
    /// Every client at the last look, and whether it is a workload.
    known: Vec<(u32, bool)>,
}

impl Clients {
    pub fn new(card: &CardInfo, more_monitors: &[String]) -> Self {
        let monitors = MONITORS.iter().map(|&name| name.to_owned()).chain(more_monitors.iter().cloned()).collect();
        let list = FileWatch::new(card.sysroot.join(format!("/proc/driver/tenstorrent/{}/pids", card.number)));
        Self { list, sysroot: card.sysroot.clone(), monitors, known: Vec::new() }
    }

    /// Allocates only when a new client appears.
    pub fn refresh(&mut self) -> io::Result<()> {
        let mut buffer = [0; FileWatch::MAX_FILE_BYTES];
        let text = std::str::from_utf8(self.list.read(&mut buffer)?).unwrap_or_default();
        let pids = || text.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok());
        self.known.retain(|&(known, _)| pids().any(|pid| pid == known));
        for pid in pids() {
            if self.known.iter().all(|&(known, _)| known != pid) {
                self.known.push((pid, pid != HIDDEN_PID && !self.is_monitor(pid)));
            }
        }
        Ok(())
    }

    pub fn has_hidden(&self) -> bool {
        self.known.iter().any(|&(pid, _)| pid == HIDDEN_PID)
    }

    pub fn workloads(&self) -> impl Iterator<Item = u32> + '_ {
        self.known.iter().filter(|(_, is_workload)| *is_workload).map(|&(pid, _)| pid)
    }

    fn is_monitor(&self, pid: u32) -> bool {
        let read = |file: &str| {
            let mut buffer = [0; 1024];
            let bytes = read_into(&self.sysroot.join(format!("/proc/{pid}/{file}")), &mut buffer).unwrap_or_default();
            String::from_utf8_lossy(bytes).into_owned()
        };
        let (comm, command_line) = (read("comm"), read("cmdline"));
        // Under a sysroot, another process can have this one's number.
        let is_self = || comm.is_empty() || std::fs::read_to_string("/proc/self/comm").is_ok_and(|own| own == comm);
        if pid == std::process::id() && is_self() {
            return true;
        }
        let same = |a: &str, b: &str| a.replace('_', "-") == b.replace('_', "-");
        let mut names = [comm.trim_end()].into_iter().chain(program_name(&command_line));
        names.any(|name| self.monitors.iter().any(|monitor| same(monitor, name)))
    }
}

/// The program of a command line, or the script or module if the program is Python.
fn program_name(command_line: &str) -> Option<&str> {
    let mut words = command_line.split('\0').filter(|word| !word.starts_with('-'));
    let mut next = || words.next()?.rsplit('/').next();
    let program = next()?;
    if program.starts_with("python") { next().map(|script| script.trim_end_matches(".py")) } else { Some(program) }
}

#[cfg(test)]
mod tests {
    use super::program_name;

    #[test]
    fn finds_the_program_behind_an_interpreter() {
        assert_eq!(program_name("/usr/bin/tt-smi\0-s\0"), Some("tt-smi"));
        assert_eq!(program_name("/venv/bin/python3.12\0-u\0tools/tt-triage.py\0"), Some("tt-triage"));
        assert_eq!(program_name("python\0-m\0tt_smi\0"), Some("tt_smi"));
        assert_eq!(program_name("python\0train.py\0tt-smi\0"), Some("train"));
    }
}
