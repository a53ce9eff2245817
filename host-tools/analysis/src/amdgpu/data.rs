//! Tells data from code. Half of all random words decode, so that they decode proves little.
//!
//! Only what follows the PC counts, up to the first instruction that does not fall through: a program's neighbours in
//! memory are often data.

use itertools::Itertools;
use stallscope_isa::amdgpu::{Class, Detail, files};
use stallscope_model::finding::Confidence;
use stallscope_model::program::{Flow, Instruction};

use super::code::{Window, is_invalid};
use crate::wording::counted;

const JUDGED_INSTRUCTIONS: usize = 16;
const LEAST_WORDS: usize = 4;
/// Between the opcode and the flags of an export, in every generation.
const RESERVED_IN_EXPORT: u32 = 0x03ff_c000;

/// The instructions after a PC that no compiler could have emitted for this wave.
pub(super) struct Implausible {
    judged: usize,
    invalid: usize,
    overreaching: usize,
    highest_vgpr: u32,
    vgprs: u32,
}

impl Implausible {
    pub fn of(window: &Window, vgprs: Option<u32>) -> Self {
        let vgprs = vgprs.unwrap_or(u32::MAX);
        let mut implausible = Self { judged: 0, invalid: 0, overreaching: 0, highest_vgpr: 0, vgprs };
        for instruction in window.onward().iter().take(JUDGED_INSTRUCTIONS) {
            // The window may end in the middle of an instruction.
            let words_left =
                window.words.len().saturating_sub(window.at_pc + (instruction.pc.wrapping_sub(window.pc) / 4) as usize);
            if is_invalid(instruction) && words_left <= 2 {
                break;
            }
            implausible.judged += 1;
            let used = instruction.reads.iter().chain(&instruction.writes).filter(|run| run.file == files::VECTOR);
            // Some operands are decoded wider than they are used, so only where one starts counts.
            let highest = used.map(|run| u32::from(run.first)).max().filter(|&highest| highest >= vgprs);
            if is_invalid(instruction) || reserved_bits(instruction, window.words_of(instruction)) != 0 {
                implausible.invalid += 1;
            } else if let Some(highest) = highest {
                implausible.overreaching += 1;
                implausible.highest_vgpr = implausible.highest_vgpr.max(highest);
            } else if !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
                break;
            }
        }
        implausible
    }

    pub fn count(&self) -> usize {
        self.invalid + self.overreaching
    }

    fn text(&self) -> String {
        let invalid = (self.invalid > 0).then(|| format!("{} invalid", self.invalid));
        let overreaching = (self.overreaching > 0)
            .then(|| format!("{} using up to v{} with {} VGPRs", self.overreaching, self.highest_vgpr, self.vgprs));
        let reasons = invalid.into_iter().chain(overreaching).join(", ");
        format!("{} of the next {} are impossible: {reasons}", self.count(), counted(self.judged, "instruction"))
    }
}

pub(super) fn reserved_bits(instruction: &Instruction<Detail>, words: &[u32]) -> u32 {
    words.first().filter(|_| instruction.detail.class == Class::Export).map_or(0, |word| word & RESERVED_IN_EXPORT)
}

fn onward_words(window: &Window) -> &[u32] {
    let words = window.words.get(window.at_pc..).unwrap_or_default();
    &words[..words.len().min(JUDGED_INSTRUCTIONS)]
}

/// Scalar program control begins with 0xbf, as do the floats from -0.5 to -2, so those do not count.
pub(super) fn holds_floats(window: &Window) -> bool {
    let words = onward_words(window);
    let is_ordinary = |word: &&u32| (1e-6..1e7).contains(&f32::from_bits(**word).abs()) && **word >> 23 != 0x17f;
    words.len() >= LEAST_WORDS && words.iter().filter(is_ordinary).count() * 8 >= words.len() * 7
}

/// How sure it is that the PC is in data, and why.
pub(super) fn judge(window: &Window, vgprs: Option<u32>) -> Option<(Confidence, Vec<String>)> {
    let (implausible, words) = (Implausible::of(window, vgprs), onward_words(window));
    if words.len() >= 2 * LEAST_WORDS && [0, u32::MAX].iter().any(|fill| words.iter().all(|word| word == fill)) {
        let evidence =
            format!("every word from the PC on is {:#010x}, though a failed read may look the same", words[0]);
        return Some((Confidence::Possible, vec![evidence]));
    }
    let has_floats = holds_floats(window);
    if implausible.count() < if has_floats { 2 } else { implausible.judged.div_ceil(3).max(3) } {
        return None;
    }
    let floats = has_floats.then(|| {
        let sample = words.iter().take(3).map(|&word| format!("{:.2}", f32::from_bits(word))).join(", ");
        let distinct = window.words.iter().unique().count();
        format!("the words read as floats: {sample}, ... ({distinct} distinct in {})", window.words.len())
    });
    Some((Confidence::Likely, floats.into_iter().chain([implausible.text()]).collect()))
}
