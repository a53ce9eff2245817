//! The next whole frames of a file that may still be growing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use stallscope_protocol::compaction::members;
use stallscope_protocol::frame::{self, Fault, Frame, HEADER_BYTES, Header};
use stallscope_protocol::record::Record;
use stallscope_protocol::uplink::{MAX_BATCH_RAW_BYTES, MAX_BODY_BYTES, frame_bytes};
use stallscope_protocol::user_data;

/// An incident waits behind one chunk of history at most.
const CHUNK_BYTES: usize = 256 << 10;

/// How far a file has been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    /// The offset and the sequence number of the last frame before it.
    last: Option<(u64, u64)>,
    /// A checksum of the host name that it was sent under.
    host: Option<u32>,
    /// The highest sequence number that was sent, descriptions aside. Unlike the offset, it outlasts compaction.
    newest: Option<u64>,
}

impl Position {
    /// The analyzer keeps each name's files apart, and a file without its start cannot be read.
    pub fn for_host(self, name: &str) -> Self {
        let host = Some(crc32fast::hash(name.as_bytes()));
        Self { host, ..if self.host.is_none() || self.host == host { self } else { Self::default() } }
    }

    /// Where to go on if the file is no longer what was sent: it was compacted, or a write that failed was taken back.
    pub fn in_file(self, file: &File, length: u64) -> Self {
        let is_there = |(offset, sequence)| header_at(file, offset).is_some_and(|header| header.sequence == sequence);
        if self.offset <= length && self.last.is_none_or(is_there) {
            return self;
        }
        Self { offset: if self.covers_compacted(file, length) { length } else { 0 }, last: None, ..self }
    }

    fn covers_compacted(self, file: &File, length: u64) -> bool {
        let (mut offset, mut is_compacted) = (0, false);
        while let Some(header) = header_at(file, offset) {
            if Some(header.sequence) > self.newest && !header.holds(Record::DESCRIPTION_KIND) {
                return false;
            }
            is_compacted |= header.is_compacted();
            offset += (HEADER_BYTES + header.body_bytes as usize) as u64;
        }
        is_compacted && offset == length
    }
}

pub struct Chunk {
    pub frames: Vec<u8>,
    pub next: Position,
    /// Nothing more can be sent until the file grows.
    pub is_last: bool,
}

impl Chunk {
    fn add(&mut self, header: &Header, bytes: &[u8]) {
        self.frames.extend_from_slice(bytes);
        if !header.holds(Record::DESCRIPTION_KIND) {
            self.next.newest = self.next.newest.max(Some(header.sequence));
        }
    }

    /// Adds the members that have not been sent, each as the frame that it was. False if some must wait for the next chunk.
    fn add_members(&mut self, compacted: Frame, with_user_data: bool) -> io::Result<bool> {
        let sent = self.next.newest;
        let is_new = move |header: &Header| Some(header.sequence) > sent;
        let mut raw_bytes = 0;
        for member in is_new(&compacted.header).then_some(Ok(compacted)).into_iter().flat_map(members) {
            match member {
                Ok(member) if !is_new(&member.header) => {}
                Ok(_) if self.frames.len() >= CHUNK_BYTES || raw_bytes > MAX_BATCH_RAW_BYTES / 4 => return Ok(false),
                Ok(member) => {
                    let frame = member.encode(with_user_data)?;
                    raw_bytes += u64::from(frame.header.raw_bytes);
                    self.add(&frame.header, &frame.bytes);
                }
                Err(damage) => log::warn!("up to five minutes of history cannot be sent: {}", damage.fault),
            }
        }
        Ok(true)
    }
}

pub fn read(file: &File, length: u64, from: Position, with_user_data: bool) -> io::Result<Chunk> {
    let from = from.in_file(file, length);
    let first = header_at(file, from.offset).map_or(0, |header| HEADER_BYTES + header.body_bytes as usize);
    let wanted = first.clamp(CHUNK_BYTES, MAX_BODY_BYTES) as u64;
    let mut buffer = vec![0; wanted.min(length - from.offset) as usize];
    file.read_exact_at(&mut buffer, from.offset)?;
    let reaches_end = from.offset + buffer.len() as u64 == length;

    let (mut chunk, mut raw_bytes) = (Chunk { frames: Vec::new(), next: from, is_last: reaches_end }, 0);
    for item in frame::frames(&buffer) {
        match item {
            Ok(frame) => {
                raw_bytes += u64::from(frame.header.raw_bytes);
                if raw_bytes > MAX_BATCH_RAW_BYTES / 2 && !chunk.frames.is_empty() {
                    return Ok(Chunk { is_last: false, ..chunk });
                }
                let (bytes, start) = (frame_bytes(&buffer, &frame), from.offset + frame.offset as u64);
                if !frame.header.is_compacted() {
                    let cleaned = if with_user_data { None } else { user_data::withhold(&frame)? };
                    chunk.add(&frame.header, cleaned.as_ref().map_or(bytes, |it| &it.bytes));
                } else if !chunk.frames.is_empty() || !chunk.add_members(frame, with_user_data)? {
                    return Ok(Chunk { is_last: false, ..chunk });
                }
                (chunk.next.offset, chunk.next.last) =
                    (start + bytes.len() as u64, Some((start, frame.header.sequence)));
            }
            // The rest of it may be on its way.
            Err(damage) if reaches_end && damage.fault == Fault::Cut => break,
            // The next chunk starts with it, and so has all of it.
            Err(damage) if !reaches_end && damage.offset > 0 => break,
            Err(damage) => {
                let may_hide_a_header = !reaches_end && damage.length == buffer.len();
                let skipped = damage.length - if may_hide_a_header { HEADER_BYTES } else { 0 };
                chunk.next.offset = from.offset + (damage.offset + skipped) as u64;
                if may_hide_a_header {
                    break;
                }
            }
        }
    }
    Ok(chunk)
}

/// The first header that is sound.
pub fn first_header(file: &File, length: u64) -> Option<Header> {
    header_at(file, 0).or_else(|| {
        let mut buffer = vec![0; length.min(MAX_BODY_BYTES as u64) as usize];
        file.read_exact_at(&mut buffer, 0).ok()?;
        header_in(&buffer)
    })
}

fn header_at(file: &File, offset: u64) -> Option<Header> {
    let mut bytes = [0; HEADER_BYTES];
    file.read_exact_at(&mut bytes, offset).ok()?;
    header_in(&bytes)
}

fn header_in(bytes: &[u8]) -> Option<Header> {
    frame::frames(bytes).find_map(|item| item.map_or_else(|damage| damage.header, |frame| Some(frame.header)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use stallscope_protocol::frame::StreamId;
    use stallscope_protocol::record::Code;
    use stallscope_protocol::writer::{FrameWriter, Moment, Origin};

    use super::*;

    /// Frames that do not compress, of about these sizes.
    fn frames(sizes: &[usize]) -> Vec<Vec<u8>> {
        let mut writer = FrameWriter::new(StreamId([7; 16])).unwrap();
        let frame = |&size: &usize| {
            let mut bytes = vec![0; size];
            getrandom::fill(&mut bytes).unwrap();
            let records = [Record::Code(Code { bytes, ..Code::default() })];
            writer.encode(Origin::HOST, Moment::default(), &records).unwrap().bytes
        };
        sizes.iter().map(frame).collect()
    }

    fn drain(contents: &[u8], mut from: Position) -> (Vec<u8>, Position) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(contents).unwrap();
        let mut sent = Vec::new();
        loop {
            let chunk = read(&file, contents.len() as u64, from, false).unwrap();
            sent.extend(chunk.frames);
            if chunk.is_last {
                return (sent, chunk.next);
            }
            assert!(chunk.next.offset > from.offset, "no progress at {from:?}");
            from = chunk.next;
        }
    }

    #[test]
    fn frames_of_any_size_are_sent_whole_and_a_half_written_one_waits() {
        let frames = frames(&[10, CHUNK_BYTES - 300, 500, CHUNK_BYTES * 3, 10, 4000]);
        let all = frames.concat();
        for missing in [1, 3000, frames[5].len() - 20] {
            let (sent, position) = drain(&all[..all.len() - missing], Position::default());
            assert!(sent == frames[..5].concat());
            assert!(drain(&all, position).0 == frames[5]);
        }
    }

    #[test]
    fn damage_of_any_length_costs_only_itself() {
        let frames = frames(&[100, 100]);
        for junk in (CHUNK_BYTES - 120..CHUNK_BYTES + 20).step_by(7).chain([1, CHUNK_BYTES * 3]) {
            let file = [&frames[0][..], &vec![0x55; junk], &frames[1]].concat();
            assert!(drain(&file, Position::default()).0 == frames.concat(), "{junk} bytes of junk");
        }
    }

    #[test]
    fn a_file_whose_end_was_taken_back_is_sent_again() {
        let frames = frames(&[100, 100, 900]);
        let (_, position) = drain(&frames[..2].concat(), Position::default());
        let rewritten = [&frames[0][..], &frames[2]].concat();
        assert!(drain(&rewritten, position).0 == rewritten);
    }
}
