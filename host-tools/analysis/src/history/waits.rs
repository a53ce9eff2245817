//! The first finding as a tree: its cause at the root, and under each unit those that wait for it.

use std::collections::HashSet;

use stallscope_model::system::Explanation;

use crate::Replay;
use crate::tenstorrent::{Card, verdict};

const MAX_WAITERS: usize = 60;
const MAX_DEPTH: usize = 16;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Waiter {
    pub unit: String,
    /// Such as `waits for 1 page in CB 0, which is empty`.
    pub doing: String,
    /// The units that wait for this one.
    pub waiters: Vec<Waiter>,
    /// How many more of them there are.
    pub omitted: usize,
}

/// `None` when no finding names a unit.
pub fn wait_chain(replay: &Replay, explanation: &Explanation) -> Option<Waiter> {
    let finding = explanation.findings.first()?;
    let unit = finding.unit.as_ref()?;
    let cards: Vec<Card> = replay.timelines().iter().filter_map(Card::decode).collect();
    let waits = verdict::waiters(&cards);
    let mut tree = Tree { waits: &waits, placed: HashSet::new() };
    let Some(end) = waits.iter().find(|wait| wait.unit == *unit) else {
        return Some(without_code(explanation, unit, finding.resource.as_deref()));
    };
    tree.placed.insert(unit);
    let mut end = tree.grow(end, 0);
    // In a cycle the suspect is already there, among those that wait.
    let Some(suspect) = finding.suspect.as_ref().filter(|suspect| !tree.placed.contains(suspect.as_str())) else {
        end.doing.extend(finding.suspect.iter().filter(|it| *it != unit).map(|it| format!("; {it} should release it")));
        return Some(end);
    };
    let doing = waits.iter().find(|wait| wait.unit == *suspect).map_or("should release it", |wait| &wait.doing);
    Some(Waiter { unit: suspect.clone(), doing: doing.to_owned(), waiters: vec![end], omitted: 0 })
}

/// A ring or a wave waits for hardware, which is no unit. Those in the same case are counted.
fn without_code(explanation: &Explanation, unit: &str, resource: Option<&str>) -> Waiter {
    let finding = &explanation.findings[0];
    let mut units = explanation.devices.iter().flat_map(|device| &device.units);
    let hold = units.find(|known| known.id == unit).and_then(|unit| unit.detail.as_ref()?.waits_for.as_ref());
    let doing = match (hold, resource) {
        (Some(hold), _) => format!("waits for {hold}"),
        (None, Some(resource)) if resource != unit => format!("{} at {resource}", finding.kind.name()),
        _ => finding.kind.name().to_owned(),
    };
    let end = Waiter { unit: unit.to_owned(), doing, waiters: Vec::new(), omitted: finding.victims };
    match &finding.suspect {
        Some(suspect) => {
            Waiter { unit: suspect.clone(), doing: "is the suspect".to_owned(), waiters: vec![end], omitted: 0 }
        }
        None => end,
    }
}

struct Tree<'a> {
    waits: &'a [verdict::Wait],
    placed: HashSet<&'a str>,
}

impl<'a> Tree<'a> {
    fn grow(&mut self, wait: &'a verdict::Wait, depth: usize) -> Waiter {
        let waits_here = |other: &&verdict::Wait| other.awaited.contains(&wait.unit);
        let mut behind: Vec<_> =
            self.waits.iter().filter(waits_here).filter(|other| !self.placed.contains(other.unit.as_str())).collect();
        let room =
            if depth < MAX_DEPTH { MAX_WAITERS.saturating_sub(self.placed.len()).min(MAX_WAITERS / 6) } else { 0 };
        let omitted = behind.drain(behind.len().min(room)..).count();
        self.placed.extend(behind.iter().map(|other| other.unit.as_str()));
        let waiters = behind.into_iter().map(|other| self.grow(other, depth + 1)).collect();
        Waiter { unit: wait.unit.clone(), doing: wait.doing.clone(), waiters, omitted }
    }
}
