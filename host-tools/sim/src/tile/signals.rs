//! The debug bus: which word shows what.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use stallscope_protocol::sim_window::signal_offset;

use super::Tile;
use super::bus::{MOP_SYNC, PC_BUFFER, PC_BUFFER_DEPTH, THREAD_STRIDE, THREAD_SYNC};
use crate::chip::{BRISC, CHIPS, CORES, Chip, TRISC0};
use crate::table;
use crate::unit::Unit;

type Probe = fn(&Tile, usize) -> u32;

enum Source {
    Probe(Probe),
    /// Every bit is set while the wait gate holds an instruction for this unit.
    Stalled(Unit),
}

struct Signal {
    source: Source,
    core: usize,
    offset: usize,
    mask: u32,
    from_bit: u32,
}

#[derive(Default)]
pub struct Signals {
    /// These change while a core goes round a loop.
    moving: Vec<Signal>,
    /// These change only with the tile's state.
    still: Vec<Signal>,
}

impl Signals {
    pub fn of(chip: &Chip) -> &'static Self {
        static BY_CHIP: LazyLock<BTreeMap<&str, Signals>> =
            LazyLock::new(|| CHIPS.iter().map(|chip| (&*chip.name, Signals::parse(&chip.name))).collect());
        &BY_CHIP[&*chip.name]
    }

    fn parse(chip: &str) -> Self {
        let mut signals = Self::default();
        let rows = table::rows::<(String, String, String, u32, u32, u32)>(include_str!("../../data/debug_bus.tsv"));
        for (_, core, name, selector, mask, from_bit) in rows.filter(|(name, ..)| name == chip) {
            let stalled = name.strip_prefix("stalled_").and_then(|unit| unit.parse().ok()).map(Source::Stalled);
            let source = stalled.or(core_probe(&name).or(thread_probe(&name)).map(Source::Probe));
            let source = source.expect("a known signal");
            let core = CORES.iter().position(|known| *known == core).expect("a known core");
            let list = if core_probe(&name).is_some() { &mut signals.moving } else { &mut signals.still };
            list.push(Signal { source, core, offset: signal_offset(selector), mask, from_bit });
        }
        signals.moving.sort_by_key(|signal| signal.offset);
        signals.still.sort_by_key(|signal| signal.offset);
        signals
    }

    /// Each word is written once, so that the host never sees half of it.
    pub fn publish(&self, tile: &Tile, with_still: bool) {
        let still = if with_still { &self.still[..] } else { &[] };
        for word in [&self.moving[..], still].into_iter().flat_map(|list| list.chunk_by(|a, b| a.offset == b.offset)) {
            tile.shared.slot.set(word[0].offset, word.iter().fold(0, |bits, signal| bits | signal.bits(tile)));
        }
    }
}

impl Signal {
    fn bits(&self, tile: &Tile) -> u32 {
        let value = match self.source {
            Source::Probe(probe) => probe(tile, self.core) >> self.from_bit,
            Source::Stalled(unit) => {
                let held = thread(tile, self.core).gate.and_then(|word| tile.shared.chip.units[(word >> 24) as usize]);
                if held == Some(unit) { u32::MAX } else { 0 }
            }
        };
        value << self.mask.trailing_zeros() & self.mask
    }
}

fn core_probe(name: &str) -> Option<Probe> {
    Some(match name {
        "pc" => |tile, core| tile.cores[core].hart.pc,
        "retire_pc" => |tile, core| tile.cores[core].retired_pc,
        "mem_addr" => |tile, core| tile.cores[core].private.access.address,
        "mem_is_read" => |tile, core| tile.cores[core].private.access.reading.into(),
        "mem_is_write" => |tile, core| tile.cores[core].private.access.writing.into(),
        _ => return None,
    })
}

fn thread_probe(name: &str) -> Option<Probe> {
    Some(match name {
        "pcbuf_empty" => |tile, core| tile.shared.pc_buffers[core - TRISC0].is_empty().into(),
        "pcbuf_full" => |tile, core| (tile.shared.pc_buffers[core - TRISC0].len() == PC_BUFFER_DEPTH).into(),
        "mop_outstanding" => |tile, core| thread(tile, core).front.has_mop().into(),
        "mop_fifo_full" => |tile, core| thread(tile, core).front.is_full().into(),
        "tensix_thread_busy" => |tile, core| (!thread(tile, core).is_idle()).into(),
        "brisc_waits_on_pcbuf" => |tile, core| waits(tile, BRISC, PC_BUFFER + THREAD_STRIDE * (core - TRISC0) as u32),
        "trisc_waits_on_sync" => |tile, core| waits(tile, core, THREAD_SYNC) | waits(tile, core, MOP_SYNC),
        "trisc_waits_on_pcbuf" => |tile, core| waits(tile, core, PC_BUFFER),
        "wait_gate_fifo_empty" => |tile, core| thread(tile, core).gate.is_none().into(),
        "wait_gate_instr" => |tile, core| thread(tile, core).gate.unwrap_or(0),
        "srca_data_ready" => |tile, _| (tile.shared.tensix.valid_banks[0] > 0).into(),
        "srcb_data_ready" => |tile, _| (tile.shared.tensix.valid_banks[1] > 0).into(),
        _ => return None,
    })
}

fn thread(tile: &Tile, core: usize) -> &super::tensix::Thread {
    &tile.shared.tensix.threads[core - TRISC0]
}

/// 1 while a core's load of `address` is held.
fn waits(tile: &Tile, core: usize, address: u32) -> u32 {
    let core = &tile.cores[core];
    (core.blocked && core.private.access.reading && core.private.access.address == address).into()
}
