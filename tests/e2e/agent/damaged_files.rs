//! What the host tool makes of files that are cut, damaged, newer, hostile or something else altogether.

use std::path::PathBuf;

use serde_json::{Value, json};
use stallscope_protocol::frame;
use stallscope_test_support::{repository, run_with_input, stallscope};

use crate::rigs::{Fpga, Scratch, column, explain, run};

fn golden() -> PathBuf {
    repository("tests/golden/format-v1.stall")
}

fn frame_offsets(bytes: &[u8]) -> Vec<usize> {
    frame::frames(bytes).map(|frame| frame.unwrap().offset).collect()
}

#[test]
fn the_golden_file_verifies_and_exports() {
    let checked = stallscope!("verify", "--json", golden()).exits(0).json();
    let counts = ["sweeps", "values", "failed_reads", "lost_sweeps", "damaged_frames", "bytes"]
        .map(|key| checked[key].as_u64().unwrap());
    assert_eq!(counts, [48, 24 * 5 + 24 * 10 - 1, 1, 2, 0, golden().metadata().unwrap().len()]);
    assert_eq!(
        column(&golden(), "fpga0/a/submitted"),
        (0..48).map(|sweep| (65_500 + 7 * sweep) % 65_536).collect::<Vec<_>>()
    );
    assert_eq!(column(&golden(), "fpga0/b/version"), [3; 24]);

    let lines = stallscope!("export", golden(), "--format", "jsonl").exits(0).stdout;
    let lines: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((lines.len(), &lines[0]["time"]), (48, &json!("2026-12-25T11:59:52.000000Z")));
    assert_eq!(
        (&lines[1]["values"]["fpga0/a/pc"], &lines[1]["values"]["fpga0/b/version"]),
        (&json!("0x6164"), &json!(3))
    );
    assert_eq!(
        (lines[4]["values"].get("fpga0/a/pc"), lines[4]["values"].get("fpga0/b/pc")),
        (Some(&json!(null)), None)
    );
}

#[test]
fn a_damaged_frame_is_named_and_the_rest_is_given() {
    let (scratch, mut bytes) = (Scratch::new(), std::fs::read(golden()).unwrap());
    let offset = frame_offsets(&bytes)[3];
    bytes[offset + 120] ^= 1;
    let path = scratch.write("damaged.stall", bytes);
    let checked = stallscope!("verify", "--json", path).exits(3).json();
    assert_eq!(
        (&checked["sweeps"], &checked["damaged_frames"], &checked["problems"][0]["offset"]),
        (&json!(32), &json!(1), &json!(offset))
    );
    let export = stallscope!("export", path, "--format", "csv").exits(0);
    assert_eq!(export.stdout.lines().count(), 33);
    for text in [export.stderr, explain(&path)["notes"].to_string()] {
        let missing = "from 2026-12-25T11:59:53.600000Z to 2026-12-25T11:59:55.100005Z are missing";
        assert!(
            text.contains("damaged.stall") && text.contains(&format!("offset {offset}")) && text.contains(missing),
            "{text}"
        );
    }
}

#[test]
fn an_incident_cut_anywhere_gives_what_it_holds_or_a_reason() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&format!("stall_after = 2\n{}", fpga.config));
    run(&mut agent, 3, |_| fpga.set(&[1, 0]));
    let bytes = std::fs::read(agent.last_incident().unwrap()).unwrap();
    let offsets = frame_offsets(&bytes);
    for cut in offsets.iter().flat_map(|&offset| [offset + 3, offset + 100]) {
        let output = stallscope!("explain", scratch.write("cut.stall", &bytes[..cut]));
        let said = [output.stdout, output.stderr].concat().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(output.code == Some(i32::from(cut < offsets[4])) && said.contains("cut.stall"), "cut at {cut}: {said}");
        assert!(said.contains("cut off"), "cut at {cut}: {said}");
    }
    for &boundary in &offsets[4..] {
        let verdict = explain(&scratch.write("cut.stall", &bytes[..boundary]));
        assert!(verdict["notes"].to_string().contains("the incident has no end"), "cut at {boundary}: {verdict}");
    }
    let verdict = explain(&scratch.write("cut.stall", &bytes[..offsets[offsets.len() - 3]]));
    assert_eq!(verdict["findings"][0]["kind"], "queue-stall");
}

#[test]
fn files_that_give_nothing_say_why() {
    let scratch = Scratch::new();
    let mut newer = std::fs::read(golden()).unwrap()[..96].to_vec();
    newer[16] = 2;
    let checksum = crc32fast::hash(&newer[..92]);
    newer[92..].copy_from_slice(&checksum.to_le_bytes());
    for (path, cause) in [
        (scratch.write("newer.stall", newer), "format version 2, which is newer"),
        (scratch.write("empty.stall", ""), "it is empty"),
        (scratch.write("notes.stall", "hello\n"), "Stallscope recording"),
        (scratch.path("absent.stall"), "No such file"),
        (scratch.path("sysroot"), "no .stall file"),
    ] {
        let output = scratch.write("out.csv", "kept");
        for run in [
            stallscope!("verify", path),
            stallscope!("explain", path),
            stallscope!("export", path, "--format", "csv", "-o", output),
        ] {
            let error = run.exits(1).stderr;
            assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
        }
        assert_eq!(std::fs::read(output).unwrap(), b"kept");
    }
    assert!(stallscope!("explain", "--dir", scratch.dir()).exits(1).stderr.contains("there is no incident"));
}

#[test]
fn an_input_is_never_overwritten_and_a_pipe_works() {
    let (scratch, bytes) = (Scratch::new(), std::fs::read(golden()).unwrap());
    let path = scratch.write("only.stall", &bytes);
    stallscope!("export", path, "--format", "csv", "-o", path).exits(2);
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
    let piped = run_with_input(&["export", "-", "--format", "csv"].map(AsRef::as_ref), &bytes).exits(0);
    assert_eq!(piped.stdout.lines().count(), 49);
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_a_terminal() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let config = fpga.config.replace("name = \"fpga0\"", r#"name = "=SUM(1,\"2\")\u001b[31m""#);
    let mut agent = scratch.stepped_agent(&format!("stall_after = 1\n{config}"));
    run(&mut agent, 2, |_| fpga.set(&[1, 0]));
    let table = stallscope!("export", scratch.dir(), "--format", "csv").exits(0).stdout;
    let rows: Vec<_> = csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(table.as_bytes())
        .into_records()
        .map(Result::unwrap)
        .collect();
    assert_eq!((&rows[0][4], &rows[1][2]), (r#"'=SUM(1,"2")\u{1b}[31m/submitted"#, r#"'=SUM(1,"2")\u{1b}[31m"#));
    let text = stallscope!("explain", "-v", scratch.dir()).exits(0).stdout;
    assert!(text.contains("=SUM") && !text.contains('\x1b'), "{text}");
}
