//! Device memory. No reference or slice is ever formed over it: every access is one aligned, volatile 32-bit word.
#![allow(unsafe_code)]

mod sigbus;

use std::fs::File;
use std::io;

use memmap2::{MmapOptions, MmapRaw};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    #[error("offset {0:#x} is outside the mapping")]
    OutOfBounds(usize),
    #[error("offset {0:#x} is not a multiple of 4")]
    Misaligned(usize),
    #[error("offset {0:#x} is mapped read-only")]
    ReadOnly(usize),
    /// A reset, a removal or a shorter file took the pages away.
    #[error("the mapping was revoked")]
    Revoked,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    ReadWrite,
}

/// Registers that follow each other in the device, and among the words that they are read into.
pub struct Run {
    pub offset: u32,
    pub place: u32,
    pub count: u32,
    /// The bits to keep of each.
    pub mask: u32,
}

pub struct Mapping {
    map: MmapRaw,
    access: Access,
    revoked: bool,
}

impl Mapping {
    pub fn new(file: &File, offset: u64, length: usize, access: Access) -> io::Result<Self> {
        sigbus::install()?;
        let mut options = MmapOptions::new();
        options.offset(offset).len(length);
        let map = if access == Access::Read { options.map_raw_read_only(file) } else { options.map_raw(file) }?;
        Ok(Self { map, access, revoked: false })
    }

    pub fn load(&mut self, offset: usize) -> Result<u32, AccessError> {
        // SAFETY: `locate` gives an aligned pointer inside the mapping, and `guarded` survives its revocation.
        self.guarded(|map| locate(map, offset, 1).map(|word| u32::from_le(unsafe { word.read_volatile() })))
    }

    /// Reads each run in turn, a word at a time. After an error, `words` mean nothing.
    pub fn load_runs(&mut self, runs: &[Run], words: &mut [u32]) -> Result<(), AccessError> {
        self.guarded(|map| {
            for run in runs {
                let first = locate(map, run.offset as usize, run.count as usize)?;
                for (index, word) in words[run.place as usize..][..run.count as usize].iter_mut().enumerate() {
                    // SAFETY: as in `load`, for all of the run.
                    *word = u32::from_le(unsafe { first.add(index).read_volatile() }) & run.mask;
                }
            }
            Ok(())
        })
    }

    pub fn store(&mut self, offset: usize, value: u32) -> Result<(), AccessError> {
        if self.access == Access::Read {
            return Err(AccessError::ReadOnly(offset));
        }
        // SAFETY: as in `load`, and the mapping is writable.
        self.guarded(|map| locate(map, offset, 1).map(|word| unsafe { word.write_volatile(value.to_le()) }))
    }

    fn guarded<T>(&mut self, access: impl FnOnce(&MmapRaw) -> Result<T, AccessError>) -> Result<T, AccessError> {
        let result = if self.revoked { None } else { sigbus::guard(&self.map, || access(&self.map)) };
        self.revoked = result.is_none();
        result.unwrap_or(Err(AccessError::Revoked))
    }
}

#[inline]
fn locate(map: &MmapRaw, offset: usize, words: usize) -> Result<*mut u32, AccessError> {
    if offset.checked_add(words.saturating_mul(4)).is_none_or(|end| end > map.len()) {
        return Err(AccessError::OutOfBounds(offset));
    }
    let word = map.as_mut_ptr().wrapping_add(offset).cast::<u32>();
    if word.is_aligned() { Ok(word) } else { Err(AccessError::Misaligned(offset)) }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn mapped(access: Access) -> (File, Mapping) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[1, 2, 3, 4, 5, 6, 7, 8]).unwrap();
        let mapping = Mapping::new(&file, 0, 8, access).unwrap();
        (file, mapping)
    }

    #[test]
    fn checks_each_access() {
        let (_file, mut mapping) = mapped(Access::Read);
        assert_eq!(mapping.load(4), Ok(0x0807_0605));
        assert_eq!(mapping.load(2), Err(AccessError::Misaligned(2)));
        assert_eq!(mapping.load(8), Err(AccessError::OutOfBounds(8)));
        assert_eq!(mapping.load(usize::MAX), Err(AccessError::OutOfBounds(usize::MAX)));
        assert_eq!(mapping.store(0, 1), Err(AccessError::ReadOnly(0)));
    }

    #[test]
    fn checks_all_of_a_run() {
        let (file, mut mapping) = mapped(Access::Read);
        let (run, mut words) = (|offset, count| [Run { offset, place: 1, count, mask: 0xFFFF }], [0; 3]);
        assert_eq!((mapping.load_runs(&run(0, 2), &mut words), words), (Ok(()), [0, 0x0201, 0x0605]));
        assert_eq!(mapping.load_runs(&run(4, 2), &mut words), Err(AccessError::OutOfBounds(4)));
        assert_eq!(mapping.load_runs(&run(2, 1), &mut words), Err(AccessError::Misaligned(2)));
        file.set_len(0).unwrap();
        assert_eq!(mapping.load_runs(&run(0, 2), &mut words), Err(AccessError::Revoked));
    }

    #[test]
    fn a_revoked_mapping_gives_errors_and_never_zeros() {
        let (file, mut mapping) = mapped(Access::ReadWrite);
        file.set_len(0).unwrap();
        assert_eq!(mapping.store(0, 1), Err(AccessError::Revoked));
        assert_eq!(mapping.load(0), Err(AccessError::Revoked));
        assert_eq!(mapped(Access::Read).1.load(0), Ok(0x0403_0201));
    }
}
