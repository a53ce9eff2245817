//! Loops round a PC: those with no way out, and those that only poll memory.

use std::collections::BTreeSet;
use std::fmt;

use stallscope_isa::amdgpu::{Detail, files};
use stallscope_model::program::{Flow, Instruction, Registers};

use super::code::{Window, mnemonic};
use crate::wording::counted;

const LONGEST_POLL: usize = 24;

/// What branches test: the name in the mnemonic, the endings for set and for clear, and the register behind it.
const CONDITIONS: [(&str, [&str; 2], Registers); 3] = [
    ("SCC", ["scc1", "scc0"], Registers { file: files::SCALAR, first: 253, count: 1 }),
    ("VCCZ", ["vccz", "vccnz"], Registers { file: files::SCALAR, first: 106, count: 2 }),
    ("EXECZ", ["execz", "execnz"], Registers { file: files::SCALAR, first: 126, count: 2 }),
];

/// `SCC`, `VCCZ` and `EXECZ`, where known.
pub(super) type Flags = [Option<bool>; 3];

pub(super) fn flags(read: impl Fn(&str) -> Option<bool>) -> Flags {
    CONDITIONS.map(|(name, ..)| read(name))
}

pub(super) struct Loop<'a>(Vec<&'a Instruction<Detail>>);

impl Loop<'_> {
    pub fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|instruction| mnemonic(instruction).contains(wanted))
    }

    pub fn mnemonics(&self) -> String {
        self.0.iter().map(|instruction| mnemonic(instruction)).collect::<Vec<_>>().join(" ")
    }

    fn writes(&self, registers: Registers) -> bool {
        self.0.iter().flat_map(|instruction| &instruction.writes).any(|written| written.overlaps(registers))
    }

    /// Why it has no way out.
    pub fn reason(&self, flags: Flags) -> String {
        let is_tested = |endings: &[&str; 2]| endings.iter().any(|ending| self.has(ending));
        let fixed = CONDITIONS
            .iter()
            .zip(flags)
            .filter(|((_, endings, register), _)| is_tested(endings) && !self.writes(*register));
        let fixed: Vec<String> =
            fixed.filter_map(|((name, ..), flag)| Some(format!("{name} = {}", u8::from(flag?)))).collect();
        match fixed.is_empty() {
            true => "no branch leads out of it".to_owned(),
            false => format!("it branches on {}, which nothing in it changes", fixed.join(" and ")),
        }
    }
}

impl fmt::Display for Loop<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let start = self.0.first().map_or(0, |first| first.pc);
        write!(out, "the loop of {} at {start:#x}", counted(self.0.len(), "instruction"))
    }
}

/// Everything that can follow the PC, if that never ends or leaves the window. A flag that none of it writes keeps its
/// value, and so decides its branches.
pub(super) fn endless(window: &Window, mut flags: Flags) -> Option<Loop<'_>> {
    if window.words.is_empty() {
        // Text alone does not say what an instruction writes.
        flags = [None; 3];
    }
    loop {
        let body = reachable(window, flags)?;
        let before = flags;
        for (flag, (.., register)) in flags.iter_mut().zip(CONDITIONS) {
            *flag = flag.filter(|_| !body.writes(register));
        }
        if flags == before {
            return Some(body);
        }
    }
}

fn reachable(window: &Window, flags: Flags) -> Option<Loop<'_>> {
    let (mut seen, mut pending, all) = (BTreeSet::new(), vec![window.pc], window.program.instructions());
    while let Some(pc) = pending.pop() {
        let index = window.program.index_of(pc)?;
        if !seen.insert(index) {
            continue;
        }
        let next = pc.checked_add(all[index].size.into())?;
        match all[index].flow {
            Flow::Next => pending.push(next),
            Flow::Jump(target) => pending.push(target),
            Flow::Branch(target) => match is_taken(mnemonic(&all[index]), flags) {
                Some(is_taken) => pending.push(if is_taken { target } else { next }),
                None => pending.extend([target, next]),
            },
            _ => return None,
        }
    }
    Some(Loop(seen.into_iter().map(|index| &all[index]).collect()))
}

fn is_taken(mnemonic: &str, flags: Flags) -> Option<bool> {
    let ending = mnemonic.strip_prefix("s_cbranch_")?;
    let decide = |((_, endings, _), flag): (&(&str, [&str; 2], Registers), Option<bool>)| {
        Some(flag? == (endings.iter().position(|known| *known == ending)? == 0))
    };
    CONDITIONS.iter().zip(flags).find_map(decide)
}

/// The innermost loop round the PC, if the window has all of it.
pub(super) fn innermost(window: &Window) -> Option<Loop<'_>> {
    let (all, here) = (window.program.instructions(), window.program.index_of(window.pc)?);
    let body = (here..all.len()).find_map(|end| match all[end].flow {
        Flow::Branch(target) | Flow::Jump(target) if target <= window.pc => {
            Some(&all[window.program.index_of(target)?..=end])
        }
        _ => None,
    })?;
    Some(Loop(body.iter().collect()))
}

/// That loop, if it stores nothing and reads one place over and over.
pub(super) fn polling(window: &Window) -> Option<Loop<'_>> {
    let body = innermost(window)?;
    let is_read = |instruction: &&&Instruction<Detail>| {
        ["load", "atomic", "ds_read"].iter().any(|word| mnemonic(instruction).contains(word))
    };
    // An address is an SGPR or a VGPR, which leaves out EXEC. A move only sets it up again.
    let advances = |address: &Registers| {
        let mut writers = body.0.iter().filter(|other| other.writes.iter().any(|written| written.overlaps(*address)));
        (address.file == files::VECTOR || address.first < 106)
            && writers.any(|writer| !mnemonic(writer).contains("_mov_"))
    };
    let mut reads = body.0.iter().filter(is_read).peekable();
    let polls = reads.peek().is_some() && !reads.any(|read| read.reads.iter().any(advances));
    let computes = ["store", "ds_write", "_f16", "_f32", "_f64"].iter().any(|word| body.has(word));
    (polls && !computes && body.0.len() <= LONGEST_POLL).then_some(body)
}
