//! Each finding from a planted fault, beside the healthy state that looks like it.

use crate::umr::*;
use crate::{assert_mentions, explain, groups, outcome, run};

const BRANCH_BACK_IF_VCC: u32 = 0xBF87_0000;
const STRAIGHT: [u32; 6] = [LOAD[0], LOAD[1], WAIT_FOR_LOADS, MOVE, BARRIER, END];
const TIMEOUT: &str = "amdgpu 0000:03:00.0: ring comp_1.0.0 timeout, signaled seq=7, emitted seq=8\n";

fn back(words: u16) -> u32 {
    BRANCH_BACK_IF_VCC | u32::from(words.wrapping_neg())
}

fn loading(slot: u32) -> Wave {
    Wave { loads: 1, ..Wave::at(slot, 2) }
}

#[test]
fn a_wait_is_a_finding_only_when_nothing_can_run_or_the_driver_says_so() {
    assert_eq!(outcome(&explain(columns(&STRAIGHT, &[loading(0), Wave::at(1, 3)]))), "unknown");
    assert_eq!(outcome(&explain(columns(&STRAIGHT, &[Wave::at(0, 2)]))), "unknown", "the load has returned");
    let all_waiting = columns(&STRAIGHT, &[loading(0), loading(1)]);
    assert_eq!(outcome(&explain(&all_waiting)), "unknown memory-wait/possible");
    let explanation = explain(all_waiting + TIMEOUT);
    assert_eq!(outcome(&explanation), "stalled memory-wait/likely queue-stall/certain");
    assert_mentions(&explanation["findings"][0], &["2 waves", "vmcnt = 1", "IB_STS 0x00000001"]);
}

#[test]
fn a_barrier_names_its_missing_member_and_is_not_the_cause() {
    let arrived = |slot| Wave { status: VALID | IN_GROUP | IN_BARRIER, ..Wave::at(slot, 4) };
    let late = Wave { status: VALID | IN_GROUP, ..loading(2) };
    let explanation = explain(columns(&STRAIGHT, &[arrived(0), arrived(1), late]) + TIMEOUT);
    assert_eq!(outcome(&explanation), "stalled memory-wait/likely barrier-wait/likely queue-stall/certain");
    assert_eq!(explanation["findings"][0]["victims"], 2);
    assert_eq!(explanation["findings"][1]["suspect"], "gpu0/se0/sh0/cu0/simd0/wave2");
}

#[test]
fn a_loop_is_endless_only_if_nothing_in_it_can_end_it() {
    const VCC_IS_ZERO: u32 = 1 << 10;
    const ADVANCE_ADDRESS: u32 = 0x6804_0484;
    let spin = [MOVE, back(2), END];
    assert_eq!(outcome(&explain(columns(&spin, &[Wave::at(0, 1)]))), "stalled spin-loop/certain");
    let leaving = Wave { status: VALID | HALT | VCC_IS_ZERO, ..Wave::at(0, 1) };
    assert_eq!(outcome(&explain(columns(&spin, &[leaving]))), "unknown");
    assert_eq!(outcome(&explain(columns(&[COMPARE, back(2), END], &[Wave::at(0, 1)]))), "unknown");

    let poll = [LOAD[0], LOAD[1], WAIT_FOR_LOADS, COMPARE, back(5), END];
    assert_eq!(outcome(&explain(columns(&poll, &[Wave::at(0, 3)]))), "unknown spin-loop/possible");
    let search = [LOAD[0], LOAD[1], WAIT_FOR_LOADS, COMPARE, ADVANCE_ADDRESS, back(6), END];
    assert_eq!(outcome(&explain(columns(&search, &[Wave::at(0, 3)]))), "unknown");
}

#[test]
fn a_working_loop_has_one_fingerprint_wherever_it_is_seen_and_another_loop_has_another() {
    let fingerprint = |code: &[u32], passes: [usize; 3]| {
        let explanation = explain(passes.map(|at| columns(code, &[Wave::at(0, at)])).concat() + TIMEOUT);
        assert_eq!(explanation["findings"][0]["kind"], "spin-loop");
        explanation["fingerprint"].clone()
    };
    let (one, other) = ([MOVE, MOVE, COMPARE, back(4), END], [COMPARE, MOVE, COMPARE, back(4), END]);
    assert_eq!(fingerprint(&one, [0, 1, 2]), fingerprint(&one, [3, 2, 1]));
    assert_ne!(fingerprint(&one, [0, 1, 2]), fingerprint(&other, [0, 1, 2]));
    // Neither of these loops fits in its dump.
    assert_ne!(fingerprint(&[MOVE; 8], [0, 1, 2]), fingerprint(&[COMPARE; 8], [0, 1, 2]));
}

#[test]
fn the_map_blames_each_compute_unit_in_a_loop_wherever_its_wave_stands() {
    let code = [MOVE, MOVE, back(3), MOVE, MOVE, END];
    let waves = [(0, 1), (1, 1), (2, 2), (3, 4)].map(|(compute_unit, at)| Wave { compute_unit, ..Wave::at(0, at) });
    let page = run(&["export", "-", "--format", "html"], columns(&code, &waves)).exits(0).stdout;
    let is_blamed = |unit: u32| page.contains(&format!("se0/sh0/cu{unit}: cause"));
    assert_eq!([0, 1, 2, 3].map(is_blamed), [true, true, true, false]);
}

#[test]
fn only_the_fault_flags_of_trapsts_are_faults() {
    let with = |bits: u32| outcome(&explain(columns(&STRAIGHT, &[Wave { trap_status: bits, ..Wave::at(0, 3) }])));
    assert_eq!(with(0x2000_0100), "crashed memory-violation/certain");
    assert_eq!(with(0x2000_0800), "crashed illegal-instruction/certain");
    assert_eq!(with(0x3000_0000), "crashed page-fault/likely");
    assert_eq!(with(0xE000_007F), "unknown", "arithmetic flags and DP_RATE");
    assert_eq!(outcome(&explain(columns(&[MOVE, 0xBF92_0002, END], &[Wave::at(0, 1)]))), "crashed assert/likely");
}

#[test]
fn data_is_told_from_the_data_that_follows_a_program() {
    let floats: Vec<u32> = (1..=12).map(|step| (step as f32 * 37.3).to_bits()).collect();
    assert_eq!(outcome(&explain(columns(&floats, &[Wave::at(0, 2)]))), "unknown executing-data/likely");
    let between = [&floats[..], &[MOVE, END], &floats[..]].concat();
    assert_eq!(outcome(&explain(columns(&between, &[Wave::at(0, 12)]))), "unknown");
}

#[test]
fn a_hazard_is_a_lead_and_the_start_of_a_window_is_unchecked() {
    let code = |gap: u32| [&[MOVE; 6][..], &[0x7E08_0500, gap, 0xD289_0005, 0x0000_0901, END]].concat();
    let explanation = explain(columns(&code(MOVE), &[Wave::at(0, 6)]));
    assert_eq!(outcome(&explanation), "unknown hazard/possible");
    assert_mentions(&explanation["findings"][0], &["H7", "v_readlane_b32", "a lead"]);
    let lines = &explanation["groups"][0]["code"];
    assert_eq!((&lines[0]["unchecked"], &lines[6]["unchecked"]), (&true.into(), &false.into()));
    assert_eq!(outcome(&explain(columns(&code(0xBF80_0003), &[Wave::at(0, 6)]))), "unknown");
}

#[test]
fn a_dump_pasted_twice_counts_its_waves_once() {
    let explanation = explain(columns(&STRAIGHT, &[Wave::at(0, 3), Wave::at(1, 3)]).repeat(2));
    assert_eq!((outcome(&explanation).as_str(), groups(&explanation)), ("unknown", vec![("0x80010000100c", 2)]));
}

#[test]
fn the_generation_is_inferred_from_the_registers_and_arch_overrides_it() {
    let navi = |id: u32, trap: u32| {
        let header = "SE SA WGP SIMD WAVE# WAVE_STATUS PC_HI PC_LO INST_DW0 EXEC_HI EXEC_LO HW_ID1 HW_ID2 GPRALLOC \
                      LDSALLOC TRAPSTS IBSTS1 IBSTS2 IB_DBG1 M0 MODE";
        let values = [VALID, 0x8001, 0x100, 0, 0, 1, id, 0x0300_0000, 0, 0, trap, 0, 0, 0, 0, 0];
        format!("{header}\n 1 0 2 3 4 {}\n", values.map(|value| format!("{value:08x}")).join(" "))
    };
    let arch = |text: String| explain(text)["devices"][0]["arch"].clone();
    assert_eq!([arch(navi(0, 0x4000_0000)), arch(navi(0x2000_0000, 0))], ["gfx10", "gfx11"]);
    let mi200 =
        [("STATUS", VALID), ("PC_LO", 0), ("PC_HI", 0x7f00), ("HW_ID", 0x4080_e000), ("GPR_ALLOC", 0x0000_f1c0)];
    assert_eq!(arch(main_registers("se7.sh0.cu0.simd0.wave0", &mi200)), "gfx9.4.2");

    let dump = columns(&STRAIGHT, &[Wave::at(0, 3)]);
    assert_eq!(
        run(&["explain", "-", "--json", "--arch", "gfx90a"], &dump).exits(0).json()["devices"][0]["arch"],
        "gfx90a"
    );
    assert!(
        run(&["explain", "-", "--arch", "gfx90x"], &dump).exits(2).stderr.contains("unknown architecture `gfx90x`")
    );
}

#[test]
fn gfx12_has_its_own_flags_and_counters() {
    let dump = |flags: u32, counters: u32| {
        let registers = [
            ("STATUS", VALID),
            ("PC_LO", BASE as u32),
            ("PC_HI", 0x8001),
            ("HW_ID1", 0x2000_0000),
            ("HW_ID2", 0x0800_0100),
            ("IB_STS", counters),
            ("STATE_PRIV", 0),
            ("EXCP_FLAG_PRIV", flags),
            ("DVGPR_ALLOC_LO", 0xBEBE_BEEF),
        ];
        outcome(&explain(
            main_registers("se0.sa0.wgp0.simd0.wave0", &registers) + &listing(BASE, &[0xBFC0_0000, 0xBFB0_0000]),
        ))
    };
    assert_eq!(
        [dump(0, 0), dump(0, 1 << 9), dump(1 << 4, 0)],
        ["unknown", "unknown memory-wait/possible", "crashed memory-violation/certain"]
    );
}

#[test]
fn the_first_debug_agent_prints_one_wave_for_many() {
    let dump = "Memory access fault by GPU agent: AMD gfx906\nNode: 2\nAddress: 0x7AB12xxx (page not present;)\n\n\
                12 wavefront(s) found in XNACK error state @PC: 0x0000001100001204\nprinting the first one:\n\
                   EXEC: 0x00000000000000FF\n STATUS: 0x00412460\nTRAPSTS: 0x30000000\n  s0: 0x0000002A\n\
                Lane 0x0\n v0: 0x00000005\nLane 0x1\n v0: 0x00000006\n\
                 v_mov_b32_e32 v0, 0 // 000000000200: 7E000280\n s_endpgm // 000000000204: BF810000\nFaulty PC offset: 204\n";
    let explanation = explain(dump);
    assert_eq!(
        (outcome(&explanation).as_str(), groups(&explanation)),
        ("crashed page-fault/certain", vec![("0x1100001204", 12)])
    );
    assert_mentions(&explanation, &["0x7ab12000", "s_endpgm", "gfx906"]);
    let wave = &run(&["show", "-", "--json"], dump).exits(0).json()["wave"];
    assert_eq!((&wave["banks"]["sgprs"]["0"], &wave["vgprs"]["0"][1]), (&"0x2a".into(), &"0x6".into()));
}

#[test]
fn the_newest_debug_agent_names_the_kernel() {
    let dump = "wave_7: pc=0x7f00aa001108 (kernel_code_entry=0x7f00aa001000 <scale<float>(float*)>, kernargs=0x7f00bb000000) \
                (stopped, reason: MEMORY_VIOLATION|FP_INEXACT)\nsystem registers:\n status: 00012461 trapsts: 00000100\n exec: ffffffff\n\
                 => 0x7f00aa001108 <+264>:    global_store_b32 v[0:1], v2, off\n";
    let explanation = explain(dump);
    assert_eq!(outcome(&explanation), "crashed memory-violation/certain");
    assert_eq!(explanation["groups"][0]["source"], "scale<float>(float*)");
    assert_eq!(explanation["groups"][0]["instruction"], "global_store_b32 v[0:1], v2, off");
    assert_eq!(explanation["devices"][0]["arch"], "gfx11");
}

#[test]
fn show_finds_a_wave_by_place_pc_or_number() {
    let dump = columns(&STRAIGHT, &[Wave::at(0, 3), loading(5)]);
    for name in ["se0.sh0.cu0.simd0.wave5", "wave5", "0x800100001008", "1"] {
        let shown = run(&["show", "-", name], &dump).exits(0).stdout;
        assert!(shown.starts_with("gpu0/se0/sh0/cu0/simd0/wave5") && shown.contains("VM_CNT=1"), "{shown}");
    }
    assert!(run(&["show", "-", "wave9"], &dump).exits(1).stderr.contains("no wave is `wave9`"));
}
