//! Faults that machine code cannot prove, because the compiler knew something that it does not encode.

use super::Dependency;
use super::code::Code;
use crate::amdgpu::files::VECTOR;
use crate::code_file::Stages;

const EXPORT_PRIORITY: &str = "R18";

/// Takes those out of `faults`, and gives notes that say so.
pub(super) fn remove(faults: &mut Vec<Dependency>, code: &Code, stages: Stages) -> Vec<String> {
    let mut notes = Vec::new();
    let samples = Vec::from_iter(faults.extract_if(.., |fault| !fault.is_met && may_return_nothing(fault, code)));
    if let Some(first) = samples.first() {
        notes.push(format!(
            "an image sample that returns nothing is encoded as one into v0, so waits for those are not checked, first at {:#x}",
            code.at(first.consumer).pc
        ));
    }
    if faults.iter().any(|fault| fault.rule.id == EXPORT_PRIORITY) {
        // Compute shaders need no priority sequence. A compiler that sets priorities does so in every other that exports.
        let setters = Vec::from_iter((0..code.len()).filter(|&index| code.at(index).detail.mnemonic == "s_setprio"));
        let is_compute = |fault: &Dependency| {
            let function = code.function(fault.producer).0;
            let next = setters.get(setters.partition_point(|&index| index < function.start));
            match stages {
                Stages::Compute => true,
                Stages::Mixed => !setters.is_empty() && next.is_none_or(|index| !function.contains(index)),
                Stages::Unstated => false,
            }
        };
        faults.retain(|fault| fault.is_met || fault.rule.id != EXPORT_PRIORITY || !is_compute(fault));
    }
    notes
}

/// Whether the fault rests on the result of a sample whose destination field is 0.
fn may_return_nothing(fault: &Dependency, code: &Code) -> bool {
    let is_such = |index: usize| {
        let detail = &code.at(index).detail;
        code.major >= 10
            && detail.mnemonic.starts_with("image_sample")
            && detail.accesses.iter().any(|access| access.operand == "vdata" && access.registers.first == 0)
    };
    let only_writes = |index: usize| {
        let mut reads = code.at(index).detail.accesses.iter().filter(|access| access.read);
        fault.registers.is_some_and(|at| at.file == VECTOR && !reads.any(|access| access.registers.overlaps(at)))
    };
    fault.rule.reading.counter.is_some()
        && (is_such(fault.producer) || (is_such(fault.consumer) && only_writes(fault.consumer)))
}
