//! A compacted frame: its record, and the run of frames that it stands for.

use std::borrow::Cow;
use std::io;

use serde::{Deserialize, Serialize};

use super::mixer::Mixer;
use super::range::{Direction, Reading, Writing};
use super::subject::Subject;
use super::sweeps::{DeviceModel, Malformed, Outline};
use crate::codec::{MAX_READINGS, Packer};
use crate::description::Description;
use crate::frame::{COMPACTED_KIND, Damage, Fault, Frame, HEADER_BYTES, Header, NO_DEVICE};
use crate::record::{self, MAX_THIN_SWEEPS, Record};
use crate::sweep::Sweep;
use crate::user_data::withhold;
use crate::writer::EncodedFrame;

/// How far a member's wall clock may be from what its compacted frame's header implies.
pub const MAX_CLOCK_DRIFT_NS: u64 = 100_000_000;
/// Each run learns afresh, but damage costs all of one, and a reader goes through it from its start.
const MAX_SPAN_NS: u64 = 300_000_000_000;
const MAX_MEMBER_BYTES: usize = 1 << 20;
// These bound what a hostile frame can make a reader do.
const MAX_RECORD_BYTES: usize = 4 << 20;
const MAX_MEMBERS: u32 = 1 << 16;
const MAX_VALUES: usize = 1 << 25;
const MAX_CELLS: u64 = 1 << 22;

#[derive(Default, Serialize, Deserialize)]
struct Compacted {
    count: u32,
    sources: Vec<Source>,
    kept: Vec<Kept>,
    #[serde(with = "serde_bytes")]
    coded: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Source {
    device: u32,
    description_hash: u64,
    outline: Vec<Outline>,
}

/// A member whose body is stored as it was.
#[derive(Serialize, Deserialize)]
struct Kept {
    kinds: u16,
    start_ns: u64,
    end_ns: u64,
    raw_bytes: u32,
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
}

/// What a reader takes for one frame.
pub struct Member<'a> {
    /// Of one that was coded, the lengths and the checksum are 0.
    pub header: Header,
    /// Of the frame that holds it, in its file.
    pub(crate) offset: usize,
    pub(crate) length: usize,
    pub(crate) payload: Payload<'a>,
}

pub(crate) enum Payload<'a> {
    Body(Cow<'a, [u8]>),
    Sweeps(Vec<Sweep>),
}

impl Member<'_> {
    /// As a frame of its own.
    pub fn encode(&self, with_user_data: bool) -> io::Result<EncodedFrame> {
        match &self.payload {
            Payload::Body(body) => {
                let frame = Frame { offset: self.offset, header: self.header, body };
                let cleaned = if with_user_data { None } else { withhold(&frame)? };
                Ok(cleaned.unwrap_or_else(|| EncodedFrame::copy_of(&frame)))
            }
            Payload::Sweeps(sweeps) => {
                let (mut packer, mut raw) = (Packer::default(), Vec::new());
                sweeps.iter().try_for_each(|sweep| packer.push(sweep)).map_err(io::Error::other)?;
                Record::Sweeps(packer.finish(&Description::default())).encode(&mut raw).map_err(io::Error::other)?;
                EncodedFrame::replacing(self.header, &raw)
            }
        }
    }
}

/// The frames that a compacted one stands for. Any other frame, and damage, stands for itself.
pub fn members(item: Result<Frame<'_>, Damage>) -> impl Iterator<Item = Result<Member<'_>, Damage>> {
    let damage = item.as_ref().err().cloned().map(Err);
    item.into_iter().flat_map(members_of_frame).chain(damage)
}

#[expect(clippy::result_large_err, reason = "a frame is as large as its damage")]
fn members_of_frame(frame: Frame<'_>) -> impl Iterator<Item = Result<Member<'_>, Damage>> {
    let (Frame { offset, header, body }, length) = (frame, HEADER_BYTES + frame.body.len());
    let own = (!header.is_compacted()).then_some(Ok((header, Payload::Body(body.into()))));
    let mut expansion = header.is_compacted().then(|| Expansion::of(&frame));
    let expanded = std::iter::from_fn(move || {
        let next = expansion.as_mut()?.as_mut().map_or(Some(Err(Malformed)), |it| it.next().transpose());
        expansion.take_if(|_| !matches!(next, Some(Ok(_))));
        next
    });
    own.into_iter().chain(expanded).map(move |item| match item {
        Ok((header, payload)) => Ok(Member { header, offset, length, payload }),
        Err(error) => Err(Damage { offset, length, header: Some(header), fault: Fault::Content(error.to_string()) }),
    })
}

/// What both directions keep from member to member.
struct Model<D> {
    mixer: Mixer<D>,
    devices: Vec<DeviceModel>,
    last: Label,
    values_left: usize,
}

/// What is coded of a member's header.
#[derive(Clone, Copy, Default)]
struct Label {
    source: u64,
    sequence: u64,
    /// 0 for one that is kept.
    sweeps: u64,
    /// The wall clock less the monotonic one.
    epoch_ns: u64,
}

impl<D: Direction> Model<D> {
    fn new(direction: D) -> Self {
        Self { mixer: Mixer::new(direction), devices: Vec::new(), last: Label::default(), values_left: MAX_VALUES }
    }

    fn code_label(&mut self, label: Label) -> Label {
        let (mixer, last) = (&mut self.mixer, self.last);
        let source = mixer.number(&Subject::Source.with([last.source, 0, 0, 0]), label.source);
        let step = mixer.number(&Subject::Sequence.alone(), label.sequence.wrapping_sub(last.sequence));
        let sweeps = mixer.number(&Subject::SweepCount.with([source, last.sweeps, 0, 0]), label.sweeps);
        let drift = mixer.signed(&Subject::WallClock.alone(), label.epoch_ns.wrapping_sub(last.epoch_ns));
        let (sequence, epoch_ns) = (last.sequence.wrapping_add(step), last.epoch_ns.wrapping_add(drift));
        self.last = Label { source, sequence, sweeps, epoch_ns };
        self.last
    }

    fn code_block<'a>(
        &mut self,
        source: usize,
        sweeps: impl ExactSizeIterator<Item = &'a Sweep>,
    ) -> Result<Vec<Sweep>, Malformed> {
        if sweeps.len() > MAX_THIN_SWEEPS {
            return Err(Malformed);
        }
        let granted = MAX_READINGS.min(self.values_left);
        let mut allowed = granted;
        let coded = sweeps.map(|sweep| self.devices[source].code(&mut self.mixer, sweep, &mut allowed)).collect();
        self.values_left -= granted - allowed;
        coded
    }
}

fn time_range(sweeps: &[Sweep]) -> Option<(u64, u64)> {
    Some((sweeps.first()?.start_ns, sweeps.last()?.start_ns.saturating_add(sweeps.last()?.width_ns)))
}

fn epoch_ns(header: &Header) -> u64 {
    header.wall_ns.wrapping_sub(header.start_ns)
}

struct Expansion {
    model: Model<Reading>,
    outer: Header,
    left: u32,
    sources: Vec<Source>,
    kept: std::vec::IntoIter<Kept>,
}

impl Expansion {
    fn of(frame: &Frame) -> Result<Self, Malformed> {
        let size = (frame.header.raw_bytes as usize).min(MAX_RECORD_BYTES);
        let raw = zstd::bulk::decompress(frame.body, size).map_err(|_| Malformed)?;
        let Compacted { count, sources, kept, coded } = record::open_one(COMPACTED_KIND, &raw).ok_or(Malformed)?;
        let cells = sources.iter().map(|source| Outline::cells(&source.outline)).fold(0, u64::saturating_add);
        if count > MAX_MEMBERS || cells > MAX_CELLS {
            return Err(Malformed);
        }
        let devices = sources.iter().map(|source| DeviceModel::new(&source.outline)).collect();
        let model = Model { devices, ..Model::new(Reading::new(coded)) };
        Ok(Self { model, outer: frame.header, left: count, sources, kept: kept.into_iter() })
    }

    fn next<'a>(&mut self) -> Result<Option<(Header, Payload<'a>)>, Malformed> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        let Label { source, sequence, sweeps, epoch_ns } = self.model.code_label(Label::default());
        let &Source { device, description_hash, .. } = self.sources.get(source as usize).ok_or(Malformed)?;
        let mut header = Header { device, description_hash, sequence, stream: self.outer.stream, ..Header::default() };
        let payload = if sweeps == 0 {
            let Kept { kinds, start_ns, end_ns, raw_bytes, body } = self.kept.next().ok_or(Malformed)?;
            let (body_bytes, body_crc) = (body.len() as u32, crc32fast::hash(&body));
            header = Header { kinds, start_ns, end_ns, raw_bytes, body_bytes, body_crc, ..header };
            Payload::Body(body.into())
        } else {
            let any = Sweep::default();
            let sweeps = self.model.code_block(source as usize, std::iter::repeat_n(&any, sweeps as usize))?;
            (header.start_ns, header.end_ns) = time_range(&sweeps).ok_or(Malformed)?;
            header.kinds = 1 << Record::SWEEPS_KIND;
            Payload::Sweeps(sweeps)
        };
        header.wall_ns = header.start_ns.wrapping_add(epoch_ns);
        let is_sound = !header.is_compacted() && !self.model.mixer.direction.is_exhausted();
        if is_sound { Ok(Some((header, payload))) } else { Err(Malformed) }
    }
}

/// A frame on its way into a run. Without sweeps, it is kept as it is.
pub(super) struct Candidate<'a> {
    pub frame: Frame<'a>,
    pub outline: &'a [Outline],
    pub sweeps: Vec<Sweep>,
}

impl Candidate<'_> {
    /// Whether its sweeps say all that its frame does.
    pub fn can_be_coded(&self) -> bool {
        let header = &self.frame.header;
        time_range(&self.sweeps) == Some((header.start_ns, header.end_ns))
    }
}

/// A compacted frame in the making.
pub(super) struct Run {
    model: Model<Writing>,
    header: Header,
    record: Compacted,
    member_bytes: usize,
    cells: u64,
}

impl Run {
    pub fn starting_at(first: &Header) -> Self {
        let kinds = 1 << COMPACTED_KIND | 1 << Record::SWEEPS_KIND;
        let header = Header { kinds, device: NO_DEVICE, description_hash: 0, ..*first };
        Self { model: Model::new(Writing::new()), header, record: Compacted::default(), member_bytes: 0, cells: 0 }
    }

    pub fn start_ns(&self) -> u64 {
        self.header.start_ns
    }

    /// Only the last of them may have sweeps.
    pub fn has_room(&self, candidates: &[Candidate]) -> bool {
        let belongs = |Candidate { frame, .. }: &Candidate| {
            let drift_ns = (epoch_ns(&frame.header).wrapping_sub(epoch_ns(&self.header)) as i64).unsigned_abs();
            drift_ns <= MAX_CLOCK_DRIFT_NS && frame.header.end_ns.abs_diff(self.header.start_ns) <= MAX_SPAN_NS
        };
        let bytes: usize = candidates.iter().map(|it| HEADER_BYTES + it.frame.body.len()).sum();
        let new = candidates.iter().filter(|it| self.source_of(&it.frame.header).is_none());
        candidates.iter().all(belongs)
            && self.member_bytes + bytes <= MAX_MEMBER_BYTES
            && self.model.values_left >= MAX_READINGS
            && self.cells + new.map(|it| Outline::cells(it.outline)).sum::<u64>() <= MAX_CELLS
    }

    fn source_of(&self, header: &Header) -> Option<usize> {
        let is_it = |it: &Source| (it.device, it.description_hash) == (header.device, header.description_hash);
        self.record.sources.iter().position(is_it)
    }

    pub fn push(&mut self, Candidate { frame, outline, sweeps }: &Candidate) -> io::Result<()> {
        let Header { kinds, device, description_hash, sequence, start_ns, end_ns, raw_bytes, .. } = frame.header;
        let source = self.source_of(&frame.header).unwrap_or_else(|| {
            self.cells += Outline::cells(outline);
            self.model.devices.push(DeviceModel::new(outline));
            self.record.sources.push(Source { device, description_hash, outline: outline.to_vec() });
            self.record.sources.len() - 1
        });
        let epoch = epoch_ns(&frame.header);
        self.model.code_label(Label { source: source as u64, sequence, sweeps: sweeps.len() as u64, epoch_ns: epoch });
        self.model.code_block(source, sweeps.iter()).map_err(io::Error::other)?;
        if sweeps.is_empty() {
            self.record.kept.push(Kept { kinds, start_ns, end_ns, raw_bytes, body: frame.body.to_vec() });
        }
        self.record.count += 1;
        self.member_bytes += HEADER_BYTES + frame.body.len();
        let (start_ns, end_ns) = (start_ns.min(self.header.start_ns), end_ns.max(self.header.end_ns));
        let wall_ns = start_ns.wrapping_add(epoch_ns(&self.header));
        self.header = Header { sequence, start_ns, end_ns, wall_ns, ..self.header };
        Ok(())
    }

    /// `None` when a reader would refuse it.
    pub fn finish(self) -> io::Result<Option<Vec<u8>>> {
        let (record, mut raw) = (Compacted { coded: self.model.mixer.direction.finish(), ..self.record }, Vec::new());
        record::enclose(COMPACTED_KIND, &record, &mut raw).map_err(io::Error::other)?;
        (raw.len() <= MAX_RECORD_BYTES).then(|| Ok(EncodedFrame::replacing(self.header, &raw)?.bytes)).transpose()
    }
}
