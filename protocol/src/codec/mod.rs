//! Sweeps stored by column. No block needs another, and none needs the description to be unpacked.
//!
//! Each column becomes small residuals; their bytes are split into planes and laid beside those of like columns, which
//! is what lets zstd do the rest. The description only guides the choice of method, so any values survive exactly.

mod column;
mod dictionary;
mod encoder;
mod pack;
mod stretch;
#[cfg(test)]
mod tests;
mod unpack;

use serde::{Deserialize, Serialize};

pub use pack::Packer;

use crate::sweep::Depth;

/// The most readings in a block, failed ones included. It bounds what a hostile block can make a reader allocate.
pub const MAX_READINGS: usize = 1 << 21;
pub const MAX_SWEEPS: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackedSweeps {
    timings: Vec<Timing>,
    shapes: Vec<Shape>,
    /// For each column with a valid reading, in column order: how it is stored.
    #[serde(with = "serde_bytes")]
    methods: Vec<u8>,
    /// Varints: what each method needs.
    #[serde(with = "serde_bytes")]
    parameters: Vec<u8>,
    #[serde(with = "serde_bytes")]
    planes: Vec<u8>,
}

/// The steps are from the sweep before, or from 0, and wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Timing {
    number_step: u64,
    start_step: u64,
    width_ns: u64,
    shape: u32,
}

/// Which columns a sweep read. Most sweeps of a block share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Shape {
    depth: Depth,
    runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    /// Columns not read since the run before.
    skip: u32,
    count: u32,
    valid: bool,
}

impl Shape {
    /// Each run with its first column.
    fn spans(&self) -> impl Iterator<Item = (usize, Run)> + '_ {
        self.runs.iter().scan(0usize, |end, &run| {
            let first = end.saturating_add(run.skip as usize);
            *end = first.saturating_add(run.count as usize);
            Some((first, run))
        })
    }

    fn valid_columns(&self) -> impl Iterator<Item = usize> + '_ {
        self.spans().filter(|(_, run)| run.valid).flat_map(|(first, run)| first..first + run.count as usize)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("it exceeds {MAX_SWEEPS} sweeps or {MAX_READINGS} readings")]
    TooLarge,
    #[error("its columns are out of order or out of range")]
    Columns,
    #[error("it ends early")]
    Short,
    #[error("a column's method or its parameters are invalid")]
    Method,
}

impl PackedSweeps {
    pub fn sweep_count(&self) -> usize {
        self.timings.len()
    }

    pub(crate) fn time_range(&self) -> Option<(u64, u64)> {
        let last_start = self.timings.iter().fold(0u64, |time, timing| time.wrapping_add(timing.start_step));
        Some((self.timings.first()?.start_step, last_start.saturating_add(self.timings.last()?.width_ns)))
    }
}

/// Where each column's entries lie when they are laid out column after column.
struct Transposed {
    /// Those with an entry, in order. A card has fifty columns for each that a glance reads.
    columns: Vec<u32>,
    /// The columns before this one have none.
    first: usize,
    /// Column `first + n` is at `starts[n]..starts[n + 1]`.
    starts: Vec<u32>,
}

impl Transposed {
    /// Each of `used` is a shape, and gives one entry to each of its valid columns.
    fn new(used: impl Iterator<Item = usize>, shapes: &[Shape]) -> Self {
        let mut uses = vec![0u32; shapes.len()];
        used.for_each(|shape| uses[shape] += 1);
        let used = || shapes.iter().zip(&uses).filter(|(_, uses)| **uses > 0);
        let first = used().filter_map(|(shape, _)| shape.spans().next()).map(|(at, _)| at).min().unwrap_or(0);
        let ends = used().filter_map(|(shape, _)| shape.spans().last()).map(|(at, run)| at + run.count as usize);
        let mut starts = vec![0u32; ends.max().unwrap_or(0) - first + 1];
        for (shape, uses) in used() {
            shape.valid_columns().for_each(|column| starts[column - first] += uses);
        }
        let (mut columns, mut total) = (Vec::new(), 0);
        for (start, column) in starts.iter_mut().zip(first as u32..) {
            if *start > 0 {
                columns.push(column);
            }
            total += std::mem::replace(start, total);
        }
        Self { columns, first, starts }
    }

    fn range(&self, column: usize) -> std::ops::Range<usize> {
        column.checked_sub(self.first).map_or(0..0, |at| self.starts[at] as usize..self.starts[at + 1] as usize)
    }

    fn columns(&self) -> impl Iterator<Item = usize> + '_ {
        self.columns.iter().map(|&column| column as usize)
    }

    fn entry_count(&self) -> usize {
        self.starts[self.starts.len() - 1] as usize
    }
}
