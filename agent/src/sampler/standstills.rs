//! The standstills that some incident knows of, one for each of the rule's clocks, so that each triggers once and
//! ends by itself.

use std::hash::{DefaultHasher, Hash, Hasher};

use stallscope_protocol::description::{Description, Role};
use stallscope_protocol::stall::{Activity, ClockId, StallRule};
use stallscope_protocol::sweep::{Depth, Sweep};

use crate::driver::Driver;

/// Of whose work stands still, how much of it is owed, and the readings that would have changed if it had moved.
pub fn digest(driver: &dyn Driver, description: &Description, rule: &StallRule, sweep: &Sweep) -> u64 {
    let stalled = rule.pending_queues().filter(|queue| queue.activity == Activity::Standstill);
    let ends = stalled.filter_map(|pending| {
        let (instance, _) = description.locate(pending.consumed_column)?;
        let produced = instance.block.queues.get(pending.queue)?.produced as usize;
        Some([pending.consumed_column, instance.first_column + produced])
    });
    let ends: Vec<usize> = ends.flatten().collect();
    let has_shared_clock = rule.owed().count() > rule.pending_queues().count();
    let shows_progress = |column: usize| {
        let register = description.locate(column).map(|(instance, index)| &instance.block.registers[index]);
        register.is_some_and(|register| register.role != Role::None && register.depth == Depth::Glance)
    };
    let mut hasher = DefaultHasher::new();
    driver.identify_work(&mut hasher);
    for reading in &sweep.readings {
        let column = reading.column as usize;
        if ends.contains(&column) || (has_shared_clock && shows_progress(column)) {
            (column, reading.value).hash(&mut hasher);
        }
    }
    hasher.finish()
}

struct Known {
    clock: ClockId,
    since_ns: u64,
    /// False while it has only been captured as a suspect.
    has_triggered: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// Others go on.
    Partly,
    Resumed,
    Cleared,
}

#[derive(Default)]
pub struct Standstills(Vec<Known>);

impl Standstills {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets those that are over.
    pub fn take_ending(&mut self, rule: &StallRule) -> Option<Ending> {
        let is_over =
            |known: &mut Known| rule.owed().all(|owed| (owed.clock, owed.since_ns) != (known.clock, known.since_ns));
        let moved = self.0.extract_if(.., is_over).map(|known| rule.moved_ns(known.clock) > Some(known.since_ns));
        let all_moved = moved.reduce(|a, b| a && b)?;
        Some(match (self.is_empty(), all_moved) {
            (false, _) => Ending::Partly,
            (true, true) => Ending::Resumed,
            (true, false) => Ending::Cleared,
        })
    }

    pub fn has_untriggered(&self, rule: &StallRule) -> bool {
        let has_triggered = |clock: ClockId| self.0.iter().any(|known| known.clock == clock && known.has_triggered);
        rule.may_stand_still()
            && rule.owed().any(|owed| owed.activity == Activity::Standstill && !has_triggered(owed.clock))
    }

    /// Takes in every clock that is at least suspect. True when one of them was not known, and so not yet captured.
    pub fn learn(&mut self, rule: &StallRule) -> bool {
        let before = self.0.len();
        for owed in rule.owed().filter(|owed| owed.activity != Activity::Running) {
            if self.0.iter().all(|known| known.clock != owed.clock) {
                self.0.push(Known { clock: owed.clock, since_ns: owed.since_ns, has_triggered: false });
            }
        }
        self.0.len() > before
    }

    pub fn note_trigger(&mut self, rule: &StallRule) {
        for known in &mut self.0 {
            known.has_triggered |=
                rule.owed().any(|owed| owed.clock == known.clock && owed.activity == Activity::Standstill);
        }
    }
}
