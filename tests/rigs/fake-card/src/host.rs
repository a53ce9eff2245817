//! A test's view of the fake.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use stallscope_sim::{Event, Scenario};
use tempfile::TempDir;

use crate::driver::{Client, Driver};
use crate::log::{Counts, Entry, Violation};
use crate::tracer::Tracer;

/// In the host's time.
const PATIENCE: Duration = Duration::from_secs(20);
/// A condition is looked at after every trap, and at least this often.
const GLANCE: Duration = Duration::from_millis(50);
const THIS_THREAD: Pid = Pid::from_raw(0);

/// A machine with simulated cards. Time passes on it only inside the `run` methods and [`Self::wait`].
///
/// It must stay on the thread that made it, and that thread must have no other child while the host runs. Dropping it
/// kills its programs, and fails the test if one broke a rule.
pub struct Host {
    tracer: Tracer,
    directory: TempDir,
    processors: CpuSet,
}

impl Host {
    pub fn new(scenario: &Scenario) -> Self {
        // A trap costs far less when both sides share a processor.
        let (processors, mut here) = (sched_getaffinity(THIS_THREAD).expect("a set of processors"), CpuSet::new());
        let _ = sched_getcpu().and_then(|cpu| here.set(cpu)).and_then(|()| sched_setaffinity(THIS_THREAD, &here));
        let directory = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).expect("a temporary directory");
        Self { tracer: Tracer::new(Driver::new(scenario, directory.path())), directory, processors }
    }

    /// Holds the cards' `dev`, `sys` and `proc`.
    pub fn sysroot(&self) -> &Path {
        &self.tracer.driver.sysroot
    }

    /// A place for the test's own files.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts a program that must keep the rules.
    pub fn spawn(&mut self, command: Command) -> Pid {
        self.tracer.spawn(command, false)
    }

    /// Starts a program that need not, such as one of the vendor's.
    pub fn spawn_trusted(&mut self, command: Command) -> Pid {
        self.tracer.spawn(command, true)
    }

    pub fn terminate(&mut self, pid: Pid) -> ExitStatus {
        self.tracer.kill(pid, Signal::SIGTERM);
        self.wait(pid)
    }

    pub fn kill(&mut self, pid: Pid) -> ExitStatus {
        self.tracer.kill(pid, Signal::SIGKILL);
        self.wait(pid)
    }

    #[track_caller]
    pub fn wait(&mut self, pid: Pid) -> ExitStatus {
        self.run_until("the program to exit", |host| host.tracer.exits.contains_key(&pid));
        self.tracer.exits[&pid]
    }

    pub fn now(&self) -> Duration {
        self.tracer.driver.now
    }

    /// Returns with every thread asleep, so between two sweeps.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        self.tracer.stirred = true;
        while self.now() < end || !self.tracer.is_settled() {
            self.tracer.turn(end);
        }
    }

    /// Returns right after the access that meets the condition, so in the middle of a sweep if need be.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let end = self.now() + PATIENCE;
        self.tracer.stirred = true;
        while !condition(self) {
            assert!(self.now() < end, "gave up waiting for {what}; violations: {:?}", self.tracer.driver.violations);
            self.tracer.turn(self.now() + GLANCE);
        }
    }

    pub fn inject(&mut self, card: usize, event: Event) {
        self.tracer.driver.inject(card, event);
    }

    /// Whether the scenario's workload ran to its end.
    pub fn workload_finished(&self) -> bool {
        self.tracer.driver.simulator.finished()
    }

    pub fn set_driver_version(&mut self, version: [u8; 3]) {
        self.tracer.driver.version = version;
    }

    /// As in a container that is given these cards as nodes 0, 1 and so on. sysfs and `pids` keep the host's numbers.
    pub fn rename_nodes(&mut self, cards: &[usize]) {
        for node in cards.len()..self.tracer.driver.cards.len() {
            std::fs::remove_file(self.sysroot().join(format!("dev/tenstorrent/{node}"))).expect("a node");
        }
        self.tracer.driver.renamed_nodes = Some(cards.to_vec());
    }

    /// Has another program open a card. An exclusive open fails while anything else has it.
    pub fn open_as(&mut self, card: usize, client: Client, command_line: &[&str]) -> Result<(), Errno> {
        self.tracer.driver.add_client(card, client, command_line)
    }

    pub fn close_as(&mut self, card: usize, client: Client) {
        self.tracer.driver.remove_clients(card, client);
    }

    /// Has other programs take or give back windows, until at most this many are free.
    pub fn leave_windows(&mut self, card: usize, free: usize) {
        self.tracer.driver.borrow_windows(card, free);
    }

    /// Allows a dead card to be found dead once more, as when its owner insists.
    pub fn excuse_dead_card(&mut self, card: usize) {
        self.tracer.driver.excuse_dead_card(card);
    }

    /// Those of traced programs.
    pub fn handles(&self, card: usize) -> usize {
        self.tracer.driver.handle_count(card)
    }

    /// How many tiles have a debug bus signal selected.
    pub fn debug_buses_on(&self, card: usize) -> usize {
        self.tracer.driver.cards[card].silicon.as_ref().map_or(0, |silicon| silicon.debug_buses_on())
    }

    pub fn counts(&self, card: usize) -> Counts {
        self.tracer.driver.cards[card].counts
    }

    pub fn log(&self) -> &[Entry] {
        &self.tracer.driver.log
    }

    /// Those taken no longer fail the test.
    pub fn take_violations(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.tracer.driver.violations)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = sched_setaffinity(THIS_THREAD, &self.processors);
        let violations = self.take_violations();
        assert!(violations.is_empty() || std::thread::panicking(), "a program broke the rules: {violations:#?}");
    }
}
