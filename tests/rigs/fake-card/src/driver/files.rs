//! The driver's files under `/proc` and `/sys`, made up as a program opens them, and the clients they list.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::{Caller, Driver};
use crate::log::Action;
use crate::silicon::Link;

/// Above any real pid.
const FIRST_OTHER_PID: usize = 5_000_000;
const COUNTER: &str = "mst_rd_data_word_received";

/// A program that only has a card open, and is not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// It votes for power.
    Workload,
    Monitor,
    /// It opens with `O_EXCL`, as a reset tool may. It is listed like any other client.
    Exclusive,
    /// It is outside the reader's pid namespace, so it is listed as 0.
    Hidden,
}

pub struct Other {
    pub kind: Client,
    pid: usize,
}

fn write(path: &Path, text: &str) {
    let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text));
    written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

impl Driver {
    fn pids_path(&self, card: usize) -> PathBuf {
        self.sysroot.join(format!("proc/driver/tenstorrent/{card}/pids"))
    }

    pub(super) fn lists_simulated_workload(&self, card: usize) -> bool {
        fs::metadata(self.pids_path(card)).is_ok_and(|list| list.len() > 0)
    }

    pub fn add_client(&mut self, card: usize, kind: Client, command_line: &[&str]) -> Result<(), Errno> {
        if kind == Client::Exclusive && self.is_open(card) {
            return Err(Errno::EAGAIN);
        }
        let process = |pid: usize| self.sysroot.join(format!("proc/{pid}"));
        let pid = (FIRST_OTHER_PID..usize::MAX).find(|&pid| !process(pid).exists()).expect("a free pid");
        let name = command_line[0].rsplit('/').next().unwrap_or_default();
        write(&process(pid).join("comm"), &format!("{name:.15}\n"));
        write(&process(pid).join("cmdline"), &(command_line.join("\0") + "\0"));
        self.cards[card].others.push(Other { kind, pid });
        self.observe();
        Ok(())
    }

    pub fn remove_clients(&mut self, card: usize, kind: Client) {
        self.cards[card].others.retain(|other| other.kind != kind);
        self.count_votes(card);
    }

    /// The card whose device node this is. Inside a mount namespace the path has no sysroot before it.
    pub fn card_of_node(&self, path: &str) -> Option<usize> {
        let node: usize = path.rsplit_once("/dev/tenstorrent/")?.1.parse().ok()?;
        let card = self.renamed_nodes.as_ref().map_or(Some(node), |cards| cards.get(node).copied())?;
        self.cards.get(card)?.silicon.as_ref().map(|_| card)
    }

    /// For a file that the driver makes up and the simulator cannot: its text, and how long reading it blocks.
    pub fn generate(&mut self, caller: Caller, path: &str) -> Option<(String, Duration)> {
        let (directory, name) = path.rsplit_once('/')?;
        let (number, delay) = if name == "pids" {
            let card = (0..self.cards.len()).find(|&card| self.pids_path(card) == Path::new(path))?;
            return self.cards[card].silicon.is_some().then(|| (self.list_clients(card), Duration::ZERO));
        } else if let Some(noc @ ("0" | "1")) = name.strip_prefix(COUNTER) {
            let card = &self.cards[self.card_of_directory(directory.strip_suffix("pcie_perf_counters")?)?];
            let is_down = card.silicon.as_ref()?.link() == Link::Down;
            (if is_down { u32::MAX } else { card.state.words_read[usize::from(noc == "1")] }, Duration::ZERO)
        } else if name.starts_with("tt_") || name.ends_with("_input") {
            let card = self.card_of_directory(path)?;
            self.note(caller, card, Action::Telemetry);
            (u32::MAX, self.ask_firmware(caller, card).err()?)
        } else {
            return None;
        };
        Some((format!("{number}\n"), delay))
    }

    /// Puts a generated text where one thread can open it.
    pub fn serve(&self, thread: Pid, text: &str) -> PathBuf {
        let path = self.card_files.join(format!("for-{thread}"));
        fs::write(&path, text).expect("a writable directory");
        path
    }

    /// The simulator puts card N on bus N + 1.
    fn card_of_directory(&self, path: &str) -> Option<usize> {
        let path = fs::canonicalize(path).ok()?;
        let bus = path.to_str()?.split_once("/sys/devices/pci0000:00/0000:")?.1.get(..2)?;
        usize::from_str_radix(bus, 16).ok()?.checked_sub(1)
    }

    /// One line for each open handle, the reader's own included.
    fn list_clients(&self, number: usize) -> String {
        let card = &self.cards[number];
        let mut text = fs::read_to_string(self.pids_path(number)).unwrap_or_default();
        text.extend(
            card.others.iter().map(|other| format!("{}\n", if other.kind == Client::Hidden { 0 } else { other.pid })),
        );
        for pid in self.handles.iter().filter(|handle| handle.card == number).map(|handle| handle.caller.pid) {
            let _ = symlink(format!("/proc/{pid}"), self.sysroot.join(format!("proc/{pid}")));
            text += &format!("{pid}\n");
        }
        text
    }
}
