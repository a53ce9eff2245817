//! What MOP and REPLAY make a thread run.

use std::collections::BTreeMap;

use super::address::MOP_CONFIG;
use super::coprocessor::Tensix;
use super::evaluate::{Launch, join};
use super::kernel::{Direction, Kernel};

const REPLAY_SLOTS: u32 = 32;
/// Configurations of one MOP that are told apart.
const MAX_PROGRAMS: usize = 8;

/// Instructions in the order of their first run, each with how often it runs if that is known.
pub(super) type Run = Vec<(Tensix, Option<u32>)>;

#[derive(Clone, Debug, Default)]
pub(super) struct Issue {
    /// What the core pushes: one of these. Empty if the word is unknown.
    pub pushed: Vec<Tensix>,
    /// What the thread then runs: one of these.
    pub runs: Vec<Run>,
    /// Part of it is unknown.
    pub is_vague: bool,
    /// It is recorded for a replay, and does not run now.
    pub is_recorded_only: bool,
    /// The steps that configured the MOP or loaded the replay buffer, and the resource.
    pub prepared_by: Vec<(usize, &'static str)>,
}

impl Issue {
    pub fn instructions(&self) -> impl Iterator<Item = Tensix> + '_ {
        self.runs.iter().flatten().map(|(instruction, _)| *instruction)
    }
}

struct Recording {
    step: usize,
    start: u32,
    instructions: Vec<Tensix>,
}

impl Recording {
    fn slot(&self, slot: u32) -> Option<Tensix> {
        self.instructions.get((slot.wrapping_sub(self.start) % REPLAY_SLOTS) as usize).copied()
    }
}

struct Expander<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    pushes: &'a BTreeMap<usize, Vec<Tensix>>,
    recordings: Vec<Recording>,
}

/// `pushes` holds each step that pushes a word to a thread.
pub(super) fn expand(
    kernel: &Kernel,
    launch: &Launch,
    pushes: &BTreeMap<usize, Vec<Tensix>>,
) -> BTreeMap<usize, Issue> {
    let mut expander = Expander { kernel, launch, pushes, recordings: Vec::new() };
    let issue = |pushed: &Vec<_>| Issue { pushed: pushed.clone(), is_vague: pushed.is_empty(), ..Issue::default() };
    let mut issues: BTreeMap<_, _> = pushes.iter().map(|(&step, pushed)| (step, issue(pushed))).collect();
    for (&step, pushed) in pushes {
        if let Some(&load) = pushed.iter().find(|pushed| pushed.operand("load_mode") == Some(1)) {
            for recorded in expander.record(step, load) {
                let is_recorded_only = load.operand("execute_while_loading") == Some(0);
                issues.entry(recorded).and_modify(|issue| issue.is_recorded_only = is_recorded_only);
            }
        }
    }
    for (&step, issue) in issues.iter_mut().filter(|(_, issue)| !issue.is_recorded_only) {
        for &pushed in &pushes[&step] {
            let runs = if pushed.mnemonic() == "MOP" {
                expander.mop(step, pushed, issue)
            } else {
                vec![vec![(pushed, Some(1))]]
            };
            for run in runs {
                let run = expander.replayed(step, run, issue);
                issue.runs.push(run);
            }
        }
    }
    issues
}

/// The first slot and the count.
fn replay_span(replay: Tensix) -> Option<(u32, u32)> {
    let count = replay.operand("len")? % 64;
    Some((replay.operand("start_idx")? % REPLAY_SLOTS, if count == 0 { 64 } else { count }))
}

fn times(a: Option<u32>, b: Option<u32>) -> Option<u32> {
    if a == Some(0) || b == Some(0) { Some(0) } else { a?.checked_mul(b?) }
}

fn add(run: &mut Run, instruction: Tensix, count: Option<u32>) {
    match run.iter_mut().find(|(earlier, _)| earlier.bits == instruction.bits) {
        _ if count == Some(0) => {}
        Some((_, total)) => *total = total.zip(count).and_then(|(a, b)| a.checked_add(b)),
        None => run.push((instruction, count)),
    }
}

impl Expander<'_> {
    /// Returns the steps that are recorded.
    fn record(&mut self, step: usize, load: Tensix) -> Vec<usize> {
        let Some((start, count)) = replay_span(load) else { return Vec::new() };
        let following = |&from: &usize| {
            self.kernel.nearest(Direction::After, from, |next| self.pushes.contains_key(&next)).steps.first().copied()
        };
        let steps: Vec<_> = std::iter::successors(Some(step), following).skip(1).take(count as usize).collect();
        let instructions = steps.iter().map_while(|step| self.pushes[step].first().copied()).collect();
        self.recordings.push(Recording { step, start, instructions });
        steps
    }

    fn replayed(&self, step: usize, run: Run, issue: &mut Issue) -> Run {
        let mut expanded = Run::new();
        for (instruction, count) in run {
            if instruction.operand("load_mode") != Some(0) {
                add(&mut expanded, instruction, count);
                continue;
            }
            let Some((start, slots)) = replay_span(instruction) else {
                issue.is_vague = true;
                continue;
            };
            let (mut searched, mut loads) = (Vec::new(), Vec::new());
            for slot in start..start + slots {
                let holders = self.recordings.iter().filter(|held| self.kernel.spend() && held.slot(slot).is_some());
                let holders: Vec<_> = holders.map(|recording| recording.step).collect();
                if holders != searched {
                    loads = self.kernel.nearest(Direction::Before, step, |s| holders.binary_search(&s).is_ok()).steps;
                    issue.prepared_by.extend(loads.iter().map(|&load| (load, "replay")));
                    searched = holders;
                }
                issue.is_vague |= loads.is_empty();
                let reaching = self.recordings.iter().filter(|recording| loads.contains(&recording.step));
                for recorded in reaching.filter_map(|recording| recording.slot(slot)) {
                    add(&mut expanded, recorded, count.filter(|_| loads.len() == 1));
                }
            }
        }
        expanded
    }

    fn mop(&self, step: usize, mop: Tensix, issue: &mut Issue) -> Vec<Run> {
        let stores: [Vec<usize>; 9] =
            std::array::from_fn(|word| self.kernel.stores_before(step, MOP_CONFIG + 4 * word as u32, 4).steps);
        issue.prepared_by.extend(stores.iter().flatten().map(|&store| (store, "mop_cfg")));
        // Code writes the words together, so the nth store to each belongs to the nth configuration.
        let programs = stores.iter().map(Vec::len).max().unwrap_or(0);
        issue.is_vague |= programs == 0 || programs > MAX_PROGRAMS;
        let run = |program: usize| {
            let config = stores.each_ref().map(|stores| stores.get(program).or(stores.last()).copied());
            let mut run = Run::new();
            for (word, count) in self.schedule(step, mop, config).into_iter().filter(|(_, count)| *count != Some(0)) {
                let choices = config[word].and_then(|store| self.kernel.instructions(self.launch, store));
                issue.is_vague |= choices.is_none();
                let choices = choices.unwrap_or_default();
                for &choice in choices.iter().filter(|choice| choice.mnemonic() != "NOP") {
                    add(&mut run, choice, count.filter(|_| choices.len() == 1));
                }
            }
            run
        };
        (0..programs.min(MAX_PROGRAMS)).map(run).collect()
    }

    /// How often each configuration word is emitted.
    fn schedule(&self, step: usize, mop: Tensix, config: [Option<usize>; 9]) -> Vec<(usize, Option<u32>)> {
        let bits = |word: usize| {
            join(config[word].map_or_else(Vec::new, |s| self.kernel.alternatives(self.launch, &self.kernel.result(s))))
        };
        if mop.operand("mop_type") == Some(0) {
            let passes = mop.operand("loop_count").map(|count| count + 1);
            let mask = passes.and_then(|passes| {
                let high = if passes > 16 { self.high_mask(step)? } else { 0 };
                Some((high << 16 | mop.bits.field(0, 16)?) & (u32::MAX >> 32u32.saturating_sub(passes)))
            });
            let set = mask.map(u32::count_ones);
            let clear = passes.zip(set).map(|(passes, set)| passes - set);
            let (has_b, halo) = (bits(1).field(0, 1), times(clear, bits(1).field(1, 1)));
            return vec![
                (3, clear),
                (4, halo),
                (5, halo),
                (6, halo),
                (2, times(clear, has_b)),
                (7, set),
                (8, times(set, has_b)),
            ];
        }
        let is_nop = |word: usize| bits(word).field(24, 8) == Some(2);
        let (mut outer, inner) = (bits(0).field(0, 7), bits(1).field(0, 7));
        if (outer, inner) == (Some(1), Some(0)) && is_nop(2) && !is_nop(3) {
            // A quirk of the hardware.
            outer = Some(129);
        }
        let less_one = |count: Option<u32>| count.map(|count| count.saturating_sub(1));
        let at_most_one = |count: Option<u32>| Some(count.map_or(1, |count| count.min(1)));
        let (first, second) = if is_nop(6) { (less_one(inner), Some(0)) } else { (inner, less_one(inner)) };
        vec![
            (2, outer),
            (5, times(outer, first)),
            (6, times(outer, second)),
            (8, times(less_one(outer), at_most_one(inner))),
            (7, times(at_most_one(outer), at_most_one(inner))),
            (3, outer),
            (4, if is_nop(3) { Some(0) } else { outer }),
        ]
    }

    fn high_mask(&self, step: usize) -> Option<u32> {
        let setter = |step| self.pushes.get(&step)?.iter().find(|pushed| pushed.mnemonic() == "MOP_CFG");
        let setters = self.kernel.nearest(Direction::Before, step, |earlier| setter(earlier).is_some()).steps;
        join(setters.into_iter().filter_map(setter).map(|pushed| pushed.bits)).field(0, 16)
    }
}
