//! The distinct values of a register, such as the PCs of a loop.
//!
//! Instances mostly run the same code, so each starts from the table of the one before. That saves building another,
//! and the repeated table compresses to nothing.

use super::column::put_varint;

/// An index is one byte, and 0 marks a free slot.
const MAX_ENTRIES: usize = 255;
const SLOT_BITS: u32 = 10;
const SLOTS: usize = 1 << SLOT_BITS;

pub struct Dictionary {
    entries: Vec<u64>,
    /// A hash table of indexes, plus one.
    slots: [u8; SLOTS],
    /// The slots that are not free.
    taken: Vec<u16>,
    /// The entries as a block holds them.
    parameters: Vec<u8>,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self { entries: Vec::new(), slots: [0; SLOTS], taken: Vec::new(), parameters: Vec::new() }
    }
}

impl Dictionary {
    /// Appends each value's index, and gives the table. `None`, with nothing appended, when too many values differ.
    pub fn index(&mut self, values: &[i64], indexes: &mut Vec<u8>) -> Option<&[u8]> {
        let (start, most) = (indexes.len(), MAX_ENTRIES.min(values.len() / 2));
        indexes.resize(start + values.len(), 0);
        let known = self.entries.len();
        // An instance that adds much runs other code, and would pay for entries that it does not use.
        if !self.look_up(values, &mut indexes[start..], most.min(known + known / 3)) {
            self.clear();
            if !self.look_up(values, &mut indexes[start..], most) {
                self.clear();
                indexes.truncate(start);
                return None;
            }
            self.rank(&mut indexes[start..]);
        } else if self.entries.len() == known {
            return Some(&self.parameters);
        }
        let least = self.entries.iter().copied().min()?;
        self.parameters.clear();
        let entries = self.entries.iter().map(|entry| entry - least);
        for parameter in [self.entries.len() as u64, least].into_iter().chain(entries) {
            put_varint(&mut self.parameters, parameter);
        }
        Some(&self.parameters)
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.taken.drain(..).for_each(|slot| self.slots[usize::from(slot)] = 0);
    }

    /// Adds the values that are new. False when that would make more than `most` entries.
    #[inline(never)] // Inside the encoder's loop, its variables would not stay in registers.
    fn look_up(&mut self, values: &[i64], indexes: &mut [u8], most: usize) -> bool {
        for (value, index) in values.iter().map(|&value| value as u64).zip(indexes) {
            let mut slot = (value.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOT_BITS)) as usize;
            *index = loop {
                let index = self.slots[slot].wrapping_sub(1);
                match self.entries.get(usize::from(index)) {
                    Some(&entry) if entry == value => break index,
                    Some(_) => slot = (slot + 1) % SLOTS,
                    None if self.entries.len() >= most => return false,
                    None => {
                        self.entries.push(value);
                        self.taken.push(slot as u16);
                        self.slots[slot] = self.entries.len() as u8;
                    }
                }
            };
        }
        true
    }

    /// Gives the commonest value index 0, so that the indexes of all columns are distributed alike.
    fn rank(&mut self, indexes: &mut [u8]) {
        let mut counted: Vec<(u32, u64, u8)> =
            self.entries.iter().zip(0..=u8::MAX).map(|(&entry, was)| (0, entry, was)).collect();
        indexes.iter().for_each(|&index| counted[usize::from(index)].0 += 1);
        counted.sort_unstable_by_key(|&(count, entry, _)| (std::cmp::Reverse(count), entry));
        let mut ranks = [0; MAX_ENTRIES + 1];
        for ((_, entry, was), rank) in counted.into_iter().zip(0..=u8::MAX) {
            (self.entries[usize::from(rank)], ranks[usize::from(was)]) = (entry, rank);
        }
        indexes.iter_mut().for_each(|index| *index = ranks[usize::from(*index)]);
        for &slot in &self.taken {
            self.slots[usize::from(slot)] = ranks[usize::from(self.slots[usize::from(slot)] - 1)] + 1;
        }
    }
}
