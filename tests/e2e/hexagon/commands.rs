//! `disasm`, `lint` and `trace` as a user runs them.

use std::ffi::OsStr;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use stallscope_isa::hexagon::{self, Version};
use stallscope_test_support::{Output, run_with_input, stallscope};

use crate::llvm;
use crate::words::*;

fn run(arguments: &str, input: &[u8]) -> Output {
    run_with_input(&arguments.split(' ').map(OsStr::new).collect::<Vec<_>>(), input)
}

#[test]
fn disasm_marks_packets_and_lists_what_is_no_instruction() {
    let input = [bytes(&[ending_loop(ADD), NOP, 0xffff_ffff, and(NOP)]), vec![7]].concat();
    let listing = run("disasm --arch hexagonv73 --json -", &input).exits(0).json();
    let lines: Vec<_> =
        listing["instructions"].as_array().unwrap().iter().map(|it| (&it["text"], &it["valid"])).collect();
    let expected = json!([
        ["{ v0.w = vadd(v8.w,v9.w)", true],
        ["  nop } :endloop0", true],
        ["{ .word 0xffffffff }", false],
        ["{ .word 0x7f004000 }", false],
        [".byte 0x07", false]
    ]);
    assert_eq!(json!(lines), expected);
}

#[test]
fn lint_names_the_unit_and_the_instructions_that_compete_for_it() {
    let report =
        run("lint --arch hexagonv68 --json -", &bytes(&[NOP, and(MULTIPLY), and(SHIFT), MULTIPLY_V0])).exits(3).json();
    let finding = &report["findings"][0];
    assert_eq!(
        [&finding["kind"], &finding["pc"], &finding["resource"]],
        ["illegal-packet", "0x4", "CVI_MPY0, CVI_MPY1"]
    );
    assert_eq!(
        finding["summary"],
        "CVI_MPY0, CVI_MPY1 (together CVI_MPY01) are over-subscribed: `v1:0.w = vmpy(v8.h,v9.h)` at 0x4 and \
         `v3:2.w = vmpy(v0.h,v9.h)` at 0xc"
    );
    let text = run("lint --arch hexagonv68 -", &bytes(&[and(SHIFT), and(ADD), SHIFT_V0])).exits(3).stdout;
    assert!(text.contains("CVI_SHIFT is over-subscribed") && !text.contains("`v0.w = vadd"), "{text}");
    // A greedy choice would give the adder's work to a multiplier.
    run("lint --arch hexagonv68 -", &bytes(&[and(ADD), and(SHIFT), MULTIPLY_V0])).exits(0);
}

#[test]
fn lint_names_the_producer_the_consumer_and_the_cycles() {
    let report = run("lint --arch hexagonv73 --json -", &bytes(&[ADD, MULTIPLY_V0])).exits(3).json();
    let finding = &report["findings"][0];
    assert_eq!([&finding["kind"], &finding["pc"], &finding["producer"]["pc"]], ["latency-stall", "0x4", "0x0"]);
    assert_eq!(finding["summary"], "`v3:2.w = vmpy(v0.h,v9.h)` stalls for 1 cycle on v0 from `v0.w = vadd(v8.w,v9.w)`");
}

#[test]
fn trace_draws_dependencies_occupancy_and_loops() {
    let input = bytes(&[LOOP_AT_8, NOP, MULTIPLY_V0, ending_loop(ADD), NOP]);
    let trace = run("trace --arch hexagonv73 --json -", &input).exits(0).json();
    assert_eq!(trace["edges"], json!([{ "from": "dsp@0xc", "to": "dsp@0x8", "resource": "v0", "unmet": true }]));
    assert_eq!(trace["packets"][2]["instructions"][0]["units"], json!(["SLOT3", "CVI_MPY0", "CVI_MPY1"]));
    let summary = "loop0 0x8..0xc: 2 packets and 1 stall cycle an iteration; busiest unit CVI_MPY0+CVI_MPY1 (2 of 4)";
    for format in ["text", "svg", "dot"] {
        let drawn = run(&format!("trace --arch hexagonv73 --format {format} -"), &input).exits(0).stdout;
        assert!(drawn.contains(summary) && drawn.contains("vmpy"), "{drawn}");
    }
    let chart = run("trace --arch hexagonv73 -", &input).stdout;
    let row = " 0      0x8  .  .  .  a  .  .  a    a    .     .     .       1  a: v3:2.w = vmpy(v0.h,v9.h)";
    assert!(chart.lines().any(|line| line == row), "{chart}");
}

#[test]
fn an_unknown_version_is_named_with_those_supported() {
    for command in ["disasm", "lint", "trace"] {
        let error = run(&format!("{command} --arch hexagonv79 -"), &bytes(&[NOP])).exits(2).stderr;
        assert!(
            error.contains("`hexagonv79`") && error.contains("hexagonv60, ") && error.contains("hexagonv73"),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs LLVM 19"]
fn an_elf_file_names_its_own_version() {
    let scratch = tempfile::tempdir().unwrap();
    let object = scratch.path().join("code.o");
    for version in Version::ALL {
        llvm::run(&mut llvm::assembler(version, "{ nop }", &object));
        assert_eq!(stallscope!("disasm", "--json", object).exits(0).json()["arch"], version.to_string());
    }
    assert!(stallscope!("lint", "--arch", "hexagonv60", object).exits(1).stderr.contains("not code for hexagonv60"));
    let mut newer = std::fs::read(&object).unwrap();
    newer[36] = 0x79;
    let error = run("lint -", &newer).exits(1).stderr;
    assert!(error.contains("`hexagonv79`") && error.contains("--arch"), "{error}");
    run("lint --arch hexagonv73 -", &newer).exits(0);
}

#[test]
fn any_bytes_decode() {
    let mut random = StdRng::seed_from_u64(5);
    for version in Version::ALL {
        let mut code = code(&(0..3000).map(|_| random.random()).collect::<Vec<u32>>());
        code.sections[0].address = u64::MAX - 4003;
        code.sections[0].symbols = vec![(3, "before".into()), (u64::MAX - 2001, "odd".into())];
        let mut size = 0;
        hexagon::disassemble(version, &code.sections[0], &mut |line| size += line.size);
        assert_eq!(size, 12_000);
        let trace = hexagon::trace(version, &code);
        assert_eq!(trace.graph.links().len(), trace.graph.edges.len());
        assert!(!hexagon::lint(version, &code).findings.is_empty());
    }
}
