//! The two dumps that remoteproc makes: ELF core files for no machine, with segments or, in a minidump, named sections.
//!
//! They hold memory and no registers. The headers are read here, as a library refuses a file that is cut off.

use std::sync::LazyLock;

use stallscope_isa::code_file::Section;
use stallscope_isa::hexagon::{self, Version};

use crate::wording::counted;

const ET_CORE: u64 = 4;
const EM_NONE: u64 = 0;
const EM_HEXAGON: u64 = 164;
/// `PT_LOAD`, and also `SHT_PROGBITS`.
const HOLDS_MEMORY: u64 = 1;
const MAX_NAME_BYTES: usize = 32;

/// The firmware's report of an exception, as it stays in memory. Its format string has no digits, so it cannot match.
static EXCEPTION: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)(?:[A-Za-z0-9_]{1,40}\.c:[0-9]{1,6}:)?EX:[ -~]{1,120}?:PC=(?:0x)?[0-9a-f]{8}";
    regex::bytes::Regex::new(pattern).unwrap_or_else(|error| panic!("{error}"))
});

/// Where a class of ELF keeps its fields. Addresses, offsets and sizes are `width` bytes wide.
struct Layout {
    width: usize,
    /// In a segment's header, and in a section's: the offset, the address and the size.
    segment: [usize; 3],
    section: [usize; 3],
}

const ELF32: Layout = Layout { width: 4, segment: [4, 8, 16], section: [16, 12, 20] };
const ELF64: Layout = Layout { width: 8, segment: [8, 16, 32], section: [24, 16, 32] };

fn integer(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..)?.get(..width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn up_to(bytes: &[u8], offset: u64, size: u64) -> &[u8] {
    let clamp = |at: u64| at.min(bytes.len() as u64) as usize;
    &bytes[clamp(offset)..clamp(offset.saturating_add(size))]
}

pub fn is_core(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
        && integer(bytes, 16, 2) == Some(ET_CORE)
        && matches!(integer(bytes, 18, 2), Some(EM_NONE | EM_HEXAGON))
}

pub struct Region<'a> {
    /// Empty for a segment.
    pub name: String,
    pub address: u64,
    pub size: u64,
    /// As many as the file holds.
    pub bytes: &'a [u8],
}

pub struct Core<'a> {
    file: &'a [u8],
    is_minidump: bool,
    boot_address: u64,
    pub regions: Vec<Region<'a>>,
    /// Headers that the file ends before.
    missing_headers: u64,
}

impl<'a> Core<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, String> {
        let Layout { width, segment, section } = if file.get(4) == Some(&2) { ELF64 } else { ELF32 };
        let word = |index: usize| integer(file, 24 + index * width, width);
        let half = |index: usize| integer(file, 30 + 3 * width + 2 * index, 2);
        let header = || Some(([word(0)?, word(1)?, word(2)?], [half(0)?, half(1)?, half(2)?, half(3)?, half(4)?]));
        let ([boot_address, segments_at, sections_at], [segment_size, segments, section_size, sections, names_index]) =
            header()
                .ok_or(format!("it is a DSP's core dump that ends after {} bytes, within its ELF header", file.len()))?;
        let is_minidump = segments == 0 && sections > 0;
        let (table, size, count, kind_at, fields) = match is_minidump {
            true => (sections_at, section_size, sections, 4, section),
            false => (segments_at, segment_size, segments, 0, segment),
        };
        let entry = |index: u64| {
            let entry = up_to(file, table.saturating_add(index * size), size);
            let [offset, address, size] = fields.map(|at| integer(entry, at, width));
            Some((integer(entry, 0, 4)?, integer(entry, kind_at, 4)?, offset?, address?, size?))
        };
        let names =
            entry(names_index).filter(|_| is_minidump).map_or(&[][..], |(_, _, at, _, size)| up_to(file, at, size));
        let entries: Vec<_> = (0..count).map_while(entry).collect();
        let region = |&(name, _, offset, address, size): &(u64, u64, u64, u64, u64)| {
            let name = up_to(names, name, MAX_NAME_BYTES as u64).split(|&byte| byte == 0).next().unwrap_or_default();
            Region { name: String::from_utf8_lossy(name).into_owned(), address, size, bytes: up_to(file, offset, size) }
        };
        let regions = entries.iter().filter(|entry| entry.1 == HOLDS_MEMORY).map(region).collect();
        Ok(Self { file, is_minidump, boot_address, regions, missing_headers: count - entries.len() as u64 })
    }

    pub fn summary(&self) -> String {
        let (what, part) = if self.is_minidump { ("minidump", "region") } else { ("full dump", "segment") };
        let parts = counted(self.regions.len(), part);
        let bytes = self.regions.iter().fold(0u64, |total, region| total.saturating_add(region.size));
        format!("a {what} of {parts} and {bytes} bytes, with boot address {:#x}", self.boot_address)
    }

    /// What a file that is cut off lacks.
    pub fn shortfall(&self) -> Option<String> {
        let (bytes, parts, missing) = (self.file.len(), self.regions.len(), self.missing_headers);
        let whole = self.regions.iter().filter(|region| region.bytes.len() as u64 >= region.size).count();
        let headers = if missing > 0 { format!(", and {missing} headers are missing") } else { String::new() };
        (whole < parts || missing > 0).then(|| {
            format!("the dump is cut off after {bytes} bytes: it holds {whole} of {parts} parts whole{headers}")
        })
    }

    /// The first report of an exception in its memory.
    pub fn exception(&self) -> Option<String> {
        EXCEPTION.find(self.file).map(|found| String::from_utf8_lossy(found.as_bytes()).into_owned())
    }

    /// The packet that starts at an address, read as the newest version.
    pub fn packet_at(&self, address: u64) -> Option<String> {
        let holder = |region: &Region<'a>| {
            Some(up_to(region.bytes, address.checked_sub(region.address)?, 16)).filter(|it| !it.is_empty())
        };
        let section = Section { address, bytes: self.regions.iter().find_map(holder)?.to_vec(), ..Section::default() };
        let (mut words, mut is_valid, mut has_ended) = (Vec::new(), true, false);
        hexagon::disassemble(*Version::ALL.last()?, &section, &mut |line| {
            if !has_ended {
                words.push(line.text.trim().to_owned());
                (is_valid, has_ended) = (is_valid && line.valid, line.text.contains('}'));
            }
        });
        (is_valid && section.bytes.iter().any(|&byte| byte != 0)).then(|| words.join("; "))
    }
}

impl Region<'_> {
    pub fn describe(&self) -> String {
        let name = if self.name.is_empty() { "segment" } else { &self.name };
        let remark = match self.bytes.len() as u64 {
            held if held < self.size => format!(", of which the file holds {held}"),
            1.. if self.bytes.iter().all(|&byte| byte == 0xff) => ", all 0xff: the kernel could not map it".to_owned(),
            _ => String::new(),
        };
        format!("{name} at {:#x}: {} bytes{remark}", self.address, self.size)
    }
}
