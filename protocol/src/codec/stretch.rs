//! Consecutive sweeps that read the same columns.
//!
//! Their rows hold low halves, since moving them through the cache is most of the cost, so a change in a high half ends
//! a stretch.

use super::word::Word;
use crate::sweep::Readings;

const LINE_WORDS: usize = 16;

pub struct Stretch {
    /// Among the block's shapes.
    pub shape: usize,
    /// Where its first row begins in the block's `rows`, and how far apart they lie.
    start: usize,
    stride: usize,
    sweeps: usize,
    /// By position: the bits that have differed from the first row. Empty while there is no other.
    moved: Vec<u32>,
    high_halves: Vec<u32>,
}

impl Stretch {
    pub fn new(shape: usize, readings: &Readings, rows: &mut Vec<u32>) -> Self {
        let ((low_halves, high_halves), start) = (readings.halves(), rows.len());
        rows.extend_from_slice(low_halves);
        // With an odd number of cache lines between them, a column's values do not compete for one set of the cache.
        let stride = match low_halves.len() {
            short @ ..=LINE_WORDS => short,
            long => (long.div_ceil(LINE_WORDS) | 1) * LINE_WORDS,
        };
        Self { shape, start, stride, sweeps: 1, moved: Vec::new(), high_halves: high_halves.to_vec() }
    }

    /// The readings must have its shape. False, with nothing added, when a high half differs.
    pub fn extend(&mut self, readings: &Readings, rows: &mut Vec<u32>) -> bool {
        let (low_halves, high_halves) = readings.halves();
        if high_halves != self.high_halves {
            return false;
        }
        self.moved.resize(low_halves.len(), 0);
        for ((moved, first), low) in self.moved.iter_mut().zip(&rows[self.start..]).zip(low_halves) {
            *moved |= first ^ low;
        }
        rows.resize(self.start + self.sweeps * self.stride, 0);
        rows.extend_from_slice(low_halves);
        self.sweeps += 1;
        true
    }

    /// In its place in a value.
    pub fn high_half(&self, position: usize) -> u64 {
        u64::from(self.high_halves.get(position).copied().unwrap_or(0)) << 32
    }

    /// The value of a reading that has not moved.
    pub fn constant(&self, position: usize, rows: &[u32]) -> Option<u64> {
        let is_still = self.moved.get(position).is_none_or(|&moved| moved == 0);
        is_still.then(|| self.high_half(position) | u64::from(rows[self.start + position]))
    }

    /// Appends a reading's value in each sweep.
    pub fn series<W: Word>(&self, position: usize, rows: &[u32], out: &mut Vec<W>) {
        let (high_half, rows, stride) = (self.high_half(position), &rows[self.start + position..], self.stride);
        out.extend((0..self.sweeps).map(move |sweep| W::of(high_half | u64::from(rows[sweep * stride]))));
    }
}
