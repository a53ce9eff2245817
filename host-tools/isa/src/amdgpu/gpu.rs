//! Which processor the code is for, and the two modes that change how it reads.

use std::fmt;
use std::sync::LazyLock;

use super::table;

/// Instruction sets in the order that ranges in the tables follow. Processors with the same opcodes share one.
const INSTRUCTION_SETS: [&str; 18] = [
    "600", "700", "803", "810", "900", "904", "906", "908", "90a", "942", "950", "1010", "1011", "1013", "1030",
    "1100", "1150", "1200",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Isa(pub usize);

impl Isa {
    pub const COUNT: usize = INSTRUCTION_SETS.len();

    pub fn is_in(self, ranges: &str) -> bool {
        table::covers(ranges, &INSTRUCTION_SETS, self.0)
    }

    /// 6 for gfx6, up to 12.
    pub fn major(self) -> u32 {
        let name = INSTRUCTION_SETS[self.0];
        table::number(&name[..name.len() - 2])
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Processor {
    /// LLVM's name, then the aliases.
    names: Vec<&'static str>,
    elf_machine: u32,
    isa: Option<Isa>,
    generation: &'static str,
    has_xnack: bool,
}

static PROCESSORS: LazyLock<Vec<Processor>> = LazyLock::new(|| {
    let parse = |line: &'static str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        Processor {
            names: [&columns[..1], &columns[5..]].concat(),
            elf_machine: table::number(columns[1]),
            isa: INSTRUCTION_SETS.iter().position(|name| *name == columns[2]).map(Isa),
            generation: columns[3],
            has_xnack: columns[4] == "xnack",
        }
    };
    table::lines(include_str!("tables/processors.txt")).map(parse).collect()
});

/// An AMD GPU, such as `gfx90a:xnack-`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    processor: &'static Processor,
    xnack: Option<bool>,
    wave64: Option<bool>,
}

impl Gpu {
    /// Takes LLVM's target ID, a generation such as `gfx10.3`, or a code name, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        let mut parts = name.trim_start_matches("amdgcn-amd-amdhsa--").split(':');
        let base = parts.next()?;
        let processor = PROCESSORS.iter().find(|processor| processor.names.contains(&base))?;
        let mut gpu = Self { processor, xnack: None, wave64: None };
        for feature in parts {
            match feature {
                "xnack+" | "xnack-" => gpu.xnack = Some(feature == "xnack+"),
                "wave32" | "wave64" => gpu.wave64 = Some(feature == "wave64"),
                "sramecc+" | "sramecc-" => {}
                _ => return None,
            }
        }
        Some(gpu)
    }

    pub(crate) fn from_elf_flags(flags: u32) -> Option<Self> {
        let processor = PROCESSORS.iter().find(|processor| processor.elf_machine == flags & 0xff)?;
        // In every code object version, this bit is set when XNACK is on or may be either.
        Some(Self { processor, xnack: Some(flags & 0x100 != 0), wave64: None })
    }

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        PROCESSORS.iter().flat_map(|processor| processor.names.iter().copied())
    }

    /// Takes from `other` the modes that it states.
    pub(crate) fn with_modes_of(self, other: Self) -> Self {
        Self { xnack: other.xnack.or(self.xnack), wave64: other.wave64.or(self.wave64), ..self }
    }

    /// Whether this can be a name for the GPU of a code object. Processors with one instruction set read alike, and code
    /// that allows for XNACK also runs without it.
    pub(crate) fn may_be(self, own: Self) -> bool {
        let has_one_wave_size = self.isa().is_some_and(|isa| isa.major() < 10);
        (self.processor == own.processor || (self.isa().is_some() && self.isa() == own.isa()))
            && (has_one_wave_size || self.wave64.zip(own.wave64).is_none_or(|(asked, own)| asked == own))
            && !(self.xnack == Some(true) && own.xnack == Some(false))
    }

    /// Sets the wave size, which is a choice from gfx10 on. There the default is 32.
    pub fn with_wave64(self, wave64: bool) -> Self {
        Self { wave64: Some(wave64), ..self }
    }

    /// LLVM's name for the processor.
    pub fn name(self) -> &'static str {
        self.processor.names[0]
    }

    /// The generation of its registers, such as `9.4.3`.
    pub fn generation(self) -> &'static str {
        self.processor.generation
    }

    pub fn is_wave64(self) -> bool {
        self.isa().is_some_and(|isa| isa.major() < 10) || self.wave64 == Some(true)
    }

    /// Whether memory instructions may be replayed after a page fault.
    pub fn may_replay(self) -> bool {
        self.processor.has_xnack && self.xnack != Some(false)
    }

    pub(super) fn isa(self) -> Option<Isa> {
        self.processor.isa
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        if self.processor.has_xnack && !self.may_replay() {
            f.write_str(":xnack-")?;
        }
        if self.wave64 == Some(true) && self.isa().is_some_and(|isa| isa.major() >= 10) {
            f.write_str(":wave64")?;
        }
        Ok(())
    }
}
