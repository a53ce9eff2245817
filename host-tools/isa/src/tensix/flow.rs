//! Known bits over a kernel's control flow.
//!
//! Each call is followed on its own, so that a function which is handed a buffer's number gets that number. The
//! result is a graph of steps: an instruction once for each chain of calls that reaches it. A store through an unknown
//! pointer is taken not to touch the core's own RAM.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use stallscope_model::dataflow::{self, Analysis};

use super::address::{GLOBAL_POINTER, STACK_TOP, is_local};
use super::bits::Bits;
use super::code::Code;
use super::riscv::{Alu, Op, Reg, Second};

/// Calls are followed this deep, and less deep in code that then has too many paths.
const CALL_DEPTHS: [usize; 2] = [12, 2];
const MAX_STEPS: usize = 60_000;
const MAX_INSTRUCTIONS_RUN: usize = 1_000_000;
const MAX_TRACKED_WORDS: usize = 512;
const MAX_TABLE_TARGETS: usize = 64;
/// Joins at one place before a changing value is widened.
const PATIENCE: u8 = 3;

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub pc: u32,
    pub op: Op,
    /// Of a load or store.
    pub address: Bits,
    /// What is stored, or written to the destination register.
    pub value: Bits,
    pub next: Vec<usize>,
    pub previous: Vec<usize>,
}

/// Steps in reverse postorder, so the entry is first and an edge that does not go forward closes a loop.
#[derive(Debug, Default)]
pub(super) struct Flow {
    pub steps: Vec<Step>,
    /// What could not be followed.
    pub gaps: BTreeSet<Gap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    TooLarge,
    Call(u32),
    Jump(u32),
    MissingCode(u32),
    Invalid(u32),
}

/// The calls that are under way, outermost first, and then the PC.
type Point = Vec<u32>;

#[derive(Clone)]
struct Machine {
    registers: [Bits; 32],
    /// The core's own RAM: width in bytes and content, by address.
    memory: Rc<BTreeMap<u32, (u8, Bits)>>,
    joins: u8,
}

impl Machine {
    fn get(&self, reg: Reg) -> Bits {
        self.registers[usize::from(reg)]
    }

    fn store(&mut self, address: u32, bytes: u8, value: Bits) {
        let memory = Rc::make_mut(&mut self.memory);
        for start in address & !3..address + u32::from(bytes) {
            if memory.get(&start).is_some_and(|(width, _)| start + u32::from(*width) > address) {
                memory.remove(&start);
            }
        }
        if value.known != 0 && memory.len() < MAX_TRACKED_WORDS {
            memory.insert(address, (bytes, value));
        }
    }

    /// Returns the address and the value of the step.
    fn execute(&mut self, pc: u32, op: Op) -> (Bits, Bits) {
        let address = op
            .access()
            .map_or(Bits::UNKNOWN, |(base, offset)| self.get(base).apply(Alu::Add, Bits::exactly(offset as u32)));
        let local = address.value().filter(|&address| is_local(address));
        let value = match op {
            Op::Lui { upper, .. } => Bits::exactly(upper),
            Op::Auipc { upper, .. } => Bits::exactly(pc.wrapping_add(upper)),
            Op::Jal { .. } | Op::Jalr { .. } => Bits::exactly(pc.wrapping_add(4)),
            Op::Alu { alu, first, second: Second::Reg(second), .. } => self.get(first).apply(alu, self.get(second)),
            Op::Alu { alu, first, second, .. } => self.get(first).apply(alu, Bits::exactly(second.immediate())),
            Op::Load { width, .. } => {
                let held = local.and_then(|address| self.memory.get(&address));
                held.filter(|(bytes, _)| *bytes >= width.bytes).map_or(Bits::UNKNOWN, |held| held.1).narrow(width)
            }
            Op::Store { source, .. } => self.get(source),
            Op::Tensix(word) => Bits::exactly(word),
            _ => Bits::UNKNOWN,
        };
        if let (Some(address), Some(bytes)) = (local, op.stored_bytes()) {
            self.store(address, bytes, value);
        }
        if let Some(rd) = op.destination() {
            self.registers[usize::from(rd)] = value;
        }
        (address, value)
    }
}

pub(super) fn is_caller_saved(reg: Reg) -> bool {
    matches!(reg, 1 | 5..=7 | 10..=17 | 28..=31)
}

struct Interpreter<'a> {
    code: &'a Code,
    leaders: BTreeSet<u32>,
    /// Where a jump through a table may land: code that nothing else leads to.
    orphans: Vec<u32>,
    call_depth: usize,
    fuel: usize,
    gaps: BTreeSet<Gap>,
}

impl Interpreter<'_> {
    /// Runs one block, showing each step and its successors to `see`, and returns the successors of the last.
    fn run(
        &mut self,
        mut point: Point,
        machine: &mut Machine,
        mut see: impl FnMut(&Point, Op, (Bits, Bits), &[Point]),
    ) -> Vec<Point> {
        loop {
            let pc = point[point.len() - 1];
            let Some(op) = self.code.op(pc).filter(|_| self.fuel > 0) else {
                self.gaps.insert(if self.fuel == 0 { Gap::TooLarge } else { Gap::MissingCode(pc) });
                return Vec::new();
            };
            self.fuel -= 1;
            let is_plain = !matches!(op, Op::Branch { .. } | Op::Jal { .. } | Op::Jalr { .. });
            let (mut next, skips_call) = self.successors(&point, op, machine);
            let facts = machine.execute(pc, op);
            if skips_call {
                (0..32).filter(|&reg| is_caller_saved(reg)).for_each(|r| machine.registers[r as usize] = Bits::UNKNOWN);
            }
            see(&point, op, facts, &next);
            if !is_plain || next.is_empty() || self.leaders.contains(&pc.wrapping_add(4)) {
                return next;
            }
            point = next.remove(0);
        }
    }

    /// Also says whether a call is stepped over.
    fn successors(&mut self, point: &Point, op: Op, machine: &Machine) -> (Vec<Point>, bool) {
        let (calls, pc) = (&point[..point.len() - 1], point[point.len() - 1]);
        let at = |calls: &[u32], pc: u32| [calls, &[pc]].concat();
        let following = pc.wrapping_add(4);
        let (links, target) = match op {
            Op::Branch { compare, first, second, offset } => {
                let taken = machine.get(first).compare(compare, machine.get(second));
                let ways = [(false, following), (true, pc.wrapping_add_signed(offset))];
                return (ways.iter().filter(|way| taken != Some(!way.0)).map(|way| at(calls, way.1)).collect(), false);
            }
            Op::Jal { rd, offset } => (rd != 0, Some(pc.wrapping_add_signed(offset))),
            Op::Jalr { rd, base, offset } => {
                (rd != 0, machine.get(base).value().map(|base| base.wrapping_add_signed(offset) & !1))
            }
            Op::Trap => return (Vec::new(), false),
            Op::Invalid => {
                self.gaps.insert(Gap::Invalid(pc));
                return (Vec::new(), false);
            }
            _ => return (vec![at(calls, following)], false),
        };
        if links {
            let may_enter = calls.len() < self.call_depth && !calls.contains(&pc);
            return match target.filter(|&target| may_enter && self.code.op(target).is_some()) {
                Some(target) => (vec![at(point, target)], false),
                None => {
                    self.gaps.insert(Gap::Call(pc));
                    (vec![at(calls, following)], true)
                }
            };
        }
        let back = calls.split_last().map(|(call, outer)| at(outer, call.wrapping_add(4)));
        let returns =
            matches!(op, Op::Jalr { base: 1, .. }) || back.as_ref().is_some_and(|b| b.last().copied() == target);
        let next = match target {
            _ if returns => back.into_iter().collect(),
            Some(target) => vec![at(calls, target)],
            None => {
                self.gaps.insert(Gap::Jump(pc));
                let first = self.orphans.partition_point(|&orphan| orphan < pc).saturating_sub(MAX_TABLE_TARGETS / 4);
                self.orphans[first..].iter().take(MAX_TABLE_TARGETS).map(|&orphan| at(calls, orphan)).collect()
            }
        };
        (next, false)
    }
}

impl Analysis for Interpreter<'_> {
    type Node = Point;
    type State = Machine;

    fn transfer(&mut self, point: &Point, state: &Machine, out: &mut Vec<(Point, Machine)>) {
        let mut machine = Machine { joins: 0, ..state.clone() };
        let next = self.run(point.clone(), &mut machine, |_, _, _, _| {});
        self.fuel = self.fuel.saturating_sub(next.len() * (1 + machine.memory.len() / 16));
        out.extend(next.into_iter().map(|point| (point, machine.clone())));
    }

    fn join(&mut self, state: &mut Machine, incoming: Machine) -> bool {
        let merge = if state.joins < PATIENCE { Bits::join } else { Bits::widen };
        let registers = std::array::from_fn(|reg| merge(state.registers[reg], incoming.registers[reg]));
        let mut changed = std::mem::replace(&mut state.registers, registers) != registers;
        if !Rc::ptr_eq(&state.memory, &incoming.memory) {
            let merged = state.memory.iter().filter_map(|(&address, &(bytes, held))| {
                let &(_, other) = incoming.memory.get(&address).filter(|other| other.0 == bytes)?;
                Some((address, (bytes, merge(held, other)))).filter(|(_, (_, bits))| bits.known != 0)
            });
            let merged: BTreeMap<_, _> = merged.collect();
            changed |= merged != *state.memory;
            state.memory = Rc::new(merged);
        }
        state.joins = state.joins.saturating_add(changed.into());
        changed
    }
}

impl Flow {
    pub fn follow(code: &Code, entry: u32) -> Self {
        let [deep, shallow] = CALL_DEPTHS;
        let flow = Self::follow_to_depth(code, entry, deep);
        if flow.gaps.contains(&Gap::TooLarge) { Self::follow_to_depth(code, entry, shallow) } else { flow }
    }

    fn follow_to_depth(code: &Code, entry: u32, call_depth: usize) -> Self {
        let (leaders, orphans) = find_leaders(code, entry);
        let mut interpreter =
            Interpreter { code, leaders, orphans, call_depth, fuel: MAX_INSTRUCTIONS_RUN, gaps: BTreeSet::new() };
        let mut registers = [Bits::UNKNOWN; 32];
        for (reg, value) in [(0, 0), (2, STACK_TOP), (3, GLOBAL_POINTER)] {
            registers[reg] = Bits::exactly(value);
        }
        let start = Machine { registers, memory: Rc::default(), joins: 0 };
        let solution = dataflow::solve(&mut interpreter, [(vec![entry], start)], MAX_STEPS);
        let settled = solution.converged && interpreter.fuel > 0;
        interpreter.gaps = if settled { BTreeSet::new() } else { [Gap::TooLarge].into() };
        interpreter.fuel = MAX_STEPS;
        let mut found: BTreeMap<Point, (Step, Vec<Point>)> = BTreeMap::new();
        for (point, mut machine) in solution.states {
            if !settled {
                // What was known so far may hold for the first pass of a loop only.
                machine = Machine { registers, memory: Rc::default(), joins: 0 };
                machine.registers[2] = Bits::UNKNOWN;
            }
            interpreter.run(point, &mut machine, |point, op, (address, value), next| {
                let step = Step { pc: point[point.len() - 1], op, address, value, next: vec![], previous: vec![] };
                let (step, successors) = found.entry(point.clone()).or_insert((step, Vec::new()));
                (step.address, step.value) = (step.address.join(address), step.value.join(value));
                successors.extend_from_slice(next);
            });
        }
        Self { steps: in_reverse_postorder(found, &vec![entry]), gaps: interpreter.gaps }
    }
}

fn find_leaders(code: &Code, entry: u32) -> (BTreeSet<u32>, Vec<u32>) {
    let (mut leaders, mut orphans) = (BTreeSet::from([entry]), Vec::new());
    for (pc, op) in code.ops() {
        if let Op::Branch { offset, .. } | Op::Jal { offset, .. } = op {
            leaders.insert(pc.wrapping_add_signed(offset));
        }
        if let Op::Jal { rd: 0, .. } | Op::Jalr { rd: 0, .. } = op {
            orphans.push(pc.wrapping_add(4));
        }
    }
    orphans.retain(|pc| !leaders.contains(pc) && code.op(*pc).is_some());
    orphans.sort_unstable();
    (leaders, orphans)
}

fn in_reverse_postorder(found: BTreeMap<Point, (Step, Vec<Point>)>, entry: &Point) -> Vec<Step> {
    let points: Vec<_> = found.keys().collect();
    let index_of = |point: &Point| points.binary_search(&point).ok();
    let link = |(step, next): &(Step, Vec<Point>)| {
        let next: BTreeSet<_> = next.iter().filter_map(index_of).collect();
        Step { next: next.into_iter().collect(), ..step.clone() }
    };
    let steps: Vec<_> = found.values().map(link).collect();
    let (mut order, mut seen) = (Vec::new(), vec![false; steps.len()]);
    let mut stack: Vec<_> = index_of(entry).into_iter().collect();
    while let Some(&step) = stack.last() {
        seen[step] = true;
        // The higher address is walked first and so comes out last, which keeps the order of the listing.
        match steps[step].next.iter().rev().find(|&&next| !seen[next]) {
            Some(&next) => stack.push(next),
            None => order.extend(stack.pop()),
        }
    }
    order.reverse();
    let mut position = vec![0; steps.len()];
    order.iter().enumerate().for_each(|(new, &old)| position[old] = new);
    let mut ordered: Vec<_> = order.iter().map(|&old| steps[old].clone()).collect();
    for from in 0..ordered.len() {
        for way in 0..ordered[from].next.len() {
            let to = position[ordered[from].next[way]];
            ordered[from].next[way] = to;
            ordered[to].previous.push(from);
        }
    }
    ordered
}
