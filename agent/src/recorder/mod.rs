//! The one thread that encodes, writes and syncs. Every frame goes to the history, and to each incident that wants it.

mod announcements;
mod errands;
mod files;
mod hangs;
mod history;
mod incident;
mod incidents;
mod lane;
mod losses;
mod phases;
mod shelf;
pub mod spare;
mod storms;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use stallscope_protocol::codec::Packer;
use stallscope_protocol::control::{HISTORY_DIRECTORY, INCIDENT_DIRECTORY, Status};
use stallscope_protocol::frame::StreamId;
use stallscope_protocol::lock::FileLock;
use stallscope_protocol::record::{Mark, Record};
use stallscope_protocol::sweep::Sweep;
use stallscope_protocol::writer::{EncodedFrame, FrameWriter, Origin};

use self::errands::RunningErrand;
use self::hangs::Hangs;
use self::history::History;
use self::incident::{Incident, Space};
use self::lane::{Lane, Step};
use self::losses::{Count, Ledger};
use self::phases::Phases;
use self::shelf::Shelf;
use self::spare::Refused;
use self::storms::Storms;
use crate::clock::{Clock, millis};
use crate::config::Config;
use crate::error::AgentError;
use crate::event::{Announcement, Attached, DeviceEvent, DeviceId, Event, Trigger};
use crate::inbox::Inbox;

const DRAIN_PERIOD: Duration = Duration::from_millis(100);
/// With the drain period, this closes and syncs every block within a second.
const FLUSH_PERIOD_NS: u64 = millis(800);

/// Whose a frame is, and the frames that describe that device.
#[derive(Clone)]
pub struct Source {
    origin: Origin,
    description_frames: Arc<[u8]>,
}

impl Source {
    fn host() -> Self {
        Self { origin: Origin::HOST, description_frames: [].into() }
    }
}

pub struct Recorder {
    clock: Clock,
    events: Receiver<Event>,
    stream: StreamId,
    frames: FrameWriter,
    history: History,
    shelf: Shelf,
    lanes: BTreeMap<DeviceId, Lane>,
    ledger: Ledger,
    hangs: Hangs,
    incidents: Vec<Incident>,
    errands: Vec<RunningErrand>,
    /// Triggers whose incident could not be created. They are tried again while the standstill lasts.
    unopened: BTreeMap<DeviceId, Trigger>,
    alert_after: Duration,
    /// Why the history lost something, until a whole flush succeeds.
    history_error: Option<String>,
    has_failed_since_flush: bool,
    refused: Refused,
    /// Why an incident was last lost or cut, until one is written whole.
    incident_error: Option<String>,
    /// Part of a capture is in the history alone, and must not wait for the next flush.
    is_sync_urgent: bool,
    flush_due_ns: u64,
    scratch: Sweep,
    /// The recorder fills in the part about storage and incidents.
    status: Arc<Mutex<Status>>,
    phases: Phases,
    listener: Option<Sender<Announcement>>,
    rounds: Arc<AtomicU64>,
    _directory_lock: FileLock,
}

impl Recorder {
    pub fn open(directory: &Path, config: &Config, clock: Clock, events: Receiver<Event>) -> Result<Self, AgentError> {
        let (history_directory, incident_directory) =
            (directory.join(HISTORY_DIRECTORY), directory.join(INCIDENT_DIRECTORY));
        files::create_directory(&incident_directory).map_err(AgentError::at(directory))?;
        let lock = File::open(directory).map_err(AgentError::at(directory))?;
        let lock = FileLock::try_take(lock).map_err(|error| match error {
            TryLockError::WouldBlock => AgentError::DirectoryInUse(directory.to_owned()),
            TryLockError::Error(cause) => AgentError::at(directory)(cause),
        })?;
        let history = History::open(&history_directory, config).map_err(AgentError::at(&history_directory))?;
        // An earlier agent may have died between creating these and making them durable.
        [directory, &history_directory].into_iter().for_each(files::sync_name_if_possible);
        let mut stream = StreamId::default();
        getrandom::fill(&mut stream.0).map_err(|error| AgentError::System(io::Error::other(error.to_string())))?;
        Ok(Self {
            clock,
            events,
            stream,
            frames: FrameWriter::new(stream).map_err(AgentError::System)?,
            history,
            shelf: Shelf::open(
                &incident_directory,
                config.storage.incidents_size,
                Storms::load(directory, &incident_directory),
            ),
            lanes: BTreeMap::new(),
            ledger: Ledger::default(),
            hangs: Hangs::load(directory),
            incidents: Vec::new(),
            errands: Vec::new(),
            unopened: BTreeMap::new(),
            alert_after: config.alert_after(),
            history_error: None,
            has_failed_since_flush: false,
            refused: Refused::default(),
            incident_error: None,
            is_sync_urgent: false,
            flush_due_ns: 0,
            scratch: Sweep::default(),
            status: Arc::default(),
            phases: Phases::default(),
            listener: None,
            rounds: Arc::default(),
            _directory_lock: lock,
        })
    }

    pub fn status(&self) -> Arc<Mutex<Status>> {
        self.status.clone()
    }

    /// Counts up at least once a second for as long as the recorder lives.
    pub fn rounds(&self) -> Arc<AtomicU64> {
        self.rounds.clone()
    }

    /// The recorder never waits for the listener: a full channel misses an announcement.
    pub fn announce_to(&mut self, listener: Sender<Announcement>) {
        self.listener = Some(listener);
    }

    pub fn run(mut self) {
        let events = self.events.clone();
        let mut inbox = Inbox::new(&events);
        loop {
            let is_quiet = self.lanes.is_empty() && self.incidents.is_empty();
            let event = inbox.wait(Some(if is_quiet { DRAIN_PERIOD * 8 } else { DRAIN_PERIOD })).ok();
            if !self.step(event) {
                return;
            }
        }
    }

    /// Handles `first` and the events behind it, then whatever is due. False once it has been told to stop.
    pub fn step(&mut self, first: Option<Event>) -> bool {
        let waiting: Vec<Event> = self.events.try_iter().take(crate::event::CHANNEL_DEPTH).collect();
        self.rounds.fetch_add(1, Relaxed);
        let mut goes_on = true;
        for event in first.into_iter().chain(waiting) {
            match event {
                Event::Device(device, event) => self.handle(device, event),
                Event::Capture(reply) => self.capture_on_request(reply),
                Event::Mark(phase, reply) => drop(reply.send(self.begin_phase(phase))),
                Event::Reconfigure(config) => self.reconfigure(&config),
                Event::Alerted(case) => self.hangs.note_alert(case),
                Event::Stop => goes_on = false,
            }
        }
        let now = self.clock.now();
        let is_due = now >= self.flush_due_ns || !goes_on;
        for device in self.lanes.keys().copied().collect::<Vec<_>>() {
            let lane = self.lanes.get_mut(&device).filter(|_| is_due);
            if let Some(mark) = lane.and_then(|lane| lane.watch_sampler(now, &mut self.ledger)) {
                self.write(device, &[Record::Mark(mark)]);
            }
            let is_awaited = self.incidents.iter().any(|incident| incident.awaited.contains_key(&device));
            self.drain(device, is_due || is_awaited);
        }
        if is_due {
            self.flush_due_ns = now + FLUSH_PERIOD_NS;
            self.flush();
            for (device, Trigger { mark, digest }) in std::mem::take(&mut self.unopened) {
                self.try_again(device, Trigger { mark: Mark { time_ns: now, ..mark }, digest });
            }
        } else if self.is_sync_urgent {
            self.sync_history();
        }
        self.tend_incidents(!goes_on);
        if !goes_on {
            self.finish();
        }
        let (history_bytes, lost_records) = (self.history.bytes(), self.ledger.lost_records);
        self.update_status(|status| (status.history_bytes, status.lost_records) = (history_bytes, lost_records));
        goes_on
    }

    fn reconfigure(&mut self, config: &Config) {
        self.history.configure(config);
        (self.shelf.limit, self.alert_after) = (config.storage.incidents_size, config.alert_after());
        // What cannot go now goes before the next incident is written.
        let _ = self.survey_shelf(None).and_then(|()| self.shelf.make_room(0));
    }

    /// Losses that no attached device will report go in a frame about the host.
    fn flush(&mut self) {
        for device in self.ledger.devices().into_iter().filter(|it| !self.lanes.contains_key(it)).collect::<Vec<_>>() {
            let reports = self.ledger.take_reports(device, self.clock.now());
            self.store(&Source::host(), &reports, |_, _| false);
        }
        self.sync_history();
        if !std::mem::take(&mut self.has_failed_since_flush) && self.history_error.take().is_some() {
            self.refused = Refused::default();
            self.report_storage();
        }
    }

    fn sync_history(&mut self) {
        self.is_sync_urgent = false;
        let synced = self.history.sync();
        self.ledger.note_sync(synced.is_ok());
        if let Err(error) = synced {
            self.report_history(format!("cannot sync the history: {error}"));
        }
    }

    fn finish(&mut self) {
        self.lanes.clear();
        self.flush();
        let Count { sweeps, records } = self.ledger.unreported();
        if sweeps + records > 0 {
            log::error!("{sweeps} sweeps and {records} other records were lost, and the recording cannot be told so");
        }
    }

    fn handle(&mut self, device: DeviceId, event: DeviceEvent) {
        match event {
            DeviceEvent::Attached(attached) => self.attach(device, *attached),
            DeviceEvent::Records(records) => {
                self.is_sync_urgent |= self.incidents.iter().all(|incident| !incident.awaited.contains_key(&device));
                self.write(device, &records);
            }
            DeviceEvent::Errand(errand) => self.start_errand(device, errand),
            DeviceEvent::Trigger(trigger) => self.trigger(device, trigger),
            DeviceEvent::Recapture(moved) => self.recapture(device, moved),
            DeviceEvent::Answer { incident, stands } => self.take_answer(device, incident, stands),
            DeviceEvent::MovedOn(name) => drop(self.hangs.forget(&name)),
            DeviceEvent::PartlyEnded => self.bring_up_to_date(device),
            DeviceEvent::Ended(mark) => {
                self.end_hang(device, Some(&mark));
                self.end_standstill(device, mark);
            }
            DeviceEvent::Detached(mark) => {
                if !mark.is_agents_absence() {
                    self.end_hang(device, None);
                }
                self.end_standstill(device, mark);
                self.incidents.iter_mut().for_each(|incident| drop(incident.awaited.remove(&device)));
                self.lanes.remove(&device);
            }
        }
    }

    fn attach(&mut self, device: DeviceId, attached: Attached) {
        let Attached { description, period_ns, runs_code, ring, gauges, commands, mark } = attached;
        self.ledger.open(device, gauges.clone());
        let source = Origin::of(device, &description).and_then(|origin| {
            let description_frames = self.frames.describe(origin, self.clock.moment(), &description)?.into();
            Ok(Source { origin, description_frames })
        });
        match source {
            Ok(source) => {
                let (packer, step) = (Packer::default(), Step::default());
                self.lanes.insert(
                    device,
                    Lane { source, description, period_ns, runs_code, ring, gauges, commands, packer, step },
                );
                self.write(device, &[Record::Mark(mark)]);
            }
            Err(error) => self.report_history(format!("cannot describe {}: {error}", description.name)),
        }
    }

    /// Empties a device's ring. `close` writes the block even if it is not full.
    fn drain(&mut self, device: DeviceId, close: bool) {
        while let Some(lane) = self.lanes.get_mut(&device) {
            let is_full = lane.drain(&mut self.scratch, &mut self.ledger);
            if is_full || close {
                let records = lane.take_records(self.clock.now(), &mut self.ledger);
                self.write(device, &records);
            }
            if !is_full {
                return;
            }
        }
    }

    fn end_standstill(&mut self, device: DeviceId, mark: Mark) {
        if self.unopened.remove(&device).is_some() {
            self.ledger.lose(device, Count::records(1), "an incident could not be created");
        }
        self.note_earlier_hang(device, None);
        self.drain(device, true);
        self.write_where(device, &[Record::Mark(mark)], |incident| {
            incident.standing.remove(&device) || incident.awaited.contains_key(&device)
        });
    }

    fn write(&mut self, device: DeviceId, records: &[Record]) {
        self.write_where(device, records, |incident| incident.awaited.contains_key(&device));
    }

    fn write_where(&mut self, device: DeviceId, records: &[Record], mut wants: impl FnMut(&mut Incident) -> bool) {
        let Some(source) = self.lanes.get(&device).map(|lane| lane.source.clone()) else {
            return self.ledger.note_write(device, records, false);
        };
        let mut incidents = std::mem::take(&mut self.incidents);
        self.store(&source, records, |space, frame| {
            let mut is_copied = false;
            for incident in &mut incidents {
                is_copied |= wants(incident) && incident.share(space, &source, frame);
            }
            is_copied
        });
        self.incidents = incidents;
    }

    /// Offers one frame to `copy`, gives it to the history, and counts it as lost if neither takes it. Says whether
    /// `copy` did.
    fn store(
        &mut self,
        source: &Source,
        records: &[Record],
        copy: impl FnOnce(&mut Space, &EncodedFrame) -> bool,
    ) -> bool {
        if records.is_empty() {
            return false;
        }
        let mut is_copied = false;
        let written = self.frames.encode(source.origin, self.clock.moment(), records).and_then(|frame| {
            is_copied = copy(&mut Space { shelf: &mut self.shelf, history: &mut self.history }, &frame);
            self.history.append(source, &frame).inspect_err(|_| self.refused.push(source, frame))
        });
        self.ledger.note_write(source.origin.device, records, written.is_ok() || is_copied);
        if let Err(error) = written {
            self.report_history(format!("cannot write the history: {error}"));
        }
        is_copied
    }

    fn report_history(&mut self, error: String) {
        (self.history_error, self.has_failed_since_flush) = (Some(error), true);
        self.report_storage();
    }

    fn report_storage(&self) {
        let error = self.history_error.clone().or_else(|| self.incident_error.clone());
        let mut is_new = false;
        self.update_status(|status| is_new = std::mem::replace(&mut status.storage_error, error.clone()) != error);
        if let Some(error) = error.filter(|_| is_new) {
            log::error!("{error}");
        }
    }

    fn update_status(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status.lock().unwrap_or_else(PoisonError::into_inner));
    }
}
