//! Who waits for whom, followed to the end of the chain.
//!
//! An architecture says what each unit is doing and who could release it. This module separates the causes from their
//! victims, and knows nothing of what the units are.

use std::collections::{BTreeMap, HashSet};

use crate::finding::Finding;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It may yet release others.
    Progressing,
    /// It will release nobody, and is owed nothing.
    Finished,
    /// Any one of these units could release it. With none, as for a unit that has faulted, the chain ends here.
    Waiting(Vec<usize>),
}

/// The end of a chain, or a cycle that nothing outside it can break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// The one unit at the end, or the members of the cycle, each followed by one that it waits for where possible.
    pub units: Vec<usize>,
    pub is_cycle: bool,
    /// The other units that wait for these, directly or not.
    pub victims: Vec<usize>,
}

/// Walks depth first from `start` through the units that `is_new` accepts.
fn explore(edges: &[Vec<usize>], start: usize, mut is_new: impl FnMut(usize) -> bool) -> Walk {
    let mut walk = Walk::default();
    let mut stack = Vec::from_iter(is_new(start).then(|| (start, edges[start].iter())));
    walk.entered.extend(stack.first().map(|_| start));
    while let Some((unit, neighbours)) = stack.last_mut() {
        match neighbours.find(|&&next| is_new(next)) {
            Some(&next) => {
                walk.entered.push(next);
                stack.push((next, edges[next].iter()));
            }
            None => {
                walk.left.push(*unit);
                stack.pop();
            }
        }
    }
    walk
}

#[derive(Default)]
struct Walk {
    entered: Vec<usize>,
    left: Vec<usize>,
}

/// Units are named by their index. One that a progressing unit may release, even through others, is not stuck.
pub fn causes(units: &[Activity]) -> Vec<Cause> {
    let (mut awaited, mut waiters) = (vec![Vec::new(); units.len()], vec![Vec::new(); units.len()]);
    for (unit, activity) in units.iter().enumerate() {
        let Activity::Waiting(releasers) = activity else { continue };
        for &releaser in releasers.iter().filter(|&&r| units.get(r).is_some_and(|it| *it != Activity::Finished)) {
            awaited[unit].push(releaser);
            waiters[releaser].push(unit);
        }
    }
    let mut explained: Vec<_> = units.iter().map(|activity| *activity == Activity::Finished).collect();
    for unit in (0..units.len()).filter(|&unit| units[unit] == Activity::Progressing) {
        explore(&waiters, unit, |unit| !std::mem::replace(&mut explained[unit], true));
    }
    // As in Kosaraju's algorithm: the unit that a walk against the waits leaves last depends on no unexplained unit
    // outside its own cycle.
    let unaffected = explained.clone();
    let mut seen = explained.clone();
    let mut walk = |start| explore(&waiters, start, |unit| !std::mem::replace(&mut seen[unit], true)).left;
    let order: Vec<_> = (0..units.len()).flat_map(&mut walk).collect();
    // By unit: the last start from which each of the two walks reached it.
    let (mut causes, mut member_of, mut behind) = (Vec::new(), vec![None; units.len()], vec![None; units.len()]);
    for &start in order.iter().rev() {
        if explained[start] {
            continue;
        }
        let cycle = explore(&awaited, start, |unit| member_of[unit].replace(start) != Some(start)).entered;
        let is_new = |unit: usize| !unaffected[unit] && behind[unit].replace(start) != Some(start);
        let mut victims = explore(&waiters, start, is_new).entered;
        victims.iter().for_each(|&unit| explained[unit] = true);
        victims.retain(|&unit| member_of[unit] != Some(start));
        victims.sort_unstable();
        causes.push(Cause { units: cycle, is_cycle: !awaited[start].is_empty(), victims });
    }
    causes.reverse();
    causes
}

/// A finding before it is folded with its like.
#[derive(Clone, Debug)]
pub struct Story {
    pub finding: Finding,
    /// Where it happened, such as a tile.
    pub place: String,
    /// By any number that tells them apart, so that one that waits for two causes is counted once.
    pub victims: Vec<usize>,
}

/// Makes one finding of the stories that share a signature. The first of them speaks for the rest.
pub fn fold(stories: impl IntoIterator<Item = Story>) -> Vec<Finding> {
    let (mut folded, mut by_signature, mut places) = (Vec::<Story>::new(), BTreeMap::new(), HashSet::new());
    for story in stories {
        let index = *by_signature.entry(story.finding.signature.clone()).or_insert(folded.len());
        let is_new_place = places.insert((index, story.place.clone()));
        let Some(first) = folded.get_mut(index) else {
            places.extend(story.finding.also_on.iter().map(|place| (index, place.clone())));
            folded.push(story);
            continue;
        };
        first.victims.extend(story.victims);
        first.finding.confidence = first.finding.confidence.min(story.finding.confidence);
        if is_new_place {
            first.finding.also_on.push(story.place);
        }
    }
    let counted = |Story { finding, mut victims, .. }| {
        victims.sort_unstable();
        victims.dedup();
        Finding { victims: victims.len(), ..finding }
    };
    folded.into_iter().map(counted).collect()
}

#[cfg(test)]
mod tests {
    use super::Activity::{Finished, Progressing};
    use super::*;
    use crate::finding::{Confidence, Kind};

    fn on(releasers: &[usize]) -> Activity {
        Activity::Waiting(releasers.to_vec())
    }

    fn cause(units: &[usize], is_cycle: bool, victims: &[usize]) -> Cause {
        Cause { units: units.to_vec(), is_cycle, victims: victims.to_vec() }
    }

    #[test]
    fn a_chain_ends_at_the_unit_whose_releaser_has_finished() {
        assert_eq!(causes(&[on(&[1]), on(&[3]), Finished, on(&[2])]), [cause(&[3], false, &[0, 1])]);
    }

    #[test]
    fn a_cycle_is_reported_once_and_in_order() {
        let units = [on(&[2]), on(&[0]), on(&[1]), on(&[1]), on(&[4])];
        assert_eq!(causes(&units), [cause(&[0, 2, 1], true, &[3]), cause(&[4], true, &[])]);
    }

    #[test]
    fn a_cycle_with_a_way_out_is_a_victim() {
        assert_eq!(causes(&[on(&[1]), on(&[0, 2]), on(&[])]), [cause(&[2], false, &[0, 1])]);
    }

    #[test]
    fn nobody_is_stuck_behind_a_unit_that_progresses() {
        assert_eq!(causes(&[on(&[1]), on(&[0, 2, 3]), Progressing, on(&[])]), [cause(&[3], false, &[])]);
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        let units: Vec<_> = (1..=200_000).map(|next| on(&[next])).collect();
        assert_eq!(causes(&units)[0].victims.len(), 199_999);
    }

    #[test]
    fn a_place_is_listed_once_for_each_signature() {
        let story = |(signature, place): (&str, &str)| Story {
            finding: Finding { signature: signature.into(), ..Finding::new(Kind::QueueEmpty, Confidence::Certain, "") },
            place: place.into(),
            victims: Vec::new(),
        };
        let folded = fold([("a", "1"), ("b", "2"), ("a", "2"), ("a", "1"), ("a", "2"), ("b", "1")].map(story));
        assert_eq!(folded.iter().map(|finding| finding.also_on.join(" ")).collect::<Vec<_>>(), ["2", "1"]);
    }

    #[test]
    fn stories_fold_by_signature_and_share_their_victims() {
        let story = |signature: &str, place: &str, victims: &[usize]| Story {
            finding: Finding {
                signature: signature.into(),
                ..Finding::new(Kind::QueueEmpty, Confidence::Certain, place)
            },
            place: place.into(),
            victims: victims.to_vec(),
        };
        let folded = fold([story("a", "1", &[7, 8]), story("b", "2", &[]), story("a", "3", &[9, 7])]);
        let facts: Vec<_> = folded.iter().map(|f| (f.summary.as_str(), f.victims, f.also_on.join(" "))).collect();
        assert_eq!(facts, [("1", 3, "3".to_owned()), ("2", 0, String::new())]);
    }
}
