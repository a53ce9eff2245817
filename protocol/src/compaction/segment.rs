//! A whole segment of the history, compacted.

use std::collections::hash_map::{Entry, HashMap};
use std::io;

use super::run::{Candidate, Run};
use super::sweeps::Outline;
use crate::codec::Unpacker;
use crate::frame::{self, Frame, HEADER_BYTES};
use crate::record::{Allowance, Record, is_thin};
use crate::uplink::frame_bytes;

/// A larger frame that is not thin, such as a part of a capture, stays where a reader finds it by itself.
const MAX_KEPT_BYTES: usize = 4 << 10;
/// The last minute is what people ask for, so a long run ends this long before the segment does.
const TAIL_NS: u64 = 65_000_000_000;

/// The same frames in fewer bytes. `None` for a segment that is not as an agent leaves it, or would not shrink by a quarter.
///
/// Its first frame stays first, since that names it to an analyzer. Of each description one copy stays where it was and one
/// goes to the end, where the same damage cannot reach both.
pub fn compact(segment: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let Ok(frames) = frame::frames(segment).collect::<Result<Vec<_>, _>>() else { return Ok(None) };
    let is_description = |frame: &Frame| frame.header.holds(Record::DESCRIPTION_KIND);
    // Whoever has read the segment in part goes on by sequence number.
    let order = frames.iter().filter(|frame| !is_description(frame)).map(|it| (it.header.stream, it.header.sequence));
    let is_plain = |frame: &Frame| {
        !frame.header.is_compacted() && frame_bytes(segment, frame).len() == HEADER_BYTES + frame.body.len()
    };
    if !order.is_sorted_by(|a, b| a.0 == b.0 && a.1 < b.1) || !frames.iter().all(is_plain) {
        return Ok(None);
    }
    let (mut allowance, mut unpacker) = (Allowance::default(), Unpacker::default());
    let mut records = |frame: &Frame| allowance.decode(frame).ok().filter(|it| it.unknown == 0).map(|it| it.known);
    let mut outlines = HashMap::new();
    for frame in frames.iter().filter(|frame| is_description(frame)) {
        if let Entry::Vacant(entry) = outlines.entry(frame.header.description_hash) {
            let Some([Record::Description(it)]) = &records(frame).and_then(|it| <[_; 1]>::try_from(it).ok()) else {
                return Ok(None);
            };
            entry.insert((Outline::of(it), it.column_count()));
        }
    }
    let tail_ns = frames.last().map_or(0, |last| last.header.end_ns.saturating_sub(TAIL_NS));
    let mut output = Output { segment, bytes: Vec::new(), run: None, waiting: Vec::new(), tail_ns };
    let (mut copies, mut second_copies) = (HashMap::new(), Vec::new());
    for frame in frames {
        let (outline, columns) = outlines.get(&frame.header.description_hash).map_or((&[][..], 0), |it| (&it.0, it.1));
        if is_description(&frame) {
            match copies.entry(frame.header.description_hash).and_modify(|count| *count += 1).or_insert(1) {
                1 => output.copy(&frame)?,
                2 => second_copies.push(frame),
                _ => {}
            }
            continue;
        }
        let is_block = frame.header.kinds == 1 << Record::SWEEPS_KIND;
        let sweeps = match is_block.then(|| records(&frame)).flatten().filter(|records| is_thin(records)).as_deref() {
            Some([Record::Sweeps(block)]) => unpacker.unpack(block).unwrap_or_default(),
            _ => Vec::new(),
        };
        let is_described = sweeps.iter().all(|sweep| sweep.readings.end_column() <= columns);
        match (Candidate { frame, outline, sweeps }) {
            _ if frame.offset == 0 => output.copy(&frame)?,
            block if is_described && block.can_be_coded() => output.add_block(block)?,
            other if frame.body.len() <= MAX_KEPT_BYTES => {
                output.waiting.push(Candidate { sweeps: Vec::new(), ..other })
            }
            _ => output.copy(&frame)?,
        }
    }
    output.close_run()?;
    second_copies.iter().try_for_each(|frame| output.copy(frame))?;
    Ok(Some(output.bytes).filter(|bytes| bytes.len() <= segment.len() / 4 * 3))
}

struct Output<'a> {
    segment: &'a [u8],
    bytes: Vec<u8>,
    /// With the frames that it has taken.
    run: Option<(Run, Vec<&'a [u8]>)>,
    /// They join the run only if a block follows, so that a compacted frame ends when its last sweep does.
    waiting: Vec<Candidate<'a>>,
    tail_ns: u64,
}

impl<'a> Output<'a> {
    fn copy(&mut self, frame: &Frame<'a>) -> io::Result<()> {
        self.close_run()?;
        self.bytes.extend(frame_bytes(self.segment, frame));
        Ok(())
    }

    fn add_block(&mut self, block: Candidate<'a>) -> io::Result<()> {
        let is_in_tail = block.frame.header.start_ns >= self.tail_ns;
        let is_too_long = |run: &Run| is_in_tail && run.start_ns() < self.tail_ns.saturating_sub(TAIL_NS);
        self.waiting.push(block);
        if !self.run.as_ref().is_some_and(|(run, _)| run.has_room(&self.waiting) && !is_too_long(run)) {
            let block = Vec::from_iter(self.waiting.pop());
            self.close_run()?;
            let run = Some(Run::starting_at(&block[0].frame.header)).filter(|run| run.has_room(&block));
            (self.run, self.waiting) = (run.map(|run| (run, Vec::new())), block);
        }
        let Some((run, taken)) = &mut self.run else { return self.close_run() };
        for candidate in self.waiting.drain(..) {
            run.push(&candidate)?;
            taken.push(frame_bytes(self.segment, &candidate.frame));
        }
        Ok(())
    }

    fn close_run(&mut self) -> io::Result<()> {
        if let Some((run, taken)) = self.run.take() {
            let compacted = run.finish()?.filter(|bytes| bytes.len() < taken.iter().map(|frame| frame.len()).sum());
            self.bytes.extend(compacted.unwrap_or_else(|| taken.concat()));
        }
        self.bytes.extend(self.waiting.drain(..).flat_map(|it| frame_bytes(self.segment, &it.frame)));
        Ok(())
    }
}
