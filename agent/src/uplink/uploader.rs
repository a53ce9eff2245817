//! The uplink's thread: when it sends frames, when a pulse alone, and how long it waits after a failure.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stallscope_protocol::uplink::{
    Acknowledgement, Batch, DevicePulse, Envelope, MAX_DEVICES, MIN_PART_BYTES, Part, Pulse, UplinkStatus,
};

use super::client::{Client, Failure};
use super::spool::{Spool, Upload};
use super::waiter::Waiter;
use super::{FINAL_FLUSH, StatusSource};
use crate::clock::{Clock, nanos};
use crate::config::UplinkConfig;
use crate::sync::locked;

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Between two parts.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const PULSE_PERIODS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(600));
/// With any envelope, this passes nginx's default limit of 1 MiB.
const MAX_PART_BYTES: usize = 512 << 10;
const MAX_DETAIL_CHARS: usize = 100;

struct BackOff {
    due: Instant,
    next: Duration,
}

impl BackOff {
    fn until(due: Instant) -> Self {
        Self { due, next: FIRST_BACK_OFF }
    }

    fn lengthen(&mut self, asked: Option<Duration>) {
        // Hosts that lost their analyzer at one moment must not come back at one moment.
        let share = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
        let asked = asked.unwrap_or_default().min(LONGEST_RETRY_AFTER).mul_f64(1.0 + share / 4.0);
        self.due = Instant::now() + asked.max(self.next.mul_f64(0.5 + share / 2.0));
        self.next = (self.next * 2).min(LONGEST_BACK_OFF);
    }
}

pub struct Uploader {
    client: Client,
    spool: Spool,
    /// The name under which the analyzer knows this host now.
    host: String,
    agent: StatusSource,
    pub status: Arc<Mutex<UplinkStatus>>,
    /// `None` after a failure.
    round_trip: Option<Duration>,
    pulses: BackOff,
    /// A server may take pulses and refuse frames, so only frames that pass reset this.
    frames: BackOff,
    /// How much of the frames one request may carry. A proxy's refusals lower it.
    part_bytes: usize,
}

impl Uploader {
    pub fn new(url: &str, config: UplinkConfig, directory: &Path, agent: StatusSource) -> Self {
        let (spool, client) = (Spool::open(directory, config.send_user_data), Client::new(url, config));
        let status = Arc::new(Mutex::new(UplinkStatus { url: url.to_owned(), ..UplinkStatus::default() }));
        let (host, [pulses, frames]) = (client.config.host_name(), [Instant::now(); 2].map(BackOff::until));
        Self { client, spool, host, agent, status, round_trip: None, pulses, frames, part_bytes: usize::MAX }
    }

    pub fn run(mut self, mut waiter: Waiter) {
        while waiter.sleep(Duration::ZERO) {
            let is_armed = waiter.arm();
            self.follow_host_name();
            self.spool.scan();
            let (upload, now) = (self.next_upload(), Instant::now());
            if upload.is_some() || now >= self.pulses.due {
                if self.deliver(upload, false) == Err(Sent::Pulse) {
                    waiter.sleep(self.pulses.due.saturating_duration_since(Instant::now()));
                }
            } else {
                self.report(0, None);
                let retries = self.spool.retries().chain([self.frames.due]).filter(|&due| due > now);
                waiter.await_write(is_armed, retries.fold(self.pulses.due, Instant::min) - now);
            }
        }
        let deadline = Instant::now() + FINAL_FLUSH;
        self.spool.scan();
        let mut outcome = Err(Sent::Frames);
        while outcome != Err(Sent::Pulse) && Instant::now() < deadline {
            match self.next_upload() {
                None if outcome.is_ok() => break,
                upload => outcome = self.deliver(upload, true),
            }
        }
    }

    /// DHCP or cloud-init may name the host after the agent has started.
    fn follow_host_name(&mut self) {
        let host = self.client.config.host_name();
        if host != self.host {
            log::info!("the host {:?} is now called {host:?}", self.host);
            // Else the analyzer would take the old name for a host that has died.
            let _ = self.send(None, true);
            (self.host, self.round_trip, self.pulses.due) = (host, None, Instant::now());
        }
    }

    fn next_upload(&mut self) -> Option<Upload> {
        if Instant::now() >= self.frames.due { self.spool.next(&self.host) } else { None }
    }

    fn deliver(&mut self, upload: Option<Upload>, leaving: bool) -> Result<(), Sent> {
        // Frames wait until a pulse alone has got through, so that the error of the clocks is known before any incident
        // is, and so that no frame can keep the host from being heard.
        let upload = upload.filter(|_| self.round_trip.is_some());
        let bytes = upload.as_ref().map_or(0, |upload| upload.chunk.frames.len());
        let failure = match self.send(upload.as_ref(), leaving) {
            Ok(answer) => {
                if upload.is_some() {
                    self.frames = BackOff::until(Instant::now());
                }
                self.spool.acknowledge(upload.as_ref(), &answer.store);
                self.report(bytes, None);
                return Ok(());
            }
            Err(failure) => failure,
        };
        self.round_trip = None;
        let tried = bytes.min(self.part_bytes);
        match &upload {
            None => self.pulses.lengthen(failure.retry_after),
            Some(_) if failure.is_too_large && tried > MIN_PART_BYTES => {
                self.part_bytes = (tried / 2).clamp(MIN_PART_BYTES, MAX_PART_BYTES);
                log::info!("a proxy refused {tried} bytes, so frames now go in parts of {}", self.part_bytes);
                return Err(Sent::Frames);
            }
            Some(upload) => {
                self.spool.set_aside(upload, &failure.message);
                self.frames.lengthen(failure.retry_after);
            }
        }
        self.report(0, Some(failure.message));
        Err(if upload.is_some() { Sent::Frames } else { Sent::Pulse })
    }

    /// Gives the answer to the last part.
    fn send(&mut self, upload: Option<&Upload>, leaving: bool) -> Result<Acknowledgement, Failure> {
        let mut rest = upload.map_or(&[][..], |upload| &upload.chunk.frames);
        let mut part =
            Part { of: getrandom::u32().unwrap_or(0), index: 0, count: rest.len().div_ceil(self.part_bytes) as u32 };
        let (mut first_store, mut pause) = (None, BackOff::until(Instant::now()));
        loop {
            let frames = &rest[..rest.len().min(self.part_bytes)];
            let envelope = Envelope {
                host: self.host.clone(),
                file: upload.map(|upload| upload.file),
                pulse: Some(self.pulse(leaving)),
                store: self.spool.store(),
                part: (part.count > 1).then_some(part),
            };
            let began = Instant::now();
            let answer = match self.client.send(&Batch { envelope, frames }) {
                // Under a limit on the rate of requests, starting again from the first part would never end.
                Err(failure)
                    if failure.is_busy
                        && part.index > 0
                        && failure.retry_after.unwrap_or_default().max(pause.next) < LONGEST_PAUSE =>
                {
                    pause.lengthen(failure.retry_after);
                    std::thread::sleep(pause.due.saturating_duration_since(Instant::now()));
                    continue;
                }
                answer => answer?,
            };
            (rest, pause) = (&rest[frames.len()..], BackOff::until(began));
            self.round_trip = Some(began.elapsed());
            self.pulses =
                BackOff::until(began + Duration::from_millis(answer.pulse_ms).clamp(PULSE_PERIODS.0, PULSE_PERIODS.1));
            if *first_store.get_or_insert_with(|| answer.store.clone()) != answer.store {
                return Err("the analyzer's store changed between two parts".to_owned().into());
            }
            if rest.is_empty() {
                return Ok(answer);
            }
            part.index += 1;
        }
    }

    fn pulse(&self, leaving: bool) -> Pulse {
        let agent = (self.agent)();
        let devices = agent.devices.into_iter().take(MAX_DEVICES).map(|device| DevicePulse {
            name: device.name,
            arch: device.arch,
            state: device.state.name().to_owned(),
            detail: device.detail.chars().take(MAX_DETAIL_CHARS).collect(),
            lost_sweeps: device.lost_sweeps,
            still_seconds: device.still_seconds.map(|seconds| seconds as u64),
        });
        Pulse {
            sent_ns: Clock::System.moment().wall_ns,
            round_trip_ns: self.round_trip.map_or(0, nanos),
            version: agent.version,
            pod: self.client.config.pod.clone(),
            leaving,
            pending_bytes: self.spool.pending_bytes(),
            lost_files: self.spool.lost_files,
            devices: devices.collect(),
        }
    }

    fn report(&self, sent_bytes: usize, error: Option<String>) {
        let error = error.or_else(|| self.spool.trouble());
        let mut status = locked(&self.status);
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

/// What a request that failed had in it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    Pulse,
    Frames,
}
