//! Tensix coprocessor instructions, and what each waits for and releases.

use std::fmt;

use super::Chip;
use super::address::TileAddress;
use super::bits::Bits;
use super::signal::{Signal, Source};
use super::tables::{self, Engine, Opcode, Operand};

const OPCODE_BITS: u32 = 0xff00_0000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Tensix {
    pub opcode: &'static Opcode,
    pub bits: Bits,
    /// The word if every run-time operand were zero.
    base: u32,
}

impl Tensix {
    pub fn decode(chip: Chip, word: u32) -> Option<Self> {
        Self::partly_known(chip, Bits::exactly(word), word)
    }

    /// Kernels add operands to a constant, and no valid operand carries into the opcode.
    pub fn partly_known(chip: Chip, bits: Bits, base: u32) -> Option<Self> {
        let code = bits.field(24, 8).unwrap_or(base >> 24);
        let bits = Bits::new(bits.known | OPCODE_BITS, bits.ones & !OPCODE_BITS | code << 24);
        Some(Self { opcode: tables::opcode(chip, code as u8)?, bits, base })
    }

    pub fn mnemonic(self) -> &'static str {
        self.opcode.mnemonic
    }

    fn read(self, operand: &Operand) -> Option<u32> {
        self.bits.field(operand.shift, operand.width)
    }

    pub fn operand(self, name: &str) -> Option<u32> {
        self.read(self.opcode.operands.iter().find(|operand| operand.name == name)?)
    }

    fn may_set(self, bit: u32) -> bool {
        self.bits.field(bit, 1) != Some(0)
    }

    fn semaphores(self) -> impl Iterator<Item = u32> {
        (0..8).filter(move |semaphore| self.may_set(2 + semaphore))
    }

    /// Those of SrcA and SrcB whose bits, from `shift` up, may be set.
    fn sources(self, shift: u32) -> impl Iterator<Item = Source> {
        [Source::A, Source::B].into_iter().filter(move |&source| self.may_set(shift + source as u32))
    }

    /// The sources that an unpack instruction may fill.
    pub fn unpacked(self) -> impl Iterator<Item = Source> {
        let selected = self.bits.field(23, 1);
        [Source::A, Source::B].into_iter().filter(move |&source| selected.is_none_or(|bit| bit == source as u32))
    }

    /// Where a STOREREG stores.
    pub fn stored_place(self, chip: Chip, first_stream: u32) -> Option<TileAddress> {
        let place = |register: u32| TileAddress::of(chip, first_stream, 0xffb0_0000 | (register & 0x3_ffff) << 2);
        (self.mnemonic() == "STOREREG").then(|| self.operand("RegAddr").map_or(place(self.base).vaguely(), place))
    }

    /// A wait that is latched: it leaves the queue at once and holds up a later instruction.
    pub fn is_latched_wait(self) -> bool {
        matches!(self.mnemonic(), "SEMWAIT" | "STALLWAIT")
    }

    /// Whether this latched wait holds up `later`.
    pub fn blocks(self, later: Self) -> bool {
        const DATA_MOVERS: u32 = 1;
        const MATRIX: u32 = 1 << 6;
        let kinds = match later.opcode.engine {
            _ if later.is_latched_wait() => return true,
            Engine::Frontend => 0,
            Engine::Misc => DATA_MOVERS,
            Engine::Sync => 1 << 1,
            Engine::Pack => DATA_MOVERS | 1 << 2,
            Engine::Unpack => DATA_MOVERS | 1 << 3,
            Engine::Mover => DATA_MOVERS | 1 << 4,
            Engine::Scalar => DATA_MOVERS | 1 << 5,
            Engine::Matrix => MATRIX,
            Engine::Config => 1 << 7,
            Engine::Sfpu => 1 << 8,
        };
        self.operand("stall_res").is_none_or(|mask| kinds & if mask == 0 { MATRIX } else { mask } != 0)
    }

    pub fn awaits(self, chip: Chip) -> Vec<Signal> {
        let filled = |sources: &[Source]| sources.iter().copied().map(Signal::SourceFilled).collect();
        match self.mnemonic() {
            "SEMWAIT" => {
                let raised = self.semaphores().filter(|_| self.may_set(0)).map(Signal::SemaphoreRaised);
                raised.chain(self.semaphores().filter(|_| self.may_set(1)).map(Signal::SemaphoreLowered)).collect()
            }
            "STALLWAIT" => {
                let freed = self.sources(chip.tensix().stall_source_bits.0).map(Signal::SourceFreed);
                freed.chain(self.sources(chip.tensix().stall_source_bits.1).map(Signal::SourceFilled)).collect()
            }
            "ATGETM" => self.operand("mutex_index").map(Signal::MutexReleased).into_iter().collect(),
            "UNPACR" => self.unpacked().map(Signal::SourceFreed).collect(),
            // Only the form that clears the source needs the bank.
            "UNPACR_NOP" if self.bits.field(0, 2) == Some(1) => self.unpacked().map(Signal::SourceFreed).collect(),
            "MOVA2D" => filled(&[Source::A]),
            "MOVB2D" | "MOVB2A" | "TRNSPSRCB" | "SHIFTXB" => filled(&[Source::B]),
            "MVMUL" | "ELWMUL" | "ELWADD" | "ELWSUB" | "DOTPV" | "GMPOOL" | "GAPOOL" => filled(&[Source::A, Source::B]),
            _ => Vec::new(),
        }
    }

    pub fn gives(self, chip: Chip, first_stream: u32) -> Vec<Signal> {
        let sets_valid = match self.mnemonic() {
            "UNPACR" => self.may_set(6),
            "UNPACR_NOP" => {
                chip.tensix().nop_valid_masks.iter().any(|mask| mask & self.bits.known & !self.bits.ones == 0)
            }
            _ => false,
        };
        let first_operand = self.opcode.operands.first().map(|operand| operand.name);
        match self.mnemonic() {
            _ if sets_valid => self.unpacked().map(Signal::SourceFilled).collect(),
            "SEMPOST" => self.semaphores().map(Signal::SemaphoreRaised).collect(),
            "SEMGET" => self.semaphores().map(Signal::SemaphoreLowered).collect(),
            "SEMINIT" => self.semaphores().map(Signal::SemaphoreSet).collect(),
            "ATRELM" => self.operand("mutex_index").map(Signal::MutexReleased).into_iter().collect(),
            "SETDVALID" => self.sources(0).map(Signal::SourceFilled).collect(),
            _ if matches!(first_operand, Some("clear_dvalid" | "clear_ab_vld" | "cleardvalid")) => {
                self.sources(22).map(Signal::SourceFreed).collect()
            }
            _ => self.stored_place(chip, first_stream).and_then(Signal::of_counter).into_iter().collect(),
        }
    }
}

/// The syntax of the vendor's objdump, since LLVM has none. `?` is an operand that is known only at run time.
impl fmt::Display for Tensix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_sfpu = self.opcode.engine == Engine::Sfpu;
        write!(f, "{}{}", if is_sfpu { "" } else { "tt" }, self.mnemonic().to_ascii_lowercase())?;
        let mut operands: Vec<_> = self.opcode.operands.iter().collect();
        if operands.first().is_some_and(|first| first.name == "lreg_src_a") {
            operands.sort_by_key(|operand| operand.name != "lreg_dest");
        }
        for (index, operand) in operands.into_iter().enumerate() {
            f.write_str(if index == 0 { " " } else { "," })?;
            match self.read(operand) {
                Some(value) if operand.name.starts_with("lreg") => write!(f, "L{value}")?,
                Some(value) => write!(f, "{value}")?,
                None => f.write_str("?")?,
            }
        }
        Ok(())
    }
}
