//! The messages between the samplers and the recorder. Sweeps do not travel here, but in each device's ring.

use std::path::PathBuf;
use std::sync::Arc;

use crossbeam_channel::Sender;
use stallscope_protocol::control::Captured;
use stallscope_protocol::description::Description;
use stallscope_protocol::phase::Phase;
use stallscope_protocol::record::{Mark, Record};

use crate::config::Config;
use crate::driver::{Errand, Notice};
use crate::sampler::ring::RingReader;
use crate::sampler::status::Gauges;

/// How many events wait for the recorder before samplers hold theirs back.
pub const CHANNEL_DEPTH: usize = 64;

pub type DeviceId = u32;
pub type IncidentId = u64;

pub enum Event {
    Device(DeviceId, DeviceEvent),
    /// A person asks for a capture of every device.
    Capture(Sender<Result<Captured, String>>),
    Mark(Phase, Sender<Result<(), String>>),
    /// The limits on storage have changed.
    Reconfigure(Arc<Config>),
    Stop,
}

#[derive(Clone)]
pub struct Trigger {
    pub mark: Mark,
    /// When the stall rule fired: a digest of the registers that stand still. It tells this hang from another.
    pub digest: Option<u64>,
}

impl From<Mark> for Trigger {
    fn from(mark: Mark) -> Self {
        Self { mark, digest: None }
    }
}

/// An incident whose capture has finished.
pub struct Announcement {
    pub path: PathBuf,
    /// The device that opened it, and the mark with which it did. `None` when a person asked.
    pub trigger: Option<(String, Mark)>,
}

pub enum DeviceEvent {
    Attached(Box<Attached>),
    Records(Vec<Record>),
    Errand(Errand),
    /// Opens an incident, or joins the one that this belongs to.
    Trigger(Trigger),
    /// The device of this name is not, or no longer, where it stood before a restart or a pause.
    MovedOn(String),
    /// The device has given this incident all that it will. `stands` keeps the incident open for how it ends.
    Answer {
        incident: IncidentId,
        stands: bool,
    },
    /// One of several standstills is over. The sweeps show which.
    PartlyEnded,
    /// The standstill, if there was one, is over.
    Ended(Mark),
    /// After the last sweep of an attachment.
    Detached(Mark),
}

pub struct Attached {
    pub description: Arc<Description>,
    pub period_ns: u64,
    pub ring: RingReader,
    pub gauges: Arc<Gauges>,
    pub commands: Sender<Command>,
    pub mark: Mark,
}

pub enum Command {
    /// Every request gets one [`DeviceEvent::Answer`].
    Capture(CaptureRequest),
    Notify(Notice),
    Wake,
    Stop,
}

#[derive(Clone, Copy)]
pub struct CaptureRequest {
    pub incident: IncidentId,
    /// A capture that ended after this is already in the incident.
    pub opened_ns: u64,
    /// A person asked. Otherwise only a device that stands still is captured.
    pub forced: bool,
}
