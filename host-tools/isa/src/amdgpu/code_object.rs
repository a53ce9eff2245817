//! What AMD's containers say about the code in them.

use std::borrow::Cow;

use object::{Object, ObjectSection, ObjectSymbol};

use super::Gpu;
use crate::code_file::Stages;
use crate::target::LoadError;

pub(crate) fn is_amdgpu(elf: &[u8]) -> bool {
    elf.get(18..20) == Some(&object::elf::EM_AMDGPU.to_le_bytes())
}

pub(crate) fn gpu(elf: &[u8], flags: u32) -> Option<Gpu> {
    let gpu = Gpu::from_elf_flags(flags)?;
    let file = object::File::parse(elf).ok()?;
    Some(wave64_by_descriptor(&file).or_else(|| wave64_by_metadata(&file)).map_or(gpu, |wide| gpu.with_wave64(wide)))
}

fn wave64_by_descriptor(file: &object::File) -> Option<bool> {
    // Bit 10 of kernel_code_properties.
    const WAVE32: (u64, u8) = (57, 1 << 2);
    let mut symbols = file.symbols().chain(file.dynamic_symbols());
    let descriptor = symbols.find(|symbol| symbol.name().is_ok_and(|name| name.ends_with(".kd")))?;
    let section = file.section_by_index(descriptor.section_index()?).ok()?;
    let byte = section.data_range(descriptor.address().checked_add(WAVE32.0)?, 1).ok()??;
    Some(byte.first()? & WAVE32.1 == 0)
}

/// Graphics shaders have no kernel descriptor, but the same key is in every runtime's MessagePack note.
fn wave64_by_metadata(file: &object::File) -> Option<bool> {
    const KEY: &[u8] = b".wavefront_size";
    let note = file.section_by_name(".note")?.data().ok()?;
    note.windows(KEY.len() + 1).find_map(|window| Some(window.strip_prefix(KEY)? == [64]))
}

/// Each runtime has its own way to say it.
pub(crate) fn stages(file: &object::File) -> Stages {
    /// `SPI_SHADER_PGM_RSRC1` of each graphics stage.
    const GRAPHICS_REGISTERS: [u32; 6] = [0xb028, 0xb128, 0xb228, 0xb328, 0xb428, 0xb528];
    const GRAPHICS_STAGES: [&[u8]; 6] = [b"\xa3.ps", b"\xa3.vs", b"\xa3.gs", b"\xa3.es", b"\xa3.hs", b"\xa3.ls"];
    let section = |name: &str| file.section_by_name(name)?.data().ok();
    let is_graphics =
        |pair: &[u8; 8]| GRAPHICS_REGISTERS.iter().any(|register| pair.starts_with(&register.to_le_bytes()));
    let names = |note: &[u8], stages: &[&[u8]]| note.windows(4).any(|key| stages.contains(&key));
    let has_kernel =
        || file.symbols().chain(file.dynamic_symbols()).any(|it| it.name().is_ok_and(|name| name.ends_with(".kd")));
    match (section(".AMDGPU.config"), section(".note")) {
        (Some(config), _) if config.as_chunks().0.iter().any(is_graphics) => Stages::Mixed,
        (_, Some(note)) if names(note, &GRAPHICS_STAGES) => Stages::Mixed,
        (Some(_), _) => Stages::Compute,
        (_, Some(note)) if names(note, &[b"\xa3.cs"]) => Stages::Compute,
        _ if has_kernel() => Stages::Compute,
        _ => Stages::Unstated,
    }
}

/// The code object for `wanted` in a clang offload bundle, such as `hipcc --genco` writes. Other bytes pass through.
pub(crate) fn unbundle(bytes: &[u8], wanted: Option<Gpu>) -> Result<Cow<'_, [u8]>, LoadError> {
    if bytes.starts_with(b"CCOB") {
        return Err(LoadError::CompressedBundle);
    }
    let Some(table) = bytes.strip_prefix(b"__CLANG_OFFLOAD_BUNDLE__") else {
        return Ok(bytes.into());
    };
    let entries = bundle_entries(table, bytes).filter(|entries| !entries.is_empty()).ok_or(LoadError::DamagedBundle)?;
    let chosen = match (wanted, &entries[..]) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(wanted), _) => {
            let of_processor = entries.iter().filter(|(gpu, _)| gpu.name() == wanted.name());
            of_processor.min_by_key(|(gpu, _)| gpu.may_replay() != wanted.may_replay())
        }
    };
    let names = || entries.iter().map(|(gpu, _)| gpu.to_string()).collect();
    // Copied, because an ELF file is read in place and a bundle need not align it.
    chosen.map(|(_, code)| code.to_vec().into()).ok_or_else(|| LoadError::BundleChoice(names()))
}

fn bundle_entries<'a>(mut table: &[u8], bundle: &'a [u8]) -> Option<Vec<(Gpu, &'a [u8])>> {
    let number = |rest: &mut &[u8]| usize::try_from(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)).ok();
    let mut entries = Vec::new();
    for _ in 0..number(&mut table)? {
        let (offset, size, name_length) = (number(&mut table)?, number(&mut table)?, number(&mut table)?);
        let name = String::from_utf8_lossy(table.split_off(..name_length)?);
        if let Some(gpu) = name.find("-gfx").and_then(|start| Gpu::from_name(&name[start + 1..])) {
            entries.push((gpu, bundle.get(offset..)?.get(..size)?));
        }
    }
    Some(entries)
}
