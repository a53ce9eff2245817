//! What the status, the hooks and a person who asked for a capture are told of incidents.

use std::path::{Path, PathBuf};

use stallscope_protocol::control::Captured;

use super::Recorder;
use super::incident::Incident;
use crate::event::{Announcement, Cause, DeviceId, IncidentId, Occasion};

const MAX_SPARES_LISTED: usize = 16;

impl Recorder {
    /// `outcome` has the devices that did not answer in time.
    pub(super) fn announce(&mut self, incident: &mut Incident, outcome: Result<Vec<String>, String>) {
        let occasion = match (incident.announced_bytes, &incident.requester) {
            (Some(_), _) => Occasion::Changed,
            (None, Some(_)) => Occasion::Requested,
            (None, None) => Occasion::Opened,
        };
        incident.announced_bytes.get_or_insert(incident.bytes);
        self.note_spare(incident);
        if occasion != Occasion::Changed && incident.is_on_disk() {
            log::debug!("captured {}", incident.path.display());
            self.update_status(|status| {
                status.incidents += 1;
                status.last_incident = Some(incident.path.clone());
            });
        }
        let on_disk = incident.is_on_disk().then_some(&incident.path);
        let path = incident.spare.as_ref().map(|spare| &spare.path).or(on_disk).cloned().unwrap_or_default();
        let causes = incident.causes.iter().map(|(_, cause)| cause.clone()).collect();
        self.tell_hooks(Announcement { case: incident.case, path, causes, occasion });
        if let Some(requester) = incident.requester.take() {
            let _ = requester.send(outcome.map(|unfinished| Captured { path: incident.path.clone(), unfinished }));
        }
    }

    /// For a hang that was still waiting for its alert at a restart or a pause.
    pub(super) fn announce_again(&self, case: IncidentId, path: PathBuf, cause: Cause) {
        self.tell_hooks(Announcement { case, path, causes: vec![cause], occasion: Occasion::Changed });
    }

    fn tell_hooks(&self, announcement: Announcement) {
        if let Some(Err(refused)) = self.listener.as_ref().map(|listener| listener.try_send(announcement)) {
            log::warn!("no hook runs for {}: too many are waiting", refused.into_inner().path.display());
        }
    }

    pub(super) fn note_spare(&self, incident: &Incident) {
        let Some(spare) = &incident.spare else { return };
        self.update_status(|status| {
            let copies = &mut status.spare_copies;
            copies.entry(incident.path.clone()).or_insert_with(|| spare.path.clone());
            if copies.len() > MAX_SPARES_LISTED {
                copies.pop_first();
            }
        });
    }

    pub(super) fn note_earlier_hang(&self, device: DeviceId, incident: Option<&Path>) {
        let Some(name) = self.lanes.get(&device).map(|lane| &lane.description.name) else { return };
        self.update_status(|status| match incident {
            None => drop(status.earlier_hangs.remove(name)),
            Some(path) => {
                status.earlier_hangs.insert(name.clone(), path.to_owned());
                status.last_incident.get_or_insert_with(|| path.to_owned());
            }
        });
    }
}
