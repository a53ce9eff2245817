//! Real compiled code is never called data, illegal, endless or hazardous, wherever a wave stands in it.

use std::process::Command;

use stallscope_test_support::repository;

use crate::umr::{HALT, VALID, listing, main_registers};
use crate::{explain, groups, outcome};

const BASE: u64 = 0x7f00_0000_0000;

fn output(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each instruction's address and words, and the most VGPRs that a kernel uses.
fn compile(target: &str, level: &str) -> (Vec<(u64, Vec<u32>)>, u32) {
    let (source, object) = (repository("tests/e2e/dumps/kernels.cl"), tempfile::NamedTempFile::new().unwrap());
    let (cpu, object) = (format!("-mcpu={target}"), object.path().to_str().unwrap());
    output(
        "clang-19",
        &[
            "-cl-std=CL2.0",
            "-target",
            "amdgcn-amd-amdhsa",
            &cpu,
            "-nogpulib",
            level,
            "-c",
            source.to_str().unwrap(),
            "-o",
            object,
        ],
    );
    let instruction = |line: &str| {
        let (address, words) = line.split_once("// ").filter(|_| !line.contains("s_code_end"))?.1.split_once(':')?;
        let words = words.split_whitespace().map_while(|word| u32::from_str_radix(word, 16).ok());
        Some((BASE + u64::from_str_radix(address, 16).ok()?, words.collect()))
    };
    let notes = output("llvm-readelf-19", &["--notes", object]);
    let vgprs = notes.lines().filter_map(|line| line.split_once(".vgpr_count:")?.1.trim().parse().ok()).max().unwrap();
    (output("llvm-objdump-19", &["-d", object]).lines().filter_map(instruction).collect(), vgprs)
}

/// What a wave of `target` holds, but for its PC. No line names the generation, so it has to be inferred.
fn registers(target: &str, vgprs: u32) -> Vec<(&'static str, u32)> {
    let (fours, eights) = (vgprs.div_ceil(4) - 1, vgprs.div_ceil(8) - 1);
    let mut registers = match target {
        "gfx803" | "gfx900" | "gfx906" => vec![("HW_ID", 0x4080_0000), ("GPR_ALLOC", fours << 8)],
        "gfx90a" | "gfx942" => vec![("HW_ID", 0x4080_0000), ("GPR_ALLOC", eights << 6 | fours << 12)],
        "gfx1010" | "gfx1030" => vec![("HW_ID1", 0), ("INST_DW0", 0), ("GPR_ALLOC", fours << 8), ("TRAPSTS", 2 << 29)],
        "gfx1200" => vec![("HW_ID1", 1 << 29), ("GPR_ALLOC", fours << 12), ("STATE_PRIV", 1 << 14)],
        _ => vec![("HW_ID1", 1 << 29), ("GPR_ALLOC", fours << 12)],
    };
    registers.extend((target == "gfx803").then_some(("TBA_LO", 0)));
    registers.extend((target.len() > 6).then_some(("HW_ID2", 0x0800_0100)));
    [registers, vec![("STATUS", VALID | HALT), ("IB_STS", 0)]].concat()
}

#[test]
#[ignore = "needs clang and LLVM"]
fn compiled_code_gives_no_finding() {
    for target in
        ["gfx803", "gfx900", "gfx906", "gfx90a", "gfx942", "gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1200"]
    {
        let (code, vgprs) = compile(target, "-O2");
        // gfx8's addresses have 40 bits.
        let place = |address: u64| if target == "gfx803" { address & 0xff_ffff_ffff } else { address };
        let wave = |(address, words): &(u64, Vec<u32>)| {
            let pc = [("PC_LO", *address as u32), ("PC_HI", (place(*address) >> 32) as u32)];
            main_registers("", &[&pc[..], &registers(target, vgprs)].concat()) + &listing(place(*address), words)
        };
        let explanation = explain(code.iter().map(wave).collect::<String>());
        assert!(code.len() > 100 && groups(&explanation).len() == code.len());
        assert!(explanation["groups"][0]["instruction"].is_string());
        assert_eq!(outcome(&explanation), "unknown", "{target}: {:#}", explanation["findings"]);
    }
}
