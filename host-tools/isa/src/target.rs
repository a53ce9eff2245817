//! Architectures by name, and the one that a code file is for.

use std::fmt;
use std::str::FromStr;

use stallscope_protocol::tenstorrent;
use stallscope_protocol::user_input::nearest;

use crate::amdgpu::Gpu;
use crate::amdgpu::code_object::{self, BundleError};
use crate::code_file::{CodeFile, CodeFileError};
use crate::hexagon::{UnknownVersion, Version};
use crate::tensix::Chip;

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("unknown architecture `{name}`; the nearest are {}", .nearest.join(", "))]
    Unknown { name: String, nearest: Vec<&'static str> },
    #[error("unknown mode in `{0}`; the modes are :xnack+, :xnack-, :sramecc+, :sramecc-, :wave32 and :wave64")]
    UnknownMode(String),
    #[error(transparent)]
    Hexagon(#[from] UnknownVersion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Tensix(Chip),
    Amd(Gpu),
    Hexagon(Version),
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(name: &str) -> Result<Self, TargetError> {
        if Version::is_meant_by(name) {
            return Ok(Self::Hexagon(name.parse()?));
        }
        let chip = tenstorrent::Chip::all().into_iter().find(|chip| chip.name().eq_ignore_ascii_case(name.trim()));
        chip.map(Self::Tensix).or_else(|| Gpu::from_name(name).map(Self::Amd)).ok_or_else(|| {
            let base = name.split(':').next().unwrap_or_default();
            if Gpu::from_name(base).is_some() {
                return TargetError::UnknownMode(name.into());
            }
            let names = tenstorrent::Chip::all().into_iter().map(|chip| chip.name());
            let names = names.chain(Gpu::names()).chain(["hexagonv73"]);
            TargetError::Unknown { name: name.into(), nearest: nearest(base, names, 3) }
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensix(chip) => f.write_str(chip.name()),
            Self::Amd(gpu) => gpu.fmt(f),
            Self::Hexagon(version) => version.fmt(f),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] CodeFileError),
    #[error("the file does not name its architecture")]
    NoTarget,
    #[error("the ELF file holds {found} code, not code for {wanted}")]
    Mismatch { found: String, wanted: String },
    #[error("{0}. With --arch it is read as one of those")]
    Hexagon(UnknownVersion),
    #[error(transparent)]
    Bundle(#[from] BundleError),
}

/// Reads a code file and settles its architecture: the one asked for, or else the file's own.
pub fn load(bytes: &[u8], asked: Option<Target>) -> Result<(Target, CodeFile), LoadError> {
    let asked_gpu = if let Some(Target::Amd(gpu)) = asked { Some(gpu) } else { None };
    let bytes = &*code_object::unbundle(bytes, asked_gpu)?;
    let code = CodeFile::parse(bytes)?;
    let Some(elf) = code.elf else {
        return Ok((asked.ok_or(LoadError::NoTarget)?, code));
    };
    let is_amd = code_object::is_amdgpu(bytes);
    let is_riscv = elf.architecture == object::Architecture::Riscv32;
    let is_hexagon = elf.architecture == object::Architecture::Hexagon;
    let own_gpu = is_amd.then(|| code_object::gpu(&elf)).flatten();
    let own_version = is_hexagon.then(|| Version::from_elf_flags(elf.flags).ok()).flatten();
    let contradicted = match asked {
        Some(Target::Amd(gpu)) => own_gpu.filter(|own| !gpu.may_be(*own)).map(|own| own.to_string()),
        Some(Target::Hexagon(version)) => own_version.filter(|own| *own != version).map(|own| own.to_string()),
        _ => None,
    };
    if let Some((found, wanted)) = contradicted.zip(asked) {
        return Err(LoadError::Mismatch { found, wanted: wanted.to_string() });
    }
    let target = match asked {
        None if is_amd || is_riscv => Target::Amd(own_gpu.ok_or(LoadError::NoTarget)?),
        Some(Target::Amd(gpu)) if is_amd => Target::Amd(own_gpu.map_or(gpu, |own| own.with_modes_of(gpu))),
        Some(target @ Target::Tensix(_)) if is_riscv => target,
        None if is_hexagon => Target::Hexagon(Version::from_elf_flags(elf.flags).map_err(LoadError::Hexagon)?),
        Some(target @ Target::Hexagon(_)) if is_hexagon => target,
        _ => {
            let found = if is_amd { "AMD GPU".into() } else { format!("{:?}", elf.architecture) };
            let wanted = asked.map_or("an accelerator".into(), |target| target.to_string());
            return Err(LoadError::Mismatch { found, wanted });
        }
    };
    Ok((target, code))
}
