//! `illegal-packet` agrees with LLVM on random packets.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use stallscope_isa::code_file::CodeFile;
use stallscope_isa::hexagon::{self, Version};
use stallscope_model::finding::Kind;

use crate::llvm::{self, END, Encoding, LOOP_END, MORE};

/// LLVM checks only the last stage of an itinerary, and so misses the multiplier that these four need.
const UNDER_CHECKED: &str = "CVI_VS_VX";

struct Sample {
    words: Vec<u32>,
    is_under_checked: bool,
}

fn sample(chosen: &[&Encoding], duplex: Option<u32>, random: &mut StdRng) -> Sample {
    let words = chosen.iter().map(|it| it.word(random)).chain(duplex).collect();
    let is_under_checked = chosen.iter().any(|it| it.family == UNDER_CHECKED);
    Sample { words: llvm::packet(words, duplex.is_some()), is_under_checked }
}

/// For each packet its text, and the rule that it breaks.
fn our_verdicts(version: Version, code: &CodeFile) -> Vec<(Vec<String>, Option<String>)> {
    let findings = hexagon::lint(version, code).findings.into_iter().filter(|it| it.kind == Kind::IllegalPacket);
    let mut rules: BTreeMap<_, _> = findings.map(|finding| (finding.site.pc.0, finding.rule)).collect();
    let mut verdicts: Vec<(Vec<String>, Option<String>)> = Vec::new();
    hexagon::disassemble(version, &code.sections[0], &mut |line| {
        verdicts.extend(line.text.starts_with('{').then(|| (Vec::new(), rules.remove(&line.pc))));
        let (texts, rule) = verdicts.last_mut().unwrap();
        texts.push(line.text.to_owned());
        *rule = rule.take().or((!line.valid).then(|| "unknown".to_owned()));
    });
    verdicts
}

/// The disassembler lets a `.new` operand name a register of any file, and prints what the assembler cannot parse.
fn is_mistyped(text: &str) -> bool {
    let operands = text.match_indices(".new").filter_map(|(at, _)| text[..at].rsplit(['=', '(', ',', '!']).next());
    let file = if text.contains("vmem(") { 'v' } else { 'r' };
    operands.filter(|name| !name.starts_with('p')).any(|name| !name.starts_with(file) || name.contains(':'))
}

/// Kinds that about one random packet in ten thousand has.
const RARE: [&[u32]; 5] = [
    &[0xc1ca_54cb, 0x9830_c1e1],
    &[0x7018_660e, 0x70fe_4012, 0x6320_c004],
    &[0x633d_4004, 0x11a2_4164, 0xe60a_da7f],
    &[0x19ed_5117, 0x2937_4022, 0xb0e7_d9c4],
    &[0x29a6_46d7, 0x7f00_4000, 0xdc21_5448, 0xbe2b_e5d0],
];

#[derive(Debug, Default)]
struct Tally {
    legal: usize,
    illegal: BTreeMap<String, usize>,
    under_checked: usize,
    disagreements: Vec<String>,
}

impl Tally {
    fn add(&mut self, version: Version, sample: &Sample, (text, rule): (Vec<String>, Option<String>), llvm: bool) {
        match rule {
            None if llvm => self.legal += 1,
            Some(rule) if !llvm => *self.illegal.entry(rule).or_default() += 1,
            Some(rule) if sample.is_under_checked && rule == "unit" => self.under_checked += 1,
            rule => self.disagreements.push(format!("{version} {:08x?} {}: {rule:?}", sample.words, text.join("; "))),
        }
    }

    fn assert_agreement(&self) {
        println!("legal {}, illegal {:?}, under-checked {}", self.legal, self.illegal, self.under_checked);
        let count = self.disagreements.len();
        assert!(count == 0, "{count} disagreements:\n{}", self.disagreements[..count.min(40)].join("\n"));
    }
}

#[test]
#[ignore = "needs LLVM 19"]
fn vector_packets_are_illegal_when_the_assembler_refuses_them() {
    let (mut random, encodings) = (StdRng::seed_from_u64(3), Encoding::all());
    let (scratch, mut tally) = (tempfile::tempdir().unwrap(), Tally::default());
    let object = scratch.path().join("packets.o");
    assert_eq!(encodings.iter().filter(|it| it.family == UNDER_CHECKED).count(), 4);
    for number in [68, 73] {
        let version: Version = format!("v{number}").parse().unwrap();
        // A .new operand with no producer has no text to assemble. The next test has those.
        let is_wanted = |it: &&Encoding| it.is_vector() && it.since <= number && !it.operands.contains("New");
        let pool: Vec<_> = encodings.iter().filter(is_wanted).collect();
        let mut draw = |index: usize| {
            let chosen: Vec<_> = (0..2 + index % 3).map(|_| *pool.choose(&mut random).unwrap()).collect();
            sample(&chosen, None, &mut random)
        };
        let samples: Vec<_> = (0..10_000).map(&mut draw).collect();
        let packets: Vec<_> = samples.iter().map(|sample| sample.words.clone()).collect();
        let verdicts = our_verdicts(version, &llvm::object_of(version, &packets, &object));
        let source: String = verdicts.iter().map(|(text, _)| text.join("; ") + "\n").collect();
        let errors = llvm::assembler(version, &source, &object).output().unwrap().stderr;
        let line_of = |line: &str| line.split_once(": error:")?.0.rsplit(':').nth(1)?.parse::<usize>().ok();
        let refused: BTreeSet<_> = String::from_utf8_lossy(&errors).lines().filter_map(line_of).collect();
        for ((line, sample), verdict) in (1..).zip(&samples).zip(verdicts) {
            tally.add(version, sample, verdict, !refused.contains(&line));
        }
    }
    tally.assert_agreement();
    assert!(tally.legal > 5_000 && tally.illegal["unit"] > 5_000 && tally.under_checked > 0);
}

#[test]
#[ignore = "needs LLVM 19"]
fn mixed_packets_are_illegal_when_the_disassembler_refuses_them() {
    let (mut random, encodings) = (StdRng::seed_from_u64(4), Encoding::all());
    let (scratch, mut tally) = (tempfile::tempdir().unwrap(), Tally::default());
    let object = scratch.path().join("packets.o");
    // Drawing a family first makes the rare kinds meet.
    let mut families: BTreeMap<&str, Vec<&Encoding>> = BTreeMap::new();
    encodings.iter().filter(|it| !it.is_half()).for_each(|it| families.entry(&it.family).or_default().push(it));
    let families: Vec<_> = families.into_values().collect();
    let scalar: Vec<_> = families.iter().filter(|family| !family[0].is_vector()).cloned().collect();
    for version in Version::ALL {
        let mut draw = |index: usize| {
            let (count, pool) = (2 + index % 3, if index.is_multiple_of(2) { &families } else { &scalar });
            let duplex = random.random_ratio(1, 6).then(|| random.random::<u32>() & !END);
            let pick = |_| *pool.choose(&mut random).unwrap().choose(&mut random).unwrap();
            let chosen: Vec<_> = (usize::from(duplex.is_some())..count).map(pick).collect();
            let mut sample = sample(&chosen, duplex, &mut random);
            for word in sample.words[..count - 1].iter_mut().filter(|_| random.random_ratio(1, 12)) {
                *word = *word & !MORE | LOOP_END;
            }
            sample
        };
        let rare = RARE.map(|words| Sample { words: words.to_vec(), is_under_checked: false });
        let samples: Vec<_> = (0..2_000).map(&mut draw).chain(rare).collect();
        let packets: Vec<_> = samples.iter().map(|sample| sample.words.clone()).collect();
        let code = llvm::object_of(version, &packets, &object);
        let theirs = llvm::listing(version, &object);
        for ((sample, verdict), (pc, _)) in
            samples.iter().zip(our_verdicts(version, &code)).zip(&code.sections[0].symbols)
        {
            let mut words = theirs.range(pc..).take(sample.words.len());
            let is_legal = theirs[pc] != "<unknown>" && !words.any(|(_, text)| is_mistyped(text));
            tally.add(version, sample, verdict, is_legal);
        }
    }
    tally.assert_agreement();
    let rules = ["unit", "slot", "solo", "branch", "register", "new-value", "extender", "version", "length"];
    assert!(tally.legal > 5_000 && rules.iter().all(|rule| tally.illegal.contains_key(*rule)));
}
