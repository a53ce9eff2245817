//! Choosing by time, device and register, and reading files that are larger than one piece.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use serde_json::Value;
use stallscope_analysis::integrity::CountingReader;
use stallscope_protocol::record::{Record, Snapshot};
use stallscope_test_support::{run_with_input, stallscope};

use crate::recordings::{Recording, SECOND, device, stalling};
use crate::rigs::{Fpga, Scratch, run};

fn two_devices() -> Vec<u8> {
    let mut recording = Recording::new(1, &[device("a0", ""), device("b0", "")]);
    for (second, index) in (0..60).step_by(10).flat_map(|second| [(second, 0), (second, 1)]) {
        recording.sweeps(index, second..second + 10, stalling);
    }
    recording.bytes
}

fn csv(path: &Path, filters: &str) -> stallscope_test_support::Output {
    let arguments = ["export", path.to_str().unwrap(), "--format", "csv"].into_iter().chain(filters.split_whitespace());
    run_with_input(&arguments.map(AsRef::as_ref).collect::<Vec<_>>(), b"")
}

fn sweep_numbers(table: &str) -> Vec<u64> {
    table.lines().skip(1).map(|row| row.split(',').nth(3).unwrap().parse().unwrap()).collect()
}

#[test]
fn filters_choose_times_devices_and_registers() {
    let scratch = Scratch::new();
    let path = scratch.write("two.stall", two_devices());
    for (filters, seconds) in [
        ("--since 2s", 57..=59),
        ("--since 45 --until 42s", 14..=17),
        ("--until 2026-01-01T00:00:02Z", 0..=2),
        ("--since 2026-01-01T01:00:08.5+01:00 --until 2025-12-31T23:30:11-00:30", 9..=11),
        ("--since 1h", 0..=59),
    ] {
        let table = csv(&path, &format!("--device b0 {filters}")).exits(0).stdout;
        assert_eq!(sweep_numbers(&table), Vec::from_iter(seconds), "{filters}");
    }
    assert_eq!(
        csv(&path, "--since 0s --register a0/in --register l?v*").exits(0).stdout,
        "time,monotonic_ns,device,sweep,a0/in,a0/level,b0/level\n\
         2026-01-01T00:00:59.000000Z,59000000000,a0,59,103,3,\n\
         2026-01-01T00:00:59.000000Z,59000000000,b0,59,,,3\n"
    );
}

#[test]
fn a_filter_that_cannot_match_is_pointed_out() {
    let scratch = Scratch::new();
    let path = scratch.write("two.stall", two_devices());
    assert!(csv(&path, "--device a").exits(1).stderr.contains("no device is called a; the recording has a0, b0"));
    let refused = stallscope!("export", path, "--device", "a", "-o", scratch.path("out.parquet")).exits(1);
    assert!(refused.stderr.starts_with("stallscope: no device") && !scratch.path("out.parquet").exists());
    assert!(
        stallscope!("export", path, "--format", "jsonl", "-o", "/dev/full").exits(1).stderr.contains("cannot write")
    );
    assert!(csv(&path, "--register nothing").exits(0).stderr.contains("the filters leave none"));
    assert!(csv(&path, "--since 1s --until 5s").exits(2).stderr.contains("--since is later than --until"));
    assert!(csv(&path, "--since yesterday").exits(2).stderr.contains("write a time like"));
    assert!(stallscope!("export", path).exits(2).stderr.contains("choose a format"));
}

/// Ten minutes of sweeps at a time, with `bytes` of noise after them.
fn extend(recording: &mut Recording, tens_of_minutes: std::ops::Range<u64>, bytes: usize) {
    let mut noise = vec![0; bytes];
    StdRng::seed_from_u64(1).fill_bytes(&mut noise);
    for start in tens_of_minutes.map(|count| count * 600) {
        recording.sweeps(0, start..start + 600, |second| [Some(second), Some(second), None]);
        let time_ns = (start + 599) * SECOND;
        recording.write(Some(0), Record::Snapshot(Snapshot { time_ns, bytes: noise.clone(), ..Snapshot::default() }));
    }
}

#[test]
fn a_time_is_found_without_reading_the_rest() {
    let (scratch, mut recording) = (Scratch::new(), Recording::new(1, &[device("a0", "")]));
    let described = std::mem::take(&mut recording.bytes);
    let mut whole = described.clone();
    for segment in 0..10 {
        extend(&mut recording, 10 * segment..10 * segment + 10, 400_000);
        // The one file has its description only at the start.
        whole.extend(&recording.bytes);
        scratch.write(
            &format!("segments/{segment}.stall"),
            [&described[..], &std::mem::take(&mut recording.bytes)].concat(),
        );
    }
    let output = scratch.path("out.csv");
    for path in [scratch.write("whole.stall", &whole), scratch.path("segments")] {
        for (filters, seconds) in [("--since 1m", 59_939..=59_999), ("--since 30002s --until 29996s", 29_997..=30_003)]
        {
            let read = csv(&path, &format!("{filters} --json -o {}", output.display())).exits(0).json();
            assert_eq!(sweep_numbers(&std::fs::read_to_string(&output).unwrap()), Vec::from_iter(seconds));
            assert!(read["bytes"].as_u64().unwrap() < whole.len() as u64 / 4 && read["damaged_frames"] == 0, "{read}");
        }
    }
}

#[test]
fn files_joined_out_of_order_lose_nothing_to_seeking() {
    let [later, earlier] = [(1, 100..120), (2, 0..20)].map(|(stream, times)| {
        let mut recording = Recording::new(stream, &[device("a0", "")]);
        extend(&mut recording, times, 500_000);
        recording.bytes
    });
    let scratch = Scratch::new();
    let path = scratch.write("joined.stall", [later, earlier].concat());
    for (time, second) in [("19:59:59", 71_999), ("00:00:00", 0)] {
        let table = csv(&path, &format!("--since 2026-01-01T{time}Z --until 2026-01-01T{time}Z")).exits(0).stdout;
        assert_eq!(sweep_numbers(&table), [second]);
    }
}

#[test]
fn reading_in_pieces_finds_what_reading_whole_does() {
    let mut recording = Recording::new(1, &[device("a0", "")]);
    extend(&mut recording, 0..12, 300_000);
    extend(&mut recording, 12..14, 2_500_000);
    recording.describe();
    let (scratch, sound) = (Scratch::new(), recording.bytes);
    let flipped = |at: &[usize]| {
        let mut bytes = sound.clone();
        at.iter().for_each(|&at| bytes[at] ^= 1);
        bytes
    };
    let cases = [
        (sound.clone(), 0),
        (flipped(&[(1 << 20) - 1, 5 << 20]), 2),
        (sound[..sound.len() - 1_000_000].to_vec(), 1),
        // The only description that is left comes last.
        (sound[1000..].to_vec(), 1),
        ([&sound[..700_000], &vec![0; 3 << 20], &sound[700_000..]].concat(), 1),
    ];
    for (bytes, damaged) in cases {
        let (path, mut whole) = (scratch.write("case.stall", &bytes), CountingReader::default());
        whole.read(path.to_str().unwrap(), &bytes).for_each(drop);
        let in_pieces: Value = stallscope!("verify", "--json", path).json();
        assert_eq!(in_pieces, serde_json::to_value(&whole.integrity).unwrap());
        assert_eq!(in_pieces["damaged_frames"], damaged);
    }
}

#[test]
fn a_step_of_the_clock_hides_no_sweep() {
    let (day, noon) = (Duration::from_secs(86_400), SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_268_800));
    for (stepped, restarts) in [(noon - day, false), (noon + day, false), (noon - day, true)] {
        let scratch = Scratch::new();
        let fpga = Fpga::new(&scratch, "fpga0");
        let mut agent = scratch.stepped_agent(&fpga.config);
        agent.set_wall_clock(noon);
        run(&mut agent, 20, |tick| fpga.set(&[0, 0, 0, 0, tick]));
        if restarts {
            drop(agent);
            agent = scratch.stepped_agent(&fpga.config);
        }
        agent.set_wall_clock(stepped);
        run(&mut agent, 10, |tick| fpga.set(&[0, 0, 0, 0, 2000 + tick]));
        drop(agent);
        let ticks = |filters: &str| -> Vec<u64> {
            let table = csv(&scratch.dir(), &format!("--register pc {filters}")).exits(0).stdout;
            table.lines().skip(1).map(|row| row.rsplit(',').next().unwrap().parse().unwrap()).collect()
        };
        assert_eq!(ticks("--since 5s"), Vec::from_iter(2499..3000), "{stepped:?}");
        assert_eq!(ticks("--since 1m"), Vec::from_iter(0..3000), "{stepped:?}");
        let screen = stallscope!("top", scratch.dir(), "--json").exits(0).stdout;
        assert!(screen.contains("2999") || screen.contains("0xbb7"), "{screen}");
        let screen = stallscope!("top", scratch.dir(), "--json", "--at", "2026-01-01T12:00:10.005Z").exits(0).stdout;
        assert!(screen.contains("0x3e7"), "{screen}");
    }
}

#[test]
fn a_time_is_found_where_the_clock_jumped_briefly() {
    let mut recording = Recording::new(1, &[device("a0", "")]);
    extend(&mut recording, 0..3, 400_000);
    recording.epoch_ns -= 86_400 * SECOND;
    extend(&mut recording, 3..4, 400_000);
    recording.epoch_ns += 86_400 * SECOND;
    extend(&mut recording, 4..8, 400_000);
    let scratch = Scratch::new();
    let path = scratch.write("jumped.stall", recording.bytes);
    let table = csv(&path, "--since 2025-12-31T00:00:00Z --until 2025-12-31T12:00:00Z").exits(0).stdout;
    assert_eq!(sweep_numbers(&table), Vec::from_iter(1800..2400));
}
