//! The checker on the compiler's output: clean as it is, and at fault without any one of its waits.

use std::ops::Range;
use std::path::Path;

use stallscope_isa::amdgpu::{Checker, Decoder, Detail, Profile};
use stallscope_isa::code_file::{CodeFile, Section};
use stallscope_isa::target::{self, Target};
use stallscope_model::program::{Flow, Instruction};
use stallscope_test_support::stallscope;

use crate::llvm;

/// One function without the instruction `removed`, its branches mended.
fn without(function: &[Instruction<Detail>], bytes: &[u8], removed: &Instruction<Detail>) -> Vec<u8> {
    let start = function[0].pc;
    let mut bytes = bytes.to_vec();
    for branch in function {
        if let Flow::Branch(target) | Flow::Jump(target) = branch.flow {
            let moved = |pc: u64| (pc - if pc > removed.pc { 4 } else { 0 }) as i64;
            let offset = ((moved(target) - moved(branch.pc) - 4) / 4) as i16;
            bytes[(branch.pc - start) as usize..][..2].copy_from_slice(&offset.to_le_bytes());
        }
    }
    let at = (removed.pc - start) as usize;
    bytes.drain(at..at + 4);
    bytes
}

/// The functions of a section, less the padding after each.
fn functions(section: &Section, code: &[Instruction<Detail>]) -> Vec<Range<usize>> {
    let index = |address: u64| code.partition_point(|each| each.pc < address);
    let starts: Vec<_> = section.symbols.iter().map(|symbol| index(symbol.0)).chain([code.len()]).collect();
    let is_code = |at: &usize| !["s_nop", "s_code_end"].contains(&code[*at].detail.mnemonic);
    starts.windows(2).filter_map(|pair| Some(pair[0]..(pair[0]..pair[1]).rfind(is_code)? + 1)).collect()
}

/// Returns how many damaged copies were made. Each must give a finding.
fn damage_each_wait(target: &str, object: &Path) -> usize {
    let (Target::Amd(gpu), file) = target::load(&std::fs::read(object).unwrap(), target.parse().ok()).unwrap() else {
        panic!()
    };
    let decoder = Decoder::new(gpu).unwrap();
    let checker = Checker::new(decoder, Profile::Default);
    let section = &file.sections[0];
    let program = decoder.program(section);
    let (mut copies, mut missed) = (0, Vec::new());
    for range in functions(section, program.instructions()) {
        let function = &program.instructions()[range];
        let (start, last) = (function[0].pc as usize, function.last().unwrap());
        let bytes = &section.bytes[start..last.pc as usize + last.size as usize];
        for wait in function.iter().filter(|each| ["s_nop", "s_waitcnt_depctr"].contains(&each.detail.mnemonic)) {
            let mut damaged = vec![without(function, bytes, wait)];
            if wait.detail.mnemonic == "s_nop" && wait.text != "s_nop 0" {
                damaged.push(bytes.to_vec());
                damaged[1][wait.pc as usize - start] -= 1;
            }
            for bytes in damaged {
                copies += 1;
                let copy = CodeFile { sections: vec![Section { bytes, ..Section::default() }], elf: None };
                if checker.lint(&copy).findings.is_empty() {
                    missed.push(format!("{:#x} {}", wait.pc, wait.text));
                }
            }
        }
    }
    assert!(missed.is_empty(), "{}: {missed:?}", object.display());
    copies
}

#[test]
#[ignore = "needs LLVM 19"]
fn compiled_code_is_clean_and_needs_each_of_its_waits() {
    let targets = [
        "gfx600",
        "gfx700",
        "gfx803",
        "gfx900",
        "gfx908",
        "gfx90a",
        "gfx942",
        "gfx1010",
        "gfx1030",
        "gfx1100",
        "gfx1100:wave64",
        "gfx1150",
        "gfx1200",
    ];
    let mut total = 0;
    for target in targets {
        let graphics = (!["gfx90a", "gfx942"].contains(&target)).then(|| llvm::llc(target, "graphics.ll"));
        let mut copies = 0;
        for object in [llvm::compiled(target)].into_iter().chain(graphics) {
            stallscope!("lint", "--arch", target, object).exits(0);
            stallscope!("lint", "--profile", "common", "--arch", target, object).exits(0);
            copies += damage_each_wait(target, &object);
        }
        println!("{target}: {copies} damaged copies");
        assert!(copies > 0 || target == "gfx1030", "{target}");
        total += copies;
    }
    assert!(total >= 500, "{total}");
}

#[test]
#[ignore = "needs LLVM 19"]
fn the_join_that_llvm_gets_wrong_is_found() {
    let report = stallscope!("lint", "--json", llvm::llc("gfx900", "join.mir")).exits(3).json();
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&finding["rule"], &finding["needed"], &finding["present"]), (&"H7".into(), &4.into(), &2.into()));
    let path: Vec<_> = finding["path"].as_array().unwrap().iter().map(|site| site["text"].as_str().unwrap()).collect();
    assert_eq!(path, ["s_cbranch_scc1 2", "s_nop 0"]);
}

#[test]
#[ignore = "needs LLVM 19"]
fn what_llvm_leaves_unguarded_on_purpose_is_no_finding() {
    for (targets, name, instruction) in [
        (&["gfx1010", "gfx1100", "gfx1200"][..], "unwaited-samples.ll", "image_sample v[0:3]"),
        (&["gfx1150"], "compute-export.ll", "exp pos0"),
        (&["gfx908"], "accumulator-copy.ll", "v_accvgpr_read_b32"),
    ] {
        for target in targets {
            let object = llvm::llc(target, name);
            assert!(llvm::listing(target, &object).contains(instruction));
            let report = stallscope!("lint", object).exits(0).stdout;
            assert_eq!(report.contains("returns nothing"), name.contains("samples"), "{report}");
        }
    }
}
