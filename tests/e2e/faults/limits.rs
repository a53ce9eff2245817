//! Inputs that are small and would become huge. Each is refused, or handled, under a cap on memory and CPU time.

use std::process::Command;

use stallscope_protocol::codec::Packer;
use stallscope_protocol::description::{Block, Description};
use stallscope_protocol::frame::StreamId;
use stallscope_protocol::record::{Record, Text};
use stallscope_protocol::sweep::{Reading, Sweep};
use stallscope_protocol::writer::{FrameWriter, Moment, Origin};
use stallscope_test_support::{Output, binary, repository};

use crate::reseal::{seal, varint};
use crate::rigs::Scratch;

/// It ends a run that would never finish, and measures nothing.
const CPU_SECONDS: u32 = 60;

/// The input's path goes last. The cap is on the heap, and on every other private mapping.
fn capped(memory_mib: u32, arguments: &[&str], input: &[u8]) -> Output {
    let (scratch, mut command) = (Scratch::new(), Command::new("sh"));
    command.arg("-c").arg(format!("ulimit -d {} && ulimit -t {CPU_SECONDS} && exec \"$0\" \"$@\"", memory_mib << 10));
    command.arg(binary("stallscope")).args(arguments).arg(scratch.write("input", input));
    let output = command.current_dir(scratch.path("")).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" ");
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

#[track_caller]
fn assert_says(output: Output, code: i32, words: &str) {
    let output = output.exits(code);
    assert!(output.stdout.contains(words) || output.stderr.contains(words), "{output:?}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let scratch = Scratch::new();
    Command::new("gzip").arg("--stdout").arg(scratch.write("plain", bytes)).output().unwrap().stdout
}

#[test]
fn a_gzip_bomb_is_refused_without_being_held() {
    assert_says(capped(32, &["explain"], &gzip(&vec![0; 1 << 20]).repeat(200)), 1, "the limit for its size");
}

#[test]
fn a_frame_of_tiny_items_is_refused_before_they_fill_the_memory() {
    let header = std::fs::read(repository("tests/golden/format-v1.stall")).unwrap();
    let record = |kind: u8, body: Vec<u8>| [&[kind, 1][..], &varint(body.len()), &body].concat();
    let list = |before: &[u8], count: usize, item: &[u8]| [before, &varint(count), &item.repeat(count)].concat();
    for raw in [
        record(5, vec![0; 3]).repeat(5 << 20),
        record(1, list(&[0, 0, 0, 1, 0], 30 << 20, &[0])),
        record(2, list(&[0], 15 << 20, &[0, 0])),
        record(3, list(&[0; 5], 15 << 20, &[0, 0])),
    ] {
        assert_says(
            capped(256, &["verify"], &seal(&header, &raw)),
            3,
            "more than 4194304 bytes of numbers and lengths",
        );
    }
}

/// The frames of one device: its description, and then `record` again and again.
fn repeated(description: &Description, record: Record, copies: u64) -> Vec<u8> {
    let (origin, mut writer) = (Origin::of(0, description).unwrap(), FrameWriter::new(StreamId::default()).unwrap());
    let mut file = writer.describe(origin, Moment::default(), description).unwrap();
    let mut frame = writer.encode(origin, Moment::default(), &[record]).unwrap();
    let body = frame.bytes.split_off(frame.bytes.len() - frame.header.body_bytes as usize);
    for _ in 0..copies {
        file.extend([frame.header.encode(), body.clone()].concat());
        frame.header.sequence += 1;
    }
    file
}

#[test]
fn many_small_frames_that_each_expand_greatly_are_refused_together() {
    let text = Record::Text(Text { text: "x".repeat(16 << 20), ..Text::default() });
    let file = repeated(&Description::default(), text, 1000);
    assert!(file.len() < 1 << 20);
    assert_says(capped(512, &["explain"], &file), 0, "the frames so far expand beyond the limit");
}

#[test]
fn blocks_of_sweeps_take_the_memory_of_one_however_many_there_are() {
    let golden = std::fs::read(repository("tests/golden/format-v1.stall")).unwrap();
    let sample =
        stallscope_protocol::reader::Reader::default().read(&golden).flatten().next().unwrap().description.unwrap();
    let block = Block { instances: vec![String::new(); 200], ..sample.blocks[0].clone() };
    let (description, mut packer) = (Description { blocks: vec![block], ..Description::default() }, Packer::default());
    let readings = (0..1000).map(|column| Reading { column, value: Some(0) }).collect();
    let sweep = Sweep { readings, ..Sweep::default() };
    (0..2000).for_each(|_| packer.push(&sweep).unwrap());
    let file = repeated(&description, Record::Sweeps(packer.finish(&description)), 8);
    assert_eq!(capped(128, &["verify", "--json"], &file).exits(0).json()["values"], 16_000_000);
}

#[test]
fn an_elf_file_whose_sections_all_share_its_bytes_is_refused() {
    const SECTIONS: u16 = 10_000;
    let bytes = 52 + 40 * u32::from(SECTIONS);
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let halves = |halves: &[u16]| halves.iter().flat_map(|half| half.to_le_bytes()).collect();
    let file: [Vec<u8>; 7] = [
        b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".into(),
        halves(&[2, object::elf::EM_RISCV]),
        words(&[1, 0, 0, 52, 0]),
        halves(&[52, 32, 0, 40, SECTIONS, 1]),
        vec![0; 40],
        words(&[0, object::elf::SHT_STRTAB, 0, 0, 52, 1, 0, 0, 1, 0]),
        words(&[0, object::elf::SHT_PROGBITS, 6, 0, 0, bytes, 0, 0, 4, 0]).repeat(usize::from(SECTIONS) - 2),
    ];
    assert_says(capped(32, &["disasm", "--arch", "blackhole"], &file.concat()), 1, "its sections or names overlap");
}

#[test]
fn a_listing_of_countless_pieces_is_refused() {
    let listing: String = (0..20_000).map(|line| format!("{:x}: ffffffff\n", 8 * line)).collect();
    assert_says(capped(32, &["lint", "--arch", "gfx900"], listing.as_bytes()), 1, "more than 16384 separate pieces");
}

#[test]
fn lint_takes_the_memory_of_one_part_and_finds_the_hazard_in_each() {
    // v_readfirstlane_b32 s4, v0; v_readlane_b32 s5, v1, s4; then v_mov_b32 v2, 1.5 many times; s_endpgm.
    let words =
        [&[0x7e08_0500, 0xd289_0005, 0x0000_0901][..], &[0x7e04_02ff, 0x3fc0_0000].repeat(60_000), &[0xbf81_0000u32]];
    let program: Vec<u8> = words.concat().into_iter().flat_map(u32::to_le_bytes).collect();
    let report = capped(128, &["lint", "--json", "--arch", "gfx900"], &program.repeat(5)).exits(3).json();
    let found: Vec<_> = report["findings"].as_array().unwrap().iter().map(|it| it["pc"].as_str().unwrap()).collect();
    assert_eq!(found, Vec::from_iter((0..5).map(|copy| format!("{:#x}", 4 + copy * program.len()))));
    assert_eq!(report["instructions"], 5 * 60_003);
}

#[test]
fn a_hexagon_packet_is_never_cut_between_two_parts() {
    // Padding, and then `{ r0 = add(r0,#1); r0 = add(r0,#1) }` across the first mebibyte's end.
    let code = [vec![0; (1 << 20) - 4], [0xb000_4020u32, 0xb000_c020].map(u32::to_le_bytes).concat()].concat();
    let report = capped(128, &["lint", "--json", "--arch", "hexagonv73"], &code).exits(3).json();
    assert!(report["findings"][0]["kind"] == "illegal-packet" && report["findings"][0]["pc"] == "0xffffc", "{report}");
    assert!(report["notes"][0].as_str().unwrap().contains("checked in parts"));
}

#[test]
fn nesting_is_refused_before_it_fills_the_stack() {
    for (open, close) in [("[", "]"), ("{ a = ", "}")] {
        let text = format!("window = {}1{}", open.repeat(100_000), close.repeat(100_000));
        for command in [&["agent", "--dir", "agent", "--sysroot", "sysroot", "--config"][..], &["sim"]] {
            assert_says(capped(128, command, text.as_bytes()), 1, "input: line 1");
        }
    }
    let keys = format!("{} = 1", ["a"; 100_000].join("."));
    assert_says(capped(128, &["sim"], keys.as_bytes()), 1, "input: line 1");

    let nested = format!("{{\"host\":\"a\",\"request\":\"status\",\"pulse\":{}\n", "[".repeat(100_000));
    let error = serde_json::from_str::<stallscope_protocol::control::Request>(&nested).unwrap_err();
    assert!(error.to_string().contains("recursion limit"), "{error}");
    assert!(stallscope_protocol::uplink::Batch::parse(nested.replace("pulse", "later").as_bytes()).is_err());
}
