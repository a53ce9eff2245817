//! The parts of a capture that wait for a disk, each on a thread of its own.

use std::thread::{self, JoinHandle};

use stallscope_protocol::record::Record;

use super::incident::Space;
use super::losses::Count;
use super::{Recorder, Source};
use crate::driver::Errand;
use crate::event::{DeviceId, IncidentId};

const MAX_ERRANDS: usize = 64;

pub struct RunningErrand {
    thread: JoinHandle<Vec<Record>>,
    source: Source,
    incidents: Vec<IncidentId>,
}

impl Recorder {
    pub(super) fn start_errand(&mut self, device: DeviceId, errand: Errand) {
        let waiting = self.incidents.iter().filter(|incident| incident.awaited.contains_key(&device));
        let incidents: Vec<_> = waiting.map(|incident| incident.id).collect();
        let Some(lane) = self.lanes.get(&device).filter(|_| !incidents.is_empty()) else { return };
        let start = || thread::Builder::new().name("errand".to_owned()).spawn(errand).ok();
        match (self.errands.len() < MAX_ERRANDS).then(start).flatten() {
            Some(thread) => self.errands.push(RunningErrand { thread, source: lane.source.clone(), incidents }),
            None => self.ledger.lose(device, Count::records(1), "there was no thread to read a capture's files"),
        }
    }

    pub(super) fn has_errand_for(&self, incident: IncidentId) -> bool {
        self.errands.iter().any(|errand| errand.incidents.contains(&incident))
    }

    /// Files are large and the same at each capture, so they stay out of the history.
    pub(super) fn finish_errands(&mut self, is_stopping: bool) {
        let mut space = Space { shelf: &mut self.shelf, history: &mut self.history };
        for errand in self.errands.extract_if(.., |errand| errand.thread.is_finished() || is_stopping) {
            let device = errand.source.origin.device;
            let mut takers: Vec<_> = self.incidents.iter_mut().filter(|it| errand.incidents.contains(&it.id)).collect();
            let is_in_time = errand.thread.is_finished() && !takers.is_empty();
            let Some(records) = is_in_time.then(|| errand.thread.join().ok()).flatten() else {
                self.ledger.lose(device, Count::records(1), "a capture's files were not read in time");
                continue;
            };
            for record in records {
                let frame = self.frames.encode(errand.source.origin, self.clock.moment(), &[record]);
                for incident in &mut takers {
                    match &frame {
                        Ok(frame) => drop(incident.append(&mut space, &errand.source, frame)),
                        Err(_) => incident.missing += 1,
                    }
                }
            }
        }
    }
}
