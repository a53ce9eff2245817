//! Bounds on what frames may expand to, so that a small hostile file cannot take a large host's memory.
//!
//! Sweeps are handed on and dropped, so only each block is bounded. All else may be kept, so it is bounded in total.

use postcard::de_flavors::{Flavor, Slice};
use serde::Deserialize;
use zstd::bulk::Decompressor;

use super::{Record, RecordError, Records};
use crate::frame::{Fault, Frame, HEADER_BYTES, MAX_RAW_BYTES};

/// The most bytes of a frame that lie outside its strings: numbers, lengths and tags. Each item of a list has one.
const MAX_STRUCTURE_BYTES: usize = 4 << 20;
/// What one of those may become in memory.
const STRUCTURE_COST: usize = 24;
const FREE_BYTES: usize = 256 << 20;
/// The densest captures are of tiles that all hold the same code.
const MAX_EXPANSION: usize = 128;

/// How much more the frames that one reader is given may expand to.
pub(crate) struct Allowance {
    left: usize,
    /// Making one costs as much as a small frame does.
    decompressor: Decompressor<'static>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { left: FREE_BYTES, decompressor: Decompressor::default() }
    }
}

impl Allowance {
    pub fn decode(&mut self, frame: &Frame) -> Result<Records, Fault> {
        let size = frame.header.raw_bytes as usize;
        if size > MAX_RAW_BYTES {
            return Err(Fault::Content(format!("a frame claims {size} bytes, and the limit is {MAX_RAW_BYTES}")));
        }
        let before = self.left.saturating_add((HEADER_BYTES + frame.body.len()).saturating_mul(MAX_EXPANSION));
        self.left = before;
        self.left = before.checked_sub(size).ok_or_else(exhausted)?;
        let raw = self.decompressor.decompress(frame.body, size);
        let raw = raw.map_err(|error| Fault::Content(format!("zstd refuses a frame: {error}")))?;
        let granted = MAX_STRUCTURE_BYTES.min(self.left / STRUCTURE_COST);
        let mut meter = Meter(granted);
        let records = Record::decode_metered(&raw, &mut meter);
        self.left -= (granted - meter.0) * STRUCTURE_COST;
        match records {
            Ok(records) if matches!(records.known[..], [Record::Sweeps(_)]) && records.unknown == 0 => {
                self.left = before;
                Ok(records)
            }
            Err(_) if meter.0 == 0 && granted < MAX_STRUCTURE_BYTES => Err(exhausted()),
            Err(_) if meter.0 == 0 => Err(Fault::Content(format!(
                "a frame holds more than {MAX_STRUCTURE_BYTES} bytes of numbers and lengths"
            ))),
            records => records.map_err(|error| Fault::Content(error.to_string())),
        }
    }
}

fn exhausted() -> Fault {
    Fault::Content(format!(
        "the frames so far expand beyond the limit, which is {} MiB and {MAX_EXPANSION} times their size",
        FREE_BYTES >> 20
    ))
}

/// How many more bytes of structure may be read.
pub(super) struct Meter(usize);

impl Meter {
    pub fn full() -> Self {
        Self(MAX_STRUCTURE_BYTES)
    }

    /// Gives a value from the start of `bytes`, and the rest.
    pub fn take<'a, T: Deserialize<'a>>(&mut self, bytes: &'a [u8]) -> Result<(T, &'a [u8]), RecordError> {
        let mut input = postcard::Deserializer::from_flavor(Metered { input: Slice::new(bytes), left: self.0 });
        let value = T::deserialize(&mut input);
        let (rest, left) = input.finalize()?;
        self.0 = left;
        Ok((value?, rest))
    }
}

struct Metered<'a> {
    input: Slice<'a>,
    left: usize,
}

impl<'a> Flavor<'a> for Metered<'a> {
    type Remainder = (&'a [u8], usize);
    type Source = &'a [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        self.left = self.left.checked_sub(1).ok_or(postcard::Error::DeserializeUnexpectedEnd)?;
        self.input.pop()
    }

    fn size_hint(&self) -> Option<usize> {
        self.input.size_hint()
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        self.input.try_take_n(count)
    }

    fn finalize(self) -> postcard::Result<Self::Remainder> {
        Ok((self.input.finalize()?, self.left))
    }
}
