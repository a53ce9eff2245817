//! Tells a loop that waits from one that works.
//!
//! A loop waits if going round it changes nothing that decides whether to go round again. That holds for any compiler's
//! idea of a polling loop, and fails for a count, a search, a time-out or a delay, all of which end by themselves.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::address::TileAddress;
use super::flow::Gap;
use super::kernel::Value;
use super::launched::{Launched, RequestKind};
use super::riscv::{Alu, Compare, Op};

pub(super) type Region = BTreeSet<usize>;

/// A branch that leaves the loop when its comparison gives `leaves_if`.
pub(super) struct Exit {
    pub compare: Compare,
    pub first: Rc<Value>,
    pub second: Rc<Value>,
    pub leaves_if: bool,
}

pub(super) struct Spin {
    pub region: Region,
    pub exits: Vec<Exit>,
    /// The loads that the exits depend on, other than those of the core's own RAM.
    pub polled: BTreeSet<usize>,
}

pub(super) enum Loop {
    Waits(Spin),
    /// It only counts, as a delay does.
    Counts,
    Works,
}

impl Launched<'_> {
    /// Whether a waiting core may run this step. Waypoints go to L1, and a remote word is polled with NOC reads.
    pub(super) fn is_idle(&self, step: usize) -> bool {
        let is_harmless = |place| match place {
            TileAddress::L1(_) | TileAddress::Unknown | TileAddress::NocCommand { .. } => true,
            place => place.is_private(),
        };
        let request = self.requests().binary_search_by_key(&step, |request| request.site.step);
        let sends = request.is_ok_and(|index| self.requests()[index].kind != RequestKind::Read);
        !self.issues.contains_key(&step)
            && !self.kernel.gaps.contains(&Gap::Call(self.kernel.steps[step].pc))
            && self.fifo_signals(step).is_none()
            && !(self.is_store(step) && (sends || !self.place(step).is_some_and(is_harmless)))
    }

    /// The shortest loop through `step` that releases nothing.
    pub(super) fn idle_cycle(&self, step: usize) -> Option<Region> {
        self.kernel.shortest_path([step], |next| self.is_idle(next), |end| end == step).map(Region::from_iter)
    }

    /// Adds the shortest idle detour from `region` through a step that `through` accepts.
    pub(super) fn widened(&self, region: &Region, through: impl Fn(usize) -> bool) -> Option<Region> {
        let out = self.kernel.shortest_path(region.iter().copied(), |step| self.is_idle(step), through)?;
        let back = self.kernel.shortest_path([out[0]], |step| self.is_idle(step), |step| region.contains(&step))?;
        Some(region.iter().copied().chain(out).chain(back).collect())
    }

    pub(super) fn judge_loop(&self, region: Region) -> Loop {
        let inside = |step: usize| region.contains(&step);
        let carried: Vec<_> = region.iter().filter_map(|&step| self.carried(step, &region)).collect();
        let is_carried = |value: &Value| carried.iter().any(|carried| std::ptr::eq(&**carried, value));
        let moves = |value: Rc<Value>| {
            let mut moves = false;
            self.kernel.walk(value, inside, |part| {
                moves |= is_carried(part);
                !moves
            });
            moves
        };
        let is_count = |value: &Rc<Value>| match &**value {
            Value::Apply(Alu::Add | Alu::Sub | Alu::And | Alu::ZextH | Alu::SextH | Alu::SextB, first, second) => {
                matches!((&**first, &**second), (Value::Known(_), _) | (_, Value::Known(_)))
            }
            _ => false,
        };
        let stores: Vec<_> = region.iter().copied().filter(|&step| self.is_store(step)).collect();
        let streams = |&store: &usize| {
            let is_command = matches!(self.place(store), Some(TileAddress::NocCommand { .. }));
            moves(self.kernel.address(store)) || is_command && moves(self.kernel.result(store))
        };
        if !carried.iter().all(is_count) || stores.iter().any(streams) {
            return Loop::Works;
        }
        let exits: Vec<_> = region.iter().filter_map(|&step| self.exit(step, &region)).collect();
        let (mut polled, mut ends_by_itself) = (BTreeSet::new(), false);
        for value in exits.iter().flat_map(|exit| [&exit.first, &exit.second]) {
            self.kernel.walk(value.clone(), inside, |part| {
                match *part {
                    Value::Loaded(load) if inside(load) => drop(polled.insert(load)),
                    Value::Opaque(step) => ends_by_itself |= inside(step),
                    _ => ends_by_itself |= is_carried(part),
                }
                true
            });
        }
        let changes_by_itself = |&load: &usize| {
            // The wall clock.
            matches!(self.place(load), Some(TileAddress::Block("debug", 0x1f0..=0x1f8)))
                || stores.iter().any(|&store| store != load && self.kernel.address(store) == self.kernel.address(load))
        };
        if ends_by_itself || polled.iter().any(changes_by_itself) || self.kernel.is_exhausted() {
            return Loop::Counts;
        }
        polled.retain(|&load| !self.place(load).is_some_and(TileAddress::is_private));
        Loop::Waits(Spin { region, exits, polled })
    }

    /// The result of `step`, if it feeds itself on the way round.
    fn carried(&self, step: usize, region: &Region) -> Option<Rc<Value>> {
        let result = self.kernel.steps[step].op.destination().map(|_| self.kernel.result(step))?;
        let parts = match &*result {
            Value::Apply(_, first, second) => vec![first.clone(), second.clone()],
            &Value::Loaded(load) if load == step => vec![self.kernel.address(load)],
            _ => return None,
        };
        let mut feeds_itself = false;
        for part in parts {
            self.kernel.walk(
                part,
                |step| region.contains(&step),
                |value| {
                    feeds_itself |= std::ptr::eq(value, &*result);
                    !feeds_itself
                },
            );
        }
        feeds_itself.then_some(result)
    }

    fn exit(&self, step: usize, region: &Region) -> Option<Exit> {
        let at = &self.kernel.steps[step];
        let Op::Branch { compare, first, second, .. } = at.op else { return None };
        let falls_inside =
            |&next: &usize| region.contains(&next) && self.kernel.steps[next].pc == at.pc.wrapping_add(4);
        // A way out to code that was not captured has no step, and neither has one that is never taken.
        let leaves = at.next.iter().filter(|next| region.contains(next)).count() < 2;
        let (first, second) = (self.kernel.operand(step, first), self.kernel.operand(step, second));
        let is_fixed = matches!((&*first, &*second), (Value::Known(_), Value::Known(_)));
        (leaves && !is_fixed).then(|| Exit { compare, first, second, leaves_if: at.next.iter().any(falls_inside) })
    }

    /// Every loop of the kernel that polls something.
    pub(super) fn polling_loops(&self) -> Vec<Spin> {
        let (mut spins, mut seen) = (Vec::new(), Region::new());
        for step in (0..self.kernel.steps.len()).filter(|&step| !self.is_store(step)) {
            if self.place(step).is_none_or(TileAddress::is_private) || seen.contains(&step) {
                continue;
            }
            if let Some(Loop::Waits(spin)) = self.idle_cycle(step).map(|region| self.judge_loop(region))
                && spin.polled.contains(&step)
            {
                seen.extend(&spin.polled);
                spins.push(spin);
            }
        }
        spins
    }
}
