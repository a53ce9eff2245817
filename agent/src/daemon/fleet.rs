//! The sampler threads, as the main loop and the control socket see them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use stallscope_protocol::control::{Captured, DeviceState, DeviceStatus, OutOfReach, Status};
use stallscope_protocol::phase::Phase;

use crate::clock::Clock;
use crate::config::Config;
use crate::discovery::{Family, Found, Survey};
use crate::driver::Notice;
use crate::event::{Command, DeviceId, Event};
use crate::sampler::{Handle, RESET_HOLD_OFF, Sampler};

/// A thread that is stuck in a read cannot be interrupted, so it is waited for no longer than this.
const PATIENCE: Duration = Duration::from_secs(3);
const ALARM_PERIOD: Duration = Duration::from_millis(500);
/// With many sleepers the period grows by this for each, so that an idle host costs no more than one with twenty.
const PERIOD_AN_ALARM: Duration = Duration::from_millis(25);
const ALARM_PATIENCE: Duration = Duration::from_millis(250);
const CAPTURE_PATIENCE: Duration = Duration::from_secs(50);

struct Member {
    key: String,
    family: Family,
    heeds_resets: bool,
    handle: Handle,
    thread: JoinHandle<()>,
    /// It has been told to stop, so that a sampler with new settings can follow.
    is_retiring: bool,
}

impl Member {
    fn status(&self, now_ns: u64) -> DeviceStatus {
        let status = self.handle.gauges.read(now_ns);
        if self.thread.is_finished() && !self.is_retiring {
            let detail = "its thread has ended; restart the agent".to_owned();
            return DeviceStatus { state: DeviceState::Failed, detail, ..status };
        }
        status
    }
}

#[derive(Default)]
struct Members {
    running: BTreeMap<DeviceId, Member>,
    next_id: DeviceId,
    not_observed: BTreeMap<Family, Vec<DeviceStatus>>,
    /// By family and key.
    out_of_reach: BTreeMap<Family, BTreeMap<String, Vec<OutOfReach>>>,
    /// Of every device that heeds resets.
    reset_gap: Option<OutOfReach>,
    paused: bool,
    stopped: bool,
    /// Until the notice that it is done.
    reset_announced: Option<Instant>,
    alarms_due: Option<Instant>,
}

impl Members {
    fn awaits_reset(&self) -> bool {
        self.reset_announced.is_some_and(|at| at.elapsed() < RESET_HOLD_OFF)
    }
}

pub struct Fleet {
    events: Sender<Event>,
    recorder_status: Arc<Mutex<Status>>,
    members: Mutex<Members>,
}

impl Fleet {
    pub fn new(events: Sender<Event>, recorder_status: Arc<Mutex<Status>>) -> Self {
        Self { events, recorder_status, members: Mutex::default() }
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn apply(&self, family: Family, survey: Survey, config: &Config) {
        let mut members = self.members();
        if members.stopped {
            return;
        }
        members.running.retain(|_, member| {
            let is_replaced = survey.added.iter().any(|(key, _)| *key == member.key);
            let is_gone = member.family == family && (is_replaced || !survey.is_present(&member.key));
            if is_gone {
                let _ = member.handle.commands.send(Command::Stop);
            }
            !is_gone
        });
        members.not_observed.insert(family, survey.not_observed);
        members.out_of_reach.insert(family, survey.out_of_reach);
        for (key, found) in survey.added {
            self.start(&mut members, family, key, found, config);
        }
    }

    fn start(&self, members: &mut Members, family: Family, key: String, found: Found, config: &Config) {
        let (id, name, heeds_resets) = (members.next_id, found.name.clone(), found.heeds_resets);
        members.next_id += 1;
        let sampler = Sampler::new(id, found, config.stall_after, Clock::System, self.events.clone());
        let handle = sampler.handle();
        let notices = [(members.paused, Notice::Paused), (members.awaits_reset(), Notice::ResetComing)];
        for (_, notice) in notices.into_iter().filter(|&(applies, _)| applies) {
            let _ = handle.commands.send(Command::Notify(notice));
        }
        match thread::Builder::new().name(name.replace('\0', "")).spawn(|| sampler.run()) {
            Ok(thread) => {
                members.running.insert(id, Member { key, family, heeds_resets, handle, thread, is_retiring: false });
            }
            Err(error) => log::error!("{name}: cannot start its thread: {error}"),
        }
    }

    /// Wakes the samplers whose alarms ring, and gives the pause before the next call. It reads kernel files, which can
    /// block.
    pub fn read_alarms(&self) -> Duration {
        let sleeper = |member: &Member| Some((member.handle.bedside.get()?, member.handle.commands.clone()));
        let sleepers: Vec<_> = self.members().running.values().filter_map(sleeper).collect();
        let woken = sleepers.iter().filter(|(alarm, _)| alarm.rings());
        woken.for_each(|(_, commands)| drop(commands.send(Command::Wake)));
        let pause = ALARM_PERIOD.max(PERIOD_AN_ALARM * sleepers.len() as u32);
        self.members().alarms_due = Some(Instant::now() + pause);
        pause
    }

    /// True when there are samplers, and all sleep.
    pub fn is_asleep(&self) -> bool {
        let running = &self.members().running;
        !running.is_empty() && running.values().all(|member| member.handle.bedside.get().is_some())
    }

    /// While the thread that reads the alarms is stuck, each sampler must look for itself.
    pub fn wake_if_unwatched(&self) {
        let members = self.members();
        if members.alarms_due.is_none_or(|at| at.elapsed() > ALARM_PATIENCE) {
            let sleepers = members.running.values().filter(|member| member.handle.bedside.get().is_some());
            sleepers.for_each(|member| drop(member.handle.commands.send(Command::Wake)));
        }
    }

    /// Stops these devices' samplers. Each stays listed until it is replaced.
    pub fn retire(&self, keys: &[String]) {
        for member in self.members().running.values_mut().filter(|member| keys.contains(&member.key)) {
            member.is_retiring = true;
            let _ = member.handle.commands.send(Command::Stop);
        }
        let has_let_go = |member: &Member| !keys.contains(&member.key) || member.thread.is_finished();
        wait_until(|| self.members().running.values().all(has_let_go));
    }

    /// The keys of those that have let go. One that is stuck in a read has not, so it gets no second reader.
    pub fn retired(&self) -> Vec<String> {
        let members = self.members();
        let retired = members.running.values().filter(|member| member.is_retiring && member.thread.is_finished());
        retired.map(|member| member.key.clone()).collect()
    }

    /// A device that still has its old settings, because a read of it does not return.
    pub fn retiring(&self) -> Option<String> {
        let members = self.members();
        members.running.values().find(|member| member.is_retiring).map(|member| member.status(Clock::System.now()).name)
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
        members.awaits_reset() || members.running.values().any(matters)
    }

    pub fn set_reset_gap(&self, gap: Option<OutOfReach>) {
        self.members().reset_gap = gap;
    }

    /// The part about devices and storage.
    pub fn status(&self) -> Status {
        let (members, now) = (self.members(), Clock::System.now());
        let mut running: Vec<&Member> = members.running.values().collect();
        running.sort_by_key(|member| member.family);
        let observed = running.into_iter().map(|member| {
            let own =
                members.out_of_reach.get(&member.family).and_then(|gaps| gaps.get(&member.key)).into_iter().flatten();
            let gaps = own.chain(members.reset_gap.iter().filter(|_| member.heeds_resets));
            DeviceStatus { out_of_reach: gaps.cloned().collect(), ..member.status(now) }
        });
        Status {
            paused: members.paused,
            devices: observed.chain(members.not_observed.values().flatten().cloned()).collect(),
            ..self.recorder_status.lock().unwrap_or_else(PoisonError::into_inner).clone()
        }
    }

    /// Returns once every device has obeyed.
    pub fn set_paused(&self, paused: bool) -> Result<(), String> {
        self.notify(if paused { Notice::Paused } else { Notice::Resumed });
        let is_late = |device: &&DeviceStatus| {
            device.state != DeviceState::NotObserved && (device.state == DeviceState::Paused) != paused
        };
        wait_until(|| !self.status().devices.iter().any(|device| is_late(&device)));
        let status = self.status();
        match status.devices.iter().find(is_late) {
            Some(device) => Err(format!("{} has not obeyed yet: a read of it is not returning", device.name)),
            None => Ok(()),
        }
    }

    pub fn capture(&self) -> Result<Captured, String> {
        self.ask_recorder(Event::Capture, CAPTURE_PATIENCE)
    }

    pub fn mark(&self, phase: Phase) -> Result<(), String> {
        self.ask_recorder(|reply| Event::Mark(phase, reply), PATIENCE)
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
        self.members().stopped = true;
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
