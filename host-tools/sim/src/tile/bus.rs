//! The address space as one core sees it.

use super::riscv::{Bus, INSTRUCTION_BUFFER, Stop};
use super::shared::{L1_AT, Shared};
use crate::chip::{BRISC, LOCAL_RAM, NCRISC, TRISC0, WALL_CLOCK};

const MOP_CONFIG: u32 = 0xFFB8_0000;
const GPRS: u32 = 0xFFE0_0000;
pub const PC_BUFFER: u32 = 0xFFE8_0000;
pub const THREAD_SYNC: u32 = PC_BUFFER + 4;
pub const MOP_SYNC: u32 = PC_BUFFER + 8;
const SEMAPHORES: u32 = PC_BUFFER + 0x20;
const MAILBOXES: u32 = 0xFFEC_0000;
/// BRISC reaches the instruction buffer and PC buffer of each thread at this distance from the last.
pub const THREAD_STRIDE: u32 = 0x1_0000;

pub const PC_BUFFER_DEPTH: usize = 16;
const MAILBOX_DEPTH: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Access {
    pub address: u32,
    pub reading: bool,
    pub writing: bool,
}

/// What only one core can reach.
#[derive(Default)]
pub struct Private {
    ram: Vec<u32>,
    /// Equal for equal contents of `ram`.
    pub digest: u32,
    pub access: Access,
    has_cache: bool,
    /// The data cache, cut down to the last word loaded from L1: an address and its value.
    cached: Option<(u32, u32)>,
}

impl Private {
    pub fn new(ram_bytes: u32, has_cache: bool) -> Self {
        Self { ram: vec![0; ram_bytes as usize / 4], has_cache, ..Self::default() }
    }
}

pub struct CoreBus<'a> {
    pub core: usize,
    pub private: &'a mut Private,
    pub shared: &'a mut Shared,
}

/// Something in the coprocessor's part of the address space.
enum Port {
    Instructions(usize),
    PcBuffer(usize),
    ThreadSync(usize),
    MopSync(usize),
    MopConfig(usize, usize),
    Gpr(usize, usize),
    Semaphore(usize),
    Mailbox { own: usize, peer: usize, test: bool },
}

impl CoreBus<'_> {
    fn port(&self, address: u32) -> Option<Port> {
        let index = |base: u32, stride: u32, count: u32| {
            address.checked_sub(base).map(|offset| offset / stride).filter(|&index| index < count).map(|i| i as usize)
        };
        if address < MOP_CONFIG || self.core == NCRISC {
            return None;
        }
        if let Some(peer) = index(MAILBOXES, 0x1000, 4) {
            return Some(Port::Mailbox { own: self.core.saturating_sub(1), peer, test: address & 4 != 0 });
        }
        if self.core == BRISC {
            let instructions = index(INSTRUCTION_BUFFER, THREAD_STRIDE, 3).map(Port::Instructions);
            return instructions.or(index(PC_BUFFER, THREAD_STRIDE, 3).map(Port::PcBuffer));
        }
        let thread = self.core - TRISC0;
        match address & !3 {
            INSTRUCTION_BUFFER => Some(Port::Instructions(thread)),
            PC_BUFFER => Some(Port::PcBuffer(thread)),
            THREAD_SYNC => Some(Port::ThreadSync(thread)),
            MOP_SYNC => Some(Port::MopSync(thread)),
            _ => (index(SEMAPHORES, 4, 8).map(Port::Semaphore))
                .or(index(MOP_CONFIG, 4, 9).map(|word| Port::MopConfig(thread, word)))
                .or(index(GPRS, 4, 64).map(|gpr| Port::Gpr(thread, gpr))),
        }
    }

    fn load_port(&mut self, port: Port) -> Result<u32, Stop> {
        let shared = &mut *self.shared;
        let threads = &shared.tensix.threads;
        let when = |ready: bool| if ready { Ok(0) } else { Err(Stop::Blocked) };
        let taken = match port {
            Port::PcBuffer(t) if self.core == BRISC => {
                return when(shared.pc_buffers[t].is_empty() && shared.waits_on_pc_buffer[t] && threads[t].is_idle());
            }
            Port::PcBuffer(t) => {
                let word = shared.pc_buffers[t].pop_front();
                shared.epoch += u64::from(shared.waits_on_pc_buffer[t] != word.is_none());
                shared.waits_on_pc_buffer[t] = word.is_none();
                word
            }
            Port::Mailbox { own, peer, test: false } => shared.mailboxes[peer][own].pop_front(),
            Port::Mailbox { own, peer, test: true } => return Ok(u32::from(!shared.mailboxes[peer][own].is_empty())),
            Port::ThreadSync(t) => return when(threads[t].is_idle()),
            Port::MopSync(t) => return when(!threads[t].front.has_mop()),
            Port::Semaphore(id) => return Ok(shared.tensix.semaphores[id].value.into()),
            Port::Gpr(t, gpr) => return Ok(threads[t].gprs[gpr]),
            Port::Instructions(_) | Port::MopConfig(..) => return Ok(0),
        };
        shared.epoch += u64::from(taken.is_some());
        taken.ok_or(Stop::Blocked)
    }

    fn store_port(&mut self, port: Port, value: u32) -> Result<(), Stop> {
        let shared = &mut *self.shared;
        let threads = &mut shared.tensix.threads;
        match port {
            Port::Instructions(_) if shared.chip.units[(value >> 24) as usize].is_none() => {
                return Err(Stop::IllegalTensix(value));
            }
            Port::Instructions(t) if threads[t].front.is_full() => return Err(Stop::Blocked),
            Port::Instructions(t) => threads[t].front.push(value),
            Port::PcBuffer(_) if self.core != BRISC => return Ok(()),
            Port::PcBuffer(t) if shared.pc_buffers[t].len() == PC_BUFFER_DEPTH => return Err(Stop::Blocked),
            Port::PcBuffer(t) => shared.pc_buffers[t].push_back(value),
            Port::Mailbox { own, peer, .. } if shared.mailboxes[own][peer].len() == MAILBOX_DEPTH => {
                return Err(Stop::Blocked);
            }
            Port::Mailbox { own, peer, .. } => shared.mailboxes[own][peer].push_back(value),
            Port::Semaphore(id) if value & 1 == 0 => shared.tensix.semaphores[id].post(),
            Port::Semaphore(id) => shared.tensix.semaphores[id].get(),
            Port::MopConfig(t, word) => threads[t].front.mop_config[word] = value,
            Port::Gpr(t, gpr) => threads[t].gprs[gpr] = value,
            Port::ThreadSync(_) | Port::MopSync(_) => return Ok(()),
        }
        shared.epoch += 1;
        Ok(())
    }
}

#[inline(always)]
fn ram_index(address: u32) -> usize {
    address.wrapping_sub(LOCAL_RAM) as usize / 4
}

impl Bus for CoreBus<'_> {
    #[inline(always)]
    fn fetch(&mut self, pc: u32) -> Result<u32, Stop> {
        (self.private.access.reading, self.private.access.writing) = (false, false);
        if pc < self.shared.chip.l1_bytes {
            return Ok(self.shared.slot.get(L1_AT + pc as usize));
        }
        let iram = self.shared.chip.ncrisc_iram.filter(|_| self.core == NCRISC);
        let word = iram.and_then(|base| self.shared.iram.get(pc.wrapping_sub(base) as usize / 4));
        word.copied().ok_or(Stop::Unmapped(pc))
    }

    fn load(&mut self, address: u32) -> Result<u32, Stop> {
        self.private.access = Access { address, reading: true, writing: false };
        if let Some(&word) = self.private.ram.get(ram_index(address)) {
            return Ok(word);
        }
        if address < self.shared.chip.l1_bytes {
            let hit = self.private.cached.filter(|cached| cached.0 == address);
            let line = hit.unwrap_or((address, self.shared.read(address)));
            self.private.cached = self.private.has_cache.then_some(line);
            return Ok(line.1);
        }
        if address < LOCAL_RAM {
            return Err(Stop::Unmapped(address));
        }
        // A loop that watches the clock is not at rest.
        self.shared.epoch += u64::from(address == WALL_CLOCK);
        match self.port(address) {
            Some(port) => self.load_port(port),
            None => Ok(self.shared.read(address)),
        }
    }

    fn store(&mut self, address: u32, value: u32, mask: u32) -> Result<(), Stop> {
        self.private.access = Access { address, reading: false, writing: true };
        if let Some(word) = self.private.ram.get_mut(ram_index(address)) {
            let hash = |word: u32| (word ^ address >> 2).wrapping_mul(0x9E37_79B1).rotate_left(address >> 2);
            let old = *word;
            *word = old & !mask | value;
            self.private.digest ^= hash(old) ^ hash(*word);
            return Ok(());
        }
        if (self.shared.chip.l1_bytes..LOCAL_RAM).contains(&address) {
            return Err(Stop::Unmapped(address));
        }
        self.private.cached = None;
        match self.port(address) {
            Some(port) => return self.store_port(port, value),
            None => self.shared.write(address, value, mask),
        }
        Ok(())
    }

    fn fence(&mut self) {
        self.private.cached = None;
    }
}
