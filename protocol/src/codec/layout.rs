//! Where each column's entries lie when they are laid out column after column.

use std::ops::Range;

use super::Shape;

pub const GROUP: usize = u64::BITS as usize;

/// Each group that some of the columns fall in, with a bit for each of them.
pub fn group_bits(columns: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (columns.start / GROUP..columns.end.div_ceil(GROUP)).map(move |group| {
        let before = columns.start.saturating_sub(group * GROUP);
        let after = ((group + 1) * GROUP).saturating_sub(columns.end);
        (group, u64::MAX << before & u64::MAX >> after)
    })
}

/// A card has fifty columns for each that a glance reads, so only those with an entry get a place.
pub struct Transposed {
    /// By place, in rising order.
    columns: Vec<u32>,
    /// The entries of place `n` are at `starts[n]..starts[n + 1]`.
    pub starts: Vec<u32>,
    /// For each group of columns: a bit for each that has a place, and how many places come before.
    groups: Vec<(u64, u32)>,
}

impl Transposed {
    /// Each of `used` is a shape, and gives one entry to each of its valid columns.
    pub fn new(used: impl Iterator<Item = usize>, shapes: &[Shape]) -> Self {
        let mut uses = vec![0u32; shapes.len()];
        used.for_each(|shape| uses[shape] += 1);
        let used = || shapes.iter().zip(&uses).filter(|(_, uses)| **uses > 0);
        let end = used().filter_map(|(shape, _)| shape.valid_columns().last()).map(|columns| columns.end).max();
        let mut groups = vec![(0u64, 0); end.unwrap_or(0).div_ceil(GROUP)];
        for columns in used().flat_map(|(shape, _)| shape.valid_columns()) {
            group_bits(columns).for_each(|(group, bits)| groups[group].0 |= bits);
        }
        let mut columns = Vec::new();
        for ((bits, before), first) in groups.iter_mut().zip((0..).step_by(GROUP)) {
            *before = columns.len() as u32;
            let left = std::iter::successors(Some(*bits), |left| Some(left & left.wrapping_sub(1)));
            columns.extend(left.take_while(|&left| left != 0).map(|left| first + left.trailing_zeros()));
        }
        let mut layout = Self { starts: vec![0; columns.len() + 1], columns, groups };
        for (shape, uses) in used() {
            for columns in shape.valid_columns() {
                let places = layout.places(columns);
                layout.starts[places].iter_mut().for_each(|count| *count += uses);
            }
        }
        layout.starts.iter_mut().fold(0, |total, start| total + std::mem::replace(start, total));
        layout
    }

    fn place(&self, column: usize) -> Option<usize> {
        let (&(bits, before), bit) = (self.groups.get(column / GROUP)?, 1 << (column % GROUP));
        (bits & bit != 0).then(|| (before + (bits & (bit - 1)).count_ones()) as usize)
    }

    /// Of consecutive columns that all have one.
    pub fn places(&self, columns: Range<usize>) -> Range<usize> {
        self.place(columns.start).map_or(0..0, |first| first..first + columns.len())
    }

    fn entries(&self, place: usize) -> Range<usize> {
        self.starts[place] as usize..self.starts[place + 1] as usize
    }

    /// Each column that has entries, with them.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Range<usize>)> + '_ {
        self.columns.iter().enumerate().map(|(place, &column)| (column as usize, self.entries(place)))
    }

    pub fn entry_count(&self) -> usize {
        self.starts[self.columns.len()] as usize
    }
}
