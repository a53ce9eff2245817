//! Hazards that the hardware does not interlock, and loads that are used before their wait.

mod code;
mod doubts;
mod flow;
mod forwarding;
mod present;
mod rules;
mod runs;
mod select;

use std::cmp::Reverse;
use std::ops::Range;

use stallscope_model::cores;
use stallscope_model::graph::Graph;
use stallscope_model::lint::Report;
use stallscope_model::program::{Flow, Program, Registers};

use super::{Decoder, Detail};
use crate::code_file::parts;
use crate::code_file::{CodeFile, Section, Stages};
use code::Code;
use rules::{Check, Rule, Rules};

/// Whose reading of the rules to apply. No one set fits both compilers' output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// LLVM's, and H4 to H6.
    #[default]
    Default,
    Llvm,
    Aco,
    /// The MI200 ISA manual's.
    Manual,
    /// What both compilers enforce: for code of unknown origin.
    Common,
}

impl Profile {
    pub const ALL: [Self; 5] = [Self::Default, Self::Llvm, Self::Aco, Self::Manual, Self::Common];

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Llvm => "llvm",
            Self::Aco => "aco",
            Self::Manual => "manual",
            Self::Common => "common",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Faults,
    /// Dependencies that are met too.
    All,
}

/// Instructions are named by their index in the program.
struct Dependency<'a> {
    rule: &'a Rule,
    producer: usize,
    consumer: usize,
    registers: Option<Registers>,
    /// What runs between the two.
    path: Vec<Range<usize>>,
    needed: Option<u32>,
    present: u32,
    is_met: bool,
    /// The wait that meets it.
    guard: Option<usize>,
}

impl<'a> Dependency<'a> {
    fn unmet(
        rule: &'a Rule,
        producer: usize,
        consumer: usize,
        registers: Option<Registers>,
        path: Vec<Range<usize>>,
    ) -> Self {
        Self { rule, producer, consumer, registers, path, needed: None, present: 0, is_met: false, guard: None }
    }

    fn missing(&self) -> u32 {
        self.needed.unwrap_or(0).saturating_sub(self.present)
    }
}

/// One part of a section.
struct Linted {
    report: Report,
    invalid: Option<Invalid>,
    /// To another part.
    branches_out: bool,
}

/// How far the analysis went.
#[derive(Clone, Copy)]
struct Reach {
    has_converged: bool,
    has_all_uses: bool,
}

/// The words of a program that are no instruction.
#[derive(Clone, Copy)]
struct Invalid {
    count: usize,
    first_pc: u64,
}

impl Invalid {
    fn of(program: &Program<Detail>) -> Option<Self> {
        let mut words = program.instructions().iter().filter(|each| each.detail.operation.is_none());
        Some(Self { first_pc: words.next()?.pc, count: 1 + words.count() })
    }
}

pub struct Checker {
    decoder: Decoder,
    profile: Profile,
    rules: Rules,
}

impl Checker {
    pub fn new(decoder: Decoder, profile: Profile) -> Self {
        Self { decoder, profile, rules: Rules::of(&decoder, profile) }
    }

    /// A piece of a listing that starts neither at address 0 nor at a function is taken as a window.
    pub fn lint(&self, file: &CodeFile) -> Report {
        /// A part of this size stays in the cache once it is decoded.
        const ENOUGH_BYTES: usize = 32 << 10;
        let mut report = Report::default();
        for section in &file.sections {
            // Which of mixed shaders are compute shaders is told from the others.
            let small = (file.stages() != Stages::Mixed).then(|| self.lint_parts(file, section, ENOUGH_BYTES));
            let parts = small.filter(|parts| !parts.iter().any(|part| part.branches_out));
            let parts = parts.unwrap_or_else(|| self.lint_parts(file, section, parts::MAX_PART_BYTES));
            report.notes.extend(self.invalid_note(parts.iter().filter_map(|part| part.invalid)));
            parts.into_iter().for_each(|part| report.merge(part.report));
        }
        report
    }

    fn lint_parts(&self, file: &CodeFile, section: &Section, enough_bytes: usize) -> Vec<Linted> {
        let starts_function = section.symbols.first().is_some_and(|(address, _)| *address == section.address);
        let is_window = file.elf.is_none() && section.address != 0 && !starts_function;
        let holds = |code: &Section, pc: u64| pc.wrapping_sub(code.address) < code.bytes.len() as u64;
        cores::map(parts::of(section, enough_bytes, |code| self.last_end_in(code)), |part| {
            let is_window = part.is_midway || (is_window && part.is_first);
            let program = self.decoder.program(&part.code);
            let (mut report, invalid) = self.report(&program, &part.code, is_window, file.stages());
            report.notes.extend(part.note());
            let branches_out = program.instructions().iter().any(|each| match each.flow {
                Flow::Branch(target) | Flow::Jump(target) => holds(section, target) && !holds(&part.code, target),
                _ => false,
            });
            Linted { report, invalid, branches_out }
        })
    }

    /// The offset after the last program that ends in `code`, or else after the last instruction that is surely whole.
    fn last_end_in(&self, code: &Section) -> (usize, bool) {
        const LONGEST_INSTRUCTION_BYTES: usize = 32;
        let (mut after_program, mut after_any) = (None, 0);
        self.decoder.disassemble(code, &mut |line| {
            let end = line.pc.wrapping_sub(code.address) as usize + line.size as usize;
            if end + LONGEST_INSTRUCTION_BYTES <= code.bytes.len() {
                after_any = end;
                after_program = line.text.starts_with("s_endpgm").then_some(end).or(after_program);
            }
        });
        after_program.map_or((after_any, false), |end| (end, true))
    }

    /// For code cut from a dump. What ran before it is unknown, so its first instructions are reported as unchecked.
    pub fn lint_window(&self, program: &Program<Detail>) -> Report {
        let (mut report, invalid) = self.report(program, &Section::default(), true, Stages::Mixed);
        report.notes.splice(..0, self.invalid_note(invalid));
        report
    }

    /// The hazards and waits between instructions, met or not, with a lane for each function.
    pub fn trace(&self, file: &CodeFile) -> Graph {
        let mut graph = Graph::default();
        for (number, section) in file.sections.iter().enumerate() {
            let program = self.decoder.program(section);
            let code = Code::new(&self.decoder, &self.rules, &program, &section.symbols);
            let (mut dependencies, reach) = dependencies(&code, Goal::All);
            graph.notes.extend(doubts::remove(&mut dependencies, &code, file.stages()));
            let prefix = if file.sections.len() > 1 { format!("{number}:") } else { String::new() };
            present::draw(&mut graph, &self.decoder, &code, &dependencies, &prefix);
            graph.notes.extend(self.notes(reach).into_iter().chain(self.invalid_note(Invalid::of(&program))));
        }
        graph.notes.sort();
        graph.notes.dedup();
        graph
    }

    fn report(
        &self,
        program: &Program<Detail>,
        section: &Section,
        is_window: bool,
        stages: Stages,
    ) -> (Report, Option<Invalid>) {
        let invalid = Invalid::of(program);
        let code = Code::new(&self.decoder, &self.rules, program, &section.symbols);
        let (mut faults, reach) = dependencies(&code, Goal::Faults);
        let doubts = doubts::remove(&mut faults, &code, stages);
        faults.dedup_by_key(|fault| (fault.consumer, fault.rule.id));
        let mut report = Report {
            instructions: code.len(),
            invalid: invalid.map_or(0, |invalid| invalid.count),
            findings: faults.iter().map(|fault| present::finding(&self.decoder, &code, fault, &section.name)).collect(),
            notes: [self.notes(reach), doubts].concat(),
            ..Report::default()
        };
        if is_window {
            report.unchecked = present::unchecked(&code);
            report.notes.push("loads and lasting hazards from before the first instruction are not seen".into());
        }
        (report, invalid)
    }

    fn invalid_note(&self, parts: impl IntoIterator<Item = Invalid>) -> Option<String> {
        let Invalid { count, first_pc } = parts.into_iter().reduce(|a, b| Invalid { count: a.count + b.count, ..a })?;
        Some(format!("words that are no {} instruction: {count}, the first at {first_pc:#x}", self.decoder.gpu.name()))
    }

    fn notes(&self, reach: Reach) -> Vec<String> {
        let mut notes = Vec::new();
        if !reach.has_all_uses {
            notes.push("in code this large, not every use of a load that is far from its wait is drawn".into());
        }
        if !reach.has_converged {
            notes.push("the control flow is too tangled to follow to its end, so findings may be missing".into());
        }
        if self.profile == Profile::Manual && self.decoder.set.major >= 10 {
            notes.push("the manual's rules end at gfx9, so only wait counts were checked".into());
        }
        notes
    }
}

/// In the order of the consumers, and for each rule the worst first.
fn dependencies<'a>(code: &'a Code, goal: Goal) -> (Vec<Dependency<'a>>, Reach) {
    let (mut found, reach) = flow::dependencies(code, goal);
    for rule in &code.rules.rules {
        match rule.reading.check {
            Some(Check::RunOverlaps | Check::RunWrites) => found.extend(runs::faults(code, rule)),
            Some(Check::PartialForwarding) => found.extend(forwarding::faults(code, rule)),
            None => {}
        }
    }
    found.sort_by_key(|each| (each.consumer, each.rule.id, each.is_met, Reverse(each.missing())));
    (found, reach)
}
