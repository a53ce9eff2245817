//! When a standstill is captured again. A kernel that computed at the first capture may hang later, and no counter
//! moves when it does: only its PCs show it.

use std::collections::{HashMap, HashSet};

use stallscope_protocol::description::{Description, Kind};
use stallscope_protocol::sweep::{Depth, Sweep};

/// A unit has left its loop once this many of its samples in a row are new. One capture takes more.
const STRAYS_TO_MOVE: usize = 12;
const MAX_STRAYS: usize = 64;
/// Beyond this, PCs count as new, which only costs captures.
const MAX_KNOWN: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Some unit runs other code than at the last capture.
    Moved,
    /// There are no earlier PCs to compare with.
    Blind,
    /// Only a capture reads the PCs, so one is taken for the history alone.
    Compare,
}

#[derive(Default)]
pub struct Recapture {
    still_since_ns: Option<u64>,
    /// By column: where the units were before the incident's last capture began. What that capture saw is not taken on
    /// trust, because a unit may have moved in the middle of it.
    known: HashSet<(u32, u64)>,
    /// By column: the samples since the last that was known.
    strays: HashMap<u32, Vec<u64>>,
    sweeps_have_pcs: bool,
    /// 0 until the standstill has triggered.
    gap_ns: u64,
    due_ns: u64,
    is_comparing: bool,
}

impl Recapture {
    /// Forgets everything when the standstill is another.
    pub fn follow(&mut self, still_since_ns: Option<u64>) {
        if self.still_since_ns != still_since_ns {
            *self = Self { still_since_ns, ..Self::default() };
        }
    }

    pub fn observe(&mut self, description: &Description, sweep: &Sweep) {
        let is_pc = |column: u32| {
            description.locate(column as usize).is_some_and(|(at, index)| at.block.registers[index].kind == Kind::Pc)
        };
        for reading in sweep.readings.iter().filter(|reading| is_pc(reading.column)) {
            let (column, Some(pc)) = (reading.column, reading.value) else { continue };
            self.sweeps_have_pcs |= sweep.depth != Depth::Capture;
            let strays = self.strays.entry(column).or_default();
            if self.known.contains(&(column, pc)) {
                // The unit came back, so these are rarer places of the same loop.
                learn(&mut self.known, column, strays);
            } else {
                strays.drain(..(strays.len() + 1).saturating_sub(MAX_STRAYS));
                strays.push(pc);
            }
        }
    }

    /// The standstill has triggered, and its first capture begins.
    pub fn start(&mut self, now_ns: u64, stall_after_ns: u64) {
        (self.gap_ns, self.due_ns) = (stall_after_ns, now_ns.saturating_add(stall_after_ns));
        self.settle();
    }

    /// Each look makes the next gap half as long again, so a hang that lasts for days has a few dozen.
    pub fn take_due(&mut self, now_ns: u64) -> Option<Look> {
        let has_moved = || self.strays.values().any(|strays| strays.len() >= STRAYS_TO_MOVE);
        let look = match std::mem::take(&mut self.is_comparing) {
            true => has_moved().then_some(Look::Moved)?,
            false if self.gap_ns == 0 || now_ns < self.due_ns => return None,
            false => {
                let look = if self.known.is_empty() {
                    Look::Blind
                } else if has_moved() {
                    Look::Moved
                } else {
                    (!self.sweeps_have_pcs).then_some(Look::Compare)?
                };
                self.due_ns = now_ns.saturating_add(self.gap_ns);
                self.gap_ns = self.gap_ns.saturating_add(self.gap_ns / 2);
                look
            }
        };
        match look {
            Look::Compare => self.is_comparing = true,
            Look::Moved | Look::Blind => self.settle(),
        }
        Some(look)
    }

    fn settle(&mut self) {
        self.strays.iter_mut().for_each(|(&column, strays)| learn(&mut self.known, column, strays));
    }
}

fn learn(known: &mut HashSet<(u32, u64)>, column: u32, strays: &mut Vec<u64>) {
    let room = MAX_KNOWN - known.len();
    known.extend(strays.drain(..).take(room).map(|pc| (column, pc)));
}
