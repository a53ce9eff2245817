//! Whether a device's trouble can resolve itself. Hooks, webhooks and `run --kill` all follow this.

use std::time::Duration;

use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::system::{Device, Outlook, State};
use stallscope_protocol::record::Mark;
use stallscope_protocol::stall::Activity;

use crate::Replay;
use crate::explain::is_about;
use crate::timeline::{DEFAULT_STALL_AFTER, Timeline};

/// `findings` are those of the device's family, the cause first. A family that knows better has set an outlook.
pub(crate) fn of(device: &Device, timeline: &Timeline, findings: &[Finding]) -> Option<Outlook> {
    let is_final = |finding: &Finding| finding.confidence >= Confidence::Likely && finding.kind != Kind::PeerWait;
    let mut own = findings.iter().filter(|finding| is_about(finding, &device.name)).peekable();
    // A device with no finding of its own is a victim, and shares the fate of the cause.
    let is_stuck = if own.peek().is_some() { own.any(is_final) } else { findings.first().is_some_and(is_final) };
    match device.state {
        State::Crashed | State::Unreadable => Some(Outlook::Stuck),
        State::Stalled => device.outlook.or(Some(if is_stuck { Outlook::Stuck } else { Outlook::MayResolve })),
        State::Unknown if timeline.activity() == Activity::Standstill => Some(Outlook::MayResolve),
        State::Unknown | State::Idle | State::Running => None,
    }
}

/// How long a device that may resolve itself can stand before it is taken as hung, as the recording agent had it.
pub fn alert_after(replay: &Replay) -> Duration {
    let recorded = replay.opening().and_then(|mark| mark.numbers.get(Mark::ALERT_AFTER_NS));
    recorded.map(|&ns| Duration::from_nanos(ns)).unwrap_or_else(|| {
        let stall_after = replay.timelines().iter().find_map(|timeline| timeline.description.stall_after());
        stallscope_protocol::alert::default_after(stall_after.unwrap_or(DEFAULT_STALL_AFTER))
    })
}
