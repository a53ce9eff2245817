//! Frames to records, across any number of files. Damage costs only the frames that it touches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::codec::Unpacker;
use crate::compaction::{Member, Payload, members};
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
    unpacker: Unpacker,
}

/// A block of sweeps that is still packed. No other frame needs it, so any thread may unpack it at any time.
pub struct Deferred<'a> {
    member: Member<'a>,
    columns: usize,
}

#[expect(clippy::result_large_err, reason = "a frame is as large as its damage")]
impl Reader {
    /// Gives each frame of a file that an earlier file did not hold.
    pub fn read<'a>(&'a mut self, file: &'a [u8]) -> impl Iterator<Item = Result<Contents, Damage>> + 'a {
        self.members_of(file)
            .filter_map(|item| item.map_or_else(|damage| Some(Err(damage)), |member| self.open(member)))
    }

    /// The same, but a frame that is only a block comes without its sweeps, which [`Self::unpack`] gives.
    pub fn read_deferring<'a>(
        &mut self,
        file: &'a [u8],
    ) -> impl Iterator<Item = Result<(Contents, Option<Deferred<'a>>), Damage>> {
        self.members_of(file)
            .filter_map(|item| item.map_or_else(|damage| Some(Err(damage)), |member| self.defer(member)))
    }

    fn defer<'a>(&mut self, member: Member<'a>) -> Option<Result<(Contents, Option<Deferred<'a>>), Damage>> {
        let (header, is_packed) = (member.header, matches!(member.payload, Payload::Body(_)));
        let is_block = is_packed && header.kinds == 1 << Record::SWEEPS_KIND && !self.has_seen(&header);
        let Some(description) = self.descriptions.get(&header.description_hash).filter(|_| is_block).cloned() else {
            return self.open(member).map(|opened| opened.map(|contents| (contents, None)));
        };
        self.mark_seen(&header);
        let (columns, description) = (description.column_count(), Some(description));
        let contents = Contents { header, description, sweeps: Vec::new(), records: Vec::new(), unknown_records: 0 };
        Some(Ok((contents, Some(Deferred { member, columns }))))
    }

    /// Any reader will do. The contents lack only the description.
    pub fn unpack(&mut self, Deferred { member, columns }: Deferred) -> Result<Contents, Damage> {
        let Member { header, offset, length, payload } = member;
        let contents = self.decode(header, payload, columns).and_then(|contents| match contents.records.is_empty() {
            true => Ok(contents),
            false => Err(content("a frame holds records that its header does not name")),
        });
        contents.map_err(|fault| Damage { offset, length, header: Some(header), fault })
    }

    fn members_of<'a>(&mut self, file: &'a [u8]) -> impl Iterator<Item = Result<Member<'a>, Damage>> + use<'a> {
        // Any copy of a description serves the whole file, even a later one.
        frame::frames(file).flatten().for_each(|frame| self.learn(&frame));
        frame::frames(file).flat_map(members)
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
    pub fn open(&mut self, Member { header, offset, length, payload }: Member) -> Option<Result<Contents, Damage>> {
        let damage = |fault| Damage { offset, length, header: Some(header), fault };
        (!self.has_seen(&header)).then(|| self.contents(header, payload).map_err(damage))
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

    fn contents(&mut self, header: Header, payload: Payload) -> Result<Contents, Fault> {
        let description = self.descriptions.get(&header.description_hash).cloned();
        let is_undescribed = description.is_none() && header.device != NO_DEVICE;
        let columns = description.as_ref().map_or(if is_undescribed { usize::MAX } else { 0 }, |it| it.column_count());
        let contents = self.decode(header, payload, columns)?;
        if is_undescribed {
            return Err(Fault::NoDescription);
        }
        self.mark_seen(&header);
        Ok(Contents { description, ..contents })
    }

    fn decode(&mut self, header: Header, payload: Payload, columns: usize) -> Result<Contents, Fault> {
        let (Records { known, unknown }, mut sweeps) = match payload {
            Payload::Body(body) => (self.allowance.decode(&Frame { offset: 0, header, body: &body })?, None),
            Payload::Sweeps(sweeps) => (Records::default(), Some(sweeps)),
        };
        let mut records = Vec::new();
        for record in known {
            match record {
                Record::Description(_) => {}
                Record::Sweeps(_) if sweeps.is_some() => return Err(content("a frame holds two blocks of sweeps")),
                Record::Sweeps(packed) => {
                    sweeps = Some(self.unpacker.unpack(&packed).map_err(|error| content(RecordError::from(error)))?)
                }
                other => records.push(other),
            }
        }
        let sweeps = sweeps.unwrap_or_default();
        if sweeps.iter().any(|sweep| sweep.readings.end_column() > columns) {
            return Err(content("a sweep has a column that its device's description lacks"));
        }
        Ok(Contents { header, description: None, sweeps, records, unknown_records: unknown })
    }
}

fn content(cause: impl ToString) -> Fault {
    Fault::Content(cause.to_string())
}
