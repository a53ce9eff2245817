//! Debian's LLVM as the reference, and random instructions to ask it about.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use rand::Rng;
use rand::rngs::StdRng;
use stallscope_isa::code_file::CodeFile;
use stallscope_isa::hexagon::{self, Version};
use stallscope_test_support::repository;

pub const MORE: u32 = 0b01 << 14;
pub const LOOP_END: u32 = 0b10 << 14;
pub const END: u32 = 0b11 << 14;

/// Everything that a version can have.
fn features(version: Version) -> String {
    let number: u32 = version.to_string()["hexagonv".len()..][..2].parse().unwrap();
    let optional = [(66, ",+zreg"), (67, ",+audio"), (68, ",+hvx-qfloat,+hvx-ieee-fp")];
    let optional: String = optional.iter().filter(|(since, _)| number >= *since).map(|(_, name)| *name).collect();
    format!("+hvxv{number},+hvx-length128b{optional}")
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn assembler(version: Version, source: &str, object: &Path) -> Command {
    std::fs::write(object.with_extension("s"), source).unwrap();
    let mut command = Command::new("llvm-mc-19");
    command.args([
        "-triple=hexagon",
        "-filetype=obj",
        &format!("-mcpu={version}"),
        &format!("-mattr={}", features(version)),
    ]);
    command.arg(object.with_extension("s")).arg("-o").arg(object);
    command
}

/// The words as they are, each packet a function, so that one bad packet does not spoil the next.
pub fn object_of(version: Version, packets: &[Vec<u32>], object: &Path) -> CodeFile {
    let function = |(index, words): (usize, &Vec<u32>)| {
        let words: Vec<_> = words.iter().map(u32::to_string).collect();
        format!(".type f{index},@function\nf{index}: .word {}\n", words.join(","))
    };
    run(&mut assembler(version, &packets.iter().enumerate().map(function).collect::<String>(), object));
    CodeFile::parse(&std::fs::read(object).unwrap()).unwrap()
}

/// Each word by its address, with its packet marks and without spaces. LLVM refuses an illegal packet as `<unknown>`.
pub fn listing(version: Version, object: &Path) -> BTreeMap<u64, String> {
    let mut command = Command::new("llvm-objdump-19");
    command.args([
        "-dz",
        "--no-print-imm-hex",
        &format!("--mcpu={version}"),
        &format!("--mattr={}", features(version)),
    ]);
    let line = |line: &str| {
        let (address, rest) = line.trim_start().split_once(":\t")?;
        let text = rest.split_once('\t')?.1;
        let text = if text.contains("<unknown>") { "<unknown>" } else { &text[8..] };
        Some((u64::from_str_radix(address, 16).ok()?, squeezed(text)))
    };
    run(command.arg(object)).lines().filter_map(line).collect()
}

/// Drops spaces, and the name that objdump puts after a branch target.
fn squeezed(text: &str) -> String {
    let named = text.rfind(" <").filter(|&at| text[at + 2..].starts_with(|c: char| c.is_alphabetic() || c == '.'));
    let text = named.map_or(text.to_owned(), |at| format!("{}{}", &text[..at], text[at..].split_once('>').unwrap().1));
    text.split_whitespace().collect()
}

/// Our disassembly, in the form of [`listing`].
pub fn our_listing(version: Version, code: &CodeFile) -> BTreeMap<u64, String> {
    let mut lines = BTreeMap::new();
    hexagon::disassemble(version, &code.sections[0], &mut |line| drop(lines.insert(line.pc, squeezed(line.text))));
    lines
}

/// A row of the instruction table. It only makes words: what they mean is for LLVM to say.
pub struct Encoding {
    pub name: String,
    pub family: String,
    pub since: u32,
    mask: u32,
    bits: u32,
    pub operands: String,
    pub flags: String,
}

impl Encoding {
    pub fn all() -> Vec<Self> {
        let table = std::fs::read_to_string(repository("host-tools/isa/src/hexagon/tables/instructions.tsv")).unwrap();
        let row = |line: &str| {
            let cells: Vec<_> = line.split('\t').collect();
            let [mask, bits] = [cells[4], cells[5]].map(|cell| u32::from_str_radix(cell, 16).unwrap());
            let [name, family, operands, flags] = [0, 2, 7, 9].map(|column| cells[column].to_owned());
            Self { name, family, since: cells[3][..2].parse().unwrap(), mask, bits, operands, flags }
        };
        // LLVM 19 crashes when it disassembles `crswap(r1:0,s1:0)`.
        table.lines().filter(|line| !line.starts_with('#') && !line.starts_with("Y4_crswap10")).map(row).collect()
    }

    pub fn is_vector(&self) -> bool {
        self.name.starts_with("V6_")
    }

    pub fn is_half(&self) -> bool {
        self.family.starts_with("SUBINSN")
    }

    /// With random operands and no parse bits.
    pub fn word(&self, random: &mut StdRng) -> u32 {
        self.bits | random.random::<u32>() & !self.mask & !END
    }
}

/// Sets the parse bits, unless the last word is a duplex.
pub fn packet(mut words: Vec<u32>, ends_in_duplex: bool) -> Vec<u32> {
    let (last, others) = words.split_last_mut().unwrap();
    others.iter_mut().for_each(|word| *word |= MORE);
    *last |= if ends_in_duplex { 0 } else { END };
    words
}
