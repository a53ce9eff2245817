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
use crate::clock::millis;
use crate::event::{Announcement, CaptureRequest, Command, DeviceId, IncidentId, Trigger};

/// A device whose read never returns must not keep an incident from being announced.
const ANSWER_WITHIN_NS: u64 = millis(30_000);

impl Recorder {
    pub(super) fn trigger(&mut self, device: DeviceId, trigger: Trigger) {
        self.drain(device, true);
        if !self.is_known_hang(device, &trigger) {
            match self.join_or_open(device, &trigger.mark) {
                Ok(index) => self.incidents[index].digests.extend(trigger.digest.map(|digest| (device, digest))),
                Err(_) => drop(self.unopened.insert(device, trigger.clone())),
            }
        }
        self.write(device, &[Record::Mark(trigger.mark)]);
        self.sync_incidents();
    }

    fn join_or_open(&mut self, device: DeviceId, mark: &Mark) -> Result<usize, String> {
        // A device that already stood still when an incident opened is part of the same hang.
        let since_ns = mark.numbers.get(Mark::STILL_SINCE_NS).copied();
        let belongs = |incident: &Incident| {
            let is_hang = incident.requester.is_none() || !incident.standing.is_empty();
            let stood_already = is_hang && since_ns.is_some_and(|since| since <= incident.opened_ns);
            stood_already || incident.standing.contains(&device)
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
            return self.open_incident(mark.time_ns, Some((device, mark)));
        };
        self.catch_up(index, device);
        self.ask(index, Some(device), false);
        Ok(index)
    }

    /// Whether an incident from before a restart or a pause is about this very standstill.
    fn is_known_hang(&mut self, device: DeviceId, trigger: &Trigger) -> bool {
        let Some(name) = self.lanes.get(&device).map(|lane| lane.description.name.as_str()) else { return false };
        let hang = self.hangs.get(name).filter(|hang| Some(hang.digest) == trigger.digest);
        let hang = hang.filter(|_| self.incidents.iter().all(|incident| !incident.standing.contains(&device)));
        let Some(file) = hang.and_then(|hang| files::find(&self.shelf.directory, hang.incident)) else { return false };
        log::warn!(stallscope_device = name; "{name}: this is still the hang of {}", file.path.display());
        self.update_status(|status| status.last_incident = status.last_incident.take().or(Some(file.path)));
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
    fn open_incident(&mut self, opened_ns: u64, opener: Option<(DeviceId, &Mark)>) -> Result<usize, String> {
        let name = opener.and_then(|(device, _)| self.lanes.get(&device)).map(|lane| lane.description.name.clone());
        let opening = Mark::new(opened_ns, Mark::INCIDENT, name.clone().unwrap_or_default());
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
        incident.trigger = name.zip(opener.map(|(_, mark)| mark.clone()));
        self.incidents.push(incident);
        self.ask(self.incidents.len() - 1, None, opener.is_none());
        Ok(self.incidents.len() - 1)
    }

    fn draft_incident(&mut self, opening: &Mark, reason: Opening, lead_up_bytes: u64) -> io::Result<Incident> {
        let now = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.clock.moment().wall_ns);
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
    fn ask(&mut self, index: usize, only: Option<DeviceId>, forced: bool) {
        let incident = &mut self.incidents[index];
        incident.deadline_ns = self.clock.now() + ANSWER_WITHIN_NS;
        let request = CaptureRequest { incident: incident.id, opened_ns: incident.opened_ns, forced };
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
        // An incident that lacks frames and cannot say so is left without an end.
        if (is_whole || self.report_missing(incident)) && is_first {
            self.write_host_mark(incident, Mark::new(self.clock.now(), Mark::INCIDENT_COMPLETE, ""));
        }
        incident.sync();
        if incident.missing > 0 {
            self.report_missing(incident);
        }
        let error = incident.write_error.take();
        self.remember_hangs(incident, is_whole);
        if is_first || error.is_some() {
            self.report_incident(error.clone());
        }
        if is_first {
            incident.announced_bytes = Some(incident.bytes);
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
                let hang = Hang { digest, incident: incident.id, stream: self.stream, device, description_hash };
                self.hangs.remember(&lane.description.name, hang);
            }
        }
    }

    /// `outcome` has the devices that did not answer in time.
    fn announce(&mut self, incident: &mut Incident, outcome: Result<Vec<String>, String>) {
        log::debug!("captured {}", incident.path.display());
        self.update_status(|status| {
            status.incidents += 1;
            status.last_incident = Some(incident.path.clone());
        });
        let announcement = Announcement { path: incident.path.clone(), trigger: incident.trigger.take() };
        if self.listener.as_ref().is_some_and(|listener| listener.try_send(announcement).is_err()) {
            log::warn!("no hook runs for {}: too many are waiting", incident.path.display());
        }
        if let Some(requester) = incident.requester.take() {
            let _ = requester.send(outcome.map(|unfinished| Captured { path: incident.path.clone(), unfinished }));
        }
    }
}
