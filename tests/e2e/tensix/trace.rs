//! `trace` on small programs whose words are spelled out here, and on bad input.

use std::ffi::OsStr;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use stallscope_test_support::{Output, run_with_input, stallscope};

const RETURN: u32 = 0x0000_8067;
const NOP: u32 = 0x0200_0000;
const SFPNOP: u32 = 0x8f00_0000;
const DMANOP: u32 = 0x6000_0000;
const POST: u32 = 0xa400_0008;
const MOP_CONFIG: u32 = 0xffb8_0000;

fn inline(word: u32) -> Vec<u32> {
    vec![word.rotate_left(2)]
}

/// `lui` and `addi`.
fn load_constant(reg: u32, value: u32) -> Vec<u32> {
    vec![value.wrapping_add(0x800) & !0xfff | reg << 7 | 0x37, value << 20 | reg << 15 | reg << 7 | 0x13]
}

/// Through t0 and t1.
fn store(address: u32, value: u32) -> Vec<u32> {
    [load_constant(5, address), load_constant(6, value), vec![0x0062_a023]].concat()
}

fn configure_mop(words: [u32; 9]) -> Vec<u32> {
    (0..9).flat_map(|index| store(MOP_CONFIG + 4 * index, words[index as usize])).collect()
}

fn trace_words(arch: &str, words: &[u32], options: &[&str]) -> Output {
    let arguments: Vec<_> = ["trace", "--arch", arch, "--code", "trisc1=-"]
        .into_iter()
        .chain(options.iter().copied())
        .map(OsStr::new)
        .collect();
    run_with_input(&arguments, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
}

fn graph(arch: &str, parts: &[Vec<u32>]) -> Value {
    trace_words(arch, &[parts.concat(), vec![RETURN]].concat(), &["--json"]).exits(0).json()
}

fn texts(graph: &Value) -> Vec<&str> {
    graph["nodes"].as_array().unwrap().iter().map(|node| node["text"].as_str().unwrap()).collect()
}

fn last_text(parts: &[Vec<u32>]) -> String {
    texts(&graph("blackhole", parts)).last().unwrap().to_string()
}

#[test]
fn a_double_loop_mop_alternates_and_replaces_its_last_instruction() {
    let config = configure_mop([3, 2, NOP, NOP, POST, SFPNOP, DMANOP, 0xa500_0004, 0xa500_0008]);
    let expected = "ttmop 1,0,0 -> 6 x sfpnop; 3 x ttdmanop; 2 x ttsemget 2; 1 x ttsemget 1";
    assert_eq!(last_text(&[config, inline(0x0180_0000)]), expected);
    let quirk = configure_mop([1, 0, NOP, POST, NOP, NOP, NOP, NOP, NOP]);
    assert_eq!(last_text(&[quirk, inline(0x0180_0000)]), "ttmop 1,0,0 -> 129 x ttsempost 2");
}

#[test]
fn a_masked_mop_takes_a_bit_for_each_pass() {
    let config = configure_mop([0, 1, DMANOP, SFPNOP, POST, POST, POST, 0xa500_0004, NOP]);
    // Twenty passes. Two bits are set in the low half and one, of those that are reached, in the high half.
    let expected = "ttmop 0,19,5 -> 17 x sfpnop; 17 x ttdmanop; 3 x ttsemget 1";
    assert_eq!(last_text(&[config, inline(0x0300_00f1), inline(0x0113_0005)]), expected);
}

#[test]
fn recorded_instructions_run_where_they_are_replayed() {
    let (record_two_at_31, replay_two_at_31, wait_while_zero) = (0x0407_c021, 0x0407_c020, 0xa600_8009);
    let config = configure_mop([5, 1, NOP, NOP, NOP, NOP, NOP, replay_two_at_31, replay_two_at_31]);
    let program = [
        inline(record_two_at_31),
        store(0xffe4_0000, POST),
        inline(SFPNOP),
        config,
        inline(0x0180_0000),
        inline(wait_while_zero),
    ];
    let graph = graph("wormhole", &program);
    let texts = texts(&graph);
    assert_eq!(texts[1], "ttsempost 2 (recorded, not run)");
    assert_eq!(texts[12], "ttmop 1,0,0 -> 5 x ttsempost 2; 5 x sfpnop");
    let sources = |resource: &str| {
        let edges = graph["edges"].as_array().unwrap().iter().filter(|edge| edge["resource"] == resource);
        edges.map(|edge| edge["from"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(sources("replay"), [graph["nodes"][0]["id"].clone()]);
    assert_eq!(sources("tensix_sem1"), [graph["nodes"][12]["id"].clone()]);
}

#[test]
fn a_function_is_followed_once_for_each_call() {
    // jal past the other call and the return, to `sw zero, 0(a0)`.
    let call = |words: u32| vec![(4 * words) << 20 | 0xef];
    let program =
        [load_constant(10, 0xffb4_1010), call(5), load_constant(10, 0xffb5_000c), call(2), vec![RETURN, 0x0005_2023]];
    let graph = graph("wormhole", &program);
    assert_eq!(texts(&graph), ["sw CB_SYNC.tiles_received[1] = 0", "sw CB_SYNC.tiles_acked[16] = 0"]);
    assert_eq!([&graph["nodes"][0]["id"], &graph["nodes"][1]["id"]], ["trisc1:0x1c", "trisc1:0x1c#2"]);
}

#[test]
fn the_second_configuration_bank_starts_at_each_chip_s_own_offset() {
    let named = |arch| texts(&graph(arch, &[store(0xffef_0384, 0)]))[0].split(':').next().unwrap().to_owned();
    assert_eq!([named("blackhole"), named("wormhole")], ["sw cfg[1]", "sw cfg[37]"]);
}

#[test]
fn the_format_follows_the_name_of_the_output() {
    let dir = tempfile::tempdir().unwrap();
    for (name, start) in [("a.svg", "<svg "), ("a.DOT", "digraph"), ("a.json", "{"), ("a.txt", "trisc1")] {
        let path = dir.path().join(name);
        trace_words("blackhole", &[inline(POST)[0], RETURN], &["-o", path.to_str().unwrap()]).exits(0);
        let written = std::fs::read_to_string(path).unwrap();
        assert!(written.starts_with(start) && written.contains("ttsempost"), "{written}");
    }
}

#[test]
fn wrong_usage_and_wrong_files_are_explained() {
    let fails = |output: Output, code, message: &str| assert!(output.exits(code).stderr.contains(message), "{message}");
    fails(stallscope!("trace", "--arch", "blackhole", "--code", "trisc3=x"), 2, "they are brisc, ncrisc");
    fails(stallscope!("trace", "--arch", "blackhole", "--code", "x"), 2, "UNIT=FILE");
    fails(stallscope!("trace", "--code", "brisc=x"), 2, "--arch");
    fails(stallscope!("trace", "--arch", "wormhole", "--code", "brisc=a", "--code", "brisc=b"), 2, "twice");
    fails(stallscope!("trace", "--arch", "wormhole", "--code", "brisc=missing.elf"), 1, "cannot read missing.elf");
    fails(trace_words("wormhole", &[u32::MAX], &[]), 1, "no instruction at the entry point");
}

/// Plain random bytes stop at the first invalid word, so most of these are valid and full of branches and calls.
fn tangle(random: &mut StdRng, length: usize) -> Vec<u32> {
    let mut words = Vec::new();
    while words.len() < length {
        let bits: u32 = random.random();
        let (rd, rs1, rs2) = ((8 + bits % 8) << 7, (8 + (bits >> 3) % 8) << 15, (8 + (bits >> 6) % 8) << 20);
        let offset = (random.random_range(-(words.len().min(200) as i32)..200) * 4) as u32;
        let branch = offset & 1 << 31 | (offset >> 5 & 63) << 25 | (offset & 30) << 7 | (offset >> 11 & 1) << 7;
        let jump = offset & 0x800f_f000 | (offset & 0x7fe) << 20 | (offset >> 11 & 1) << 20;
        let places = [
            0xffb0_0000,
            0xffb4_0020,
            0xffb4_8028,
            0xffb2_0040,
            MOP_CONFIG,
            0xffe4_0000,
            0xffe8_0024,
            0xffef_0100,
            0x68,
        ];
        match random.random_range(0..40) {
            0..4 => words.push(branch | rs2 | rs1 | 0x1063),
            4 => words.push(jump | 0xef),
            5 if bits >> 30 == 0 => words.push([RETURN, rs1 | 0x67][bits as usize >> 9 & 1]),
            5..10 => words.extend(load_constant(rd >> 7, places[bits as usize % places.len()])),
            10..15 => words.push((bits & 0x1c) << 20 | rs1 | rd | 0x2003),
            15..20 => words.push((bits & 0x1c) << 7 | rs1 | rs2 | 0x2023),
            20..26 => {
                words.extend(inline([1, 4, 0x42, 0x45, 0x67, 0xa4, 0xa6, 0xb0][bits as usize % 8] << 24 | bits >> 8))
            }
            _ => words.push(bits & 0x7000 | rs2 | rs1 | rd | 0x33),
        }
    }
    words
}

#[test]
fn random_code_gives_a_graph_or_a_clear_error() {
    let mut random = StdRng::seed_from_u64(5);
    let mut nodes = 0;
    for round in 0..16 {
        let words = match round {
            0..12 => (0..4096).map(|_| random.random()).collect(),
            15 => tangle(&mut random, 6000),
            _ => tangle(&mut random, 300),
        };
        let output = trace_words(["blackhole", "wormhole"][round % 2], &words, &["--json"]);
        match output.code {
            Some(0) => nodes += output.json()["nodes"].as_array().unwrap().len(),
            _ => assert!(output.exits(1).stderr.contains("no instruction at the entry point")),
        }
    }
    assert!(nodes > 1000, "only {nodes} nodes: the inputs do not reach the analysis");
}

#[test]
fn amd_code_is_traced_too() {
    // s_load_dword s0, s[0:1], 0x0; s_waitcnt lgkmcnt(0); v_mov_b32 v0, s0; s_endpgm
    let words = [0xc002_0000_u32, 0, 0xbf8c_c07f, 0x7e00_0200, 0xbf81_0000].map(u32::to_le_bytes).concat();
    let graph = run_with_input(&["trace", "--arch", "gfx900", "--json", "-"].map(OsStr::new), &words).exits(0).json();
    assert!(
        texts(&graph)[0].starts_with("s_load_dword") && graph["edges"][0]["from"] == graph["nodes"][0]["id"],
        "{graph}"
    );
}
