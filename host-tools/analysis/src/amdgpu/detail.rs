//! A closer look at a group: its states, its registers with the odd ones out, and its code with any hazards.

use std::collections::BTreeMap;

use itertools::Itertools;
use stallscope_isa::amdgpu::{self, Checker, Profile};
use stallscope_model::Address;
use stallscope_model::detail::{CodeLine, Detail};
use stallscope_model::lint::Report;
use stallscope_model::program::{Instruction, Program};
use stallscope_protocol::amdgpu::schema::snapshot;

use super::code::{Window, is_invalid};
use super::group::{Group, commonest, tally};
use super::wave::Wave;
use crate::wording::{counted, listed};

/// How many instructions are shown on each side of the PC.
const SHOWN_INSTRUCTIONS: usize = 8;
/// At most one wave in this many may differ and be called odd.
const ODD_SHARE: usize = 8;
/// Where a wave runs, and what it was given there, differ as a matter of course.
const PER_SLOT: [&str; 9] =
    ["HW_ID", "HW_ID1", "HW_ID2", "GPR_ALLOC", "LDS_ALLOC", "IB_DBG0", "IB_DBG1", "ACTIVE", "VALID_AND_IDLE"];

/// By the rules that both compilers enforce, since either may have made the code, and that hold on every processor
/// that it may be for. `None` without words to check.
pub(super) fn lint(group: &Group) -> Option<Report> {
    let (window, is_wave64) = (&group.window, group.layout.is_wave64(group.waves[0]));
    let decoder = group.identity.decoder(is_wave64).filter(|_| group.data.is_none() && !window.words.is_empty())?;
    let all = window.program.instructions();
    let start = all.iter().rposition(|word| is_invalid(word) && word.pc < window.pc).map_or(0, |invalid| invalid + 1);
    let code: Vec<_> = all[start..].iter().take_while(|word| !is_invalid(word)).cloned().collect();
    let words: Vec<u32> = code.iter().flat_map(|instruction| window.words_of(instruction)).copied().collect();
    let address = code.first()?.pc;
    let mut report = Checker::new(decoder, Profile::Common).lint_window(&Program::new(code));
    let mut alternatives = group.identity.alternative_decoders(is_wave64);
    while !report.findings.is_empty()
        && let Some(alternative) = alternatives.next()
    {
        let program = alternative.window(address, &words);
        if !program.instructions().iter().any(is_invalid) {
            let agreed = Checker::new(alternative, Profile::Common).lint_window(&program).findings;
            report.findings.retain(|hazard| agreed.iter().any(|other| other.site.pc == hazard.site.pc));
        }
    }
    Some(report)
}

pub(super) fn describe(group: &Group, lint: Option<&Report>) -> Detail {
    let mut detail = Detail {
        waits_for: commonest(group.holds.iter().flatten()).map(|(hold, count)| match group.waves.len() {
            all if all == count => hold.text.clone(),
            _ => format!("{} ({count} of them)", hold.text),
        }),
        states: tally(group.waves.iter().map(|wave| state(group, wave))).into_iter().collect(),
        code: code_lines(group, lint),
        remarks: remarks(group, lint),
        ..Detail::default()
    };
    for &(name, _) in &group.waves[0].registers.0 {
        let values = tally(group.waves.iter().filter_map(|wave| wave.registers.get(name)));
        let (usual, count) = values[0];
        detail.registers.push(group.layout.reading(name, usual, count));
        let others: usize = values[1..].iter().map(|(_, count)| count).sum();
        if others * ODD_SHARE <= group.waves.len().max(if count >= 3 { ODD_SHARE } else { 0 })
            && !PER_SLOT.contains(&name)
        {
            detail.odd.extend(values[1..].iter().map(|&(value, _)| odd_value(group, name, usual, value)));
        }
    }
    detail
}

fn state(group: &Group, wave: &Wave) -> String {
    let layout = group.layout;
    let stopped = wave.text(snapshot::STOP_REASONS).map(|reasons| format!("stopped for {reasons}"));
    let facts = [
        (layout.has(wave, "FATAL_HALT"), "fatally halted"),
        (layout.has(wave, "HALT") && stopped.is_none(), "halted"),
        (layout.is_in_trap_handler(wave), "in the trap handler"),
        (layout.has(wave, "IN_BARRIER"), "at a barrier"),
        (wave.has_ended, "ended since"),
        (wave.moves(), "moving"),
        (wave.is_still() && !wave.has_ended, "unmoved"),
    ];
    let facts: Vec<&str> =
        stopped.as_deref().into_iter().chain(facts.iter().filter(|fact| fact.0).map(|fact| fact.1)).collect();
    match (facts.is_empty(), layout.status(wave, "HALT")) {
        (false, _) => facts.join(" and "),
        (true, Some(_)) => "not halted".to_owned(),
        (true, None) => "in an unknown state".to_owned(),
    }
}

fn odd_value(group: &Group, name: &str, usual: u32, value: u32) -> String {
    let holders = group.waves.iter().filter(|wave| wave.registers.get(name) == Some(value));
    let fields = group.layout.differences(name, usual, value);
    let why = match (name, &fields[..]) {
        ("M0", _) => " (may be left from an earlier wave)".to_owned(),
        (_, [field @ ("TTRACE_CU_EN" | "TTRACE_SIMD_EN")]) => format!(" ({field}, harmless)"),
        (_, []) => String::new(),
        _ => format!(" ({})", fields.join(" ")),
    };
    format!("{name} = {value:#x}{why} in {}", listed(holders.map(|wave| &wave.place), 2))
}

pub(super) fn shown(window: &Window) -> &[Instruction<amdgpu::Detail>] {
    let (all, start) = (window.program.instructions(), window.program.index_of(window.pc).unwrap_or(0));
    &all[start.saturating_sub(SHOWN_INSTRUCTIONS)..all.len().min(start + SHOWN_INSTRUCTIONS + 1)]
}

fn code_lines(group: &Group, lint: Option<&Report>) -> Vec<CodeLine> {
    let window = &group.window;
    let line = |instruction| CodeLine {
        words: window.words_of(instruction).iter().map(|word| format!("{word:08x}")).join(" "),
        pc: Address(instruction.pc),
        text: instruction.text.clone(),
        unchecked: lint.is_some_and(|report| report.unchecked.contains(&Address(instruction.pc))),
    };
    shown(window).iter().map(line).collect()
}

fn remarks(group: &Group, lint: Option<&Report>) -> Vec<String> {
    let (layout, first) = (group.layout, group.waves[0]);
    let mut remarks = Vec::new();
    if layout.gpu.is_some() && first.registers.get("STATUS").is_some() {
        let size = if layout.is_wave64(first) { "wave64" } else { "wave32" };
        let vmid = layout.id(first, "VM_ID").map(|vmid| format!(", VMID {vmid}")).unwrap_or_default();
        let vgprs = layout.vgpr_count(first).map(|count| format!(", {count} VGPRs")).unwrap_or_default();
        remarks.push(format!("{size}{vmid}{vgprs}"));
    }
    let outstanding = layout.outstanding(first).into_iter().filter(|access| access.count > 0);
    remarks.extend(outstanding.map(|access| format!("{} outstanding", counted(access.count as usize, access.noun))));
    if group.waves.iter().any(|wave| layout.has(wave, "HALT")) && first.text(snapshot::STOP_REASONS).is_none() {
        remarks.push("HALT is no fault: the tool that takes a dump sets it".to_owned());
    }
    if let Some((pc, id)) = layout.trap(first) {
        remarks.push(format!("the trap handler was entered from {pc:#x}, with trap {id}"));
    }
    remarks.extend(scalar_summary(group));
    if group.stale_words.is_some() {
        remarks.push("the code is what memory holds now, not what the waves fetched".to_owned());
    }
    remarks.extend(group.data.as_ref().map(|_| "the words are data, so their disassembly means nothing".to_owned()));
    if let Some(report) = lint {
        for hazard in &report.findings {
            remarks.push(format!("hazard {} at {}: {}", hazard.rule, hazard.site.pc, hazard.summary));
        }
        let found = if report.findings.is_empty() { "no hazard" } else { "no other hazard" };
        let unchecked = counted(report.unchecked.len(), "instruction");
        remarks
            .push(format!("{found} in the window; what ran before it is unknown, which leaves {unchecked} unchecked"));
    }
    remarks
}

/// Each SGPR's values, from every wave that has them.
fn scalar_values(group: &Group) -> BTreeMap<u64, Vec<u32>> {
    let mut values: BTreeMap<u64, Vec<u32>> = BTreeMap::new();
    for (number, value) in group.waves.iter().flat_map(|wave| wave.words(snapshot::SGPRS)) {
        values.entry(number).or_default().push(value);
    }
    values
}

fn scalar_summary(group: &Group) -> Option<String> {
    let values = scalar_values(group);
    let distinct = values.iter().map(|(number, values)| (number, tally(values).len())).filter(|&(_, count)| count > 1);
    let varying: Vec<String> = distinct.map(|(number, count)| format!("s{number} ({count} values)")).collect();
    values.values().any(|values| values.len() > 1).then(|| match varying.is_empty() {
        true => "the SGPRs are the same in all".to_owned(),
        false => format!("the SGPRs are the same in all, but for {}", listed(varying.iter(), 6)),
    })
}

/// Recognises a whole compute dispatch of one-wave groups by an SGPR that numbers them.
pub(super) fn dispatch(group: &Group) -> Option<String> {
    let (layout, count) = (group.layout, group.waves.len());
    let is_lone_compute = |wave: &&Wave| {
        layout.status(wave, "MUST_EXPORT") == Some(false) && !layout.has(wave, "IN_TG") && !layout.has(wave, "IN_WG")
    };
    let counts_waves = |values: &[u32]| count >= 4 && values.iter().copied().sorted_unstable().eq(0..count as u32);
    let (number, _) = scalar_values(group).into_iter().find(|(_, values)| counts_waves(values))?;
    let ring = if layout.id(group.waves[0], "ME_ID")? == 0 { "graphics ring" } else { "compute engine" };
    group.waves.iter().all(is_lone_compute).then(|| {
        format!("one compute dispatch of {count} one-wave groups, on the {ring}: s{number} counts 0 to {}", count - 1)
    })
}
