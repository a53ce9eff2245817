//! Frames to records, across any number of files. Damage costs only the frames that it touches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::description::Description;
use crate::frame::{self, Damage, Fault, Frame, Header, NO_DEVICE, StreamId};
use crate::record::{Allowance, Record, RecordError, Records};
use crate::sweep::Sweep;

/// What one frame holds. It is given whole or not at all.
#[derive(Debug)]
pub struct Contents {
    pub header: Header,
    /// `None` for a frame about the host.
    pub description: Option<Arc<Description>>,
    /// Every column is one that the description has.
    pub sweeps: Vec<Sweep>,
    /// All but descriptions and sweeps.
    pub records: Vec<Record>,
    /// How many records were of a kind or version from a later release.
    pub unknown_records: u64,
}

/// Remembers descriptions and frames from file to file, since an incident repeats part of the history.
#[derive(Default)]
pub struct Reader {
    descriptions: HashMap<u64, Arc<Description>>,
    /// Runs of sequence numbers already given: first to last.
    seen: HashMap<StreamId, BTreeMap<u64, u64>>,
    allowance: Allowance,
}

impl Reader {
    /// Gives each frame of a file that an earlier file did not hold.
    pub fn read<'a>(&'a mut self, file: &'a [u8]) -> impl Iterator<Item = Result<Contents, Damage>> + 'a {
        // Any copy of a description serves the whole file, even a later one.
        frame::frames(file).flatten().for_each(|frame| self.learn(&frame));
        frame::frames(file).filter_map(|item| match item {
            Ok(frame) => self.open(&frame),
            Err(damage) => Some(Err(damage)),
        })
    }

    /// Takes the description that a frame holds, if it holds one.
    pub fn learn(&mut self, frame: &Frame) {
        if !frame.header.holds(Record::DESCRIPTION_KIND) || self.description(&frame.header).is_some() {
            return;
        }
        for record in self.allowance.decode(frame).unwrap_or_default().known {
            if let Record::Description(description) = record {
                self.descriptions.insert(frame.header.description_hash, Arc::new(description));
            }
        }
    }

    /// The description that a frame needs, once it has been learnt.
    pub fn description(&self, header: &Header) -> Option<&Description> {
        self.descriptions.get(&header.description_hash).map(Arc::as_ref)
    }

    /// One frame of a file that is read in parts. `None` when it has been given before.
    pub fn open(&mut self, frame: &Frame) -> Option<Result<Contents, Damage>> {
        if self.has_seen(&frame.header) {
            return None;
        }
        Some(self.contents(frame).map_err(|fault| Damage {
            offset: frame.offset,
            length: frame::HEADER_BYTES + frame.body.len(),
            header: Some(frame.header),
            fault,
        }))
    }

    /// Passes over a frame for good. Telling the reader keeps its memory of the frames in few runs.
    pub fn skip(&mut self, header: &Header) {
        if !self.has_seen(header) {
            self.mark_seen(header);
        }
    }

    fn has_seen(&self, header: &Header) -> bool {
        let run = self.seen.get(&header.stream).and_then(|runs| runs.range(..=header.sequence).next_back());
        run.is_some_and(|(_, &last)| header.sequence <= last)
    }

    fn mark_seen(&mut self, header: &Header) {
        let runs = self.seen.entry(header.stream).or_default();
        match runs.range_mut(..header.sequence).next_back() {
            Some((_, last)) if *last + 1 == header.sequence => *last = header.sequence,
            _ => drop(runs.insert(header.sequence, header.sequence)),
        }
    }

    fn contents(&mut self, frame: &Frame) -> Result<Contents, Fault> {
        let header = frame.header;
        let Records { known, unknown } = self.allowance.decode(frame)?;
        let description = self.descriptions.get(&header.description_hash).cloned();
        if description.is_none() && header.device != NO_DEVICE {
            return Err(Fault::NoDescription);
        }
        let (mut sweeps, mut records) = (None, Vec::new());
        for record in known {
            match record {
                Record::Description(_) => {}
                Record::Sweeps(_) if sweeps.is_some() => return Err(content("a frame holds two blocks of sweeps")),
                Record::Sweeps(packed) => sweeps = Some(packed.unpack().map_err(|e| content(RecordError::from(e)))?),
                other => records.push(other),
            }
        }
        let sweeps = sweeps.unwrap_or_default();
        let columns = description.as_ref().map_or(0, |description| description.column_count());
        if sweeps.iter().any(|sweep| sweep.readings.spans().next_back().is_some_and(|last| last.end_column() > columns))
        {
            return Err(content("a sweep has a column that its device's description lacks"));
        }
        self.mark_seen(&header);
        Ok(Contents { header, description, sweeps, records, unknown_records: unknown })
    }
}

fn content(cause: impl ToString) -> Fault {
    Fault::Content(cause.to_string())
}
