//! Records to frames.

use std::io;

use zstd::zstd_safe::{CParameter, ParamSwitch};

use crate::description::Description;
use crate::frame::{Frame, Header, MAX_RAW_BYTES, NO_DEVICE, StreamId};
use crate::record::{Record, is_thin};

const ZSTD_LEVEL: i32 = 1;
/// The table of matches then stays in the first cache, and a larger one finds next to nothing more in a block.
const ZSTD_HASH_BITS: u32 = 12;
/// The planes of a long block are noise or long runs, so a search for matches at every 24th byte misses little.
const LONG_BLOCK_SEARCH_STEP: u32 = 24;
/// Buffers up to this size serve the next frame too.
const MAX_KEPT_BYTES: usize = 2 << 20;

/// Which device a frame is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub device: u32,
    pub description_hash: u64,
}

impl Origin {
    pub const HOST: Self = Self { device: NO_DEVICE, description_hash: 0 };

    pub fn of(device: u32, description: &Description) -> io::Result<Self> {
        let bytes = postcard::to_stdvec(description).map_err(io::Error::other)?;
        Ok(Self { device, description_hash: xxhash_rust::xxh64::xxh64(&bytes, 0) })
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub monotonic_ns: u64,
    /// Since 1970; 0 when unknown.
    pub wall_ns: u64,
}

pub struct EncodedFrame {
    pub header: Header,
    pub bytes: Vec<u8>,
    /// Whether compaction would make it much smaller.
    pub is_thin: bool,
}

impl EncodedFrame {
    /// Fills in what the header says of the body.
    fn of(header: Header, raw_bytes: usize, body: &[u8]) -> Self {
        let (body_bytes, raw_bytes, body_crc) = (body.len() as u32, raw_bytes as u32, crc32fast::hash(body));
        let header = Header { body_bytes, raw_bytes, body_crc, ..header };
        Self { header, bytes: [&header.encode()[..], body].concat(), is_thin: false }
    }

    /// A frame of encoded records that takes the place of another, and so keeps its header.
    pub(crate) fn replacing(header: Header, raw: &[u8]) -> io::Result<Self> {
        Ok(Self::of(header, raw.len(), &zstd::bulk::compress(raw, ZSTD_LEVEL)?))
    }

    pub(crate) fn copy_of(frame: &Frame) -> Self {
        Self::of(frame.header, frame.header.raw_bytes as usize, frame.body)
    }
}

/// Numbers the frames of one stream.
pub struct FrameWriter {
    stream: StreamId,
    next_sequence: u64,
    compressor: zstd::bulk::Compressor<'static>,
    /// Room for a frame's records, before and after compression.
    raw: Vec<u8>,
    body: Vec<u8>,
}

impl FrameWriter {
    pub fn new(stream: StreamId) -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        compressor.set_parameter(CParameter::HashLog(ZSTD_HASH_BITS))?;
        compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self { stream, next_sequence: 0, compressor, raw: Vec::new(), body: Vec::new() })
    }

    pub fn encode(&mut self, origin: Origin, now: Moment, records: &[Record]) -> io::Result<EncodedFrame> {
        let (mut raw, mut body) = (std::mem::take(&mut self.raw), std::mem::take(&mut self.body));
        for record in records {
            record.encode(&mut raw).map_err(io::Error::other)?;
        }
        if raw.len() > MAX_RAW_BYTES {
            return Err(io::Error::other(format!("{} bytes of records do not fit in one frame", raw.len())));
        }
        let is_long_block = matches!(records, [Record::Sweeps(_)]) && !is_thin(records);
        let search_step = if is_long_block { LONG_BLOCK_SEARCH_STEP } else { 0 };
        self.compressor.set_parameter(CParameter::TargetLength(search_step))?;
        body.reserve(zstd::zstd_safe::compress_bound(raw.len()));
        self.compressor.compress_to_buffer(&raw, &mut body)?;
        let (start_ns, end_ns) = records
            .iter()
            .filter_map(Record::time_range)
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or((now.monotonic_ns, now.monotonic_ns));
        let age_ns = now.monotonic_ns.wrapping_sub(start_ns);
        let header = Header {
            kinds: records.iter().fold(0, |kinds, record| kinds | 1 << record.kind()),
            device: origin.device,
            stream: self.stream,
            sequence: self.next_sequence,
            description_hash: origin.description_hash,
            start_ns,
            end_ns,
            wall_ns: if now.wall_ns == 0 { 0 } else { now.wall_ns.wrapping_sub(age_ns) },
            ..Header::default()
        };
        self.next_sequence += 1;
        let frame = EncodedFrame { is_thin: is_thin(records), ..EncodedFrame::of(header, raw.len(), &body) };
        if raw.capacity() <= MAX_KEPT_BYTES {
            raw.clear();
            body.clear();
            (self.raw, self.body) = (raw, body);
        }
        Ok(frame)
    }

    /// Two frames of the same description, so that one damaged copy loses nothing.
    pub fn describe(&mut self, origin: Origin, now: Moment, description: &Description) -> io::Result<Vec<u8>> {
        let records = [Record::Description(description.clone())];
        Ok([self.encode(origin, now, &records)?.bytes, self.encode(origin, now, &records)?.bytes].concat())
    }
}
