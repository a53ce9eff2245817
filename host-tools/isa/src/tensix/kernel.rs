//! A core's code, followed from its entry: the steps, searches among them, and where each value comes from.
//!
//! Nothing here depends on a launch, so one analysis serves every tile that runs the same code.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::address::is_local;
use super::code::Code;
use super::flow::{Flow, Gap, Step};
use super::machine::is_caller_saved;
use super::riscv::{Alu, Op, Reg, Second, Width};
use super::{Chip, Core};

/// Steps that all searches of one kernel may visit. After that they find nothing and say so.
const SEARCH_BUDGET: usize = 20_000_000;
const MAX_FUNCTION_BYTES: u32 = 8192;
const MAX_LOOP_STEPS: usize = 600;
const MAX_EXPRESSION_DEPTH: u32 = 48;

/// A value in terms of what the analysis cannot know. It has no cycles: a loop passes through a `Merge`.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Value {
    Known(u32),
    Apply(Alu, Rc<Value>, Rc<Value>),
    /// What this step loads from shared memory, or through a pointer.
    Loaded(usize),
    /// A variable in the core's own RAM, as firmware left it.
    Preset(u32),
    /// What one of these steps computed or stored, or else what was there at the entry.
    Merge {
        steps: Vec<usize>,
        preset: Option<Rc<Value>>,
    },
    /// Something else, which this step made.
    Opaque(usize),
    /// A register as it was at the entry.
    Inherited(Reg),
}

pub struct Kernel {
    pub(super) code: Code,
    pub(super) core: Core,
    pub(super) steps: Vec<Step>,
    /// Each step after its PC.
    by_pc: BTreeSet<(u32, usize)>,
    pub(super) gaps: BTreeSet<Gap>,
    /// The words that a store names outright.
    pub(super) stored_words: BTreeSet<u32>,
    pub(super) argument_pointers: OnceCell<Option<(u32, bool)>>,
    operands: RefCell<BTreeMap<(usize, Reg), Rc<Value>>>,
    results: RefCell<Vec<Option<Rc<Value>>>>,
    /// For each step, the number of the search that last saw it.
    visits: RefCell<Vec<usize>>,
    searches: Cell<usize>,
    budget: Cell<usize>,
    depth: Cell<u32>,
}

/// What a search met first on each path.
#[derive(Default)]
pub(super) struct Nearest {
    pub steps: Vec<usize>,
    /// Some path met nothing.
    pub open: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Before,
    After,
}

impl Kernel {
    pub fn follow(core: Core, code: Code) -> Self {
        let Flow { steps, gaps } = Flow::follow(&code, code.entry);
        let stores = steps.iter().filter(|step| step.op.stored_bytes().is_some());
        Self {
            stored_words: stores.filter_map(|step| Some(step.address.value()? & !3)).collect(),
            by_pc: steps.iter().map(|step| step.pc).zip(0..).collect(),
            argument_pointers: OnceCell::new(),
            operands: RefCell::default(),
            results: vec![None; steps.len()].into(),
            visits: vec![0; steps.len()].into(),
            searches: 1.into(),
            budget: SEARCH_BUDGET.into(),
            depth: 0.into(),
            code,
            core,
            steps,
            gaps,
        }
    }

    /// For code whose entry is only a PC at which a core was seen. It is followed from the start of its function, if a
    /// path leads from there, because the loop's constants are set up before it.
    pub fn around(core: Core, code: Code) -> Self {
        let (pc, ends_a_function) =
            (code.entry, |at: &u32| matches!(code.op(at.wrapping_sub(4)), Some(Op::Jalr { rd: 0, base: 1, .. })));
        let start = (0..MAX_FUNCTION_BYTES).step_by(4).map(|back| pc.wrapping_sub(back)).find(ends_a_function);
        let whole = start.map(|start| Self::follow(core, code.clone().entered_at(start)));
        whole
            .filter(|kernel| !kernel.is_overwhelmed() && kernel.steps_at(pc).next().is_some())
            .unwrap_or_else(|| Self::follow(core, code))
    }

    pub fn code(&self) -> &Code {
        &self.code
    }

    pub(super) fn chip(&self) -> Chip {
        self.code.chip
    }

    /// Whether every path was followed, so that what the analysis has not seen the core do, it cannot do.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty() && !self.is_exhausted()
    }

    /// Whether the analysis gave up, so that values are missing throughout.
    pub fn is_overwhelmed(&self) -> bool {
        self.gaps.contains(&Gap::TooLarge) || self.is_exhausted()
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.budget.get() == 0
    }

    /// Pays for a piece of work that allocates, if any budget is left.
    pub(super) fn spend(&self) -> bool {
        self.pay(8)
    }

    fn pay(&self, cost: usize) -> bool {
        self.budget.replace(self.budget.get().saturating_sub(cost)) > 0
    }

    /// Each launch of the kernel may search as much as the first.
    pub fn renew_budget(&self) {
        if !self.is_exhausted() {
            self.budget.set(SEARCH_BUDGET);
        }
    }

    pub(super) fn steps_at(&self, pc: u32) -> impl Iterator<Item = usize> + '_ {
        self.by_pc.range((pc, 0)..=(pc, usize::MAX)).map(|&(_, step)| step)
    }

    /// The first steps on each path from `start` that `stops` accepts. `stops` must not search.
    pub(super) fn nearest(&self, direction: Direction, start: usize, mut stops: impl FnMut(usize) -> bool) -> Nearest {
        let (mut visits, search) = (self.visits.borrow_mut(), self.searches.replace(self.searches.get() + 1));
        let (mut found, mut pending) = (Nearest::default(), vec![start]);
        while let Some(from) = pending.pop() {
            if !self.pay(1) {
                return Nearest { steps: Vec::new(), open: true };
            }
            let (neighbours, is_last) = match direction {
                Direction::Before => (&self.steps[from].previous, from == 0),
                Direction::After => (&self.steps[from].next, self.steps[from].next.is_empty()),
            };
            found.open |= is_last;
            for &step in neighbours {
                if std::mem::replace(&mut visits[step], search) != search {
                    if stops(step) { found.steps.push(step) } else { pending.push(step) }
                }
            }
        }
        found.steps.sort_unstable();
        found
    }

    /// The shortest way of at least one step from any of `starts` to a step that `ends` accepts, without the start.
    pub(super) fn shortest_path(
        &self,
        starts: impl IntoIterator<Item = usize>,
        allows: impl Fn(usize) -> bool,
        ends: impl Fn(usize) -> bool,
    ) -> Option<Vec<usize>> {
        let mut pending: VecDeque<_> = starts.into_iter().map(|start| (start, None)).collect();
        let mut came_from: BTreeMap<usize, Option<usize>> = BTreeMap::new();
        while let Some((from, link)) = pending.pop_front().filter(|_| came_from.len() < MAX_LOOP_STEPS && self.spend())
        {
            for &step in self.steps[from].next.iter().filter(|&&step| allows(step)) {
                if let Entry::Vacant(slot) = came_from.entry(step) {
                    slot.insert(link);
                    if ends(step) {
                        return Some(std::iter::successors(Some(step), |step| came_from[step]).collect());
                    }
                    pending.push_back((step, Some(step)));
                }
            }
        }
        None
    }

    /// The stores whose bytes may still be at `address` when `step` runs.
    pub(super) fn stores_before(&self, step: usize, address: u32, bytes: u8) -> Nearest {
        if !self.stored_words.contains(&(address & !3)) {
            return Nearest { steps: Vec::new(), open: true };
        }
        self.nearest(Direction::Before, step, |earlier| {
            let Step { op, address: at, ref clobbers, .. } = self.steps[earlier];
            let overlaps = |(stored, at): (u8, u32)| {
                at.wrapping_sub(address) < bytes.into() || address.wrapping_sub(at) < stored.into()
            };
            clobbers.contains(&address) || op.stored_bytes().zip(at.value()).is_some_and(overlaps)
        })
    }

    /// What `reg` holds when `step` begins.
    pub(super) fn operand(&self, step: usize, reg: Reg) -> Rc<Value> {
        if let Some(&(_, known)) = self.steps[step].operands.iter().flatten().chain(&[(0, 0)]).find(|it| it.0 == reg) {
            return Value::Known(known).into();
        }
        if let Some(value) = self.operands.borrow().get(&(step, reg)) {
            return value.clone();
        }
        let mut clobbered_at = None;
        let writers = self.nearest(Direction::Before, step, |earlier| {
            let Step { pc, op, .. } = self.steps[earlier];
            let is_jump = matches!(op, Op::Jal { .. } | Op::Jalr { .. });
            if is_jump && is_caller_saved(reg) && self.gaps.contains(&Gap::Call(pc)) {
                clobbered_at = Some(earlier);
            }
            clobbered_at == Some(earlier) || op.destination() == Some(reg)
        });
        let value = match clobbered_at {
            Some(call) => Value::Opaque(call).into(),
            None => self.merge(writers, Value::Inherited(reg)),
        };
        self.operands.borrow_mut().insert((step, reg), value.clone());
        value
    }

    fn merge(&self, Nearest { steps, open }: Nearest, at_entry: Value) -> Rc<Value> {
        match (&steps[..], open) {
            ([], _) => at_entry.into(),
            (&[only], false) => self.result(only),
            _ => Value::Merge { steps, preset: open.then(|| at_entry.into()) }.into(),
        }
    }

    pub(super) fn address(&self, step: usize) -> Rc<Value> {
        match (self.steps[step].address.value(), self.steps[step].op.access()) {
            (Some(address), _) => Value::Known(address),
            (None, Some((base, offset))) => {
                Value::Apply(Alu::Add, self.operand(step, base), Value::Known(offset as u32).into())
            }
            (None, None) => Value::Opaque(step),
        }
        .into()
    }

    /// What `step` stores, or writes to its register.
    pub(super) fn result(&self, step: usize) -> Rc<Value> {
        if let Some(value) = &self.results.borrow()[step] {
            return value.clone();
        }
        if let Some(known) = self.steps[step].value.value() {
            return Value::Known(known).into();
        }
        let depth = self.depth.replace(self.depth.get() + 1);
        let value = match self.steps[step].op {
            _ if depth >= MAX_EXPRESSION_DEPTH || !self.spend() => Value::Opaque(step).into(),
            Op::Alu { alu: Alu::Add, first, second: Second::Imm(0), .. } => self.operand(step, first),
            Op::Alu { alu, first, second, .. } => {
                let second = match second {
                    Second::Reg(reg) => self.operand(step, reg),
                    _ => Value::Known(second.immediate()).into(),
                };
                Value::Apply(alu, self.operand(step, first), second).into()
            }
            Op::Store { source, .. } => self.operand(step, source),
            Op::Load { width, .. } => match self.steps[step].address.value().filter(|&address| is_local(address)) {
                Some(address) => self.variable(step, address, width),
                None => Value::Loaded(step).into(),
            },
            Op::Atomic { .. } => Value::Loaded(step).into(),
            _ => Value::Opaque(step).into(),
        };
        self.depth.set(depth);
        self.results.borrow_mut()[step] = Some(Rc::clone(&value));
        value
    }

    fn variable(&self, step: usize, address: u32, width: Width) -> Rc<Value> {
        let stores = self.stores_before(step, address, width.bytes);
        let covers = |&store: &usize| {
            let Step { op, address: at, .. } = self.steps[store];
            at.value() == Some(address) && op.stored_bytes() >= Some(width.bytes)
        };
        if !stores.steps.iter().all(covers) {
            return Value::Opaque(step).into();
        }
        let held = self.merge(stores, Value::Preset(address));
        let (alu, mask) = match (width.bytes, width.signed) {
            (1, true) => (Alu::SextB, 0),
            (1, false) => (Alu::And, 0xff),
            (2, true) => (Alu::SextH, 0),
            (2, false) => (Alu::ZextH, 0),
            _ => return held,
        };
        Value::Apply(alu, held, Value::Known(mask).into()).into()
    }

    /// Shows `see` everything that `value` is made from, through the merged and loading steps that `follows` accepts.
    /// `see` says whether to look inside.
    pub(super) fn walk(&self, value: Rc<Value>, follows: impl Fn(usize) -> bool, see: impl FnMut(&Value) -> bool) {
        self.walk_all(vec![value], follows, see);
    }

    /// Whether `value` is made from something that `is_it` accepts.
    pub(super) fn depends(
        &self,
        value: Rc<Value>,
        follows: impl Fn(usize) -> bool,
        is_it: impl Fn(&Value) -> bool,
    ) -> bool {
        let mut found = false;
        self.walk(value, follows, |part| {
            found |= is_it(part);
            !found
        });
        found
    }

    pub(super) fn walk_all(
        &self,
        mut pending: Vec<Rc<Value>>,
        follows: impl Fn(usize) -> bool,
        mut see: impl FnMut(&Value) -> bool,
    ) {
        // Holding each value keeps its address from being used again.
        let mut seen = BTreeMap::new();
        while let Some(value) = pending.pop() {
            if !self.spend() || seen.insert(Rc::as_ptr(&value), value.clone()).is_some() || !see(&value) {
                continue;
            }
            match &*value {
                Value::Apply(_, first, second) => pending.extend([first.clone(), second.clone()]),
                Value::Merge { steps, preset } => {
                    pending.extend(steps.iter().filter(|&&step| follows(step)).map(|&step| self.result(step)));
                    pending.extend(preset.clone());
                }
                &Value::Loaded(step) if follows(step) => pending.push(self.address(step)),
                _ => {}
            }
        }
    }
}

/// A value holds those of earlier steps, so freeing the last first keeps a long chain off the stack.
impl Drop for Kernel {
    fn drop(&mut self) {
        self.operands.get_mut().clear();
        while self.results.get_mut().pop().is_some() {}
    }
}
