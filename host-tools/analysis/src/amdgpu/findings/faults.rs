//! What went wrong in a wave or in its code.

use stallscope_model::finding::Confidence::{Certain, Likely, Possible};
use stallscope_model::finding::{Finding, Kind};
use stallscope_model::lint::{Report, Site};
use stallscope_protocol::amdgpu::schema::snapshot;

use super::{Picked, Waves};
use crate::amdgpu::code::is_invalid;
use crate::amdgpu::detail;
use crate::amdgpu::group::{Group, Hold};
use crate::amdgpu::wave::Wave;

/// Programs start on a multiple of this.
const PROGRAM_ALIGNMENT: u64 = 256;
/// Stop reasons that a debugger asks for.
const REQUESTED_STOPS: [&str; 5] = ["NONE", "BREAKPOINT", "WATCHPOINT", "SINGLE_STEP", "DEBUG_TRAP"];

impl Waves<'_> {
    /// The cause first.
    pub fn faults(&self) -> Vec<Finding> {
        let all = [self.data(), self.unmapped_pc(), self.memory_violation(), self.illegal_instruction(), self.assert()];
        all.into_iter().flatten().collect()
    }

    fn data(&self) -> Option<Finding> {
        let picked = self.pick(|group, _, _| group.data.is_some())?;
        let (group, layout) = (picked.group, picked.group.layout);
        let (confidence, mut evidence) = group.data.clone()?;
        let is_quiet = |wave: &&Wave| {
            let outstanding = layout.outstanding(wave);
            !layout.has_fault(wave) && !outstanding.is_empty() && outstanding.iter().all(|access| access.count == 0)
        };
        if picked.waves.iter().all(is_quiet) {
            evidence.push("no fault flag is set, and no memory access is pending".to_owned());
        }
        let (start, offset) = (group.pc() / PROGRAM_ALIGNMENT * PROGRAM_ALIGNMENT, group.pc() % PROGRAM_ALIGNMENT);
        let is_near_start = offset <= 16;
        if is_near_start {
            evidence.push(format!("the PC is {offset} bytes past a 256-byte boundary: likely bad from the first word"));
        }
        evidence.extend(detail::dispatch(group));
        let address = if is_near_start { start } else { group.pc() };
        let advice = format!(
            "Check the lifetime of the shader buffer at {address:#x}, and stray writes to it, in the application or the user-space driver."
        );
        let summary = format!("{} executing data, not code", picked.subject("are"));
        Some(self.finding(&picked, (Kind::ExecutingData, confidence), summary, evidence, &advice))
    }

    fn unmapped_pc(&self) -> Option<Finding> {
        let picked = self.pick(|group, _, _| self.unmapped.contains(&group.pc()))?;
        let summary = format!("{} at an address that the page tables do not map", picked.subject("are"));
        let advice = "Look for a jump to a wrong address, or for code that was freed while it ran.";
        let finding = self.finding(&picked, (Kind::PageFault, Likely), summary, fault_evidence(&picked), advice);
        Some(Finding { resource: Some(self.device.memory(picked.group.pc())), ..finding })
    }

    fn memory_violation(&self) -> Option<Finding> {
        const ADVICE: &str = "The access is at or shortly before the program's PC. The kernel log has its address.";
        let (picked, claim, what) = match self.pick(|group, wave, _| group.layout.has_memory_violation(wave)) {
            Some(picked) => (picked, (Kind::MemoryViolation, Certain), "a memory violation"),
            None => {
                let picked = self.pick(|group, wave, _| group.layout.has_translation_error(wave))?;
                (picked, (Kind::PageFault, Likely), "an access whose address could not be translated")
            }
        };
        let summary = format!("{} {what}", picked.subject("made"));
        Some(self.finding(&picked, claim, summary, fault_evidence(&picked), ADVICE))
    }

    fn illegal_instruction(&self) -> Option<Finding> {
        let is_undecodable = |group: &Group, _: &Wave, _: Option<&Hold>| {
            group.data.is_none()
                && group.window.words.len() > group.window.at_pc + 2
                && group.instruction.as_ref().is_some_and(is_invalid)
        };
        let (picked, confidence, what) = match self.pick(|group, wave, _| group.layout.has_illegal_instruction(wave)) {
            Some(picked) => (picked, Certain, "an illegal instruction"),
            None => (self.pick(is_undecodable)?, Possible, "a word that is no known instruction"),
        };
        let advice = "Check that the code was built for this GPU, and that nothing overwrote or unmapped it.";
        let summary = format!("{} {what}", picked.subject("met"));
        Some(self.finding(&picked, (Kind::IllegalInstruction, confidence), summary, fault_evidence(&picked), advice))
    }

    fn assert(&self) -> Option<Finding> {
        let asserts = |group: &Group, wave: &Wave, hold: Option<&Hold>| {
            let is_at_trap =
                group.data.is_none() && group.instruction.as_ref().is_some_and(|trap| trap.text == "s_trap 2");
            group.layout.has_asserted(wave) || is_at_trap || hold.is_some_and(|hold| hold.kind == Kind::Assert)
        };
        let is_otherwise_stopped = |group: &Group, wave: &Wave, _: Option<&Hold>| {
            let is_unrequested =
                wave.text(snapshot::STOP_REASONS).is_some_and(|reason| !REQUESTED_STOPS.contains(&reason));
            !group.layout.has_fault(wave) && (is_unrequested || group.layout.has(wave, "FATAL_HALT"))
        };
        let (picked, confidence, what) = match self.pick(asserts) {
            Some(picked) if picked.waves[0].text(snapshot::STOP_REASONS).is_some() => {
                (picked, Certain, "a failed assertion or an abort")
            }
            Some(picked) => (picked, Likely, "a failed assertion or an abort"),
            None => (self.pick(is_otherwise_stopped)?, Possible, "an exception"),
        };
        let advice = match confidence {
            Possible => "The dump does not show the cause. Look at the wave's trap status and the kernel's log.",
            _ => "The program stopped itself. Its output, or the source line at this PC, says why.",
        };
        let summary = format!("{} at {what}", picked.subject("stopped"));
        Some(self.finding(&picked, (Kind::Assert, confidence), summary, fault_evidence(&picked), advice))
    }

    pub fn changed_code(&self) -> Option<Finding> {
        let picked = self.pick(|group, _, _| group.stale_words.is_some())?;
        let (window, fetched) = (&picked.group.window, picked.group.stale_words.as_ref()?[0]);
        let present = window.words[window.at_pc];
        let summary = format!("memory at the PC changed after the fetch, from {fetched:#010x} to {present:#010x}");
        let evidence = vec![
            "the buffer was freed or overwritten, and is being reused".to_owned(),
            "or else the instruction cache was stale, or the VMID mapped other memory by the time of the dump"
                .to_owned(),
        ];
        let confidence = if picked.group.data.is_some() { Likely } else { Possible };
        let advice = "Keep a shader's buffer alive and unchanged until the work that uses it has finished.";
        Some(self.finding(&picked, (Kind::CodeCorrupt, confidence), summary, evidence, advice))
    }

    pub fn hazard(&self, group: &Group, report: &Report) -> Option<Finding> {
        let hazard = report.findings.iter().min_by_key(|hazard| hazard.site.pc.0.abs_diff(group.pc()))?;
        let producer = hazard.producer.iter().map(|site| format!("after `{}` at {}", site.text, site.pc));
        let (Site { pc, text }, rule) = (&hazard.site, &hazard.rule);
        let summary = format!("`{text}` at {pc} breaks rule {rule}; this is a lead, not a cause");
        Some(Finding {
            unit: Some(group.waves[0].id(self.device)),
            evidence: [hazard.summary.clone()].into_iter().chain(producer).collect(),
            advice: hazard.advice.clone(),
            signature: hazard.rule.clone(),
            ..Finding::new(Kind::Hazard, Possible, summary)
        })
    }
}

fn fault_evidence(picked: &Picked) -> Vec<String> {
    let (layout, wave) = (picked.group.layout, picked.waves[0]);
    let mut evidence =
        Vec::from_iter(wave.text(snapshot::STOP_REASONS).map(|reasons| format!("it was stopped for {reasons}")));
    evidence.extend(match (layout.trap(wave), layout.is_in_trap_handler(wave)) {
        (Some((pc, id)), _) => Some(format!("the PC is in the trap handler, entered from {pc:#x} with trap {id}")),
        (None, true) => {
            Some("the PC is likely in the trap handler; the program's own is in TTMP0 and TTMP1".to_owned())
        }
        (None, false) => picked.instruction(),
    });
    evidence.extend(picked.readings(&["TRAPSTS", "EXCP_FLAG_PRIV", "STATUS"]));
    evidence
}
