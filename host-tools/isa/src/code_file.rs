//! Code as people have it: an ELF file, a listing, or raw bytes.

use std::collections::HashMap;

use object::{FileFlags, Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::amdgpu::listing;

const MAX_SECTIONS: usize = 1 << 14;
/// Each finding repeats its function's name.
const MAX_NAME_CHARACTERS: usize = 4096;
/// Names may share their ends, and two symbol tables may share the names.
const MAX_REUSE: usize = 16;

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeFile {
    pub sections: Vec<Section>,
    pub elf: Option<ElfHeader>,
}

impl CodeFile {
    /// Detects the form from the content.
    pub fn parse(bytes: &[u8]) -> Result<Self, CodeFileError> {
        if bytes.is_empty() {
            return Err(CodeFileError::Empty);
        }
        if bytes.starts_with(b"\x7fELF") {
            return parse_elf(bytes);
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let is_text = !text.chars().any(|c| c.is_control() && !c.is_whitespace() && c != '\x1b');
        match is_text.then(|| listing::parse(&text).unwrap_or_else(|| parse_listing(&text))) {
            Some(sections) if sections.len() > MAX_SECTIONS => Err(CodeFileError::TooManySections),
            Some(sections) if !sections.is_empty() => Ok(Self { sections, elf: None }),
            Some(_) if !malformed && text.contains('\n') => Err(CodeFileError::NoListingLines),
            _ => Ok(Self { sections: vec![Section { bytes: bytes.to_vec(), ..Section::default() }], elf: None }),
        }
    }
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
    Ok(CodeFile { sections, elf: Some(ElfHeader { architecture: file.architecture(), flags, entry: file.entry() }) })
}

pub(crate) fn short_name(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARACTERS).collect()
}

fn parse_listing(text: &str) -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    for (address, bytes) in text.split(['\n', '\r']).filter_map(parse_listing_line) {
        append(&mut sections, address, &bytes);
    }
    sections
}

/// Extends the last section, or starts another after a gap.
pub(crate) fn append(sections: &mut Vec<Section>, address: u64, bytes: &[u8]) {
    match sections.last_mut() {
        Some(last) if last.address.checked_add(last.bytes.len() as u64) == Some(address) => last.bytes.extend(bytes),
        _ => sections.push(Section { address, bytes: bytes.to_vec(), ..Section::default() }),
    }
}

/// An address, then 32-bit words or single bytes in memory order.
pub(crate) fn parse_listing_line(line: &str) -> Option<(u64, Vec<u8>)> {
    let mut tokens = line
        .split(|c: char| c.is_whitespace() || matches!(c, ':' | ',' | ';' | '"'))
        .filter(|token| !token.is_empty())
        .map(|token| token.strip_prefix("0x").or(token.strip_prefix("0X")).unwrap_or(token))
        .take_while(|token| token.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .peekable();
    let address = u64::from_str_radix(tokens.next()?, 16).ok()?;
    let digits = tokens.peek()?.len();
    let values = tokens.take_while(|token| token.len() == digits).filter_map(|t| u32::from_str_radix(t, 16).ok());
    let bytes: Vec<u8> = match digits {
        8 => values.flat_map(u32::to_le_bytes).collect(),
        2 => values.map(|byte| byte as u8).collect(),
        _ => return None,
    };
    (bytes.len() >= 4).then_some((address, bytes))
}
