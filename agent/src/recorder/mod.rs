//! The one thread that encodes, writes and syncs. Every frame goes to the history, and to each incident that wants it.

mod files;
mod history;
mod incident;
mod incidents;
mod lane;
mod phases;

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use stallscope_protocol::codec::Packer;
use stallscope_protocol::control::{HISTORY_DIRECTORY, INCIDENT_DIRECTORY, Status};
use stallscope_protocol::frame::StreamId;
use stallscope_protocol::record::{Mark, Record};
use stallscope_protocol::sweep::Sweep;
use stallscope_protocol::writer::{FrameWriter, Origin};

use self::history::History;
use self::incident::Incident;
use self::incidents::RunningErrand;
use self::lane::{Lane, Losses};
use self::phases::Phases;
use crate::clock::{Clock, millis, nanos};
use crate::config::Config;
use crate::error::AgentError;
use crate::event::{Announcement, Attached, DeviceEvent, DeviceId, Event, IncidentId};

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
    frames: FrameWriter,
    history: History,
    lanes: BTreeMap<DeviceId, Lane>,
    /// Of devices that are detached, until they come back.
    losses: HashMap<DeviceId, Losses>,
    incident_directory: PathBuf,
    incidents_size: u64,
    incidents: Vec<Incident>,
    next_incident: IncidentId,
    errands: Vec<RunningErrand>,
    /// Triggers whose incident could not be created. They are tried again while the standstill lasts.
    unopened: BTreeMap<DeviceId, Mark>,
    /// Why an incident was last lost or cut, until one is written whole.
    incident_error: Option<String>,
    flush_due_ns: u64,
    scratch: Sweep,
    /// The recorder fills in the part about storage and incidents.
    status: Arc<Mutex<Status>>,
    phases: Phases,
    listener: Option<Sender<Announcement>>,
    rounds: Arc<AtomicU64>,
    _directory_lock: File,
}

impl Recorder {
    pub fn open(directory: &Path, config: &Config, clock: Clock, events: Receiver<Event>) -> Result<Self, AgentError> {
        let (history_directory, incident_directory) =
            (directory.join(HISTORY_DIRECTORY), directory.join(INCIDENT_DIRECTORY));
        files::create_directory(&incident_directory).map_err(AgentError::at(directory))?;
        let lock = File::open(directory).map_err(AgentError::at(directory))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => AgentError::DirectoryInUse(directory.to_owned()),
            TryLockError::Error(cause) => AgentError::at(directory)(cause),
        })?;
        let span_ns = nanos(config.storage.lead_up.saturating_add(config.stall_after));
        let history = History::open(&history_directory, config.storage.history_size, span_ns);
        let mut stream = StreamId::default();
        getrandom::fill(&mut stream.0).map_err(|error| AgentError::System(io::Error::other(error.to_string())))?;
        Ok(Self {
            clock,
            events,
            frames: FrameWriter::new(stream).map_err(AgentError::System)?,
            history: history.map_err(AgentError::at(&history_directory))?,
            lanes: BTreeMap::new(),
            losses: HashMap::new(),
            incident_directory,
            incidents_size: config.storage.incidents_size,
            incidents: Vec::new(),
            next_incident: 0,
            errands: Vec::new(),
            unopened: BTreeMap::new(),
            incident_error: None,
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
        loop {
            let is_quiet = self.lanes.is_empty() && self.incidents.is_empty();
            let event = self.events.recv_timeout(if is_quiet { DRAIN_PERIOD * 8 } else { DRAIN_PERIOD }).ok();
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
                Event::Stop => goes_on = false,
            }
        }
        let now = self.clock.now();
        let is_due = now >= self.flush_due_ns || !goes_on;
        for device in self.lanes.keys().copied().collect::<Vec<_>>() {
            let is_awaited = self.incidents.iter().any(|incident| incident.awaited.contains_key(&device));
            self.drain(device, is_due || is_awaited);
        }
        if is_due {
            self.flush_due_ns = now + FLUSH_PERIOD_NS;
            for (device, mark) in std::mem::take(&mut self.unopened) {
                self.trigger(device, Mark { time_ns: now, ..mark });
            }
            if let Err(error) = self.history.sync() {
                self.report_storage(Some(format!("cannot sync the history: {error}")));
            }
            let bytes = self.history.bytes();
            self.update_status(|status| status.history_bytes = bytes);
        }
        self.tend_incidents(!goes_on);
        goes_on
    }

    fn handle(&mut self, device: DeviceId, event: DeviceEvent) {
        match event {
            DeviceEvent::Attached(attached) => self.attach(device, *attached),
            DeviceEvent::Records(records) => self.write(device, &records),
            DeviceEvent::Errand(errand) => self.start_errand(device, errand),
            DeviceEvent::Trigger(mark) => self.trigger(device, mark),
            DeviceEvent::Answer { incident, stands } => self.take_answer(device, incident, stands),
            DeviceEvent::PartlyEnded => self.bring_up_to_date(device),
            DeviceEvent::Ended(mark) => self.end_standstill(device, mark),
            DeviceEvent::Detached(mark) => {
                self.end_standstill(device, mark);
                self.incidents.iter_mut().for_each(|incident| drop(incident.awaited.remove(&device)));
                self.losses.extend(self.lanes.remove(&device).map(|lane| (device, lane.losses)));
            }
        }
    }

    fn attach(&mut self, device: DeviceId, attached: Attached) {
        let Attached { description, ring, gauges, commands, mark } = attached;
        let source = Origin::of(device, &description).and_then(|origin| {
            let description_frames = self.frames.describe(origin, self.clock.moment(), &description)?.into();
            Ok(Source { origin, description_frames })
        });
        match source {
            Ok(source) => {
                let (packer, losses) = (Packer::default(), self.losses.remove(&device).unwrap_or_default());
                self.lanes.insert(device, Lane { source, description, ring, gauges, commands, packer, losses });
                self.write(device, &[Record::Mark(mark)]);
            }
            Err(error) => self.report_storage(Some(format!("cannot describe {}: {error}", description.name))),
        }
    }

    /// Empties a device's ring. `close` writes the block even if it is not full.
    fn drain(&mut self, device: DeviceId, close: bool) {
        while let Some(lane) = self.lanes.get_mut(&device) {
            let is_full = lane.drain(&mut self.scratch);
            if is_full || close {
                let records = lane.take_records(self.clock.now());
                self.write(device, &records);
            }
            if !is_full {
                return;
            }
        }
    }

    fn end_standstill(&mut self, device: DeviceId, mark: Mark) {
        if let Some((trigger, lane)) = self.unopened.remove(&device).zip(self.lanes.get_mut(&device)) {
            lane.count_as_lost(&[Record::Mark(trigger)]);
        }
        self.drain(device, true);
        self.write_where(device, &[Record::Mark(mark)], |incident| {
            incident.standing.remove(&device) || incident.awaited.contains_key(&device)
        });
    }

    fn write(&mut self, device: DeviceId, records: &[Record]) {
        self.write_where(device, records, |incident| incident.awaited.contains_key(&device));
    }

    fn write_where(&mut self, device: DeviceId, records: &[Record], mut wants: impl FnMut(&mut Incident) -> bool) {
        let Some(lane) = self.lanes.get_mut(&device).filter(|_| !records.is_empty()) else { return };
        let written = self.frames.encode(lane.source.origin, self.clock.moment(), records).and_then(|frame| {
            for incident in &mut self.incidents {
                if wants(incident) {
                    incident.append(&lane.source, Some(frame.header.sequence), &frame.bytes);
                }
            }
            self.history.append(&lane.source, &frame)
        });
        if written.is_err() {
            lane.count_as_lost(records);
        }
        self.report_storage(written.err().map(|error| format!("cannot write the history: {error}")));
    }

    fn report_storage(&self, error: Option<String>) {
        let error = error.or_else(|| self.incident_error.clone());
        self.update_status(|status| {
            if let Some(error) = error.as_ref().filter(|_| status.storage_error != error) {
                log::error!("{error}");
            }
            status.storage_error = error;
        });
    }

    fn update_status(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status.lock().unwrap_or_else(PoisonError::into_inner));
    }
}
