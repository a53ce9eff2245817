//! The first finding as a tree: its cause at the root, and under each unit those that wait for it.

use std::collections::HashSet;

use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::system::Explanation;

use crate::tenstorrent::verdict::Wait;

const MAX_WAITERS: usize = 60;
const MAX_BRANCHES: usize = 8;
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

/// `None` when the first finding is about no wait.
pub(super) fn chain(waits: &[Wait], explanation: &Explanation) -> Option<Waiter> {
    let finding = explanation.findings.first()?;
    let unit = finding.unit.as_ref()?;
    let mut tree = Tree { waits, placed: HashSet::new() };
    let Some(end) = waits.iter().find(|wait| wait.unit == *unit) else {
        return without_code(explanation, finding, unit);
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

/// A ring or a wave waits for hardware, which is no unit. Behind waves wait the queues that stand still.
fn without_code(explanation: &Explanation, finding: &Finding, unit: &str) -> Option<Waiter> {
    let device = explanation.devices.iter().find(|device| device.units.iter().any(|known| known.id == unit));
    let detail = device.and_then(|device| device.units.iter().find(|known| known.id == unit)?.detail.as_ref());
    let alike = detail.map_or(0, |detail| detail.states.values().sum::<usize>().saturating_sub(1));
    let doing = match detail.and_then(|detail| detail.waits_for.as_ref()) {
        Some(hold) if alike > 0 => format!("waits for {hold}, with {alike} more at its PC"),
        Some(hold) => format!("waits for {hold}"),
        None if detail.is_some() || finding.resource.is_some() => finding.summary.clone(),
        None => return None,
    };
    let behind = explanation.findings[1..].iter().filter_map(|stall| {
        let ring = stall.resource.as_ref().filter(|_| stall.kind == Kind::QueueStall)?;
        let is_there = ring.strip_prefix(&device?.name)?.starts_with('/');
        let is_sure = stall.confidence.min(finding.confidence) > Confidence::Possible;
        (is_there && is_sure).then(|| Waiter { unit: ring.clone(), doing: stall.summary.clone(), ..Waiter::default() })
    });
    let waiters = behind.take(MAX_BRANCHES).collect();
    let end = Waiter { unit: unit.to_owned(), doing, waiters, omitted: finding.victims.saturating_sub(alike) };
    Some(match &finding.suspect {
        Some(suspect) => {
            Waiter { unit: suspect.clone(), doing: "should release it".to_owned(), waiters: vec![end], omitted: 0 }
        }
        None => end,
    })
}

struct Tree<'a> {
    waits: &'a [Wait],
    placed: HashSet<&'a str>,
}

impl<'a> Tree<'a> {
    fn grow(&mut self, wait: &'a Wait, depth: usize) -> Waiter {
        let waits_here = |other: &&Wait| other.awaited.iter().any(|(unit, _)| *unit == wait.unit);
        let mut behind: Vec<_> =
            self.waits.iter().filter(waits_here).filter(|other| !self.placed.contains(other.unit.as_str())).collect();
        let room = if depth < MAX_DEPTH { MAX_WAITERS.saturating_sub(self.placed.len()).min(MAX_BRANCHES) } else { 0 };
        let omitted = behind.drain(behind.len().min(room)..).count();
        self.placed.extend(behind.iter().map(|other| other.unit.as_str()));
        let waiters = behind.into_iter().map(|other| self.grow(other, depth + 1)).collect();
        Waiter { unit: wait.unit.clone(), doing: wait.doing.clone(), waiters, omitted }
    }
}
