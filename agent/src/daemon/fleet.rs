//! The sampler threads, as the main loop and the control socket see them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use stallscope_protocol::control::{Captured, DeviceState, DeviceStatus, Status};
use stallscope_protocol::phase::Phase;

use crate::clock::Clock;
use crate::config::Config;
use crate::discovery::{Found, Survey};
use crate::driver::Notice;
use crate::event::{Command, DeviceId, Event};
use crate::sampler::{Handle, RESET_HOLD_OFF, Sampler};

/// A thread that is stuck in a read cannot be interrupted, so it is waited for no longer than this.
const PATIENCE: Duration = Duration::from_secs(3);
const CAPTURE_PATIENCE: Duration = Duration::from_secs(50);

struct Member {
    key: String,
    heeds_resets: bool,
    handle: Handle,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Members {
    running: BTreeMap<DeviceId, Member>,
    next_id: DeviceId,
    not_observed: Vec<DeviceStatus>,
    paused: bool,
    /// Until the notice that it is done.
    reset_announced: Option<Instant>,
}

pub struct Fleet {
    config: Arc<Config>,
    events: Sender<Event>,
    recorder_status: Arc<Mutex<Status>>,
    members: Mutex<Members>,
}

impl Fleet {
    pub fn new(config: Arc<Config>, events: Sender<Event>, recorder_status: Arc<Mutex<Status>>) -> Self {
        Self { config, events, recorder_status, members: Mutex::default() }
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn apply(&self, survey: Survey) {
        let mut members = self.members();
        members.running.retain(|_, member| {
            let is_gone = !survey.is_present(&member.key);
            if is_gone {
                let _ = member.handle.commands.send(Command::Stop);
            }
            !is_gone
        });
        members.not_observed = survey.not_observed;
        for (key, found) in survey.added {
            self.start(&mut members, key, found);
        }
    }

    fn start(&self, members: &mut Members, key: String, found: Found) {
        let (id, name, heeds_resets) = (members.next_id, found.name.clone(), found.heeds_resets);
        members.next_id += 1;
        let sampler = Sampler::new(id, found, self.config.stall_after, Clock::System, self.events.clone());
        let handle = sampler.handle();
        if members.paused {
            let _ = handle.commands.send(Command::Notify(Notice::Paused));
        }
        match thread::Builder::new().name(name.replace('\0', "")).spawn(|| sampler.run()) {
            Ok(thread) => drop(members.running.insert(id, Member { key, heeds_resets, handle, thread })),
            Err(error) => log::error!("{name}: cannot start its thread: {error}"),
        }
    }

    pub fn notify(&self, notice: Notice) {
        let mut members = self.members();
        match notice {
            Notice::Paused | Notice::Resumed => members.paused = notice == Notice::Paused,
            Notice::ResetComing | Notice::ResetDone => {
                members.reset_announced = (notice == Notice::ResetComing).then(Instant::now);
            }
        }
        for member in members.running.values() {
            let _ = member.handle.commands.send(Command::Notify(notice));
        }
    }

    /// A listener delays every reset by two seconds, so there is one only while a notice would matter.
    pub fn cares_about_resets(&self) -> bool {
        let (members, now) = (self.members(), Clock::System.now());
        let matters = |member: &Member| {
            use DeviceState::{Idle, Running, Standstill, Unreadable};
            member.heeds_resets
                && matches!(member.handle.gauges.read(now).state, Idle | Running | Standstill | Unreadable)
        };
        members.reset_announced.is_some_and(|at| at.elapsed() < RESET_HOLD_OFF) || members.running.values().any(matters)
    }

    pub fn status(&self) -> Status {
        let (members, now) = (self.members(), Clock::System.now());
        let observed = members.running.values().map(|member| member.handle.gauges.read(now));
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            profile: self.config.profile.name().to_owned(),
            paused: members.paused,
            devices: observed.chain(members.not_observed.iter().cloned()).collect(),
            ..self.recorder_status.lock().unwrap_or_else(PoisonError::into_inner).clone()
        }
    }

    /// Returns once every device has obeyed.
    pub fn set_paused(&self, paused: bool) -> Result<Status, String> {
        self.notify(if paused { Notice::Paused } else { Notice::Resumed });
        let is_late = |device: &&DeviceStatus| {
            device.state != DeviceState::NotObserved && (device.state == DeviceState::Paused) != paused
        };
        wait_until(|| !self.status().devices.iter().any(|device| is_late(&device)));
        let status = self.status();
        match status.devices.iter().find(is_late) {
            Some(device) => Err(format!("{} has not obeyed yet: a read of it is not returning", device.name)),
            None => Ok(status),
        }
    }

    pub fn capture(&self) -> Result<Captured, String> {
        self.ask_recorder(Event::Capture, CAPTURE_PATIENCE)
    }

    pub fn mark(&self, phase: Phase) -> Result<Status, String> {
        self.ask_recorder(|reply| Event::Mark(phase, reply), PATIENCE).map(|()| self.status())
    }

    fn ask_recorder<T>(
        &self,
        event: impl FnOnce(Sender<Result<T, String>>) -> Event,
        patience: Duration,
    ) -> Result<T, String> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        let deadline = Instant::now() + patience;
        let sent = self.events.send_deadline(event(reply), deadline).ok();
        let answer = sent.and_then(|()| answer.recv_deadline(deadline).ok());
        answer.unwrap_or_else(|| Err("the recorder did not answer: its disk may be stalled".to_owned()))
    }

    pub fn stop(&self) {
        let members = std::mem::take(&mut self.members().running);
        for member in members.values() {
            let _ = member.handle.commands.send(Command::Stop);
        }
        wait_until(|| members.values().all(|member| member.thread.is_finished()));
    }
}

fn wait_until(is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
}
