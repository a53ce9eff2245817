//! Code as people have it: an ELF file, a listing, or raw bytes.

mod amd_listing;
mod amd_notes;
mod listing;
pub(crate) mod parts;

use std::collections::HashMap;

use object::{FileFlags, Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::paste::plain_text;

const MAX_SECTIONS: usize = 1 << 14;
/// Each finding repeats its function's name.
const MAX_NAME_CHARACTERS: usize = 4096;
/// Names may share their ends, and two symbol tables may share the names.
const MAX_REUSE: usize = 16;
/// Where each has its mark, the mark, and its name. Raw code has no mark, so any of these would pass for it.
const CONTAINERS: [(usize, &[u8], &str); 9] = [
    (0, b"\x1f\x8b\x08", "a gzip file"),
    (0, b"\x28\xb5\x2f\xfd", "a zstd file"),
    (0, b"\xfd7zXZ\0", "an xz file"),
    (4, b"1AY&SY", "a bzip2 file"),
    (0, b"\x04\x22\x4d\x18", "an LZ4 file"),
    (0, b"PK\x03\x04", "a zip file"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z file"),
    (257, b"ustar", "a tar file"),
    (0, b"!<arch>\n", "a static library"),
];
/// A few words of raw code may all be printable by chance.
const MAX_PRINTABLE_CODE_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum CodeFileError {
    #[error("the file is empty")]
    Empty,
    #[error("the ELF file is cut off or damaged: {0}")]
    Elf(#[from] object::Error),
    #[error("the ELF file has no code section")]
    NoCode,
    #[error("this is text, but no line starts with an address and an instruction word, as in `6160: 0286a783`")]
    NoListingLines,
    #[error("this is {0}; unpack it first")]
    Packed(&'static str),
    #[error("this is LLVM bitcode or a Stallscope recording, and not machine code")]
    NotCode,
    #[error("the code is in more than {MAX_SECTIONS} separate pieces")]
    TooManySections,
    #[error("the ELF file is damaged: its sections or names overlap, and hold far more than the file does")]
    Overlaps,
}

/// Contiguous code. In a relocatable ELF the address is 0, so a PC is a section offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Section {
    pub name: String,
    pub address: u64,
    pub bytes: Vec<u8>,
    /// Function names by address, in address order.
    pub symbols: Vec<(u64, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElfHeader {
    pub architecture: object::Architecture,
    pub flags: u32,
    pub entry: u64,
    pub stages: Stages,
    /// Of an AMD GPU's file that says.
    pub is_wave64: Option<bool>,
}

/// What a compiler for an AMD GPU says that a file's functions are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stages {
    Compute,
    /// Some are graphics shaders.
    Mixed,
    /// As in assembly written by hand.
    Unstated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeFile {
    pub sections: Vec<Section>,
    pub elf: Option<ElfHeader>,
}

impl CodeFile {
    /// A listing may hold any.
    pub fn stages(&self) -> Stages {
        self.elf.map_or(Stages::Mixed, |elf| elf.stages)
    }

    /// Detects the form from the content.
    pub fn parse(bytes: &[u8]) -> Result<Self, CodeFileError> {
        if bytes.is_empty() {
            return Err(CodeFileError::Empty);
        }
        if bytes.starts_with(b"\x7fELF") {
            return parse_elf(bytes);
        }
        if let Some((.., name)) =
            CONTAINERS.iter().find(|(at, mark, _)| bytes.get(*at..).is_some_and(|it| it.starts_with(mark)))
        {
            return Err(CodeFileError::Packed(name));
        }
        if bytes.starts_with(b"BC\xc0\xde") || stallscope_protocol::frame::is_recording(bytes) {
            return Err(CodeFileError::NotCode);
        }
        let (text, is_unicode) = (plain_text(bytes), std::str::from_utf8(bytes).is_ok_and(|text| !text.contains('\0')));
        match amd_listing::parse(&text).unwrap_or_else(|| listing::parse(&text)) {
            sections if sections.len() > MAX_SECTIONS => Err(CodeFileError::TooManySections),
            sections if !sections.is_empty() => Ok(Self { sections, elf: None }),
            _ if is_printable(bytes) && (bytes.len() > MAX_PRINTABLE_CODE_BYTES || text.contains('\n')) => {
                Err(CodeFileError::NoListingLines)
            }
            _ if is_unicode && bytes.len() > MAX_PRINTABLE_CODE_BYTES => Err(CodeFileError::NoListingLines),
            _ => Ok(Self { sections: vec![Section { bytes: bytes.to_vec(), ..Section::default() }], elf: None }),
        }
    }
}

/// Text may have a stray byte or a few accents. In machine code, most bytes are of those kinds.
fn is_printable(bytes: &[u8]) -> bool {
    let count = |wanted: fn(&u8) -> bool| bytes.iter().filter(|byte| wanted(byte)).count();
    let (printable, zeros) = (
        count(|&byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace() || byte == 0x1b),
        count(|&byte| byte == 0),
    );
    // Half of UTF-16 is zeros.
    printable * 5 >= bytes.len() * 2 && printable * 10 >= (bytes.len() - zeros) * 9
}

fn parse_elf(bytes: &[u8]) -> Result<CodeFile, CodeFileError> {
    let file = object::File::parse(bytes)?;
    let code = || file.sections().filter(|section| section.kind() == SectionKind::Text && section.size() > 0);
    let all_symbols = || file.symbols().chain(file.dynamic_symbols());
    if code().count() > MAX_SECTIONS {
        return Err(CodeFileError::TooManySections);
    }
    let names = code().map(|section| section.name_bytes()).chain(all_symbols().map(|symbol| symbol.name_bytes()));
    let fits = |left: usize, part: &[u8]| left.checked_sub(part.len());
    code().flat_map(|section| section.data()).try_fold(bytes.len(), fits).ok_or(CodeFileError::Overlaps)?;
    names.flatten().try_fold(bytes.len().saturating_mul(MAX_REUSE), fits).ok_or(CodeFileError::Overlaps)?;

    let mut functions = HashMap::<_, Vec<_>>::new();
    for symbol in all_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
        let function = symbol.name().ok().map(|name| (symbol.address(), short_name(name)));
        functions.entry(symbol.section_index()).or_default().extend(function);
    }
    let mut sections = Vec::new();
    for section in code() {
        let mut symbols = functions.remove(&Some(section.index())).unwrap_or_default();
        symbols.sort();
        symbols.dedup();
        sections.push(Section {
            name: short_name(section.name().unwrap_or_default()),
            address: if file.kind() == ObjectKind::Relocatable { 0 } else { section.address() },
            bytes: section.data()?.to_vec(),
            symbols,
        });
    }
    if sections.is_empty() {
        return Err(CodeFileError::NoCode);
    }
    let flags = if let FileFlags::Elf { e_flags, .. } = file.flags() { e_flags } else { 0 };
    Ok(CodeFile {
        sections,
        elf: Some(ElfHeader {
            architecture: file.architecture(),
            flags,
            entry: file.entry(),
            stages: amd_notes::stages(&file),
            is_wave64: amd_notes::is_wave64(&file),
        }),
    })
}

pub(crate) fn short_name(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARACTERS).collect()
}

/// Extends the last section, or starts another after a gap.
pub(crate) fn append(sections: &mut Vec<Section>, address: u64, bytes: &[u8]) {
    match sections.last_mut() {
        Some(last) if last.address.checked_add(last.bytes.len() as u64) == Some(address) => last.bytes.extend(bytes),
        _ => sections.push(Section { address, bytes: bytes.to_vec(), ..Section::default() }),
    }
}
