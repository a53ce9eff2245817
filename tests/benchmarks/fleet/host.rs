//! One simulated host: it sends what an agent would, at an agent's pace.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;
use stallscope_protocol::frame::{self, Frame};
use stallscope_protocol::uplink::{
    Batch, CONTENT_TYPE, DevicePulse, Envelope, FileId, FileKind, INGEST_ROUTE, Pulse, frame_bytes,
};

/// The agent's own.
const FLUSH_PERIOD: Duration = Duration::from_millis(800);
const CHUNK_BYTES: usize = 256 << 10;
const POLL_PERIOD: Duration = Duration::from_millis(20);

pub struct Recording {
    /// What each flush wrote while the cards were busy.
    flushes: Vec<Vec<u8>>,
    pub incident: Vec<u8>,
}

impl Recording {
    pub fn new(history: &[u8], incident: Vec<u8>) -> Self {
        let members = frame::frames(history).flat_map(stallscope_protocol::compaction::members);
        let history = &Vec::from_iter(members.flat_map(|member| member.unwrap().encode(true).unwrap().bytes));
        let frames: Vec<Frame> = frame::frames(history).map(Result::unwrap).collect();
        let (first, period) = (frames[0].header.end_ns, FLUSH_PERIOD.as_nanos() as u64);
        let mut flushes = vec![Vec::new(); (Duration::from_secs(60).as_nanos() as u64 / period) as usize];
        for frame in &frames {
            if let Some(flush) = flushes.get_mut((frame.header.end_ns.saturating_sub(first) / period) as usize) {
                flush.extend(frame_bytes(history, frame));
            }
        }
        Self { flushes, incident }
    }
}

pub struct Host<'a> {
    pub index: usize,
    url: &'a str,
    cards: usize,
    recording: &'a Recording,
    http: ureq::Agent,
    flushes: usize,
    incidents: u64,
    requests: u64,
    bytes: u64,
}

impl<'a> Host<'a> {
    pub fn new(url: &'a str, index: usize, cards: usize, recording: &'a Recording) -> Self {
        let http = ureq::Agent::config_builder().proxy(None).build().new_agent();
        // Each starts at its own place in the recording, so that together they send its average.
        Self { index, url, cards, recording, http, flushes: index, incidents: 0, requests: 0, bytes: 0 }
    }

    pub fn take_counts(&mut self) -> (u64, u64) {
        (std::mem::take(&mut self.requests), std::mem::take(&mut self.bytes))
    }

    /// Sends history for `length`. If it hangs meanwhile, gives the time from then until the API lists the verdict.
    pub fn stream(&mut self, start: Instant, length: Duration, mut hangs_at: Option<Duration>) -> Option<Duration> {
        let (mut due, mut latency) = (FLUSH_PERIOD * (self.index * 37 % 100) as u32 / 100, None);
        while due < length || hangs_at.is_some() {
            let hang = hangs_at.take_if(|at| *at <= due);
            sleep(hang.unwrap_or(due).saturating_sub(start.elapsed()));
            if let Some(at) = hang {
                self.hang();
                latency = Some(start.elapsed() - at);
            } else {
                self.flush();
                due += FLUSH_PERIOD;
            }
        }
        latency
    }

    pub fn flood(&mut self, until: Instant) -> Option<Duration> {
        while Instant::now() < until {
            self.flush();
        }
        None
    }

    /// Each pass through the recording is another file, so no frame is a repeat.
    fn flush(&mut self) {
        let flushes = &self.recording.flushes;
        self.send(FileKind::History, (self.flushes / flushes.len()) as u64, &flushes[self.flushes % flushes.len()]);
        self.flushes += 1;
    }

    /// The whole file goes after the capture, though an agent would have sent most of it during the capture.
    fn hang(&mut self) {
        self.incidents += 1;
        let (incident, mut chunk) = (&self.recording.incident, Vec::new());
        for frame in frame::frames(incident).flatten() {
            if chunk.len() > CHUNK_BYTES {
                self.send(FileKind::Incident, self.incidents, &std::mem::take(&mut chunk));
            }
            chunk.extend(frame_bytes(incident, &frame));
        }
        self.send(FileKind::Incident, self.incidents, &chunk);
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let mut answer =
                self.http.get(format!("{}/api/incidents?host=host{}", self.url, self.index)).call().unwrap();
            let listed: Vec<Value> = serde_json::from_slice(&answer.body_mut().read_to_vec().unwrap()).unwrap();
            if listed.iter().filter(|one| one["complete"] == true && one["kind"] == "queue-empty").count() as u64
                == self.incidents
            {
                return;
            }
            assert!(Instant::now() < deadline, "the planted hang has no verdict: {listed:?}");
            sleep(POLL_PERIOD);
        }
    }

    fn send(&mut self, kind: FileKind, number: u64, frames: &[u8]) {
        let device = |card| DevicePulse {
            name: format!("tt{card}"),
            arch: "blackhole".into(),
            state: "running".into(),
            ..DevicePulse::default()
        };
        let sent_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        let envelope = Envelope {
            host: format!("host{}", self.index),
            file: Some(FileId { kind, number, stream: Default::default(), opened_ns: 0 }),
            part: None,
            pulse: Some(Pulse {
                sent_ns,
                round_trip_ns: 1_000_000,
                devices: (0..self.cards).map(device).collect(),
                ..Pulse::default()
            }),
            store: None,
        };
        let request = self.http.post(format!("{}{INGEST_ROUTE}", self.url)).content_type(CONTENT_TYPE);
        request.send(&Batch { envelope, frames }.encode()[..]).unwrap().body_mut().read_to_vec().unwrap();
        (self.requests, self.bytes) = (self.requests + 1, self.bytes + frames.len() as u64);
    }
}
