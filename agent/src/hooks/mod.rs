//! Tells of each incident: one entry in the log, and one run of each hook.

mod process;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use stallscope_protocol::control::{HookStatus, Status};
use stallscope_protocol::record::Mark;

use self::process::Process;
use crate::config::HookConfig;
use crate::event::Announcement;

/// Marks the journal's entries about incidents: `journalctl MESSAGE_ID=...`.
const INCIDENT_MESSAGE: &str = "5f1c0d8a7b3e4c2f9a61e4d7c08b53a9";
const REQUESTED: &str = "requested";
const MAX_RUNNING: usize = 32;
const POLL_PERIOD: Duration = Duration::from_millis(50);
/// How long hooks may go on once the agent stops.
const LAST_CALL: Duration = Duration::from_secs(2);

pub struct Hooks {
    directory: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    configured: Vec<HookConfig>,
    status: HookStatus,
    last_call: Option<Instant>,
}

struct Facts {
    incident: PathBuf,
    device: String,
    arch: String,
    trigger: String,
    detail: String,
    still_seconds: String,
    phase: String,
}

impl Facts {
    fn new(Announcement { path, trigger }: Announcement, status: &Status) -> Self {
        let (device, mark) = trigger.unwrap_or_else(|| (String::new(), Mark::new(0, REQUESTED, "")));
        let still_ns = mark.numbers.get(Mark::STILL_SINCE_NS).map(|&since| mark.time_ns.saturating_sub(since));
        Self {
            incident: path,
            arch: status.devices.iter().find(|found| found.name == device).map_or("", |found| &found.arch).to_owned(),
            device,
            trigger: mark.kind,
            detail: mark.label,
            still_seconds: still_ns.map(|ns| format!("{:.1}", ns as f64 / 1e9)).unwrap_or_default(),
            phase: status.phases.last().map_or("", |phase| &phase.label).to_owned(),
        }
    }

    fn log(&self) {
        let path = self.incident.to_string_lossy();
        let why = if self.device.is_empty() { String::new() } else { format!("{}: ", self.device) } + &self.trigger;
        log::warn!(
            message_id = INCIDENT_MESSAGE,
            stallscope_incident = &*path,
            stallscope_device = self.device.as_str(),
            stallscope_trigger = self.trigger.as_str();
            "captured {path} ({why})"
        );
    }

    fn variables(&self, directory: &Path) -> Vec<(&'static str, OsString)> {
        vec![
            ("STALLSCOPE_INCIDENT", self.incident.clone().into()),
            ("STALLSCOPE_DIR", directory.into()),
            ("STALLSCOPE_HOST", nix::unistd::gethostname().unwrap_or_default()),
            ("STALLSCOPE_DEVICE", self.device.clone().into()),
            ("STALLSCOPE_ARCH", self.arch.clone().into()),
            ("STALLSCOPE_TRIGGER", self.trigger.clone().into()),
            ("STALLSCOPE_DETAIL", self.detail.clone().into()),
            ("STALLSCOPE_STILL_SECONDS", self.still_seconds.clone().into()),
            ("STALLSCOPE_PHASE", self.phase.clone().into()),
        ]
    }
}

impl Hooks {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those that are running go on.
    pub fn configure(&self, hooks: &[HookConfig]) {
        self.state().configured = hooks.to_vec();
    }

    pub fn status(&self) -> HookStatus {
        self.state().status.clone()
    }

    /// The agent is stopping.
    pub fn hurry(&self) {
        self.state().last_call = Some(Instant::now() + LAST_CALL);
    }

    /// Returns when the recorder has gone and every hook has ended. No hook waits for another.
    pub fn serve(&self, announcements: &Receiver<Announcement>, status: impl Fn() -> Status) {
        thread::scope(|scope| {
            let mut running: Vec<thread::ScopedJoinHandle<()>> = Vec::new();
            for announcement in announcements {
                let facts = Facts::new(announcement, &status());
                facts.log();
                let configured = self.state().configured.clone();
                for hook in configured {
                    running.retain(|thread| !thread.is_finished());
                    let (program, variables) = (hook.command.program.clone(), facts.variables(&self.directory));
                    let run = move || self.note(&hook.command.program, self.run(&hook, &variables));
                    let named = thread::Builder::new().name("hook".to_owned());
                    match (running.len() < MAX_RUNNING).then(|| named.spawn_scoped(scope, run)) {
                        Some(Ok(thread)) => running.push(thread),
                        Some(Err(error)) => self.note(&program, Err(format!("cannot start: {error}"))),
                        None => self.note(&program, Err(format!("was not run: {MAX_RUNNING} are running already"))),
                    }
                }
            }
        });
    }

    fn run(&self, hook: &HookConfig, variables: &[(&str, OsString)]) -> Result<(), String> {
        let process = Process::spawn(&hook.command, variables).map_err(|error| format!("cannot start: {error}"))?;
        let deadline = Instant::now() + hook.timeout;
        loop {
            match process.outcome() {
                Some(outcome) => return outcome,
                None if Instant::now() >= deadline => {
                    return Err(format!("was killed after {}", humantime::format_duration(hook.timeout)));
                }
                None if self.state().last_call.is_some_and(|last_call| Instant::now() >= last_call) => {
                    return Err("was killed, because the agent stopped".to_owned());
                }
                None => thread::sleep(POLL_PERIOD),
            }
        }
    }

    fn note(&self, program: &Path, outcome: Result<(), String>) {
        let Err(error) = outcome else { return self.state().status.succeeded += 1 };
        let program = program.to_string_lossy();
        let error = format!("hook {program} {error}");
        log::error!(stallscope_hook = &*program; "{error}");
        let mut state = self.state();
        state.status.failed += 1;
        state.status.last_error = Some(error);
    }
}
