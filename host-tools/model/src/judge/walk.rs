//! Who waits for whom, followed to the end of the chain. Units are only numbers here.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It may yet release others.
    Working,
    /// It will release nobody, and is owed nothing.
    Finished,
    /// Any one of these units could release it. With none, as for a unit that has faulted, the chain ends here.
    Waiting(Vec<usize>),
}

/// The end of a chain, or a cycle that nothing outside it can break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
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

/// A unit that a working unit may release, even through others, is not stuck.
pub fn ends(units: &[Activity]) -> Vec<End> {
    let (mut awaited, mut waiters) = (vec![Vec::new(); units.len()], vec![Vec::new(); units.len()]);
    for (unit, activity) in units.iter().enumerate() {
        let Activity::Waiting(releasers) = activity else { continue };
        for &releaser in releasers.iter().filter(|&&r| units.get(r).is_some_and(|it| *it != Activity::Finished)) {
            awaited[unit].push(releaser);
            waiters[releaser].push(unit);
        }
    }
    let mut explained: Vec<_> = units.iter().map(|activity| *activity == Activity::Finished).collect();
    for unit in (0..units.len()).filter(|&unit| units[unit] == Activity::Working) {
        explore(&waiters, unit, |unit| !std::mem::replace(&mut explained[unit], true));
    }
    // As in Kosaraju's algorithm: the unit that a walk against the waits leaves last depends on no unexplained unit
    // outside its own cycle.
    let unaffected = explained.clone();
    let mut seen = explained.clone();
    let mut walk = |start| explore(&waiters, start, |unit| !std::mem::replace(&mut seen[unit], true)).left;
    let order: Vec<_> = (0..units.len()).flat_map(&mut walk).collect();
    // By unit: the last start from which each of the two walks reached it.
    let (mut ends, mut member_of, mut behind) = (Vec::new(), vec![None; units.len()], vec![None; units.len()]);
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
        ends.push(End { units: cycle, is_cycle: !awaited[start].is_empty(), victims });
    }
    ends.reverse();
    ends
}

/// Those that wait for any of `units`, directly or not, and that no earlier call has reached.
pub fn behind(waiters: &[Vec<usize>], mut units: Vec<usize>, is_reached: &mut [bool]) -> Vec<usize> {
    units.retain(|&unit| !std::mem::replace(&mut is_reached[unit], true));
    let nearest = units.into_iter().flat_map(|unit| &waiters[unit]);
    nearest
        .flat_map(|&next| explore(waiters, next, |it| !std::mem::replace(&mut is_reached[it], true)).entered)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::Activity::{Finished, Working};
    use super::*;

    fn on(releasers: &[usize]) -> Activity {
        Activity::Waiting(releasers.to_vec())
    }

    fn end(units: &[usize], is_cycle: bool, victims: &[usize]) -> End {
        End { units: units.to_vec(), is_cycle, victims: victims.to_vec() }
    }

    #[test]
    fn a_chain_ends_at_the_unit_whose_releaser_has_finished() {
        assert_eq!(ends(&[on(&[1]), on(&[3]), Finished, on(&[2])]), [end(&[3], false, &[0, 1])]);
    }

    #[test]
    fn a_cycle_is_reported_once_and_in_order() {
        let units = [on(&[2]), on(&[0]), on(&[1]), on(&[1]), on(&[4])];
        assert_eq!(ends(&units), [end(&[0, 2, 1], true, &[3]), end(&[4], true, &[])]);
    }

    #[test]
    fn a_cycle_with_a_way_out_is_a_victim() {
        assert_eq!(ends(&[on(&[1]), on(&[0, 2]), on(&[])]), [end(&[2], false, &[0, 1])]);
    }

    #[test]
    fn nobody_is_stuck_behind_a_unit_that_progresses() {
        assert_eq!(ends(&[on(&[1]), on(&[0, 2, 3]), Working, on(&[])]), [end(&[3], false, &[])]);
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        let units: Vec<_> = (1..=200_000).map(|next| on(&[next])).collect();
        assert_eq!(ends(&units)[0].victims.len(), 199_999);
    }
}
