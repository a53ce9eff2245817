use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use stallscope_isa::amdgpu::{BundleError, Class, Decoder};
use stallscope_isa::code_file::{CodeFile, Section};
use stallscope_isa::hexagon::{self, Version};
use stallscope_isa::target::{self, LoadError, Target};
use stallscope_isa::tensix::{self, Chip};
use stallscope_model::program::{Line, Registers};
use stallscope_report::code::{Effects, Listing};

use super::UsageError;
use crate::io;

/// List the instructions of a code file
///
/// Words that are no instruction are listed too, and decoding goes on after them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope disasm kernel.hsaco
  stallscope disasm --arch gfx1030:wave64 --registers shader.bin
  stallscope disasm --arch blackhole trisc0.elf")]
pub struct Args {
    #[command(flatten)]
    code: CodeArgs,
    /// Add each instruction's class, and the registers that it reads and writes (AMD GPUs)
    #[arg(long)]
    registers: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct CodeArgs {
    /// ELF, an offload bundle, a listing or raw bytes; - is standard input
    file: PathBuf,
    /// blackhole, wormhole, an AMD GPU such as gfx900:xnack- or gfx1100:wave64, or hexagonv60 to hexagonv73. An AMD or
    /// Hexagon ELF names its own
    #[arg(long)]
    arch: Option<Target>,
}

impl CodeArgs {
    pub fn load(&self) -> Result<(Target, CodeFile)> {
        load_code(&self.file, &io::read_input(&self.file)?, self.arch)
    }
}

/// `--arch` wins over what an ELF file says of itself, which is worth a warning.
pub(super) fn load_code(path: &Path, bytes: &[u8], arch: Option<Target>) -> Result<(Target, CodeFile)> {
    let name = path.display();
    match target::load(bytes, arch) {
        Err(error @ (LoadError::NoTarget | LoadError::Bundle(BundleError::Choice(_)))) => {
            bail!(UsageError(format!("{name}: {error}; use --arch")))
        }
        loaded => loaded.with_context(|| name.to_string()),
    }
}

enum Disassembler {
    Amd(Decoder),
    Tensix(Chip),
    Hexagon(Version),
}

pub fn run(args: Args) -> Result<()> {
    let (target, code) = args.code.load()?;
    let disassembler = match target {
        Target::Amd(gpu) => Disassembler::Amd(Decoder::new(gpu)?),
        _ if args.registers => bail!(UsageError("--registers is for AMD GPUs".into())),
        Target::Tensix(chip) => Disassembler::Tensix(chip),
        Target::Hexagon(version) => Disassembler::Hexagon(version),
    };
    io::print(|out| {
        let mut listing = Listing::begin(out, &target.to_string(), args.json)?;
        for section in &code.sections {
            list_section(&mut listing, &disassembler, section, args.registers)?;
        }
        listing.finish()
    })
}

fn list_section(
    listing: &mut Listing<impl Write>,
    disassembler: &Disassembler,
    section: &Section,
    with_effects: bool,
) -> std::io::Result<()> {
    let mut written = listing.section(&section.name);
    let mut symbols = section.symbols.iter().peekable();
    let mut write = |line: Line, effects: Option<&Effects>| {
        let bytes = &section.bytes[line.pc.wrapping_sub(section.address) as usize..][..line.size as usize];
        let symbol = std::iter::from_fn(|| symbols.next_if(|(address, _)| *address <= line.pc)).last();
        if written.is_ok() {
            written = listing.line(line, bytes, symbol.map(|(_, name)| name.as_str()), effects);
        }
    };
    match disassembler {
        Disassembler::Amd(decoder) if with_effects => {
            let names = |runs: &[Registers]| runs.iter().map(|run| decoder.register_name(*run)).collect();
            for each in decoder.program(section).instructions() {
                let class = each.detail.class;
                let effects = Effects { class: class.name(), reads: names(&each.reads), writes: names(&each.writes) };
                let line = Line { pc: each.pc, size: each.size, text: &each.text, valid: class != Class::Invalid };
                write(line, Some(&effects));
            }
        }
        Disassembler::Amd(decoder) => decoder.disassemble(section, &mut |line| write(line, None)),
        Disassembler::Tensix(chip) => tensix::disassemble(chip, section, &mut |line| write(line, None)),
        Disassembler::Hexagon(version) => hexagon::disassemble(*version, section, &mut |line| write(line, None)),
    }
    written
}
