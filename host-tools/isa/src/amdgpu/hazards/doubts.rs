//! Faults that machine code cannot prove, because the compiler knew something that it does not encode.

use super::Dependency;
use super::code::Code;
use stallscope_model::program::Registers;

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
            && detail.accesses.iter().any(|it| {
                it.operand == "vdata" && it.registers.first == 0 && !is_used_as_loaded(code, index, it.registers)
            })
    };
    let only_writes = |index: usize| {
        let mut reads = code.at(index).detail.accesses.iter().filter(|access| access.read);
        fault.registers.is_some_and(|at| at.file == VECTOR && !reads.any(|access| access.registers.overlaps(at)))
    };
    fault.rule.reading.counter.is_some()
        && (is_such(fault.producer) || (is_such(fault.consumer) && only_writes(fault.consumer)))
}

/// Whether the last register of a sample's destination is next read, with nothing before to show that it had a value.
fn is_used_as_loaded(code: &Code, sample: usize, destination: Registers) -> bool {
    let last = Registers { first: destination.count.saturating_sub(1), count: 1, ..destination };
    let uses = |index: usize| {
        let accesses = code.at(index).detail.accesses.iter();
        accesses.filter(move |access| access.registers.overlaps(last) && (index != sample || access.operand != "vdata"))
    };
    let first_use = code.function(sample).0.find(|&index| uses(index).next().is_some());
    first_use.is_some_and(|index| index > sample && uses(index).any(|access| access.read))
}
