//! Causes in words, for a kernel developer with one screen.

mod buffers;
mod cycle;
mod faults;
mod noc;
mod phrases;
mod pipeline;
mod words;

use std::collections::BTreeSet;

use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::system::UnitState;
use stallscope_model::waits::{Cause, Story};

pub use self::phrases::doing;
use self::phrases::{name_from, place_in_code};
use super::Case;
use super::chain::{Chain, Link, actor_of, core_unit, feeds_freely, thread_unit};
use super::need::Need;
use super::releasers::{Prospect, Releaser};
use super::scene::Actor;
use super::stance::{Stance, Thread};

const VICTIMS_DESCRIBED: usize = 4;

/// The unit at the end of a chain.
struct End<'a> {
    chain: &'a Chain<'a>,
    index: usize,
    actor: &'a Actor<'a>,
    link: &'a Link,
}

impl End<'_> {
    /// Such as `trisc0 on tt0/1,2`.
    fn subject(&self) -> String {
        format!("{} on {}", self.actor.which, self.actor.tile.id)
    }

    /// `story` is what sets this cause apart from others of its kind. It holds no position, address or count.
    fn finding(&self, kind: Kind, confidence: Confidence, story: &str, summary: String, advice: &str) -> Finding {
        Finding {
            unit: Some(self.actor.core.id.clone()),
            resource: self
                .link
                .wait
                .need
                .signal()
                .map(|signal| format!("{}/{}", self.actor.tile.id, signal.resource())),
            advice: advice.to_owned(),
            signature: format!("{} {} {story}", kind.name(), self.actor.which),
            ..Finding::new(kind, confidence, summary)
        }
    }

    /// The releaser to blame: one that will never come, before any that might.
    fn culprit(&self) -> Option<&Releaser> {
        self.link.releasers.iter().min_by_key(|releaser| (releaser.prospect, !releaser.is_sure))
    }

    /// Names `releaser` as the suspect, and says what became of it.
    fn blame(&self, finding: &mut Finding, releaser: &Releaser, duty: &str) {
        let name = name_from(self.actor, &releaser.name);
        let other = releaser.actor.map(|actor| &self.chain.scene.actors[actor]);
        let (fate, story) = match releaser.prospect {
            Prospect::Finished => ("has already finished", "finished"),
            Prospect::Past => ("has moved past the last code that does", "past"),
            Prospect::Able if other.is_some_and(|other| matches!(other.stance, Stance::Unseen)) => {
                ("seems to have finished", "finished")
            }
            Prospect::Able => ("is waiting too", "waiting"),
        };
        finding.summary +=
            &format!(" {name} {}{duty}, and {fate}.", if releaser.is_sure { "should " } else { "may be the one to " });
        finding.signature += &format!(" {} {story}", other.map_or("peer", |other| other.which.name()));
        finding.suspect = Some(releaser.name.to_string());
        if let Some((other, site)) = other.zip(releaser.site) {
            finding.evidence.push(format!("{name} would {duty} at {}", place_in_code(other, site.pc)));
        }
    }
}

pub(super) fn cases(chain: &Chain) -> Vec<Case> {
    let cases = chain.causes.iter().filter_map(|cause| case(chain, cause));
    cases.chain(faults::overwritten_elsewhere(chain)).collect()
}

fn case(chain: &Chain, cause: &Cause) -> Option<Case> {
    let (unit, mut finding) =
        if cause.is_cycle { cycle::tell(chain, &cause.units)? } else { (cause.units[0], end(chain, cause.units[0])?) };
    let actor = chain.actor(unit);
    let members: BTreeSet<_> = cause.units.iter().map(|&unit| actor_of(unit)).collect();
    let mut victims: Vec<_> =
        cause.victims.iter().map(|&unit| actor_of(unit)).filter(|actor| !members.contains(actor)).collect();
    victims.dedup();
    let tile_mates = chain.scene.tile_mates(actor_of(unit));
    victims.sort_by_key(|victim| !tile_mates.contains(victim));
    let describe = |&victim: &usize| {
        format!("victim: {} {}", name_from(actor, &chain.scene.actors[victim].core.id), doing(chain, victim))
    };
    finding.evidence.extend(victims.iter().take(VICTIMS_DESCRIBED).map(describe));
    finding.evidence.extend(lag(chain, actor));
    let is_doubtful = cause.units.iter().any(|&unit| is_doubtful(chain, unit));
    if cause.units.iter().any(|&unit| matches!(chain.actor(unit).stance, Stance::Unseen)) {
        finding.confidence =
            finding.confidence.min(if is_doubtful { Confidence::Possible } else { Confidence::Likely });
        finding
            .evidence
            .push("the capture has no PCs, so where each core waits is inferred from the counters".to_owned());
    }
    Some(Case { story: Story { finding, place: actor.tile.id.clone(), victims }, card: actor.card, is_doubtful })
}

/// Tiles that wait in a later launch may only be waiting for this one to catch up, or the other way round.
fn lag(chain: &Chain, actor: &Actor) -> Option<String> {
    let run = actor.register("run_id").filter(|&run| run != 0)?;
    let (its_run, other) = chain.scene.runs.iter().find(|&&(other, _)| other != run)?;
    Some(format!("{} is in the launch with run id {run}, and {} in {its_run}", actor.tile.id, other.id))
}

/// Without the debug bus or without PCs, long arithmetic can pass for a wait.
fn is_doubtful(chain: &Chain, unit: usize) -> bool {
    let actor = chain.actor(unit);
    let has_finished = |releaser: &Releaser| releaser.is_sure && releaser.prospect == Prospect::Finished;
    let is_abandoned = |link: &Link| !link.releasers.is_empty() && link.releasers.iter().all(has_finished);
    match actor.stance {
        // BRISC has no sync byte, so it may not even be in its kernel.
        Stance::Unseen => {
            actor.core.state != UnitState::Busy
                || unit == thread_unit(actor_of(unit))
                || !chain.links[unit].iter().all(is_abandoned)
        }
        _ => actor.thread == Thread::Unseen && feeds_freely(actor),
    }
}

fn end(chain: &Chain, unit: usize) -> Option<Finding> {
    let link = chain.links[unit].iter().min_by_key(|link| (!link.is_let_down(), link.releasers.is_empty()))?;
    let end = End { chain, index: actor_of(unit), actor: chain.actor(unit), link };
    let mut finding = match &link.wait.need {
        Need::Buffer(need) => buffers::tell(&end, *need),
        Need::Word(need) => words::tell(&end, need),
        Need::Signal(signal) => pipeline::unreleased(&end, *signal),
        Need::Gate(word) => pipeline::stopped(&end, *word),
        Need::OwnThread => pipeline::stopped(&end, None),
        Need::Hardware(polled) => noc::tell(&end, polled),
        Need::Stop(stop) => faults::tell(&end, *stop),
    };
    if let Some(site) = link.wait.site {
        let who = if unit == thread_unit(end.index) { "'s Tensix thread waits because of" } else { " stands at" };
        finding.evidence.insert(0, format!("{}{who} {}", end.actor.which, place_in_code(end.actor, site.pc)));
    }
    let waypoint = end.actor.register(&format!("{}.waypoint", end.actor.which)).map(u32::to_le_bytes);
    let waypoint =
        waypoint.map(|bytes| bytes.into_iter().take_while(u8::is_ascii_graphic).map(char::from).collect::<String>());
    finding
        .evidence
        .extend(waypoint.filter(|text| !text.is_empty()).map(|text| format!("its watcher waypoint is {text}")));
    Some(finding)
}

/// Why a card that stands still is not called stalled.
pub fn slow(chain: &Chain, card: usize) -> String {
    let actors = || chain.scene.actors_of(card).map(|index| (index, &chain.scene.actors[index]));
    let working: Vec<_> =
        actors().map(|(_, actor)| actor).filter(|actor| matches!(actor.stance, Stance::Working)).collect();
    let polls_a_word =
        |index: usize| chain.links[core_unit(index)].iter().any(|link| matches!(link.wait.need, Need::Word(_)));
    let reason = match &working[..] {
        [] => match actors().find(|&(index, _)| polls_a_word(index)) {
            Some((index, actor)) => {
                format!("{} {}, which a card that is still working may do", actor.core.id, doing(chain, index))
            }
            None => "its Tensix threads are computing".to_owned(),
        },
        [first, rest @ ..] => {
            let (low, high) = (first.core.pcs.iter().min(), first.core.pcs.iter().max());
            let range = low.zip(high).map(|(low, high)| format!(" at {low:#x}-{high:#x}")).unwrap_or_default();
            let others =
                if rest.is_empty() { String::new() } else { format!(", and so are {} more cores", rest.len()) };
            format!("{} is computing{range}{others}", first.core.id)
        }
    };
    format!("{} shows no progress, but is not stuck: {reason}", chain.scene.cards[card].name)
}
