//! Which incident a trigger belongs to, and when an incident is complete. One hang is one incident.

use std::io;
use std::time::{Duration, SystemTime};

use crossbeam_channel::Sender;
use stallscope_protocol::control::Captured;
use stallscope_protocol::frame::NO_DEVICE;
use stallscope_protocol::record::{Mark, Record};

use super::hangs::Hang;
use super::incident::{Incident, Space};
use super::losses::Count;
use super::storms::Opening;
use super::{Recorder, Source, files};
use crate::clock::{millis, nanos};
use crate::event::{CaptureRequest, Cause, Command, DeviceId, IncidentId, Trigger, Urge};

/// A device whose read never returns must not keep an incident from being announced.
const ANSWER_WITHIN_NS: u64 = millis(30_000);
const LEAD_UP_IN_MEMORY: u64 = 1 << 20;

impl Recorder {
    pub(super) fn trigger(&mut self, device: DeviceId, trigger: Trigger) {
        self.drain(device, true);
        if !self.file_on_disk(device, &trigger) && self.listener.is_some() {
            let index = self.join(device, &trigger.mark, false);
            let index = index.unwrap_or_else(|| self.open_in_memory(trigger.mark.time_ns, device));
            self.add_cause(index, device, &trigger.mark);
        }
        self.write(device, &[Record::Mark(trigger.mark)]);
        self.sync_incidents();
    }

    /// For a trigger whose incident could not be created.
    pub(super) fn try_again(&mut self, device: DeviceId, trigger: Trigger) {
        self.drain(device, true);
        self.file_on_disk(device, &trigger);
        self.write(device, &[Record::Mark(trigger.mark)]);
        self.sync_incidents();
    }

    /// False when the trigger needs an incident, and none can be created.
    fn file_on_disk(&mut self, device: DeviceId, trigger: &Trigger) -> bool {
        if self.is_known_hang(device, trigger) {
            return true;
        }
        let joined = self.join(device, &trigger.mark, true);
        let Some(index) = joined.or_else(|| self.open_incident(trigger.mark.time_ns, Some(device)).ok()) else {
            self.unopened.insert(device, trigger.clone());
            return false;
        };
        let in_memory = self.incidents.iter().find(|incident| !incident.is_on_disk() && incident.is_about(device));
        if let Some(case) = in_memory.map(|incident| incident.case).filter(|_| joined.is_none()) {
            self.incidents[index].case = case;
        }
        self.incidents[index].digests.extend(trigger.digest.map(|digest| (device, digest)));
        self.add_cause(index, device, &trigger.mark);
        true
    }

    fn cause(&self, device: DeviceId, mark: &Mark) -> Option<Cause> {
        let lane = self.lanes.get(&device)?;
        Some(Cause { device: lane.description.name.clone(), runs_code: lane.runs_code, mark: mark.clone() })
    }

    fn add_cause(&mut self, index: usize, device: DeviceId, mark: &Mark) {
        self.note_earlier_hang(device, None);
        let Some(cause) = self.cause(device, mark) else { return };
        let causes = &mut self.incidents[index].causes;
        match causes.iter_mut().find(|(own, _)| *own == device) {
            Some((_, known)) if known.mark.kind == Mark::STANDSTILL && mark.kind != Mark::STANDSTILL => *known = cause,
            Some(_) => {}
            None => causes.push((device, cause)),
        }
    }

    /// Gives the trigger to the open incident that it belongs to, if there is one.
    fn join(&mut self, device: DeviceId, mark: &Mark, is_on_disk: bool) -> Option<usize> {
        // A device that already stood still when an incident opened is part of the same hang.
        let since_ns = mark.numbers.get(Mark::STILL_SINCE_NS).copied();
        let belongs = |incident: &Incident| {
            let is_hang = incident.requester.is_none() || !incident.standing.is_empty();
            let stood_already = is_hang && since_ns.is_some_and(|since| since <= incident.opened_ns);
            incident.is_on_disk() == is_on_disk && (stood_already || incident.standing.contains(&device))
        };
        // A queue that sticks again and again beside one that stays stuck would fill the budget with one file.
        let growth = self.shelf.limit / 8;
        let is_overgrown =
            |incident: &Incident| incident.announced_bytes.is_some_and(|at| incident.bytes > at + growth);
        let Some(index) = self.incidents.iter().position(|incident| belongs(incident) && !is_overgrown(incident))
        else {
            for incident in self.incidents.iter_mut().filter(|incident| is_overgrown(incident)) {
                incident.standing.remove(&device);
            }
            return None;
        };
        self.catch_up(index, device);
        self.ask(index, Some(device), Urge::Standstill);
        Some(index)
    }

    /// An incident that a restart or a pause has closed takes no more captures, so units that have `moved` get another.
    pub(super) fn recapture(&mut self, device: DeviceId, moved: Option<Trigger>) {
        self.drain(device, true);
        let own: Vec<usize> = (0..self.incidents.len()).filter(|&at| self.incidents[at].is_about(device)).collect();
        own.iter().for_each(|&index| self.ask(index, Some(device), Urge::Again));
        if let Some(trigger) = moved.filter(|_| own.is_empty()) {
            self.end_hang(device, None);
            self.trigger(device, trigger);
        }
    }

    /// Whether an incident from before a restart or a pause is about this very standstill.
    fn is_known_hang(&mut self, device: DeviceId, trigger: &Trigger) -> bool {
        let Some(cause) = self.cause(device, &trigger.mark) else { return false };
        let name = cause.device.as_str();
        let hang = self.hangs.get(name).filter(|hang| Some(hang.digest) == trigger.digest);
        let hang = hang.filter(|_| self.incidents.iter().all(|incident| !incident.standing.contains(&device)));
        let Some(file) = hang.and_then(|hang| files::find(&self.shelf.directory, hang.incident)) else { return false };
        log::warn!(stallscope_device = name; "{name}: this is still the hang of {}", file.path.display());
        self.note_earlier_hang(device, Some(&file.path));
        if let Some(case) = hang.and_then(|hang| hang.unalerted) {
            self.announce_again(case, file.path, cause);
        }
        true
    }

    /// Forgets a device's hang. If a restart or a pause closed its incident, that is told of the `ending` here.
    pub(super) fn end_hang(&mut self, device: DeviceId, ending: Option<&Mark>) {
        let hang = self.lanes.get(&device).and_then(|lane| self.hangs.forget(&lane.description.name));
        let Some((hang, mark)) = hang.zip(ending) else { return };
        let is_told = |incident: &Incident| incident.id == hang.incident && incident.standing.contains(&device);
        if !self.incidents.iter().any(is_told) && self.append_ending(&hang, mark).is_err() {
            self.ledger.lose(device, Count::records(1), "an incident could not be told how it ended");
        }
    }

    fn append_ending(&mut self, hang: &Hang, mark: &Mark) -> io::Result<()> {
        let frame = hang.ending(mark.clone(), self.clock.moment())?;
        self.survey_shelf(None)?;
        self.shelf.make_room(frame.len() as u64)?;
        let Some(found) = files::find(&self.shelf.directory, hang.incident) else { return Ok(()) };
        let file = std::fs::File::options().append(true).open(found.path)?;
        files::append(&file, &mut Some(found.bytes), &frame)?;
        self.shelf.note_growth(frame.len() as u64);
        if let Some(open) = self.incidents.iter_mut().find(|incident| incident.id == hang.incident) {
            open.bytes += frame.len() as u64;
        }
        file.sync_data()
    }

    pub(super) fn capture_on_request(&mut self, reply: Sender<Result<Captured, String>>) {
        if self.lanes.is_empty() && self.history.recent(0).next().is_none() {
            let _ = reply.send(Err("there is nothing to capture: no device has been recorded yet".to_owned()));
            return;
        }
        match self.open_incident(self.clock.now(), None) {
            Ok(index) => self.incidents[index].requester = Some(reply),
            Err(error) => drop(reply.send(Err(error))),
        }
        self.sync_incidents();
    }

    /// `opener` is `None` when a person asked.
    fn open_incident(&mut self, opened_ns: u64, opener: Option<DeviceId>) -> Result<usize, String> {
        let opening = self.opening(opened_ns, opener);
        let reason = opener.map_or(Opening::Request, |_| Opening::Hang(self.clock.moment()));
        let mut lead_up_bytes = u64::MAX;
        let drafted = loop {
            match self.draft_incident(&opening, reason, lead_up_bytes) {
                // The disk holds less than the budget, and the capture needs room more than the lead-up does.
                Ok(cut) if cut.write_error.is_some() && lead_up_bytes > 0 => {
                    lead_up_bytes = lead_up_bytes.min(cut.bytes) / 4;
                }
                Ok(mut incident) => break incident.write_error.take().map_or(Ok(incident), Err),
                Err(e) => break Err(format!("cannot create an incident in {}: {e}", self.shelf.directory.display())),
            }
        };
        let mut incident = drafted.inspect_err(|error| {
            let _ = self.survey_shelf(None);
            self.report_incident(Some(error.clone()));
        })?;
        self.shelf.note_incident(incident.id, reason);
        incident.wants_spare = self.listener.is_some();
        incident.take_refused(&self.refused, None);
        self.incidents.push(incident);
        self.ask(self.incidents.len() - 1, None, if opener.is_none() { Urge::Request } else { Urge::Standstill });
        Ok(self.incidents.len() - 1)
    }

    /// For the hooks and `run`, while the disk refuses the incident proper.
    fn open_in_memory(&mut self, opened_ns: u64, opener: DeviceId) -> usize {
        let mut incident = Incident::without_file(&self.shelf, opened_ns, self.wall_clock());
        (incident.wants_spare, self.shelf.next_number) = (true, incident.id.saturating_add(1));
        self.write_host_mark(&mut incident, self.opening(opened_ns, Some(opener)));
        incident.catch_up(&mut Space { shelf: &mut self.shelf, history: &mut self.history }, None, LEAD_UP_IN_MEMORY);
        incident.take_refused(&self.refused, None);
        self.phases.marks().into_iter().for_each(|mark| _ = self.write_host_mark(&mut incident, mark));
        self.incidents.push(incident);
        self.ask(self.incidents.len() - 1, None, Urge::Standstill);
        self.incidents.len() - 1
    }

    fn opening(&self, opened_ns: u64, opener: Option<DeviceId>) -> Mark {
        let name = opener.and_then(|device| self.lanes.get(&device)).map_or("", |lane| &lane.description.name);
        let numbers = [(Mark::ALERT_AFTER_NS.to_owned(), nanos(self.alert_after))].into();
        Mark { numbers, ..Mark::new(opened_ns, Mark::INCIDENT, name) }
    }

    fn wall_clock(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.clock.moment().wall_ns)
    }

    fn draft_incident(&mut self, opening: &Mark, reason: Opening, lead_up_bytes: u64) -> io::Result<Incident> {
        let now = self.wall_clock();
        self.survey_shelf(Some(reason))?;
        let mut space = Space { shelf: &mut self.shelf, history: &mut self.history };
        let mut incident = Incident::create(&mut space, opening.time_ns, now)?;
        if self.lanes.values().all(|lane| incident.describe(&mut space, &lane.source))
            && self.write_host_mark(&mut incident, opening.clone())
        {
            let most_bytes = lead_up_bytes.min(self.shelf.room_for_history());
            incident.catch_up(&mut Space { shelf: &mut self.shelf, history: &mut self.history }, None, most_bytes);
        }
        for mark in self.phases.marks() {
            let _ = incident.write_error.is_none() && self.write_host_mark(&mut incident, mark);
        }
        Ok(incident)
    }

    pub(super) fn survey_shelf(&mut self, opening: Option<Opening>) -> io::Result<()> {
        let open = self.incidents.iter().map(|incident| (incident.id, incident.bytes));
        self.shelf.survey(open, |number| self.hangs.has_incident(number), opening)
    }

    fn write_host_mark(&mut self, incident: &mut Incident, mark: Mark) -> bool {
        let (host, mut space) = (Source::host(), Space { shelf: &mut self.shelf, history: &mut self.history });
        let frame = self.frames.encode(host.origin, self.clock.moment(), &[Record::Mark(mark)]);
        frame.is_ok_and(|frame| incident.append(&mut space, &host, &frame))
    }

    fn report_incident(&mut self, error: Option<String>) {
        self.incident_error = error;
        self.report_storage();
    }

    fn catch_up(&mut self, index: usize, device: DeviceId) {
        let most_bytes = self.shelf.room_for_history();
        let mut space = Space { shelf: &mut self.shelf, history: &mut self.history };
        self.incidents[index].catch_up(&mut space, Some(device), most_bytes);
        self.incidents[index].take_refused(&self.refused, Some(device));
    }

    /// Gives the incidents that are about this device's standstills its sweeps since they last had any.
    pub(super) fn bring_up_to_date(&mut self, device: DeviceId) {
        self.drain(device, true);
        for index in 0..self.incidents.len() {
            if self.incidents[index].standing.contains(&device) {
                self.catch_up(index, device);
            }
        }
    }

    /// Asks one device, or all, for a capture.
    fn ask(&mut self, index: usize, only: Option<DeviceId>, urge: Urge) {
        let incident = &mut self.incidents[index];
        (incident.deadline_ns, incident.has_changed) = (self.clock.now() + ANSWER_WITHIN_NS, true);
        let request = CaptureRequest { incident: incident.id, opened_ns: incident.opened_ns, urge };
        for (&device, lane) in self.lanes.iter().filter(|(device, _)| only.is_none_or(|only| only == **device)) {
            incident.awaited.insert(device, lane.description.name.clone());
            // A sampler that has stopped has also sent the event that ends the wait. Requests to one that is stuck
            // would pile up.
            if !lane.was_blocked_at(incident.opened_ns) {
                let _ = lane.commands.send(Command::Capture(request));
            }
        }
    }

    pub(super) fn take_answer(&mut self, device: DeviceId, id: IncidentId, stands: bool) {
        self.drain(device, true);
        if let Some(incident) = self.incidents.iter_mut().find(|incident| incident.id == id) {
            incident.awaited.remove(&device);
            if stands {
                incident.standing.insert(device);
            } else {
                incident.standing.remove(&device);
            }
        }
        // A lasting hang shows in every later incident. It keeps open only its own and this one, or none would close.
        let later = self.incidents.iter_mut().filter(|incident| incident.standing.contains(&device)).skip(1);
        later.filter(|incident| incident.id < id).for_each(|incident| _ = incident.standing.remove(&device));
    }

    fn sync_incidents(&mut self) {
        self.incidents.iter_mut().for_each(Incident::sync);
    }

    pub(super) fn tend_incidents(&mut self, is_stopping: bool) {
        self.finish_errands(is_stopping);
        self.sync_incidents();
        self.incidents.iter().for_each(|incident| self.note_spare(incident));
        let now = self.clock.now();
        let mut incidents = std::mem::take(&mut self.incidents);
        let count = incidents.len();
        incidents.retain_mut(|incident| {
            let is_blocked = |device| self.lanes.get(device).is_some_and(|it| it.was_blocked_at(incident.opened_ns));
            let has_all = incident.awaited.keys().all(is_blocked) && !self.has_errand_for(incident.id);
            let is_complete = has_all || now > incident.deadline_ns || is_stopping;
            if is_complete {
                self.complete(incident);
            }
            !is_complete || !incident.standing.is_empty()
        });
        self.incidents = incidents;
        if self.incidents.len() < count {
            let _ = self.survey_shelf(None);
        }
    }

    /// Called at each round for as long as the incident stays open, since later devices may join it.
    fn complete(&mut self, incident: &mut Incident) {
        let unfinished: Vec<String> = std::mem::take(&mut incident.awaited).into_values().collect();
        let is_first = incident.announced_bytes.is_none();
        let is_whole = incident.missing == 0;
        // A file that lacks frames and cannot say so is left without an end. Its spare copy has them.
        let (may_end, end) =
            (is_whole || self.report_missing(incident), Mark::new(self.clock.now(), Mark::INCIDENT_COMPLETE, ""));
        if is_first && may_end {
            self.write_host_mark(incident, end);
        } else if let Some(spare) = incident.spare.as_mut().filter(|_| is_first) {
            let host = Source::host();
            let frame = self.frames.encode(host.origin, self.clock.moment(), &[Record::Mark(end)]);
            let _ = frame.map(|frame| spare.append(&host, &frame));
        }
        incident.sync();
        if incident.missing > 0 {
            self.report_missing(incident);
        }
        let error = incident.write_error.take();
        self.remember_hangs(incident, is_whole && incident.is_on_disk());
        if (is_first && incident.is_on_disk()) || error.is_some() {
            self.report_incident(error.clone());
        }
        if std::mem::take(&mut incident.has_changed) {
            self.announce(incident, error.map_or(Ok(unfinished), Err));
        }
    }

    /// In the history, and in the incident if it can take even that.
    fn report_missing(&mut self, incident: &mut Incident) -> bool {
        self.ledger.lose(NO_DEVICE, Count::records(incident.missing), "an incident could not take a frame");
        let (host, reports) = (Source::host(), self.ledger.take_reports(NO_DEVICE, self.clock.now()));
        let is_told = self.store(&host, &reports, |space, frame| incident.share(space, &host, frame));
        // A report that fails is not itself reported, or there would be no end to them.
        incident.sync();
        incident.missing = 0;
        is_told
    }

    /// A hang whose incident is not whole deserves another.
    fn remember_hangs(&mut self, incident: &mut Incident, is_whole: bool) {
        for (device, digest) in std::mem::take(&mut incident.digests) {
            if let Some(lane) = self.lanes.get(&device).filter(|_| is_whole && incident.standing.contains(&device)) {
                let description_hash = lane.source.origin.description_hash;
                let (stream, unalerted) = (self.stream, self.listener.as_ref().map(|_| incident.case));
                let hang = Hang { digest, incident: incident.id, stream, device, description_hash, unalerted };
                self.hangs.remember(&lane.description.name, hang);
            }
        }
    }
}
