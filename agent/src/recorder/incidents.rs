//! Which incident a trigger belongs to, and when an incident is complete. One hang is one incident.

use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use stallscope_protocol::control::Captured;
use stallscope_protocol::record::{Mark, Record};

use super::incident::{self, Incident};
use super::{Recorder, Source};
use crate::clock::millis;
use crate::driver::Errand;
use crate::event::{Announcement, CaptureRequest, Command, DeviceId, IncidentId};

/// A device whose read never returns must not keep an incident from being announced.
const ANSWER_WITHIN_NS: u64 = millis(30_000);
const MAX_ERRANDS: usize = 64;

pub struct RunningErrand {
    thread: JoinHandle<Vec<Record>>,
    source: Source,
    incidents: Vec<IncidentId>,
}

impl Recorder {
    pub(super) fn trigger(&mut self, device: DeviceId, mark: Mark) {
        self.drain(device, true);
        // A device that already stood still when an incident opened is part of the same hang.
        let since_ns = mark.numbers.get(Mark::STILL_SINCE_NS).copied();
        let belongs = |incident: &Incident| {
            let is_hang = incident.requester.is_none() || !incident.standing.is_empty();
            let stood_already = is_hang && since_ns.is_some_and(|since| since <= incident.opened_ns);
            stood_already || incident.standing.contains(&device)
        };
        match self.incidents.iter().position(belongs) {
            Some(index) => {
                self.incidents[index].catch_up(&self.history, Some(device));
                self.ask(index, Some(device), false);
            }
            None if self.open_incident(mark.time_ns, Some((device, &mark))).is_ok() => {}
            None => drop(self.unopened.insert(device, mark.clone())),
        }
        self.write(device, &[Record::Mark(mark)]);
        self.sync_incidents();
    }

    pub(super) fn capture_on_request(&mut self, reply: Sender<Result<Captured, String>>) {
        if self.lanes.is_empty() && self.history.recent().next().is_none() {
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
        let created = Incident::create(&self.incident_directory, self.next_incident, opened_ns, self.clock.moment());
        let mut incident = created
            .map_err(|error| format!("cannot create an incident in {}: {error}", self.incident_directory.display()))
            .inspect_err(|error| self.report_incident(Some(error.clone())))?;
        self.next_incident += 1;
        self.lanes.values().for_each(|lane| incident.append(&lane.source, None, &[]));
        let name = opener.and_then(|(device, _)| self.lanes.get(&device)).map(|lane| lane.description.name.clone());
        incident.trigger = name.clone().zip(opener.map(|(_, mark)| mark.clone()));
        self.write_host_mark(&mut incident, Mark::new(opened_ns, Mark::INCIDENT, name.unwrap_or_default()));
        incident.catch_up(&self.history, None);
        self.phases.marks().into_iter().for_each(|mark| self.write_host_mark(&mut incident, mark));
        self.incidents.push(incident);
        self.ask(self.incidents.len() - 1, None, opener.is_none());
        Ok(self.incidents.len() - 1)
    }

    fn write_host_mark(&mut self, incident: &mut Incident, mark: Mark) {
        let host = Source::host();
        match self.frames.encode(host.origin, self.clock.moment(), &[Record::Mark(mark)]) {
            Ok(frame) => incident.append(&host, None, &frame.bytes),
            Err(error) => incident.write_error = Some(error.to_string()),
        }
    }

    fn report_incident(&mut self, error: Option<String>) {
        self.incident_error = error;
        self.report_storage(None);
    }

    /// Gives the incidents that are about this device's standstills its sweeps since they last had any.
    pub(super) fn bring_up_to_date(&mut self, device: DeviceId) {
        self.drain(device, true);
        for incident in self.incidents.iter_mut().filter(|incident| incident.standing.contains(&device)) {
            incident.catch_up(&self.history, Some(device));
        }
    }

    /// Asks one device, or all, for a capture.
    fn ask(&mut self, index: usize, only: Option<DeviceId>, forced: bool) {
        let incident = &mut self.incidents[index];
        incident.deadline_ns = self.clock.now() + ANSWER_WITHIN_NS;
        let request = CaptureRequest { incident: incident.id, opened_ns: incident.opened_ns, forced };
        for (&device, lane) in self.lanes.iter().filter(|(device, _)| only.is_none_or(|only| only == **device)) {
            incident.awaited.insert(device, lane.description.name.clone());
            // A sampler that has stopped has also sent the event that ends the wait.
            let _ = lane.commands.send(Command::Capture(request));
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
    }

    pub(super) fn start_errand(&mut self, device: DeviceId, errand: Errand) {
        let waiting = self.incidents.iter().filter(|incident| incident.awaited.contains_key(&device));
        let incidents = waiting.map(|incident| incident.id).collect();
        let Some(lane) = self.lanes.get(&device).filter(|_| self.errands.len() < MAX_ERRANDS) else { return };
        match thread::Builder::new().name("errand".to_owned()).spawn(errand) {
            Ok(thread) => self.errands.push(RunningErrand { thread, source: lane.source.clone(), incidents }),
            Err(error) => log::warn!("{}: the workload's files are left out: {error}", lane.description.name),
        }
    }

    /// Files are large and the same at each capture, so they stay out of the history.
    fn finish_errands(&mut self) {
        for errand in self.errands.extract_if(.., |errand| errand.thread.is_finished()) {
            for record in errand.thread.join().unwrap_or_default() {
                let frame = self.frames.encode(errand.source.origin, self.clock.moment(), &[record]);
                for incident in self.incidents.iter_mut().filter(|incident| errand.incidents.contains(&incident.id)) {
                    match &frame {
                        Ok(frame) => incident.append(&errand.source, None, &frame.bytes),
                        Err(error) => incident.write_error = Some(error.to_string()),
                    }
                }
            }
        }
    }

    fn sync_incidents(&mut self) {
        self.incidents.iter_mut().for_each(Incident::sync);
    }

    pub(super) fn tend_incidents(&mut self, is_stopping: bool) {
        self.finish_errands();
        self.sync_incidents();
        let now = self.clock.now();
        let mut incidents = std::mem::take(&mut self.incidents);
        let count = incidents.len();
        incidents.retain_mut(|incident| {
            let has_errand = self.errands.iter().any(|errand| errand.incidents.contains(&incident.id));
            let is_complete = (incident.awaited.is_empty() && !has_errand) || now > incident.deadline_ns || is_stopping;
            if is_complete {
                self.announce(incident);
            }
            !is_complete || !incident.standing.is_empty()
        });
        if incidents.len() < count {
            incident::prune(&self.incident_directory, self.incidents_size, &incidents);
        }
        self.incidents = incidents;
    }

    fn announce(&mut self, incident: &mut Incident) {
        let unfinished: Vec<String> = std::mem::take(&mut incident.awaited).into_values().collect();
        let is_first = !std::mem::replace(&mut incident.is_announced, true);
        if is_first && incident.write_error.is_none() {
            self.write_host_mark(incident, Mark::new(self.clock.now(), Mark::INCIDENT_COMPLETE, ""));
            incident.sync();
        }
        let error = incident.write_error.take();
        if is_first || error.is_some() {
            self.report_incident(error.clone());
        }
        if !is_first {
            return;
        }
        log::warn!("captured {}", incident.path.display());
        self.update_status(|status| {
            status.incidents += 1;
            status.last_incident = Some(incident.path.clone());
        });
        let announcement = Announcement { path: incident.path.clone(), trigger: incident.trigger.take() };
        if self.listener.as_ref().is_some_and(|listener| listener.try_send(announcement).is_err()) {
            log::warn!("no hook runs for {}: too many are waiting", incident.path.display());
        }
        if let Some(requester) = incident.requester.take() {
            let _ = requester.send(error.map_or(Ok(Captured { path: incident.path.clone(), unfinished }), Err));
        }
    }
}
