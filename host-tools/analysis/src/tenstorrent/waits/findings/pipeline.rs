//! A chain that ends inside the compute pipeline.

use stallscope_isa::tensix::{Code, Signal};
use stallscope_model::finding::{Confidence, Finding, Kind};

use super::End;
use super::phrases::signal_wait;
use crate::tenstorrent::waits::observe::Thread;

pub(super) fn unreleased(end: &End, signal: Signal) -> Finding {
    let (what, duty) = signal_wait(signal);
    let summary = format!("{} waits for {what}.", end.subject());
    // A thread's wait is inferred from the instruction that it holds up, and no semaphore's value can be read.
    let mut finding = end.finding(Kind::PipelineStall, Confidence::Likely, &format!("{signal:?}"), summary, "");
    match end.culprit() {
        Some(culprit) => {
            end.blame(&mut finding, culprit, duty);
            let other = culprit.name.seen_from(&end.risc.tile.id);
            finding.advice = format!(
                "Check that {} and {other} run the same number of tiles, and that every acquire or wait has its \
                 commit or release on each path.",
                end.risc.which
            );
        }
        None => {
            finding.summary += &format!(" No other kernel on the tile would {duty}.");
            finding.signature += " absent";
            finding.advice = "Check that all three compute kernels were built from the same source, and that \
                the operation's init was called."
                .to_owned();
            finding.confidence = Confidence::Possible;
        }
    }
    finding.evidence.extend(gate(end));
    finding
}

pub(super) fn stopped(end: &End, word: Option<u32>) -> Finding {
    let text = word.and_then(|word| text(end, word));
    let at = text.as_ref().map(|text| format!(" at `{text}`")).unwrap_or_default();
    let summary =
        format!("The Tensix thread of {} has stopped{at}, and no wait in its code explains it.", end.subject());
    let advice = "An instruction hazard and a voltage droop look alike here. If it recurs on one card only, \
        suspect the card; if at this instruction on any card, the code.";
    let story = format!("stopped {}", text.as_deref().and_then(|text| text.split(' ').next()).unwrap_or_default());
    let mut finding = end.finding(Kind::PipelineStall, Confidence::Possible, &story, summary, advice);
    finding.evidence.extend(gate(end));
    finding.evidence.push(conditions(end));
    finding
}

fn text(end: &End, word: u32) -> Option<String> {
    let fetched = word.rotate_left(2).to_le_bytes();
    Code::from_memory(end.chain.cluster.card_of(end.risc).chip, 0, [(0, &fetched[..])]).text(0)
}

fn gate(end: &End) -> Option<String> {
    let Thread::Blocked(word) = end.risc.thread else { return None };
    Some(format!("its thread's wait gate holds {word:#010x}: {}", text(end, word)?))
}

/// What tells a droop from a hazard, across incidents.
fn conditions(end: &End) -> String {
    let card = end.chain.cluster.card_of(end.risc);
    let sensors = card.sensors.iter().flat_map(|sensors| {
        let names = sensors.instance.block.registers.iter().map(|register| &register.name);
        names.filter_map(|name| Some(format!(", {name} {}", sensors.track(name)?.value)))
    });
    format!("busy tiles {}{}", card.tiles.iter().filter(|tile| tile.owed).count(), sensors.collect::<String>())
}
