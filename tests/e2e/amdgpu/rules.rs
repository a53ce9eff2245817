//! A faulty and a correct program for every rule, from `rules.txt`.

use std::collections::{BTreeMap, BTreeSet};

use stallscope_test_support::{repository, stallscope};

use crate::llvm;

struct Case {
    rule: &'static str,
    code: &'static str,
}

impl Case {
    fn program(&self, is_faulty: bool) -> String {
        let (before, rest) = self.code.split_once('{').unwrap();
        let (choice, after) = rest.split_once('}').unwrap();
        let chosen = match choice.split_once(" / ") {
            Some((faulty, correct)) => (if is_faulty { faulty } else { correct }).to_owned(),
            None => "s_nop 0;".repeat(choice.parse::<usize>().unwrap() - usize::from(is_faulty)),
        };
        format!("{before}{chosen}{after}; s_endpgm\n").replace(';', "\n")
    }
}

/// By target and profile.
fn cases() -> BTreeMap<(&'static str, &'static str), Vec<Case>> {
    let mut cases: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in include_str!("rules.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (head, code) = line.split_once(": ").unwrap();
        let [rule, target, profile] = head.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        cases.entry((target, profile)).or_default().push(Case { rule, code });
    }
    cases
}

#[test]
fn every_rule_has_a_case() {
    let table = std::fs::read_to_string(repository("host-tools/isa/src/amdgpu/tables/hazards.toml")).unwrap();
    let rules = table.split_once("\n[rules]\n").unwrap().1.lines().filter(|line| line.starts_with(char::is_uppercase));
    let rules: BTreeSet<_> = rules.map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(cases().values().flatten().map(|case| case.rule).collect::<BTreeSet<_>>(), rules);
}

#[test]
#[ignore = "needs LLVM 19"]
fn each_rule_finds_its_fault_and_passes_its_fix() {
    let mut wrong = Vec::new();
    for ((target, profile), cases) in cases() {
        let function = |name: String, code: String| format!(".type {name},@function\n{name}:\n{code}");
        let both = |(number, case): (usize, &Case)| {
            function(format!("faulty{number}"), case.program(true))
                + &function(format!("correct{number}"), case.program(false))
        };
        let source: String = cases.iter().enumerate().map(both).collect();
        let object = llvm::assemble(target, &format!("rules-{profile}"), &source);
        let report = stallscope!("lint", "--json", "--arch", target, "--profile", profile, object).exits(3).json();
        let rules_in = |function: String| -> BTreeSet<_> {
            let findings = report["findings"].as_array().unwrap().iter();
            findings.filter(|each| each["function"] == function).map(|each| each["rule"].as_str().unwrap()).collect()
        };
        for (number, case) in cases.iter().enumerate() {
            let (faulty, correct) = (rules_in(format!("faulty{number}")), rules_in(format!("correct{number}")));
            if faulty != BTreeSet::from([case.rule]) || !correct.is_empty() {
                wrong.push(format!("{} {target}: {faulty:?} and {correct:?} in {}", case.rule, case.code));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs LLVM 19"]
fn a_rule_holds_only_where_its_source_says() {
    let run = "s_load_dword s0, s[4:5], 0\ns_load_dword s4, s[6:7], 0";
    let vccz = "v_cmp_eq_u32 vcc, v0, v1\nv_mov_b32 v0, src_vccz";
    let lane = "v_readfirstlane_b32 s4, v0\nv_readlane_b32 s5, v1, s4";
    let old_value = "v_mov_b32 v0, 0\nv_mov_b32_dpp v0, v1 row_shr:1";
    let mask = "v_cndmask_b32 v0, v1, v2\ns_mov_b32 vcc_lo, 0\ns_mov_b32 s0, vcc_lo";
    let cases = [
        (run, ("gfx900", "default"), ("gfx900:xnack-", "default")),
        (vccz, ("gfx900", "default"), ("gfx900", "llvm")),
        (lane, ("gfx900", "common"), ("gfx1030", "default")),
        (old_value, ("gfx900", "llvm"), ("gfx900", "common")),
        (mask, ("gfx1100:wave64", "common"), ("gfx1100", "default")),
    ];
    for (code, holds, does_not) in cases {
        for ((target, profile), status) in [(holds, 3), (does_not, 0)] {
            stallscope!("lint", "--arch", target, "--profile", profile, llvm::assemble(target, "scope", code))
                .exits(status);
        }
    }
}
