//! Tracks, counters and slices as packets.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

use super::messages::{self, Clock, ClockSnapshot, DebugAnnotation, Packet, TrackDescriptor, TrackEvent};
use crate::printable;

const BUFFER_BYTES: usize = 1 << 16;

/// Made from its name and its parent, so that a track goes on when its device is attached again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Track(u64);

impl Track {
    pub fn counter(device: Track, name: &str) -> Self {
        Self::of((device, name, "counter"))
    }

    fn of(identity: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        Self(hasher.finish().max(1))
    }
}

pub struct Trace<W> {
    out: W,
    buffer: Vec<u8>,
    declared: HashSet<Track>,
    /// When the slice that is open on each track began.
    open: BTreeMap<Track, u64>,
    /// The latest time so far.
    pub end_ns: Option<u64>,
}

impl<W: Write> Trace<W> {
    pub fn new(out: W) -> Self {
        Self { out, buffer: Vec::new(), declared: HashSet::new(), open: BTreeMap::new(), end_ns: None }
    }

    /// A track of slices and instants, or a folder of other tracks.
    pub fn track(&mut self, parent: Option<Track>, name: &str) -> Track {
        let track = Track::of((parent, name));
        if self.declared.insert(track) {
            self.declare(track, parent, name, None);
        }
        track
    }

    /// There are too many to remember, and declaring one twice does no harm.
    pub fn declare_counter(&mut self, track: Track, folder: Track, name: &str) {
        self.declare(track, Some(folder), name, Some(()));
    }

    fn declare(&mut self, track: Track, parent: Option<Track>, name: &str, counter: Option<()>) {
        let (name, parent_uuid) = (printable(name).into_owned(), parent.map(|parent| parent.0));
        let track_descriptor = Some(TrackDescriptor { uuid: track.0, name, parent_uuid, counter });
        self.put(Packet { track_descriptor, ..Packet::default() });
    }

    pub fn count(&mut self, track: Track, at_ns: u64, value: u64) {
        let counter_value = i64::try_from(value).ok();
        let double_counter_value = counter_value.is_none().then_some(value as f64);
        self.event(at_ns, TrackEvent { counter_value, double_counter_value, ..event(messages::COUNTER, track) });
    }

    pub fn instant(&mut self, track: Track, at_ns: u64, name: &str, facts: &[(&str, String)]) {
        self.event(at_ns, named(event(messages::INSTANT, track), name, facts));
    }

    /// Ends the track's open slice first. One that would begin before it is a repeat, and is left out.
    pub fn begin(&mut self, track: Track, at_ns: u64, name: &str, facts: &[(&str, String)]) {
        if self.open.get(&track).is_none_or(|&began_ns| began_ns < at_ns) {
            self.end(track, at_ns);
            self.open.insert(track, at_ns);
            self.event(at_ns, named(event(messages::SLICE_BEGIN, track), name, facts));
        }
    }

    pub fn end(&mut self, track: Track, at_ns: u64) {
        if let Some(began_ns) = self.open.remove(&track) {
            self.event(at_ns.max(began_ns), event(messages::SLICE_END, track));
        }
    }

    /// Takes note of a time that the trace covers.
    pub fn reach(&mut self, at_ns: u64) {
        // Perfetto's own clock is the boot clock. Saying that it is the wall clock lets the viewer show dates.
        if self.end_ns.is_none() {
            let clocks = [messages::BOOTTIME, messages::REALTIME].map(|clock_id| Clock { clock_id, timestamp: at_ns });
            self.put(Packet { clock_snapshot: Some(ClockSnapshot { clocks: clocks.into() }), ..Packet::default() });
        }
        self.end_ns = self.end_ns.max(Some(at_ns));
    }

    fn event(&mut self, at_ns: u64, event: TrackEvent) {
        self.reach(at_ns);
        self.put(Packet { timestamp: Some(at_ns), track_event: Some(event), ..Packet::default() });
    }

    fn put(&mut self, packet: Packet) {
        prost::encoding::message::encode(1, &Packet { trusted_packet_sequence_id: 1, ..packet }, &mut self.buffer);
    }

    /// Writes out the packets so far, once they are worth it.
    pub fn drain(&mut self) -> io::Result<()> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.out.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Slices that are still open last to the end.
    pub fn finish(mut self) -> io::Result<()> {
        while let Some((&track, _)) = self.open.first_key_value() {
            self.end(track, self.end_ns.unwrap_or(0));
        }
        self.out.write_all(&self.buffer)?;
        self.out.flush()
    }
}

fn event(kind: i32, track: Track) -> TrackEvent {
    TrackEvent { kind, track_uuid: track.0, ..TrackEvent::default() }
}

fn named(event: TrackEvent, name: &str, facts: &[(&str, String)]) -> TrackEvent {
    let annotation = |(name, value): &(&str, String)| DebugAnnotation {
        name: printable(name).into_owned(),
        string_value: printable(value).into_owned(),
    };
    let debug_annotations = facts.iter().map(annotation).collect();
    TrackEvent { name: Some(printable(name).into_owned()), debug_annotations, ..event }
}
