//! Sends the recordings to an analyzer as they are written.
//!
//! Its thread only reads the recorder's files, and shares no queue or lock with a sampler. So the disk is the spool, and
//! a slow or absent analyzer delays nothing but this.

mod alarm;
mod chunk;
mod client;
mod config;
mod spool;

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use stallscope_protocol::control::Status;
use stallscope_protocol::uplink::{Batch, DevicePulse, Envelope, MAX_DEVICES, Pulse, UplinkStatus};

use self::alarm::Alarm;
use self::client::Client;
pub use self::config::UplinkConfig;
use self::spool::{Parcel, Spool};
use crate::clock::{Clock, nanos};
use crate::error::AgentError;

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15);
const PULSE_PERIODS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(600));
const FAREWELL: Duration = Duration::from_secs(2);
const MAX_DETAIL_CHARS: usize = 100;

pub type StatusSource = Arc<dyn Fn() -> Status + Send + Sync>;

/// Dropping it sends what is left, for two seconds at most.
pub struct Uplink {
    status: Arc<Mutex<UplinkStatus>>,
    stop: UnixStream,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

impl Uplink {
    /// `None` when no URL is configured.
    pub fn start(config: &UplinkConfig, directory: &Path, agent: StatusSource) -> Result<Option<Self>, AgentError> {
        let Some(url) = &config.url else { return Ok(None) };
        let (stop, stopped) = UnixStream::pair().map_err(AgentError::System)?;
        let status = Arc::new(Mutex::new(UplinkStatus { url: url.clone(), ..UplinkStatus::default() }));
        let own_name = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let courier = Courier {
            client: Client::new(url, config),
            spool: Spool::open(directory, config.send_user_data),
            host: config.host.clone().unwrap_or_else(own_name),
            pod: config.pod.clone(),
            agent,
            status: status.clone(),
            round_trip: None,
            pulse_due: Instant::now(),
        };
        let (alarm, (alive, ended)) = (Alarm::new(directory, stopped), crossbeam_channel::bounded(0));
        let thread = thread::Builder::new().name("uplink".to_owned()).spawn(|| (courier.run(alarm), drop(alive)));
        thread.map(|_| Some(Self { status, stop, ended })).map_err(AgentError::System)
    }

    pub fn status(&self) -> UplinkStatus {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Uplink {
    fn drop(&mut self) {
        let _ = self.stop.shutdown(Shutdown::Both);
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}

struct Courier {
    client: Client,
    spool: Spool,
    host: String,
    pod: Option<String>,
    agent: StatusSource,
    status: Arc<Mutex<UplinkStatus>>,
    round_trip: Option<Duration>,
    pulse_due: Instant,
}

impl Courier {
    fn run(mut self, mut alarm: Alarm) {
        let mut back_off = FIRST_BACK_OFF;
        while alarm.sleep(Duration::ZERO) {
            let is_armed = alarm.arm();
            self.spool.scan();
            let parcel = self.spool.next();
            if parcel.is_none() && Instant::now() < self.pulse_due {
                self.report(0, None);
                alarm.await_write(is_armed, self.pulse_due.saturating_duration_since(Instant::now()));
            } else if self.deliver(parcel, false) {
                back_off = FIRST_BACK_OFF;
            } else {
                // A fleet that lost its analyzer at one moment must not come back at one moment.
                let share = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
                alarm.sleep(back_off.mul_f64(0.5 + share / 2.0));
                back_off = (back_off * 2).min(LONGEST_BACK_OFF);
                self.pulse_due = Instant::now();
            }
        }
        let deadline = Instant::now() + FAREWELL;
        self.spool.scan();
        let mut parcel = self.spool.next();
        while self.deliver(parcel, true) && Instant::now() < deadline {
            parcel = self.spool.next();
            if parcel.is_none() {
                break;
            }
        }
    }

    /// False when the analyzer should be left alone for a while.
    fn deliver(&mut self, parcel: Option<Parcel>, leaving: bool) -> bool {
        // Frames wait until a pulse alone has got through, so that the error of the clocks is known before any incident is.
        let parcel = parcel.filter(|_| self.round_trip.is_some());
        let (file, frames) = parcel.as_ref().map(|parcel| (parcel.file, &parcel.chunk.frames[..])).unzip();
        let envelope =
            Envelope { host: self.host.clone(), file, pulse: Some(self.pulse(leaving)), store: self.spool.store() };
        let (batch, began) = (Batch { envelope, frames: frames.unwrap_or_default() }, Instant::now());
        match (self.client.send(&batch), &parcel) {
            (Ok(answer), _) => {
                self.round_trip = Some(began.elapsed());
                self.pulse_due = began + Duration::from_millis(answer.pulse_ms).clamp(PULSE_PERIODS.0, PULSE_PERIODS.1);
                self.spool.acknowledge(parcel.as_ref(), &answer.store);
                self.report(batch.frames.len(), None);
            }
            (Err(failure), parcel) => {
                if let Some(parcel) = parcel.as_ref().filter(|_| failure.is_about_request) {
                    self.spool.set_aside(parcel, &failure.message);
                }
                // So the next request is a pulse alone, which no frame can keep from being heard.
                self.round_trip = None;
                self.report(0, Some(failure.message));
                return false;
            }
        }
        true
    }

    fn pulse(&self, leaving: bool) -> Pulse {
        let agent = (self.agent)();
        let devices = agent.devices.into_iter().take(MAX_DEVICES).map(|device| DevicePulse {
            name: device.name,
            arch: device.arch,
            state: device.state.name().to_owned(),
            detail: device.detail.chars().take(MAX_DETAIL_CHARS).collect(),
            lost_sweeps: device.lost_sweeps,
        });
        Pulse {
            sent_ns: Clock::System.moment().wall_ns,
            round_trip_ns: self.round_trip.map_or(0, nanos),
            version: agent.version,
            pod: self.pod.clone(),
            leaving,
            pending_bytes: self.spool.pending_bytes(),
            lost_files: self.spool.lost_files,
            devices: devices.collect(),
        }
    }

    fn report(&self, sent_bytes: usize, error: Option<String>) {
        let error = error.or_else(|| self.spool.trouble());
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = std::mem::replace(&mut status.error, error.clone());
        self.client.url().clone_into(&mut status.url);
        status.sent_bytes += sent_bytes as u64;
        (status.pending_bytes, status.lost_files) = (self.spool.pending_bytes(), self.spool.lost_files);
        drop(status);
        match (earlier, error) {
            (None, Some(error)) => log::warn!("recordings wait on disk for the analyzer: {error}"),
            (Some(_), None) => log::info!("{} takes the recordings again", self.client.url()),
            _ => {}
        }
    }
}
