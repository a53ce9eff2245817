//! What a core is doing, from samples of its PC and of the addresses that it reads.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::address::TileAddress;
use super::launched::{Launched, Site};
use super::riscv::Op;
use super::signal::Signal;
use super::spin::{Region, Spin};
use super::wait::Poll;

/// A sampled PC may be speculative: this many bytes past an instruction that really ran.
const LOOKAHEAD: u32 = 12;
/// And a few may be this far down a way out of the loop that is never taken.
const SPECULATION: u32 = 32;
/// Chains of calls that are tried for one PC, and distinct PCs that are looked at.
const MAX_CANDIDATES: usize = 64;
/// Loops round a delay or a computation that are searched for the poll between its runs.
const MAX_NESTING: usize = 5;

#[derive(Clone, Debug)]
pub enum Standing {
    /// In a loop that cannot end by itself. Where several calls lead to that code, it is one of these.
    Polling(Vec<Poll>),
    /// Pushing to its Tensix thread, or waiting for that to go idle.
    HeldByThread(Vec<Site>),
    /// At an access to a FIFO between two cores.
    HeldByFifo(Vec<Site>, Signal),
    /// At `ebreak` or the like.
    Trapped(u32),
    /// At a jump to itself.
    Parked(u32),
    /// At a word that is no instruction.
    Invalid(u32),
    /// At one instruction that gives no reason to stay.
    Frozen(u32),
    Working,
    /// No path from the kernel's entry leads to where the core is, or there are too many to follow.
    Elsewhere,
}

enum Blocker {
    Thread,
    Fifo(Signal),
}

type Known<K, V> = RefCell<BTreeMap<K, V>>;

/// The cores that share a launch mostly stand in the same loops, so each is analysed once.
#[derive(Default)]
pub(super) struct KnownLoops {
    waits: Known<Region, Option<Rc<Spin>>>,
    /// By a wait's region, and the addresses seen.
    polls: Known<(Region, Vec<u32>), Vec<Poll>>,
}

impl Launched<'_> {
    pub fn standing(&self, pcs: &[u32], addresses: &[u32]) -> Standing {
        let distinct: BTreeSet<u32> = pcs.iter().copied().collect();
        let Some((&lowest, &highest)) = distinct.first().zip(distinct.last()) else { return Standing::Elsewhere };
        if lowest == highest
            && let Some(trap) = self.trap_at(lowest)
        {
            return Standing::Trapped(trap);
        }
        let mut spins = self.spins(pcs, &distinct);
        // A search through a table looks the same as a poll of a few words, but reads no word twice.
        spins.retain(|spin| !spin.scans || spin.polled.iter().any(|&load| !self.scanned(load, addresses).is_empty()));
        let is_invalid = |pc: &&u32| self.kernel.code.op(**pc) == Some(Op::Invalid);
        let is_reached = |&pc: &u32| self.kernel.steps_at(pc).next().is_some();
        let held = || (highest - lowest <= LOOKAHEAD).then(|| self.held(lowest)).flatten();
        match (&spins[..], pcs.iter().find(is_invalid)) {
            // A core may stop at such a word, or run on through it.
            ([], Some(&pc)) if pcs.iter().filter(is_invalid).count() * 2 > pcs.len() => Standing::Invalid(pc),
            _ if self.kernel.is_overwhelmed() => Standing::Elsewhere,
            ([spin], _) if spin.region.len() == 1 && spin.exits.is_empty() => {
                Standing::Parked(spin.region.first().map_or(lowest, |&jump| self.kernel.steps[jump].pc))
            }
            ([_, ..], _) => Standing::Polling(self.matching_polls(&spins, addresses)),
            _ => held().unwrap_or_else(|| match distinct.len() {
                _ if !distinct.iter().any(is_reached) => Standing::Elsewhere,
                // The samples of a short loop can all fall on one instruction.
                1 if self.kernel.steps_at(lowest).all(|step| self.idle_cycle(step).is_none()) => {
                    Standing::Frozen(lowest)
                }
                _ => Standing::Working,
            }),
        }
    }

    /// A trapped core shows the trap's PC or the next. The next is also where a passed assertion goes on, so it counts
    /// only if a core could not stay there anyway.
    fn trap_at(&self, pc: u32) -> Option<u32> {
        let may_stay = || {
            self.kernel.steps_at(pc).any(|step| {
                self.blocker(step).is_some()
                    || self.place(step).is_some_and(|place| !place.is_private()) && self.idle_cycle(step).is_some()
            })
        };
        [pc, pc.wrapping_sub(4)]
            .into_iter()
            .find(|&at| self.kernel.code.op(at) == Some(Op::Trap) && (at == pc || !may_stay()))
    }

    /// Whether a core that pushes at `site` can go round and push there again without any wait in between. Its FIFO is
    /// then full most of the time, however well the thread runs.
    pub fn feeds_freely(&self, site: Site) -> bool {
        let never_waits = |step: usize| match self.issues.get(&step) {
            Some(issue) => issue.instructions().all(|instruction| instruction.awaits(self.chip()).is_empty()),
            None => self.place(step).is_none_or(TileAddress::is_private),
        };
        self.kernel.shortest_path([site.step], never_waits, |step| step == site.step).is_some()
    }

    /// The instruction at or shortly before `pc` that a core can stay at.
    fn held(&self, pc: u32) -> Option<Standing> {
        (0..=LOOKAHEAD).step_by(4).find_map(|back| {
            let sites: Vec<_> = self.kernel.steps_at(pc.wrapping_sub(back)).map(|step| self.site(step)).collect();
            Some(match self.blocker(sites.first()?.step)? {
                Blocker::Fifo(needs) => Standing::HeldByFifo(sites, needs),
                Blocker::Thread => Standing::HeldByThread(sites),
            })
        })
    }

    fn blocker(&self, step: usize) -> Option<Blocker> {
        let is_sync = matches!(self.place(step), Some(TileAddress::ThreadSync | TileAddress::MopSync));
        let by_thread = (is_sync || self.issues.contains_key(&step)).then_some(Blocker::Thread);
        by_thread.or(self.fifo_signals(step).map(|(_, needs)| Blocker::Fifo(needs)))
    }

    /// The waiting loops that account for the samples best. None if a loop that works accounts for them better.
    fn spins(&self, pcs: &[u32], distinct: &BTreeSet<u32>) -> Vec<Rc<Spin>> {
        let mut regions = BTreeSet::new();
        let anchors =
            distinct.iter().take(MAX_CANDIDATES).flat_map(|&pc| self.kernel.steps_at(pc).take(MAX_CANDIDATES));
        let anchors: Vec<_> = anchors.collect();
        let behind = || (4..=LOOKAHEAD).step_by(4).flat_map(|back| self.kernel.steps_at(pcs[0].wrapping_sub(back)));
        // A jump to itself is always ahead of its samples.
        let parked = behind().filter(|&step| self.kernel.steps[step].next == [step] && anchors.is_empty());
        for anchor in anchors.iter().copied().chain(parked) {
            let Some(mut region) = self.idle_cycle(anchor).filter(|region| !regions.contains(region)) else { continue };
            regions.insert(region.clone());
            for &pc in distinct.iter().take(MAX_CANDIDATES) {
                if !self.is_near(&region, pc, LOOKAHEAD) {
                    region = self.widened(&region, |step| self.kernel.steps[step].pc == pc).unwrap_or(region);
                }
            }
            regions.insert(region);
        }
        regions.retain(|region| {
            let ways_out = region.iter().flat_map(|&step| self.kernel.steps[step].next.iter().copied()).collect();
            let far: Vec<_> = pcs.iter().filter(|&&pc| !self.is_near(region, pc, LOOKAHEAD)).collect();
            far.len() * 4 <= pcs.len() && far.iter().all(|&&pc| self.is_near(&ways_out, pc, SPECULATION))
        });
        let hits = |region: &Region| pcs.iter().filter(|&&pc| self.is_near(region, pc, 0)).count();
        let most = regions.iter().map(hits).max().unwrap_or(0);
        let mut best: Vec<_> = regions.into_iter().filter(|region| hits(region) == most).collect();
        best.sort_by_key(Region::len);
        // A larger loop that holds a smaller one is only another way to explain the same samples.
        let is_least = |index: usize| !best[..index].iter().any(|smaller| smaller.is_subset(&best[index]));
        let least = (0..best.len()).filter(|&index| is_least(index));
        let wait = |index: usize| {
            let mut known = self.known_loops.waits.borrow_mut();
            known.entry(best[index].clone()).or_insert_with_key(|it| self.waiting_loop(it.clone()).map(Rc::new)).clone()
        };
        least.map(wait).collect::<Option<_>>().unwrap_or_default()
    }

    fn is_near(&self, region: &Region, pc: u32, slack: u32) -> bool {
        region.iter().any(|&step| pc.wrapping_sub(self.kernel.steps[step].pc) <= slack)
    }

    /// The loop itself, or else the poll round it.
    fn waiting_loop(&self, mut region: Region) -> Option<Spin> {
        for nesting in 0..MAX_NESTING {
            match self.as_wait(region.clone()) {
                Some(spin) => return Some(spin).filter(|spin| nesting == 0 || !spin.polled.is_empty()),
                None => region = self.widened(&region, |step| !region.contains(&step))?,
            }
        }
        None
    }

    /// Of several calls of one function, the address on the bus tells which is under way.
    fn matching_polls(&self, spins: &[Rc<Spin>], addresses: &[u32]) -> Vec<Poll> {
        let seen: Vec<_> =
            addresses.iter().map(|&at| TileAddress::of(self.chip(), self.launch.first_stream, at)).collect();
        let matches = |spin: &Spin| {
            spin.polled.iter().any(|&load| {
                let guess = self.guessed_address(load).map(TileAddress::L1);
                self.places(load).iter().chain(&guess).any(|place| seen.contains(place))
            })
        };
        let any_matches = spins.iter().any(|spin| matches(spin));
        let polls = |spin: &Rc<Spin>| {
            let mut known = self.known_loops.polls.borrow_mut();
            known
                .entry((spin.region.clone(), addresses.to_vec()))
                .or_insert_with(|| self.polls_of(spin, addresses))
                .clone()
        };
        spins.iter().filter(|spin| !any_matches || matches(spin)).flat_map(polls).collect()
    }
}
