//! What the status and the hooks are told of storage and of incidents.

use std::path::Path;
use std::sync::{Arc, Mutex};

use crossbeam_channel::Sender;
use stallscope_protocol::control::Status;

use crate::event::Announcement;
use crate::sync::locked;

const MAX_SPARES_LISTED: usize = 16;

#[derive(Default)]
pub struct Reports {
    /// The recorder fills in the part about storage and incidents.
    pub status: Arc<Mutex<Status>>,
    pub listener: Option<Sender<Announcement>>,
    /// Why the history lost something, until a whole flush succeeds.
    history_error: Option<String>,
    has_failed_since_flush: bool,
    /// Why an incident was last lost or cut, until one is written whole.
    incident_error: Option<String>,
}

impl Reports {
    pub fn history_failed(&mut self, error: String) {
        (self.history_error, self.has_failed_since_flush) = (Some(error), true);
        self.show_error();
    }

    /// True when the history has just recovered.
    pub fn history_flushed(&mut self) -> bool {
        let has_recovered = !std::mem::take(&mut self.has_failed_since_flush) && self.history_error.take().is_some();
        self.show_error();
        has_recovered
    }

    pub fn set_incident_error(&mut self, error: Option<String>) {
        self.incident_error = error;
        self.show_error();
    }

    fn show_error(&self) {
        let error = self.history_error.clone().or_else(|| self.incident_error.clone());
        let earlier = std::mem::replace(&mut locked(&self.status).storage_error, error.clone());
        if let Some(error) = error.filter(|error| Some(error) != earlier.as_ref()) {
            log::error!("{error}");
        }
    }

    pub fn tell_hooks(&self, announcement: Announcement) {
        if let Some(Err(refused)) = self.listener.as_ref().map(|listener| listener.try_send(announcement)) {
            log::warn!("no hook runs for {}: too many are waiting", refused.into_inner().path.display());
        }
    }

    pub fn note_spare(&self, incident: &Path, spare: &Path) {
        let copies = &mut locked(&self.status).spare_copies;
        copies.entry(incident.to_owned()).or_insert_with(|| spare.to_owned());
        if copies.len() > MAX_SPARES_LISTED {
            copies.pop_first();
        }
    }

    pub fn note_earlier_hang(&self, device: &str, incident: Option<&Path>) {
        let mut status = locked(&self.status);
        let Some(path) = incident else { return drop(status.earlier_hangs.remove(device)) };
        status.earlier_hangs.insert(device.to_owned(), path.to_owned());
        status.last_incident.get_or_insert_with(|| path.to_owned());
    }
}
