//! The two widths that the encoder works in. Nearly all registers fit the narrow one, which a CPU takes several of at once.

use std::ops::{BitOr, BitXor};

/// A value's bits, ordered as a signed number.
pub trait Word: Copy + Default + Ord + Into<i64> + BitOr<Output = Self> + BitXor<Output = Self> {
    fn of(value: u64) -> Self;

    fn value(self) -> u64;

    /// `self - base` modulo the width: a counter that wraps or steps back still gives a small number.
    fn minus(self, base: Self, bits: u8) -> Self;

    /// One byte of its distance from `least`.
    fn byte_above(self, least: Self, shift: u32) -> u8;
}

macro_rules! word {
    ($signed:ty, $unsigned:ty) => {
        impl Word for $signed {
            fn of(value: u64) -> Self {
                value as Self
            }

            fn value(self) -> u64 {
                (self as $unsigned).into()
            }

            fn minus(self, base: Self, bits: u8) -> Self {
                let spare = Self::BITS - u32::from(bits);
                self.wrapping_sub(base) << spare >> spare
            }

            fn byte_above(self, least: Self, shift: u32) -> u8 {
                (self.wrapping_sub(least) as $unsigned >> shift) as u8
            }
        }
    };
}

word!(i32, u32);
word!(i64, u64);
