//! What an ELF file for an AMD GPU says about its functions. Each runtime has its own way to say it.

use object::read::elf::SectionHeader;
use object::{Object, ObjectSection, ObjectSymbol};
use rmpv::ValueRef;

use super::Stages;

const METADATA_NOTE: (&[u8], u32) = (b"AMDGPU", 32);
const MAX_METADATA_DEPTH: usize = 32;

pub(super) fn is_wave64(file: &object::File) -> Option<bool> {
    // Bit 10 of kernel_code_properties.
    const WAVE32: (u64, u8) = (57, 1 << 2);
    let by_descriptor = || {
        let descriptor = first_descriptor(file)?;
        let section = file.section_by_index(descriptor.section_index()?).ok()?;
        let byte = section.data_range(descriptor.address().checked_add(WAVE32.0)?, 1).ok()??;
        Some(byte.first()? & WAVE32.1 == 0)
    };
    // Graphics shaders have no kernel descriptor.
    by_descriptor().or_else(|| Some(find(&metadata(file)?, &[".wavefront_size"])?.as_u64()? == 64))
}

pub(super) fn stages(file: &object::File) -> Stages {
    /// `SPI_SHADER_PGM_RSRC1` of each graphics stage.
    const GRAPHICS_REGISTERS: [u32; 6] = [0xb028, 0xb128, 0xb228, 0xb328, 0xb428, 0xb528];
    let config = file.section_by_name(".AMDGPU.config").and_then(|section| section.data().ok());
    let is_graphics =
        |pair: &[u8; 8]| GRAPHICS_REGISTERS.iter().any(|register| pair.starts_with(&register.to_le_bytes()));
    let metadata = metadata(file);
    let has = |stages: &[&str]| metadata.as_ref().is_some_and(|metadata| find(metadata, stages).is_some());
    if config.is_some_and(|it| it.as_chunks().0.iter().any(is_graphics))
        || has(&[".ps", ".vs", ".gs", ".es", ".hs", ".ls"])
    {
        Stages::Mixed
    } else if config.is_some() || has(&[".cs"]) || first_descriptor(file).is_some() {
        Stages::Compute
    } else {
        Stages::Unstated
    }
}

fn first_descriptor<'a>(file: &'a object::File) -> Option<object::Symbol<'a, 'a>> {
    file.symbols().chain(file.dynamic_symbols()).find(|symbol| symbol.name().is_ok_and(|name| name.ends_with(".kd")))
}

fn metadata<'a>(file: &object::File<'a>) -> Option<ValueRef<'a>> {
    let object::File::Elf64(elf) = file else { return None };
    let mut notes = elf.section_by_name(".note")?.elf_section_header().notes(elf.endian(), elf.data()).ok()??;
    let mut all = std::iter::from_fn(|| notes.next().ok()?);
    let note = all.find(|note| (note.name(), note.n_type(elf.endian())) == METADATA_NOTE)?;
    rmpv::decode::read_value_ref_with_max_depth(&mut note.desc(), MAX_METADATA_DEPTH).ok()
}

/// The first value under any of these keys, at any depth.
fn find<'a>(value: &'a ValueRef<'a>, keys: &[&str]) -> Option<&'a ValueRef<'a>> {
    let is_wanted =
        |key: &ValueRef| matches!(key, ValueRef::String(key) if key.as_str().is_some_and(|it| keys.contains(&it)));
    match value {
        ValueRef::Map(pairs) => {
            pairs.iter().find_map(|(key, it)| if is_wanted(key) { Some(it) } else { find(it, keys) })
        }
        ValueRef::Array(items) => items.iter().find_map(|item| find(item, keys)),
        _ => None,
    }
}
