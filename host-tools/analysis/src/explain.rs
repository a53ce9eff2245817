//! Joins each architecture's account into one explanation, and adds what holds for any device.

use std::collections::BTreeMap;
use std::time::Duration;

use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::system::{Device, Explanation, Group, Phase, State, UnitState};
use stallscope_protocol::phase;
use stallscope_protocol::record::Mark;
use stallscope_protocol::stall::Activity;
use stallscope_protocol::tenstorrent::Chip;
use stallscope_protocol::user_data;

use crate::time::seconds_between;
use crate::timeline::Timeline;
use crate::{Replay, amdgpu, compare, hexagon, import, names, outlook, tenstorrent, window};

const SCHEMA: u32 = 1;

/// What one architecture makes of its devices.
#[derive(Debug, Default)]
pub struct Account {
    /// One for each timeline, in their order, and then any more that a log tells of.
    pub devices: Vec<Device>,
    /// The cause first.
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
}

/// An architecture sees all of its devices together, since one may wait for another.
type Explainer = fn(&[&Timeline]) -> Account;

fn explainer(arch: &str) -> (&'static str, Explainer) {
    match arch {
        amdgpu::ARCH => (amdgpu::ARCH, amdgpu::account),
        hexagon::ARCH => (hexagon::ARCH, hexagon::account),
        _ if Chip::named(arch).is_some() => ("tenstorrent", tenstorrent_with_names),
        _ => ("window", window::account),
    }
}

fn tenstorrent_with_names(timelines: &[&Timeline]) -> Account {
    let mut account = tenstorrent::account(timelines);
    timelines.iter().enumerate().for_each(|(device, timeline)| names::add(timeline, device, &mut account));
    account
}

pub fn explain(replay: &Replay) -> Explanation {
    let mut families: BTreeMap<&str, (Explainer, Vec<&Timeline>)> = BTreeMap::new();
    for timeline in replay.timelines() {
        let (family, explainer) = explainer(&timeline.description.arch);
        families.entry(family).or_insert((explainer, Vec::new())).1.push(timeline);
    }
    let (mut devices, mut findings, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (explainer, timelines) in families.into_values() {
        let mut account = explainer(&timelines);
        for (device, timeline) in account.devices.iter_mut().zip(&timelines) {
            add_aftermath(timeline, device, &mut account.findings, &mut account.notes);
        }
        for (device, timeline) in account.devices.iter_mut().zip(timelines) {
            device.outlook = outlook::of(device, timeline, &account.findings);
        }
        devices.append(&mut account.devices);
        findings.append(&mut account.findings);
        notes.append(&mut account.notes);
    }
    let older: Vec<&Timeline> =
        replay.timelines().iter().filter(|timeline| has_older_incident(replay, timeline)).collect();
    let is_older = |finding: &Finding| older.iter().any(|timeline| is_about(finding, &timeline.description.name));
    findings.sort_by_key(|finding| (is_older(finding), finding.kind != Kind::DeviceLost));
    notes.extend(replay.notes());
    let state = devices.iter().map(|device| device.state).max().unwrap_or_default();
    let story =
        findings.first().map_or(state.name().to_owned(), |first| format!("{} {}", first.kind.name(), first.signature));
    let fingerprint = format!("{:08x}", xxhash_rust::xxh64::xxh64(story.as_bytes(), 0) as u32);
    let cause = findings.first().and_then(|first| {
        Some((first, replay.timelines().iter().find(|timeline| is_about(first, &timeline.description.name))?))
    });
    let hung = cause.filter(|_| state == State::Stalled);
    let last_good = hung.and_then(|(finding, timeline)| compare::last_good(timeline, finding));
    let phases = phases(replay, cause.map(|(_, timeline)| timeline));
    let groups = groups(&devices);
    Explanation { schema: SCHEMA, state, fingerprint, findings, groups, devices, notes, phases, last_good }
}

/// A host runs ahead of its device, so the phase that counts is the one in which the device stopped.
fn phases(replay: &Replay, troubled: Option<&Timeline>) -> Vec<Phase> {
    let stopped_ns = troubled.and_then(Timeline::still_since_ns).or(replay.opening().map(|mark| mark.time_ns));
    let marks = replay.host_marks().iter();
    let mut named: Vec<_> = marks.filter_map(|mark| Some((mark.time_ns, phase::Phase::from_mark(mark)?))).collect();
    named.sort_by_key(|&(time_ns, _)| time_ns);
    let mut by_job = BTreeMap::new();
    for (time_ns, phase) in named {
        if stopped_ns.is_none_or(|stopped_ns| time_ns <= stopped_ns) || !by_job.contains_key(&phase.job) {
            by_job.insert(phase.job, (time_ns, phase));
        }
    }
    let mut current: Vec<_> = by_job.into_values().filter(|(_, phase)| !phase.is_end()).collect();
    current.sort_by_key(|&(time_ns, _)| std::cmp::Reverse(time_ns));
    current.into_iter().map(|(_, phase::Phase { label, long, job })| Phase { label, long, job }).collect()
}

pub(crate) fn is_about(finding: &Finding, device: &str) -> bool {
    let is_there = |id: &String| id.strip_prefix(device).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    finding.unit.iter().chain(&finding.resource).any(is_there)
}

/// Whether the device was hung or lost already when another device opened this incident.
fn has_older_incident(replay: &Replay, timeline: &Timeline) -> bool {
    let opening = replay.opening().filter(|mark| !mark.label.is_empty() && mark.label != timeline.description.name);
    let due =
        |(since, stall_after): (u64, Duration)| since.saturating_add((stall_after.as_nanos() as u64).saturating_mul(2));
    let triggered = timeline.mark(Mark::LOST).or(timeline.ending(Mark::STANDSTILL)).map(|mark| mark.time_ns);
    let triggered = triggered.or(timeline.still_since_ns().zip(timeline.description.stall_after()).map(due));
    opening.zip(triggered).is_some_and(|(opening, triggered)| triggered < opening.time_ns)
}

/// How the capture went, and what became of the device.
fn add_aftermath(timeline: &Timeline, device: &mut Device, findings: &mut Vec<Finding>, notes: &mut Vec<String>) {
    let name = &timeline.description.name;
    notes.extend(timeline.texts.iter().filter(|text| text.source == import::NOTE).map(|text| text.text.clone()));
    notes.extend(
        timeline
            .mark(Mark::ATTACHED)
            .filter(|mark| !mark.label.is_empty())
            .map(|mark| format!("{name}: {}", mark.label)),
    );
    match (&timeline.capture.begin, &timeline.capture.end) {
        (Some(_), None) => {
            notes.push(format!("{name}: the capture has no end: the file is cut off, or still being written"))
        }
        (_, Some(end)) if !end.label.is_empty() => {
            notes.push(format!("{name}: the capture was cut short: {}", end.label))
        }
        _ => {}
    }
    if timeline.texts.iter().any(|text| text.source == user_data::WITHHELD) {
        notes.push(format!("{name}: what may be a workload's data stayed on the host that recorded it"));
    }
    if let Some(blocked) = timeline.mark(Mark::BLOCKED).filter(|mark| Some(mark.time_ns) > timeline.last_sweep_ns) {
        notes.push(format!("{name} is shown as it last stood: {}", blocked.label));
    }
    if let Some(lost) = timeline.mark(Mark::LOST) {
        findings.push(device_lost(timeline, lost));
        device.state = State::Unreadable;
    } else if let Some((resumed, since)) = timeline.ending(Mark::RESUMED).zip(timeline.still_since_ns()) {
        let seconds = seconds_between(since, resumed.time_ns);
        notes.insert(0, format!("{name} moved again after {seconds:.1} s, so it was slow and not stuck; any finding says what it waited for"));
        (device.state, device.resumed_after_seconds) = (State::Running, Some(seconds));
        for finding in findings.iter_mut().filter(|finding| is_about(finding, name)) {
            finding.confidence = Confidence::Possible;
        }
    } else if timeline.ending(Mark::CLEARED).is_some() {
        notes.push(format!("{name}: the work was later abandoned without progress, as by a reset"));
    } else if let Some(detached) = timeline.mark(Mark::DETACHED).filter(|mark| mark.label != Mark::AGENT_STOPPED) {
        notes.push(format!("{name} is shown as it stood when its recording ended: {}", detached.label));
    }
}

fn device_lost(timeline: &Timeline, lost: &Mark) -> Finding {
    let description = &timeline.description;
    let before = match (timeline.activity(), timeline.still_seconds()) {
        (Activity::Suspect | Activity::Standstill, Some(seconds)) => {
            format!("its work had stood still for {seconds:.1} s")
        }
        (Activity::Idle, _) => "it was idle".to_owned(),
        _ => "it was making progress".to_owned(),
    };
    let last_good = timeline.last_sweep_ns.and_then(|at| timeline.wall_clock_text(at));
    let last_good = last_good.map(|at| format!("at the last good sweep, {at}, {before}"));
    Finding {
        unit: Some(description.name.clone()),
        evidence: [lost.label.clone()].into_iter().chain(last_good).collect(),
        advice: "Reset the device before anything reads it again. Only the history before this is evidence.".to_owned(),
        signature: format!("{} {}", description.arch, lost.label.split(':').next().unwrap_or_default()),
        ..Finding::new(Kind::DeviceLost, Confidence::Certain, format!("{} stopped answering", description.name))
    }
}

fn groups(devices: &[Device]) -> Vec<Group> {
    let mut by_pc: BTreeMap<_, Group> = BTreeMap::new();
    for unit in devices.iter().flat_map(|device| &device.units).filter(|unit| unit.state == UnitState::Busy) {
        let Some(pc) = unit.pc else { continue };
        let group = || Group {
            pc,
            count: 0,
            instruction: unit.instruction.clone(),
            source: unit.source.clone(),
            unit: unit.id.clone(),
            detail: unit.detail.as_deref().cloned(),
        };
        by_pc.entry((pc, &unit.instruction)).or_insert_with(group).count += 1;
    }
    let mut groups: Vec<Group> = by_pc.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    groups
}
