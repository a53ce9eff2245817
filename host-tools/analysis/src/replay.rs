//! Recordings to one timeline a device.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stallscope_model::id::DeviceId;
use stallscope_protocol::description::{Description, HOST};
use stallscope_protocol::incident::Completion;
use stallscope_protocol::reader::Contents;
use stallscope_protocol::record::{Mark, Record};

use crate::backlog::Backlog;
use crate::integrity::{CountingReader, Integrity};
use crate::timeline::{DEFAULT_STALL_AFTER, Timeline};

/// A timeline costs memory for each column, so a hostile file cannot have any number of them.
const MAX_COLUMNS: usize = 8 << 20;
const MAX_DEVICES: usize = 4096;
const MAX_HOST_MARKS: usize = 1024;

/// Keeps each device's newest attachment: an earlier one says nothing of how the device stands.
#[derive(Default)]
pub struct Replay {
    reader: CountingReader,
    timelines: Vec<Timeline>,
    /// Where each device's timelines are: one for each architecture that has had its name.
    places: HashMap<DeviceId, Vec<usize>>,
    columns: usize,
    notes: Vec<String>,
    pub(crate) opening: Option<Mark>,
    completion: Completion,
    host_marks: Vec<Mark>,
}

impl Replay {
    /// Give files oldest first. Damage is skipped and counted.
    pub fn add(&mut self, file: &str, bytes: &[u8]) {
        self.add_file(file, |replay, reader| replay.take_all(reader, file, bytes, None, |_| {}));
    }

    /// The same, for a host that goes by this name whatever the recording calls it.
    pub fn add_from(&mut self, host: &str, file: &str, bytes: &[u8]) {
        self.add_file(file, |replay, reader| replay.take_all(reader, file, bytes, None, name_host(host)));
    }

    /// The same, with no account of damage or of other files. Whatever is not done by the deadline is left out.
    pub fn add_until(&mut self, deadline: Instant, host: &str, bytes: &[u8]) {
        self.take_all(&mut CountingReader::default(), "", bytes, Some(deadline), name_host(host));
    }

    /// As [`Self::add`], showing each frame to `observe` first.
    pub(crate) fn add_observed(&mut self, file: &str, bytes: &[u8], mut observe: impl FnMut(&mut Contents)) {
        self.add_file(file, |replay, reader| {
            for mut contents in reader.read(file, bytes) {
                observe(&mut contents);
                replay.add_frame(contents);
            }
        });
    }

    /// `rename` may be shown a frame without its sweeps.
    fn take_all(
        &mut self,
        CountingReader { reader, integrity }: &mut CountingReader,
        file: &str,
        bytes: &[u8],
        deadline: Option<Instant>,
        mut rename: impl FnMut(&mut Contents),
    ) {
        let mut backlog = Backlog::until(deadline);
        integrity.count_file(bytes);
        for item in reader.read_deferring(bytes) {
            match item {
                _ if backlog.is_overdue() => break,
                Ok((mut contents, block)) => {
                    if block.is_none() {
                        integrity.count(&contents);
                    }
                    rename(&mut contents);
                    if let Some(index) = self.place(&contents, |timelines| backlog.work_off(timelines)) {
                        backlog.push(&mut self.timelines, index, contents, block);
                    }
                }
                Err(damage) => backlog.damage.push(damage),
            }
        }
        backlog.work_off(&mut self.timelines);
        integrity.count_blocks(&backlog.integrity);
        backlog.damage.sort_by_key(|damage| damage.offset);
        backlog.damage.iter().for_each(|damage| integrity.count_damage(file, damage));
    }

    fn add_file(&mut self, file: &str, read: impl FnOnce(&mut Self, &mut CountingReader)) {
        let mut reader = std::mem::take(&mut self.reader);
        read(self, &mut reader);
        self.reader = reader;
        if std::mem::take(&mut self.completion) == Completion::Open {
            self.note(format!("{file}: the incident has no end: it is cut off, or still being written"));
        }
    }

    /// Takes a frame from a caller that reads the files itself, and so accounts for their damage itself.
    pub fn add_frame(&mut self, contents: Contents) {
        if let Some(index) = self.place(&contents, |_| {}) {
            self.timelines[index].add(contents);
        }
    }

    /// Takes a frame about the host, and gives the timeline for any other. `catch_up` must give the timelines all earlier frames.
    fn place(&mut self, contents: &Contents, catch_up: impl FnOnce(&mut [Timeline])) -> Option<usize> {
        for record in contents.records.iter().filter(|_| contents.description.is_none()) {
            if let Record::Mark(mark) = record {
                self.add_host_mark(mark);
            }
        }
        let description = contents.description.clone()?;
        let header = contents.header;
        if header.holds(Record::DESCRIPTION_KIND) && contents.records.is_empty() && contents.sweeps.is_empty() {
            return None;
        }
        let id = DeviceId::new(description.properties.get(HOST).map(String::as_str), &description.name);
        let mut places = self.places.get(&id).into_iter().flatten().copied();
        let known = places.find(|&at| is_same_device(&self.timelines[at].description, &description));
        let index = known.unwrap_or(self.timelines.len());
        if known.is_none() {
            if self.columns >= MAX_COLUMNS || index >= MAX_DEVICES {
                self.note("the recording has too many devices, and some are left out".to_owned());
                return None;
            }
            self.places.entry(id).or_default().push(index);
            self.columns += description.column_count();
            self.timelines.push(Timeline::new(description, header));
            return Some(index);
        }
        let is_same_stream = self.timelines[index].attachment() == (header.stream, header.description_hash);
        let attaches =
            contents.records.iter().any(|it| matches!(it, Record::Mark(mark) if mark.kind == Mark::ATTACHED));
        if is_same_stream && !attaches {
            return Some(index);
        }
        catch_up(&mut self.timelines);
        // Dumps of one device, imported apart, tell one story.
        let has_sweeps = self.timelines[index].last_sweep_ns.is_some() || header.holds(Record::SWEEPS_KIND);
        if attaches || has_sweeps || description.column_count() > 0 {
            self.columns += description.column_count();
            let earlier = std::mem::replace(&mut self.timelines[index], Timeline::new(description, header));
            self.columns -= earlier.description.column_count();
            if let Some(mark) = earlier.mark(Mark::LOST).or(earlier.mark(Mark::STANDSTILL)) {
                let (name, when) = (&earlier.id.name, earlier.wall_clock_text(mark.time_ns).unwrap_or_default());
                self.note(format!("{name} had an earlier incident at {when}; only what followed is explained"));
            }
        }
        Some(index)
    }

    fn note(&mut self, text: String) {
        if self.notes.len() < 20 && !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    fn add_host_mark(&mut self, mark: &Mark) {
        self.completion = self.completion.after(mark);
        if mark.kind == Mark::INCIDENT {
            self.opening = Some(mark.clone());
        }
        // An incident repeats the phases that were under way.
        if !self.host_marks.contains(mark) {
            self.host_marks.drain(..(self.host_marks.len() + 1).saturating_sub(MAX_HOST_MARKS));
            self.host_marks.push(mark.clone());
        }
    }

    /// The last thousand marks about the host, such as phases, in the order that they were read.
    pub fn host_marks(&self) -> &[Mark] {
        &self.host_marks
    }

    /// The mark that opened the last incident read.
    pub fn opening(&self) -> Option<&Mark> {
        self.opening.as_ref()
    }

    /// Whether the last incident read still lacks its end.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.completion == Completion::Open
    }

    pub fn timelines(&self) -> &[Timeline] {
        &self.timelines
    }

    pub fn timeline(&self, device: &DeviceId) -> Option<&Timeline> {
        Some(&self.timelines[*self.places.get(device)?.first()?])
    }

    /// How long a device that may resolve itself can stand before it is taken as hung, as the recording agent had it.
    pub fn alert_after(&self) -> Duration {
        let recorded = self.opening.as_ref().and_then(|mark| mark.numbers.get(Mark::ALERT_AFTER_NS));
        recorded.map(|&ns| Duration::from_nanos(ns)).unwrap_or_else(|| {
            let stall_after = self.timelines.iter().find_map(|timeline| timeline.description.stall_after());
            stallscope_protocol::alert::default_after(stall_after.unwrap_or(DEFAULT_STALL_AFTER))
        })
    }

    pub fn integrity(&self) -> &Integrity {
        &self.reader.integrity
    }

    /// What was left out.
    pub fn notes(&self) -> Vec<String> {
        [self.integrity().gaps(), self.notes.clone()].concat()
    }
}

/// Gives the device of each frame that it is shown this host.
pub(crate) fn name_host(host: &str) -> impl FnMut(&mut Contents) {
    let mut renamed = HashMap::new();
    move |contents| {
        let Some(description) = &mut contents.description else { return };
        let rename = || {
            let mut renamed = Description::clone(description);
            renamed.properties.insert(HOST.to_owned(), host.to_owned());
            Arc::new(renamed)
        };
        *description = renamed.entry(contents.header.description_hash).or_insert_with(rename).clone();
    }
}

pub(crate) fn is_same_device(a: &Description, b: &Description) -> bool {
    (&a.name, &a.arch) == (&b.name, &b.arch) && a.properties.get(HOST) == b.properties.get(HOST)
}
