//! Real dumps give what their sources say of them.

use serde_json::{Value, json};
use stallscope_test_support::{shared, stallscope};

use crate::{assert_mentions, explain, groups, list, outcome, run, sample, text};

const DATA_AS_CODE: &str = "umr-gfx9-128-waves-one-line";

pub fn names() -> Vec<String> {
    let files =
        shared("data/amdgpu").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    files.filter_map(|name| Some(name.strip_suffix(".txt")?.to_owned())).collect()
}

#[track_caller]
fn check(name: &str, arch: &str, expected: &str, phrases: &[&str]) -> Value {
    let explanation = explain(sample(name));
    assert_eq!((text(&explanation["devices"][0]["arch"]), outcome(&explanation).as_str()), (arch, expected));
    assert_mentions(&explanation, phrases);
    explanation
}

fn show(name: &str, wave: &str) -> Value {
    run(&["show", "-", wave, "--json"], sample(name)).exits(0).json()["wave"].take()
}

fn count(map: &Value) -> usize {
    map.as_object().map_or(0, |map| map.len())
}

fn register<'a>(holder: &'a Value, name: &str) -> &'a Value {
    list(&holder["registers"]).iter().find(|register| register["name"] == name).unwrap()
}

/// Each queue's consumed count, produced count and length.
fn queues(explanation: &Value) -> Vec<[u64; 3]> {
    let queues = list(&explanation["devices"][0]["queues"]).iter();
    queues.map(|queue| ["consumed", "produced", "length"].map(|key| queue[key].as_u64().unwrap())).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn the_128_waves_execute_data_and_wait_on_an_accidental_export() {
    let explanation = check(
        DATA_AS_CODE,
        "gfx906",
        "stalled executing-data/likely export-wait/likely code-corrupt/likely",
        &["Vega 20"],
    );
    assert_eq!(groups(&explanation), [("0x800100c00404", 128)]);
    let (findings, group) = (&explanation["findings"], &explanation["groups"][0]);
    let data = [
        "506.79",
        "7 distinct in 16",
        "v254 with 8 VGPRs",
        "no fault flag",
        "from the first word",
        "128 one-wave groups",
        "graphics ring",
        "s8",
        "0x800100c00400",
    ];
    assert_mentions(&findings[0], &data);
    assert_mentions(&findings[1], &["exp param22 v62, off, off, v70", "never given", "0x01214000"]);
    assert_mentions(&findings[2], &["0xc5214369", "0x43fd64ee", "freed or overwritten", "instruction cache"]);
    assert_mentions(&group["odd"][0], &["0x1a000", "TTRACE_CU_EN", "se1/sh0/cu0/simd0", "se1/sh0/cu0/simd3"]);
    assert_mentions(&group["odd"][1], &["M0", "se2/sh0/cu2/simd1", "se3/sh0/cu3/simd2"]);
    assert_mentions(&group["remarks"], &["VMID 5", "s8 (128 values), s12 (2 values), s15 (3 values)"]);
    assert_eq!(register(group, "TRAPSTS")["text"], "DP_RATE=4");
    for wrong in ["trap", "halt is", "v_subrev", "se1/sh0/cu0/", "se2/sh0/cu2/simd1", "se3/sh0/cu3/simd2"] {
        assert!(!findings.to_string().to_lowercase().contains(wrong), "{wrong}");
    }
    let wave = show(DATA_AS_CODE, "127");
    assert_eq!((count(&wave["banks"]["sgprs"]), &wave["instruction"]), (16, &group["instruction"]));

    let screen = run(&["explain", "-"], sample(DATA_AS_CODE)).exits(0).stdout;
    assert!(screen.contains("128 waves at 0x800100c00404"), "{screen}");
    assert!(screen.lines().count() <= 24 && screen.lines().all(|line| line.len() <= 100), "{screen}");
}

#[test]
#[ignore = "needs ../shared"]
fn ordinary_rendering_is_no_hang() {
    let name = "umr-gfx9-42-waves-bits-vgprs";
    let explanation = check(name, "gfx9", "unknown", &["exp pos0", "s_waitcnt vmcnt(0)", "VMID 6"]);
    assert_eq!(groups(&explanation), [("0x8000002009dc", 39), ("0x800000200910", 3)]);
    let replay = crate::replay(sample(name).as_bytes()).unwrap();
    let sizes = (0..42).map(|number| {
        let wave = stallscope_analysis::amdgpu::inspect(&replay, Some(&number.to_string())).unwrap().wave.unwrap();
        (
            wave.detail.states.contains_key("halted"),
            wave.banks.get("sgprs").map_or(0, |bank| bank.len()),
            wave.vgprs.len(),
        )
    });
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort();
    assert_eq!(sizes, [[(false, 0, 0); 21], [(true, 16, 20); 21]].concat());

    let explanation =
        check("umr-gfx11-not-halted", "gfx11", "unknown", &["wave32, VMID 9, 160 VGPRs", "2 records left out"]);
    let pcs = groups(&explanation);
    assert_eq!((pcs.len(), pcs[0], pcs[9]), (10, ("0x761613e562f8", 1), ("0x761613e57020", 1)));
}

#[test]
#[ignore = "needs ../shared"]
fn both_old_styles_are_gfx8() {
    let explanation = check("umr-gfx8-columns", "gfx8", "unknown export-wait/possible", &["exp pos0", "VMID 5"]);
    assert_eq!(groups(&explanation), [("0x1000e10cc", 1)]);
    let wave = show("umr-gfx8-columns", "0");
    assert_eq!((count(&wave["banks"]["sgprs"]), &register(&wave, "EXEC_LO")["value"]), (32, &json!("0xf")));

    let explanation = check("umr-gfx8-bits-2018", "gfx8", "unknown", &["image_sample_d", "VMID 5"]);
    assert_eq!(groups(&explanation), [("0x1005809c8", 1)]);
    let wave = show("umr-gfx8-bits-2018", "0");
    assert_eq!((count(&wave["banks"]["sgprs"]), &register(&wave, "STATUS")["value"]), (48, &json!("0x841a000")));
    assert_eq!(register(&wave, "TRAPSTS")["fields"]["DP_RATE"], 1, "the raw value counts, not umr's decoding");
}

#[test]
#[ignore = "needs ../shared"]
fn faulted_waves_give_their_faults() {
    let expected = "crashed memory-violation/certain illegal-instruction/certain";
    let explanation =
        check("umr-gfx10-fatal-halt-in-log", "gfx10.1", expected, &["wave64, VMID 8", "XNACK_ERROR", "6 reports"]);
    assert_eq!(groups(&explanation), [("0xffffffbfe004", 1)]);
    let status = &register(&explanation["groups"][0], "STATUS")["fields"];
    assert_eq!([&status["PRIV"], &status["FATAL_HALT"], &status["HALT"]], [1, 1, 0]);

    let name = "umr-gfx12-user-queue-spin";
    let explanation =
        check(name, "gfx1201", "stalled spin-loop/certain", &["s_cbranch_vccnz", "wave32, VMID 8, 8 VGPRs"]);
    assert_eq!(groups(&explanation), [("0x7a0944aa5604", 1)]);
    let wave = show(name, "0");
    assert_eq!(
        (count(&wave["vgprs"]), list(&wave["vgprs"]["7"]).len(), &wave["states"]),
        (8, 32, &json!({"halted": 1}))
    );
    assert_eq!([&wave["banks"]["sgprs"]["106"], &register(&wave, "EXEC_LO")["value"]], ["0x1", "0x1"]);

    let name = "rocr-debug-agent-v2-assert-trap";
    let explanation = check(name, "gfx9", "crashed assert/certain", &["ASSERT_TRAP", "s_trap 2"]);
    assert_eq!(groups(&explanation), [("0x7fd4f100d0e8", 1)]);
    let wave = show(name, "0");
    assert_eq!([count(&wave["banks"]["sgprs"]), count(&wave["vgprs"]), 4 * count(&wave["banks"]["lds"])], [26, 8, 512]);
    assert_eq!(register(&wave, "EXEC_LO")["value"], "0x1");
}

#[test]
#[ignore = "needs ../shared"]
fn driver_files_give_their_queues_and_shapes() {
    check(
        "devcoredump-gfx9-raven2-head",
        "gfx902",
        "stalled queue-stall/certain",
        &["comp_1.3.0", "llama-bench", "GRBM_STATUS 0xe5c83028"],
    );
    let mut fences = queues(&check("fence-info-three-rings", "amdgpu", "idle", &[]));
    fences.sort();
    assert_eq!(fences, [[2, 2, 0], [0x12, 0x12, 0], [0xe67ee, 0xe67ee, 0]]);
    let hqds = check(
        "kfd-hqds-gfx10",
        "amdgpu",
        "unknown",
        &["24 CP slots, 1 HIQ, 16 SDMA slots", "pipe0/queue2 (VMID 8) has 1 packet"],
    );
    assert_eq!(queues(&hqds), [[0xf9, 0x592f9, 0], [0x120, 0x130, 0x10], [0x10, 0x10, 0]]);
    let mqds = check("kfd-mqds-gfx10", "amdgpu", "unknown", &["1 SDMA queue, 2 compute queues of pid 36588"]);
    assert_eq!(queues(&mqds), [[0x120, 0x120, 0], [0x10, 0x10, 0]]);
    check("kfd-rls-empty", "amdgpu", "unknown", &["no run list on gpu_id 0x11d8"]);
    let cpc =
        queues(&check("umr-gfx11-cpc-queues", "amdgpu", "unknown", &["pipe0/queue2 (VMID 9)", "1 with work pending"]));
    assert_eq!((cpc.len(), cpc[2], cpc[3]), (12, [0x4f2e0, 0x4f730, 0x450], [0xa0, 0x18a0, 0]));
    check(
        "kfd-properties-mi300-cpx",
        "gfx942",
        "unknown",
        &["1 XCC of 4 SE x 1 x 10 CU, 8 wave slots", "27:00.0, partition 4"],
    );
    check("kfd-properties-vega10-old", "gfx900", "unknown", &["4 SE x 1 x 16 CU, 10 wave slots", "device 19:00.0"]);
    let facts = ["version 5: 1 SE x 2 x 6 CU, family 148, device 0x15bf, APU", "2048 dwords: read 0x100, write 0x300"];
    check("umr-capture-gfx11-phoenix", "gfx1103", "unknown", &facts);
}

#[test]
#[ignore = "needs ../shared"]
fn kernel_logs_give_their_first_fault() {
    check(
        "dmesg-gfx8-vm-fault",
        "gfx6-8",
        "crashed page-fault/certain",
        &["a write", "0x508400000 in VMID 8", "debayer (pid 18204)"],
    );
    let phrases = ["gfx_0.0.0", "signaled 228661, emitted 228662", "Xorg (pid 2184)", "GPU reset begin"];
    check("syslog-gfx10-ring-timeout", "gfx10", "stalled queue-stall/certain", &phrases);
    let phrases = ["10 faults on 7 pages", "0x7f7c5bc05000 in VMID 8", "0x00801031: TCP, read, not valid"];
    check("dmesg-gfx10-page-faults", "gfx10", "crashed page-fault/certain", &phrases);
    check(
        "dmesg-gfx11-mes-queue-hang",
        "gfx11-12",
        "stalled queue-stall/likely",
        &["user queue", "pid 14368", "GPU reset begin"],
    );
    let phrases = ["gfx_0.0.0", "signaled 9261, emitted 9264", "glretrace (pid 12755)", "reset failed", "MODE1 reset"];
    check("dmesg-gfx12-ring-reset-failed", "gfx12", "stalled queue-stall/certain", &phrases);
}

#[test]
#[ignore = "needs ../shared"]
fn an_import_is_explained_as_its_dump_is() {
    let directory = tempfile::tempdir().unwrap();
    let recording = directory.path().join("dump.stall");
    for name in names() {
        stallscope!("import", shared(&format!("data/amdgpu/{name}.txt")), "-o", recording).exits(0);
        assert_eq!(stallscope!("explain", "--json", recording).exits(0).json(), explain(sample(&name)), "{name}");
    }
}
