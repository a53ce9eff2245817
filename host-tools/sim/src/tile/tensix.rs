//! The Tensix coprocessor, as far as it can make a core wait. It does no arithmetic, and every unit finishes at once.

use super::expander::Expander;
use crate::chip::{Chip, LOCAL_RAM};
use crate::unit::Unit;

const SOURCE_BANKS: u8 = 2;

mod opcode {
    pub const MOVA2D: u32 = 0x12;
    pub const MOVB2D: u32 = 0x13;
    pub const MVMUL: u32 = 0x26;
    pub const DOTPV: u32 = 0x29;
    pub const ELWSUB: u32 = 0x30;
    pub const GMPOOL: u32 = 0x33;
    pub const GAPOOL: u32 = 0x34;
    pub const CLEARDVALID: u32 = 0x36;
    pub const SETRWC: u32 = 0x37;
    pub const UNPACR: u32 = 0x42;
    pub const UNPACR_NOP: u32 = 0x43;
    pub const SETDMAREG: u32 = 0x45;
    pub const SETDVALID: u32 = 0x57;
    pub const STOREREG: u32 = 0x67;
    pub const ATGETM: u32 = 0xA0;
    pub const ATRELM: u32 = 0xA1;
    pub const STALLWAIT: u32 = 0xA2;
    pub const SEMINIT: u32 = 0xA3;
    pub const SEMPOST: u32 = 0xA4;
    pub const SEMGET: u32 = 0xA5;
    pub const SEMWAIT: u32 = 0xA6;
}

pub struct Thread {
    pub front: Expander,
    /// The instruction at the wait gate.
    pub gate: Option<u32>,
    /// A STALLWAIT or SEMWAIT whose condition still holds.
    wait: Option<u32>,
    pub gprs: [u32; 64],
}

impl Thread {
    pub fn is_idle(&self) -> bool {
        self.gate.is_none() && self.front.is_empty()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Semaphore {
    pub value: u8,
    max: u8,
}

impl Semaphore {
    pub fn post(&mut self) {
        self.value = (self.value + 1).min(15);
    }

    pub fn get(&mut self) {
        self.value = self.value.saturating_sub(1);
    }
}

/// What one turn of a thread did.
pub enum Turn {
    Held,
    Ran,
    Stored { address: u32, value: u32 },
    Illegal(u32),
}

pub struct Tensix {
    chip: &'static Chip,
    pub threads: [Thread; 3],
    pub semaphores: [Semaphore; 8],
    mutex_owners: [Option<usize>; 8],
    /// How many banks of SrcA and of SrcB the matrix unit holds.
    pub valid_banks: [u8; 2],
}

impl Tensix {
    pub fn new(chip: &'static Chip) -> Self {
        let threads = [(); 3].map(|()| Thread { front: Expander::default(), gate: None, wait: None, gprs: [0; 64] });
        Self { chip, threads, semaphores: Default::default(), mutex_owners: [None; 8], valid_banks: [0; 2] }
    }

    pub fn turn(&mut self, index: usize) -> Turn {
        let wait = self.threads[index].wait.filter(|&wait| self.holds(wait));
        let thread = &mut self.threads[index];
        thread.wait = wait;
        let mut moved = Turn::Held;
        if thread.gate.is_none() && !thread.front.is_empty() {
            thread.gate = thread.front.pop();
            moved = Turn::Ran;
        }
        let Some(instruction) = thread.gate else { return moved };
        let Some(unit) = self.chip.units[(instruction >> 24) as usize] else { return Turn::Illegal(instruction) };
        if wait.is_some_and(|wait| blocks(wait, instruction, unit)) {
            return moved;
        }
        match self.execute(index, instruction) {
            Turn::Held => moved,
            done => {
                self.threads[index].gate = None;
                done
            }
        }
    }

    fn holds(&self, wait: u32) -> bool {
        if wait >> 24 == opcode::SEMWAIT {
            let stops = |s: &Semaphore| wait & 1 != 0 && s.value == 0 || wait & 2 != 0 && s.value >= s.max;
            return self.semaphores.iter().enumerate().any(|(id, semaphore)| wait & 4 << id != 0 && stops(semaphore));
        }
        let bits = &self.chip.wait;
        self.valid_banks.iter().enumerate().any(|(source, &valid)| {
            wait & bits.source_free[source] != 0 && valid == SOURCE_BANKS
                || wait & bits.source_valid[source] != 0 && valid == 0
        })
    }

    fn execute(&mut self, index: usize, instruction: u32) -> Turn {
        use opcode::*;
        let (opcode, released) = (instruction >> 24, instruction >> 22 & 3);
        let unpacker = 1 << (instruction >> 23 & 1);
        let [nop_mask, nop_value] = self.chip.wait.nop_sets_valid;
        let thread = &mut self.threads[index];
        let selected = self.semaphores.iter_mut().enumerate().filter(|s| instruction & 4 << s.0 != 0).map(|s| s.1);
        let mutex = &mut self.mutex_owners[instruction as usize & 7];
        match opcode {
            MOVA2D => return self.use_sources(1, 0),
            MOVB2D => return self.use_sources(2, 0),
            MVMUL..=DOTPV | ELWSUB | GMPOOL | GAPOOL => return self.use_sources(3, released),
            CLEARDVALID if instruction & 1 != 0 => self.valid_banks = [0; 2],
            CLEARDVALID | SETRWC => return self.use_sources(0, released),
            UNPACR if instruction & 1 << 6 != 0 => return self.fill_sources(unpacker),
            UNPACR_NOP if instruction & nop_mask == nop_value => return self.fill_sources(unpacker),
            SETDVALID => return self.fill_sources(instruction & 3),
            SETDMAREG if instruction & 1 << 7 == 0 => {
                let (gpr, shift) = (&mut thread.gprs[(instruction >> 1 & 63) as usize], 16 * (instruction & 1));
                *gpr = *gpr & !(0xFFFF << shift) | (instruction >> 8 & 0xFFFF) << shift;
            }
            STOREREG => {
                let value = thread.gprs[(instruction >> 18 & 63) as usize];
                return Turn::Stored { address: LOCAL_RAM | (instruction & 0x3FFFF) << 2, value };
            }
            ATGETM if mutex.is_some_and(|owner| owner != index) => return Turn::Held,
            ATGETM => *mutex = Some(index),
            ATRELM if *mutex == Some(index) => *mutex = None,
            STALLWAIT | SEMWAIT => thread.wait = Some(instruction),
            SEMINIT => {
                let initial = Semaphore { value: (instruction >> 16 & 15) as u8, max: (instruction >> 20 & 15) as u8 };
                selected.for_each(|semaphore| *semaphore = initial);
            }
            SEMPOST => selected.for_each(Semaphore::post),
            SEMGET => selected.for_each(Semaphore::get),
            _ => {}
        }
        Turn::Ran
    }

    /// In both masks bit 0 is SrcA and bit 1 is SrcB.
    fn use_sources(&mut self, needed: u32, released: u32) -> Turn {
        if (0..2).any(|source| needed >> source & 1 == 1 && self.valid_banks[source] == 0) {
            return Turn::Held;
        }
        for (source, valid) in self.valid_banks.iter_mut().enumerate() {
            *valid = valid.saturating_sub((released >> source & 1) as u8);
        }
        Turn::Ran
    }

    fn fill_sources(&mut self, filled: u32) -> Turn {
        let after = [0, 1].map(|source| self.valid_banks[source] + (filled >> source & 1) as u8);
        if after.iter().any(|&valid| valid > SOURCE_BANKS) {
            return Turn::Held;
        }
        self.valid_banks = after;
        Turn::Ran
    }
}

/// A thread has room for one wait, so any wait holds the next.
fn blocks(wait: u32, instruction: u32, unit: Unit) -> bool {
    let mask = match wait >> 15 & 0x1FF {
        0 => Unit::Math.blocked_by(),
        mask => mask,
    };
    mask & unit.blocked_by() != 0 || matches!(instruction >> 24, opcode::STALLWAIT | opcode::SEMWAIT)
}
