//! A core that has stopped by itself, or whose code is not what was loaded.

use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::waits::Story;

use super::End;
use super::phrases::place_in_code;
use crate::tenstorrent::verdict::Case;
use crate::tenstorrent::verdict::chain::Chain;
use crate::tenstorrent::verdict::scene::{Actor, Scene};
use crate::tenstorrent::verdict::stance::{Stance, Stop};
use crate::tenstorrent::{Kernel, Tile};

const OVERWRITTEN: &str = "Look for a write with a wrong L1 address or length, in this program or an earlier \
    one. The watcher checks NOC addresses.";
const LOOK_UP: &str = "Look up that offset in the kernel's ELF file with addr2line.";

pub(super) fn tell(end: &End, stop: Stop) -> Finding {
    let finding = |kind, confidence, story: &str, what: String, advice| {
        end.finding(kind, confidence, story, format!("{} {what}.", end.subject()), advice)
    };
    let in_kernel = |pc: u32| end.actor.core.kernel.as_ref().is_some_and(|kernel| kernel.memory().word(pc).is_some());
    let (pc, mut finding) = match stop {
        Stop::WatcherAssert { line } => {
            let what = format!("has failed the assertion on line {line}");
            return finding(
                Kind::Assert,
                Confidence::Certain,
                &format!("line {line}"),
                what,
                "The line is in the kernel, or in a header that it includes.",
            );
        }
        Stop::NoGo => return no_go(end),
        Stop::InReset => {
            let what = "is held in reset in the middle of its kernel".to_owned();
            return finding(
                Kind::SpinLoop,
                Confidence::Possible,
                "reset",
                what,
                "Look for another tool that reset the core.",
            );
        }
        Stop::Trapped(pc) => (
            pc,
            finding(
                Kind::Assert,
                if end.actor.core.pcs.contains(&pc) { Confidence::Certain } else { Confidence::Likely },
                &format!("trap {}", ordinal(end.actor, pc)),
                "has stopped at a breakpoint, as a failed assertion does".into(),
                LOOK_UP,
            ),
        ),
        Stop::Parked(pc) => (
            pc,
            finding(
                Kind::Assert,
                Confidence::Likely,
                &format!("parked {}", ordinal(end.actor, pc)),
                "has stopped at a jump to itself, as a failed assertion or a `while (true)` does".into(),
                LOOK_UP,
            ),
        ),
        Stop::Invalid(pc) if in_kernel(pc) => {
            let damage = damage(end.chain.scene, end.actor);
            let confidence = if damage.is_some() { Confidence::Certain } else { Confidence::Likely };
            let what = "is at a word that is no instruction: its kernel has been overwritten".to_owned();
            (
                pc,
                Finding {
                    evidence: damage.into_iter().collect(),
                    ..finding(Kind::CodeCorrupt, confidence, "overwritten", what, OVERWRITTEN)
                },
            )
        }
        Stop::Invalid(pc) | Stop::Astray(pc) => {
            let advice = "Look for a bad function pointer, an overwritten return address or overwritten firmware.";
            (
                pc,
                finding(
                    Kind::CodeCorrupt,
                    Confidence::Likely,
                    "astray",
                    format!("is at {pc:#x}, where no code was loaded"),
                    advice,
                ),
            )
        }
        Stop::Frozen(pc) => {
            let advice = "A debugger such as tt-triage leaves cores halted. Otherwise the access at that \
                instruction never completed.";
            (
                pc,
                finding(
                    Kind::SpinLoop,
                    Confidence::Possible,
                    "frozen",
                    "stays at one instruction, and nothing shows why".into(),
                    advice,
                ),
            )
        }
    };
    finding.evidence.insert(0, format!("{} stands at {}", end.actor.which, place_in_code(end.actor, pc)));
    finding
}

/// How many words like the one at `pc` come before it. That tells assertions apart at any load address.
fn ordinal(actor: &Actor, pc: u32) -> usize {
    let Some(code) = actor.core.kernel.as_ref().map(Kernel::memory).filter(|code| code.word(pc).is_some()) else {
        return 0;
    };
    (code.address..pc).step_by(4).filter(|&at| code.word(at) == code.word(pc)).count()
}

/// Compares a kernel that holds words which are no instructions with the same kernel on another tile.
fn damage(scene: &Scene, actor: &Actor) -> Option<String> {
    let (kernel, code) = (actor.core.kernel.as_ref()?, actor.code.as_ref()?.kernel());
    let run = |actor: &Actor| scene.card_of(actor).launch(actor.tile).map(|launch| launch.run_id());
    let is_twin = |other: &&Actor| {
        let is_same =
            other.core.kernel.as_ref().is_some_and(|theirs| {
                (theirs.id, theirs.entry) == (kernel.id, kernel.entry) && theirs.code != kernel.code
            });
        is_same && other.which == actor.which && run(other) == run(actor)
    };
    if code.is_complete() {
        return None;
    }
    scene.actors[scene.actors_of(actor.card)].iter().filter(is_twin).find_map(|twin| {
        let (theirs, their_code) = (twin.core.kernel.as_ref()?.memory(), twin.code.as_ref()?.kernel().code());
        let addresses = (0..kernel.code.len() as u32).step_by(4).map(|offset| kernel.entry.wrapping_add(offset));
        let pairs = addresses.filter_map(|at| Some((at, kernel.memory().word(at)?, theirs.word(at)?)));
        let differing: Vec<_> = pairs.filter(|(_, ours, theirs)| ours != theirs).collect();
        let is_ruined = |at: u32| code.code().is_valid(at) == Some(false) && their_code.is_valid(at) == Some(true);
        let (at, ours, theirs) = differing.iter().find(|(at, ..)| is_ruined(*at))?;
        Some(format!(
            "{} words differ from the same kernel on {}: at {at:#x} it has {ours:#010x} for {theirs:#010x}",
            differing.len(),
            twin.tile.id
        ))
    })
}

/// Damaged code in a core that has not run into it, or has run on through it.
pub(super) fn overwritten_elsewhere<'a>(chain: &'a Chain) -> impl Iterator<Item = Case> + 'a {
    let is_told =
        |actor: &&Actor| matches!(actor.stance, Stance::Stopped(Stop::Invalid(_)) | Stance::Idle | Stance::Finished);
    chain.scene.actors.iter().filter(move |actor| !is_told(actor)).filter_map(|actor| {
        let summary = format!("The kernel of {} on {} has been overwritten.", actor.which, actor.tile.id);
        let finding = Finding {
            evidence: vec![damage(chain.scene, actor)?],
            unit: Some(actor.core.id.clone()),
            advice: OVERWRITTEN.to_owned(),
            signature: format!("{} {} overwritten", Kind::CodeCorrupt.name(), actor.which),
            ..Finding::new(Kind::CodeCorrupt, Confidence::Likely, summary)
        };
        Some(Case {
            story: Story { finding, place: actor.tile.id.clone(), victims: Vec::new() },
            card: actor.card,
            is_doubtful: false,
        })
    })
}

/// It is the tile's story, whichever of its cores tells it.
fn no_go(end: &End) -> Finding {
    let (tile, card) = (end.actor.tile, end.chain.scene.card_of(end.actor));
    let last = |tile: &Tile, name: &str| tile.registers.track(name).map(|track| track.value);
    let has_had_go = |other: &Tile| (other.owed && !other.lacks_go) || other.finished;
    let (confidence, story, rest, advice) = match card.tiles.iter().find(|other| has_had_go(other)) {
        Some(other) => (
            Confidence::Likely,
            "lost",
            format!("which {} has had", other.id),
            "The signal was lost or overwritten. Look for a stray write to the mailbox at the start of this tile's L1.",
        ),
        None => (
            Confidence::Possible,
            "unsent",
            "and no worker is running".to_owned(),
            "The dispatcher may be waiting for a kernel on an Ethernet tile, which is not recorded, or for a worker \
             whose completion was lost.",
        ),
    };
    let fields = ["go", "launch_index", "run_id"].map(|name| Some(format!("{name} {:#x}", last(tile, name)?)));
    let summary = format!("{} holds a preloaded launch and waits for its go signal, {rest}.", tile.id);
    Finding {
        unit: Some(format!("{}/brisc", tile.id)),
        evidence: vec![format!("its mailbox has {}", fields.into_iter().flatten().collect::<Vec<_>>().join(", "))],
        advice: advice.to_owned(),
        signature: format!("{} go {story}", Kind::DispatchStall.name()),
        ..Finding::new(Kind::DispatchStall, confidence, summary)
    }
}
