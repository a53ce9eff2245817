//! What AMD's containers say about the code in them.

use std::borrow::Cow;

use super::Gpu;
use crate::code_file::ElfHeader;

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("the offload bundle is cut off or damaged")]
    Damaged,
    #[error("the offload bundle is compressed; unpack it with clang-offload-bundler")]
    Compressed,
    #[error("the offload bundle holds code for {}, so name one of those", .0.join(", "))]
    Choice(Vec<String>),
}

pub(crate) fn is_amdgpu(elf: &[u8]) -> bool {
    elf.get(18..20) == Some(&object::elf::EM_AMDGPU.to_le_bytes())
}

pub(crate) fn gpu(elf: &ElfHeader) -> Option<Gpu> {
    let gpu = Gpu::from_elf_flags(elf.flags)?;
    Some(elf.is_wave64.map_or(gpu, |wide| gpu.with_wave64(wide)))
}

/// The code object for `wanted` in a clang offload bundle, such as `hipcc --genco` writes. Other bytes pass through.
pub(crate) fn unbundle(bytes: &[u8], wanted: Option<Gpu>) -> Result<Cow<'_, [u8]>, BundleError> {
    if bytes.starts_with(b"CCOB") {
        return Err(BundleError::Compressed);
    }
    let Some(table) = bytes.strip_prefix(b"__CLANG_OFFLOAD_BUNDLE__") else {
        return Ok(bytes.into());
    };
    let entries = bundle_entries(table, bytes).filter(|entries| !entries.is_empty()).ok_or(BundleError::Damaged)?;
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
    chosen.map(|(_, code)| code.to_vec().into()).ok_or_else(|| BundleError::Choice(names()))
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
