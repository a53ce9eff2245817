//! A large section is checked a part at a time, because a decoded instruction takes a hundred times its size.

use crate::amdgpu::Decoder;
use crate::code_file::Section;

pub(super) const MAX_PART_BYTES: usize = 1 << 20;
const LONGEST_INSTRUCTION_BYTES: usize = 32;

/// Each part, and whether it starts in the middle of a program. Parts end with a function wherever that can be done.
pub(super) fn parts<'a>(decoder: &'a Decoder, section: &'a Section) -> impl Iterator<Item = (Section, bool)> + 'a {
    let (mut start, mut is_midway) = (0, false);
    std::iter::from_fn(move || {
        let mut part = slice(section, start).filter(|part| !part.bytes.is_empty())?;
        let is_last = start + part.bytes.len() == section.bytes.len();
        let (length, is_clean) = if is_last { (part.bytes.len(), true) } else { cut(decoder, &part) };
        part.bytes.truncate(length);
        start += length;
        Some((part, std::mem::replace(&mut is_midway, !is_clean)))
    })
}

fn slice(section: &Section, start: usize) -> Option<Section> {
    let rest = section.bytes.get(start..)?;
    let (address, bytes) = (section.address.wrapping_add(start as u64), &rest[..rest.len().min(MAX_PART_BYTES)]);
    let symbols = section.symbols.iter().filter(|symbol| symbol.0.wrapping_sub(address) < bytes.len() as u64);
    Some(Section { name: section.name.clone(), address, bytes: bytes.to_vec(), symbols: symbols.cloned().collect() })
}

/// Where to end a part that more code follows, and whether a program ends there too.
fn cut(decoder: &Decoder, part: &Section) -> (usize, bool) {
    let offset = |address: u64| address.wrapping_sub(part.address) as usize;
    if let Some(last_function) = part.symbols.iter().map(|symbol| offset(symbol.0)).max().filter(|&at| at > 0) {
        return (last_function, true);
    }
    let (mut after_end, mut after_any) = (None, 0);
    decoder.disassemble(part, &mut |line| {
        let end = offset(line.pc) + line.size as usize;
        if end + LONGEST_INSTRUCTION_BYTES <= part.bytes.len() {
            after_any = end;
            after_end = line.text.starts_with("s_endpgm").then_some(end).or(after_end);
        }
    });
    after_end.map_or((after_any, false), |end| (end, true))
}
