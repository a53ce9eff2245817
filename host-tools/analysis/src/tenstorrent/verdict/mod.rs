//! Why the cards stand still.
//!
//! Samples say where each core stands, and its code what it waits for there ([`stance`], [`need`]). The code of the
//! others says who could release it ([`releasers`]). Following that to its end, or round its cycle ([`chain`]),
//! separates the causes from their victims, and [`tell`] puts each cause into words.

mod chain;
mod dispatch;
mod graph;
mod need;
mod queues;
mod releasers;
mod scene;
mod senders;
mod stance;
mod tell;
mod waiters;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::system::State;
use stallscope_model::waits::{self, Story};
use stallscope_protocol::stall::Activity;

use self::chain::Chain;
pub use self::graph::{TraceError, trace};
use self::scene::{Kernels, Scene};
use self::stance::{Stance, Thread};
pub(crate) use self::waiters::{Wait, waiters};
use super::Card;

#[derive(Debug, Default)]
pub struct Verdict {
    /// The cause first.
    pub findings: Vec<Finding>,
    /// By card: `Stalled`, `Unknown` when the capture cannot tell, or else `Running`.
    pub states: BTreeMap<String, State>,
    pub notes: Vec<String>,
}

/// A cause, and what it says of its card.
struct Case {
    /// Its victims are actors.
    story: Story,
    card: usize,
    /// A core that merely computes could look the same.
    is_doubtful: bool,
}

impl Case {
    fn is_certain(&self) -> bool {
        self.story.finding.confidence == Confidence::Certain
    }
}

pub fn judge(cards: &[Card]) -> Verdict {
    let kernels = Kernels::of(cards);
    let scene = Scene::new(cards, &kernels);
    judge_chain(&Chain::new(&scene))
}

fn judge_chain(chain: &Chain) -> Verdict {
    let (mut verdict, mut stories) = (Verdict::default(), Vec::new());
    let cases = tell::cases(chain);
    for (index, card) in chain.scene.cards.iter().enumerate() {
        let state = state(chain, &cases, index);
        let has_stood = card.activity == Activity::Standstill;
        for case in cases.iter().filter(|case| case.card == index && (has_stood || case.is_certain())) {
            let mut story = case.story.clone();
            if state != State::Stalled {
                story.finding.confidence = Confidence::Possible;
            }
            stories.push(story);
        }
        match state {
            State::Running if has_stood => verdict.notes.push(tell::slow(chain, index)),
            State::Unknown => verdict.notes.push(format!(
                "{}: the capture cannot tell a core that waits from one that computes; it can with the debug \
                 bus, which `read_only` forbids",
                card.name
            )),
            State::Stalled if !shows_cores(chain.scene, index) => {
                let tiles = card.tiles.iter().filter_map(|tile| Some((tile.id.clone(), queues::standing_queue(tile)?)));
                let found = tiles.chain(dispatch::stall(card).map(|finding| (card.name.clone(), finding)));
                stories.extend(found.map(|(place, finding)| Story { finding, place, victims: Vec::new() }));
            }
            _ => {}
        }
        verdict.states.insert(card.name.clone(), state);
    }
    verdict.findings = waits::fold(stories);
    // Nothing here depends on a position or a count, so the fingerprint does not either.
    verdict.findings.sort_by_cached_key(|finding| {
        let is_fault =
            matches!(finding.kind, Kind::Assert | Kind::CodeCorrupt) && finding.confidence > Confidence::Possible;
        (!is_fault, Reverse(finding.confidence), finding.kind, finding.signature.clone())
    });
    verdict
}

/// Whether the recording holds the code or the PCs of any busy core of a card.
fn shows_cores(scene: &Scene, card: usize) -> bool {
    scene.actors[scene.actors_of(card)].iter().any(|actor| match actor.stance {
        Stance::Idle | Stance::Finished => false,
        Stance::Unseen => actor.code.is_some(),
        _ => true,
    })
}

fn state(chain: &Chain, cases: &[Case], card: usize) -> State {
    let actors = || chain.scene.actors_of(card).map(|index| (index, &chain.scene.actors[index]));
    let is_held_up = || {
        let own = chain.scene.actors_of(card);
        let holds_it_up = |case: &Case| case.story.victims.iter().any(|victim| own.contains(victim));
        let sure = || cases.iter().filter(|case| !case.is_doubtful);
        sure().any(|case| case.card == card) || sure().any(holds_it_up)
    };
    let is_busy = || {
        actors().any(|(index, actor)| {
            matches!(actor.stance, Stance::Working)
                || actor.thread == Thread::Working
                || chain.waits_for_progress(index)
        })
    };
    if cases.iter().any(|case| case.card == card && case.is_certain()) {
        State::Stalled
    } else if chain.scene.cards[card].activity != Activity::Standstill || is_busy() {
        State::Running
    } else if !shows_cores(chain.scene, card) || is_held_up() {
        // With no code and no PCs, the stall rule's word stands.
        State::Stalled
    } else {
        State::Unknown
    }
}
