//! Joins the history, the driver's word and the waves into one account of a GPU.

use std::collections::BTreeSet;
use std::sync::Arc;

use stallscope_model::Address;
use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::system::{Device, Outlook, State, Unit, UnitState};
use stallscope_protocol::record::Mark;

use super::group::Group;
use super::layout::Layout;
use super::log::Log;
use super::scene::Scene;
use super::schema::{self, block, column, mark, snapshot, text};
use super::verdict::Verdict;
use super::{counted, detail, listed};
use crate::time::seconds_between;
use crate::timeline::Timeline;
use crate::{Account, window};

const MAX_HAZARDS: usize = 3;

pub(crate) fn account(timelines: &[&Timeline]) -> Account {
    let mut account = Account::default();
    let (mut stories, mut further) = (Vec::new(), Vec::new());
    for timeline in timelines {
        let scene = Scene::of(timeline);
        let (mut device, findings) = explain(timeline, &scene, &mut account.notes);
        let mut cards = Vec::new();
        for (address, log) in &scene.logs.cards {
            let (card, findings) = explain_card(address, log, &scene);
            stories.push((card.state, findings));
            cards.push(card);
        }
        // A log of several cards, and nothing else, has no GPU of its own.
        if !cards.is_empty() && findings.is_empty() && device.units.is_empty() && device.queues.is_empty() {
            device = cards.remove(0);
        } else {
            stories.push((device.state, findings));
        }
        account.devices.push(device);
        further.append(&mut cards);
    }
    account.devices.append(&mut further);
    stories.sort_by_key(|(state, _)| std::cmp::Reverse(*state));
    account.findings = stories.into_iter().flat_map(|(_, findings)| findings).collect();
    account
}

/// One of several that a log tells of. Its name is its PCI address.
fn explain_card(address: &str, log: &Log, scene: &Scene) -> (Device, Vec<Finding>) {
    let mut findings = log.findings(address, scene.cohorts[0].identity.gpu.map(|gpu| gpu.name()));
    order(&mut findings);
    let state = failure(&findings).or(log.has_hang().then_some(State::Stalled)).unwrap_or(State::Unknown);
    let outlook = (state != State::Unknown).then_some(Outlook::Stuck);
    (Device { name: address.to_owned(), arch: super::ARCH.to_owned(), state, outlook, ..Device::default() }, findings)
}

fn failure(findings: &[Finding]) -> Option<State> {
    let mut sure =
        findings.iter().filter(|finding| finding.confidence >= Confidence::Likely).map(|finding| finding.kind);
    match sure.clone().any(|kind| kind == Kind::DeviceLost) {
        true => Some(State::Unreadable),
        false => sure.any(is_fault).then_some(State::Crashed),
    }
}

fn explain(timeline: &Timeline, scene: &Scene, notes: &mut Vec<String>) -> (Device, Vec<Finding>) {
    let mut device = timeline.outline();
    let groups: Vec<Group> = scene.cohorts.iter().flat_map(|cohort| cohort.groups(&scene.memory)).collect();
    let (identity, name) = (&scene.cohorts[0].identity, &timeline.description.name);
    let mut reported = scene.logs.own.findings(name, identity.gpu.map(|gpu| gpu.name()));
    let intervention = timeline.mark(mark::TIMEOUT).or(timeline.mark(mark::RESET));
    add_stalls(timeline, intervention, &mut reported);
    let has_timed_out = intervention.is_some() || scene.logs.own.has_hang();

    let unmapped =
        scene.snapshots.iter().filter(|part| part.name == snapshot::UNMAPPED).map(|part| part.address).collect();
    let verdict = Verdict {
        device: name,
        groups: &groups,
        is_stalled: has_timed_out || device.state == State::Stalled,
        unmapped,
    };
    if let Some(stall) = reported.iter_mut().find(|finding| finding.kind == Kind::QueueStall) {
        stall.evidence.extend(wave_evidence(scene, &groups).into_iter().chain(status_evidence(scene)));
    }
    let mut findings = merge(verdict.faults(), reported);
    findings.extend(verdict.waits().into_iter().chain(verdict.changed_code()));
    let pending =
        scene.files.findings.iter().filter(|ring| findings.iter().all(|known| known.resource != ring.resource));
    findings.extend(pending.cloned().collect::<Vec<_>>());
    findings.extend(add_units(&verdict, &mut device));
    let is_slow = device.state == State::Stalled && !has_timed_out && verdict.is_computing();
    if is_slow {
        let waits = findings.iter_mut().filter(|finding| !is_fault(finding.kind));
        waits.for_each(|finding| finding.confidence = Confidence::Possible);
        notes.push(format!("{name}: its waves are computing, so the work may be slow and not stuck"));
    }
    if device.state == State::Stalled && !has_timed_out && groups.is_empty() && !is_whole_scan(scene) {
        let stalls = findings.iter_mut().filter(|finding| finding.kind == Kind::QueueStall);
        stalls.for_each(|finding| finding.confidence = Confidence::Possible);
        notes.push(format!("{name}: no wave was read, and without them a long job looks like a hung one"));
    }
    order(&mut findings);

    device.state = failure(&findings).unwrap_or(match device.state {
        _ if has_timed_out || verdict.is_hopeless() => State::Stalled,
        _ if is_slow => State::Running,
        State::Unknown if !scene.logs.unexplained.is_empty() => State::Unknown,
        // Idle fences say nothing of waves or of user queues.
        State::Unknown
            if groups.is_empty() && findings.is_empty() && scene.files.queues.iter().all(|queue| queue.length == 0) =>
        {
            scene.files.state
        }
        state => state,
    });
    // A queue stands just as still in a collective, or behind a barrier packet, as in a hang.
    device.outlook = Some(if has_timed_out || verdict.is_hopeless() { Outlook::Stuck } else { Outlook::MayResolve });
    if let Some((at, &since)) =
        intervention.and_then(|mark| Some((mark.time_ns, mark.numbers.get(Mark::STILL_SINCE_NS)?)))
    {
        (device.still_seconds, device.still_since) =
            (Some(seconds_between(since, at)), timeline.wall_clock_text(since));
    }
    device.arch = identity.label.clone().unwrap_or(device.arch);
    add_queues(timeline, scene, &mut device);
    add_notes(timeline, scene, findings.is_empty(), notes);
    (device, findings)
}

fn is_fault(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::PageFault
            | Kind::MemoryViolation
            | Kind::IllegalInstruction
            | Kind::Assert
            | Kind::HardwareError
            | Kind::FirmwareCrash
    )
}

/// Causes come before the stall that they brought about, and guesses after it. The log keeps its own order.
fn order(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| match (finding.kind, finding.confidence) {
        (Kind::Hazard, _) => 4,
        (Kind::QueueStall, Confidence::Possible) => 3,
        (Kind::ExecutingData, Confidence::Likely) => 0,
        (kind, Confidence::Possible) if kind != Kind::PageFault => 2,
        _ => 1,
    });
    let is_wait = |finding: &Finding| {
        !is_fault(finding.kind)
            && !matches!(finding.kind, Kind::QueueStall | Kind::DeviceLost)
            && finding.confidence >= Confidence::Likely
    };
    let is_effect_or_guess =
        |finding: &Finding| finding.kind == Kind::QueueStall || finding.confidence == Confidence::Possible;
    if let Some(stall) = findings.iter().position(is_effect_or_guess) {
        findings[stall..].sort_by_key(|finding| !is_wait(finding));
    }
}

/// Where the waves and the log report the same kind, one finding holds both. A page fault's address says the most.
fn merge(mut from_waves: Vec<Finding>, reported: Vec<Finding>) -> Vec<Finding> {
    let mut rest = Vec::new();
    for (index, mut report) in reported.into_iter().enumerate() {
        match from_waves.iter().position(|finding| finding.kind == report.kind) {
            Some(same) if report.kind == Kind::PageFault && report.resource.is_some() => {
                let waves = &mut from_waves[same];
                report.evidence.insert(0, waves.summary.clone());
                *waves =
                    Finding { unit: waves.unit.take(), confidence: waves.confidence.max(report.confidence), ..report };
            }
            Some(same) => from_waves[same].evidence.push(format!("the log agrees: {}", report.summary)),
            None if index == 0 && report.kind == Kind::PageFault && report.confidence == Confidence::Certain => {
                from_waves.insert(0, report)
            }
            None => rest.push(report),
        }
    }
    from_waves.into_iter().chain(rest).collect()
}

/// The queues that the history shows standing still, joined to the driver's word on the same ring.
fn add_stalls(timeline: &Timeline, intervention: Option<&Mark>, reported: &mut Vec<Finding>) {
    for mut stall in window::stalled_queues(timeline) {
        stall.evidence.extend(owner(timeline, &stall).map(|pid| format!("the queue belongs to pid {pid}")));

        match reported.iter_mut().find(|report| report.resource == stall.resource) {
            Some(report) => report.evidence.push(stall.summary),
            None => reported.push(stall),
        }
    }
    if let Some(mark) = intervention.filter(|_| reported.iter().all(|report| report.kind != Kind::QueueStall)) {
        let finding = Finding::new(Kind::QueueStall, Confidence::Likely, "the driver gave up on the GPU's work");
        reported.push(Finding {
            unit: Some(timeline.description.name.clone()),
            evidence: vec![mark.label.clone()],
            ..finding
        });
    }
    for report in
        reported.iter_mut().filter(|report| report.kind == Kind::QueueStall && timeline.last_sweep_ns.is_some())
    {
        report.advice = "`stallscope show` prints the waves and the status registers.".to_owned();
    }
}

fn owner(timeline: &Timeline, stall: &Finding) -> Option<u64> {
    let description = &timeline.description;
    let mut queues = description.instances().filter(|instance| instance.block.name == block::USER_QUEUE);
    let queue = queues.find(|instance| stall.unit == Some(description.path(instance.name, "")))?;
    let index = queue.block.registers.iter().position(|register| register.name == column::PID)?;
    Some(timeline.track(queue.first_column + index)?.value)
}

/// Whether every wave slot was read.
fn is_whole_scan(scene: &Scene) -> bool {
    scene.snapshots.iter().filter(|pass| pass.name == snapshot::PASS && pass.address == 0).any(|pass| {
        let is_zero = |name: &str| pass.registers.contains(&(name.to_owned(), 0));
        is_zero(snapshot::FAILED) && !is_zero(snapshot::SLOTS)
    })
}

fn wave_evidence(scene: &Scene, groups: &[Group]) -> Option<String> {
    let waves = || groups.iter().flat_map(|group| &group.waves);
    match (waves().count(), waves().filter(|wave| wave.has_ended).count()) {
        (0, _) => is_whole_scan(scene)
            .then(|| "no wave was running, so the command processor itself waits or is stuck".to_owned()),
        (count, 0) => Some(format!("{} stood at {}", counted(count, "wave"), counted(groups.len(), "PC"))),
        (count, ended) => {
            Some(format!("{ended} of {} ended between passes: the job may only be long", counted(count, "wave")))
        }
    }
}

fn status_evidence(scene: &Scene) -> Option<String> {
    let &(_, value) = scene.files.registers.iter().find(|(name, _)| name == "GRBM_STATUS")?;
    let layout = scene.cohorts[0].identity.gpu.map(Layout::of_status).unwrap_or_default();
    let fields = layout.reading("GRBM_STATUS", value, 1).fields;
    let busy: Vec<&str> =
        fields.iter().filter(|(_, set)| **set != 0).filter_map(|(name, _)| name.strip_suffix("_BUSY")).collect();
    let busy = if busy.is_empty() { String::new() } else { format!(", busy: {}", busy.join(" ")) };
    Some(format!("GRBM_STATUS {value:#010x}{busy}"))
}

/// Gives the hazards that describing the groups brought up.
fn add_units(verdict: &Verdict, device: &mut Device) -> Vec<Finding> {
    let (mut hazards, mut rules) = (Vec::new(), BTreeSet::new());
    for group in verdict.groups {
        let lint = detail::lint(group);
        let hazard = lint.as_ref().and_then(|report| verdict.hazard(group, report));
        hazards.extend(hazard.filter(|hazard| rules.len() < MAX_HAZARDS && rules.insert(hazard.signature.clone())));
        let detail = Arc::new(detail::describe(group, lint.as_ref()));
        let source = group.waves.iter().find_map(|wave| wave.text(schema::FUNCTION)).map(str::to_owned);
        device.units.extend(group.waves.iter().map(|wave| Unit {
            pc: Some(Address(group.pc())),
            instruction: group.instruction.as_ref().map(|instruction| instruction.text.clone()),
            source: source.clone(),
            detail: Some(detail.clone()),
            ..Unit::seen_at(format!("{}/{}", verdict.device, wave.place), UnitState::Busy, wave.pcs.iter().copied())
        }));
    }
    hazards
}

fn add_queues(timeline: &Timeline, scene: &Scene, device: &mut Device) {
    for instance in timeline.description.instances() {
        device.queues.extend(instance.block.queues.iter().filter_map(|queue| timeline.queue(instance, queue, 0)));
    }
    device.queues.extend(scene.files.queues.iter().cloned());
    let torn = scene.torn.iter().map(|wave| (format!("{}/{}", device.name, wave.place), wave.registers.pc()));
    device.units.extend(torn.map(|(id, pc)| Unit::seen_at(id, UnitState::Unknown, pc)).collect::<Vec<_>>());
}

fn add_notes(timeline: &Timeline, scene: &Scene, has_no_findings: bool, notes: &mut Vec<String>) {
    if !scene.torn.is_empty() {
        let places = listed(scene.torn.iter().map(|wave| wave.place.as_str()), 2);
        notes.push(format!(
            "{} left out, as torn by the wave's end or not valid: {places}",
            counted(scene.torn.len(), "record")
        ));
    }
    let waves = || scene.cohorts.iter().flat_map(|cohort| &cohort.waves);
    let again = waves().filter(|wave| wave.pcs.len() > 1).count();
    if again > 0 && timeline.last_sweep_ns.is_none() {
        let unmoved = waves().filter(|wave| wave.pcs.len() > 1 && !wave.moves()).count();
        notes.push(format!(
            "{} listed again, {unmoved} at the same PC: stuck, if the listings were taken apart",
            counted(again, "wave")
        ));
    }
    notes.extend(scene.files.notes.iter().cloned());
    let logs = &scene.logs;
    let is_clear = has_no_findings && logs.cards.is_empty() && logs.unexplained.is_empty();
    if is_clear && logs.has_driver_lines && timeline.last_sweep_ns.is_none() {
        notes.push("the driver's lines report no fault, timeout or reset".to_owned());
    }
    notes.extend(logs.unexplained.iter().cloned());
    if logs.has_cut_numbers {
        notes.push("a line is wrapped or cut off, so the number at its end is left out".to_owned());
    }
    notes.extend(
        timeline
            .texts
            .iter()
            .filter(|note| note.source == text::NOTE)
            .map(|note| format!("{}: {}", timeline.description.name, note.text)),
    );
    notes.extend(scene.cohorts.iter().filter_map(|cohort| cohort.identity.note.clone()));
    notes.dedup();
}
