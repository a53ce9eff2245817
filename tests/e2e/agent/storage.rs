//! Disk and memory are bounded, and whatever is dropped is counted.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use stallscope_test_support::{repository, stallscope, wait_for};

use crate::rigs::{BusyHistory, CardRig, Fpga, STARVED, Scratch, TICK, column, run, scenario};

fn total_bytes(files: &[PathBuf]) -> u64 {
    files.iter().map(|file| file.metadata().unwrap().len()).sum()
}

fn noise(tick: u32) -> u32 {
    tick.wrapping_mul(0x9E37_79B9).rotate_left(tick % 32) ^ tick.wrapping_mul(tick)
}

#[test]
fn the_history_stays_within_its_limit_across_restarts_and_each_segment_reads_alone() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    for _ in 0..2 {
        let mut agent = scratch.stepped_agent(&format!("storage.history_size = \"64KiB\"\n{}", fpga.config));
        run(&mut agent, 80, |tick| fpga.set(&[tick, tick, 0, 0, noise(tick)]));
    }
    let segments = scratch.recordings("history");
    assert!((48 << 10..=64 << 10).contains(&total_bytes(&segments)), "{}", total_bytes(&segments));
    for segment in &segments {
        assert!(stallscope!("verify", "--json", segment).exits(0).json()["frames"].as_u64() > Some(2));
    }
    assert_eq!(column(segments.last().unwrap(), "fpga0/pc").last(), Some(&noise(7999).into()));
}

#[test]
fn every_sweep_is_on_disk_within_a_second() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    for second in 1..=5 {
        run(&mut agent, 1, |_| {});
        let stored = stallscope!("verify", "--json", scratch.dir()).exits(0).json()["sweeps"].as_u64().unwrap();
        assert!(stored > 100 * (second - 1), "{stored} sweeps after {second} s");
    }
}

#[test]
fn a_stalled_writer_costs_sweeps_and_each_is_counted() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    (0..1000).for_each(|_| agent.advance_samplers(TICK));
    run(&mut agent, 1, |_| {});
    let device = agent.status().devices.remove(0);
    drop(agent);
    let checked = stallscope!("verify", "--json", scratch.dir()).exits(0).json();
    assert!(device.sweeps == 1100 && device.lost_sweeps > 500, "{device:?}");
    assert_eq!(
        (checked["lost_sweeps"].as_u64(), checked["sweeps"].as_u64()),
        (Some(device.lost_sweeps), Some(1100 - device.lost_sweeps))
    );
}

#[test]
fn writes_that_fail_are_counted_once_the_disk_is_back() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    std::fs::remove_dir(scratch.dir().join("history")).unwrap();
    scratch.write("agent/history", "in the way");
    run(&mut agent, 3, |_| {});
    assert!(agent.status().storage_error.unwrap().contains("cannot write the history"));
    std::fs::remove_file(scratch.dir().join("history")).unwrap();
    run(&mut agent, 2, |_| {});
    assert_eq!(agent.status().storage_error, None);
    drop(agent);
    let checked = stallscope!("verify", "--json", scratch.dir()).exits(0).json();
    let [kept, lost] = ["sweeps", "lost_sweeps"].map(|key| checked[key].as_u64().unwrap());
    assert!(lost >= 200 && kept + lost == 500, "{checked}");
}

#[test]
fn an_incident_that_cannot_be_created_is_reported_and_tried_again() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&format!("stall_after = 1\n{}", fpga.config));
    std::fs::remove_dir(scratch.dir().join("incidents")).unwrap();
    scratch.write("agent/incidents", "in the way");
    run(&mut agent, 4, |_| fpga.set(&[1, 0]));
    assert!(agent.status().storage_error.unwrap().contains("cannot create an incident"));
    std::fs::remove_file(scratch.dir().join("incidents")).unwrap();
    run(&mut agent, 2, |_| {});
    assert_eq!((agent.status().storage_error, agent.status().incidents), (None, 1));
    assert_eq!(crate::rigs::explain(&scratch.dir())["state"], "stalled");
}

#[test]
fn recording_goes_on_when_the_history_is_removed() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    run(&mut agent, 1, |_| {});
    std::fs::remove_dir_all(scratch.dir().join("history")).unwrap();
    run(&mut agent, 3, |_| fpga.set(&[7, 7]));
    assert_eq!(column(&scratch.dir(), "fpga0/completed").last(), Some(&7));
}

#[test]
#[ignore = "needs Python and zstd"]
fn a_reader_written_from_the_specification_agrees() {
    let mut rig = CardRig::new(&scenario(STARVED, "blackhole", "newest"), "stall_after = 1");
    let golden = ["format-v1", "compacted-v1"].map(|name| repository(&format!("tests/golden/{name}.stall")));
    let compacted = rig.scratch.write("compacted.stall", BusyHistory::record(20).closed);
    for file in [rig.run_to_incident(), compacted].into_iter().chain(golden) {
        let theirs =
            Command::new("python3").arg(repository("tests/golden/read_stall.py")).arg(&file).output().unwrap().stdout;
        let number = |value: &Value| value.as_str().map_or(value.as_u64(), |pc| u64::from_str_radix(&pc[2..], 16).ok());
        let sweeps = |text: &str| -> Vec<_> {
            let values = |sweep: &Value| {
                sweep["values"]
                    .as_object()
                    .unwrap()
                    .iter()
                    .map(|(name, value)| (name.clone(), number(value)))
                    .collect::<Vec<_>>()
            };
            text.lines()
                .map(|line| line.parse::<Value>().unwrap())
                .map(|sweep| (sweep["monotonic_ns"].clone(), values(&sweep)))
                .collect()
        };
        let ours = sweeps(&stallscope!("export", file, "--format", "jsonl").exits(0).stdout);
        assert!(ours.len() > 20 && ours == sweeps(&String::from_utf8(theirs).unwrap()), "{}", file.display());
    }
}

#[test]
fn a_storm_of_hangs_keeps_the_first_and_the_newest() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent =
        scratch.stepped_agent(&format!("stall_after = 1\nstorage.incidents_size = \"64KiB\"\n{}", fpga.config));
    run(&mut agent, 40, |tick| fpga.set(&[1000, tick / 200, 0, 0, noise(tick)]));
    drop(agent);
    let incidents = scratch.recordings("incidents");
    let numbers: Vec<_> =
        incidents.iter().map(|path| path.file_name().unwrap().to_str().unwrap()[..6].to_owned()).collect();
    assert_eq!((numbers.first().unwrap().as_str(), numbers.last().unwrap().as_str()), ("000001", "000020"));
    assert!(total_bytes(&incidents) <= 64 << 10, "{numbers:?}");
}

#[test]
fn a_killed_agent_leaves_files_that_need_no_repair() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let stored =
        || stallscope!("verify", "--json", scratch.dir()).stdout.parse::<serde_json::Value>().ok()?["sweeps"].as_u64();
    let mut before = 0;
    for _ in 0..2 {
        let _killed_at_the_end = scratch.start_agent(&fpga.config);
        before = wait_for("more sweeps on disk", || stored().filter(|&sweeps| sweeps > before + 100));
    }
    assert!(stallscope!("verify", "--json", scratch.dir()).exits(0).json()["sweeps"].as_u64() >= Some(before));
}

#[test]
#[ignore = "needs zstd"]
fn zstd_accepts_every_kind_of_file() {
    let mut rig = CardRig::new(&scenario(STARVED, "blackhole", "newest"), "stall_after = 1\nprofile = \"full\"");
    let (incident, imported) = (rig.run_to_incident(), rig.scratch.path("waves.stall"));
    stallscope!("import", rig.scratch.write("waves.txt", crate::umr::TWO_WAVES), "-o", imported).exits(0);
    let golden = ["format-v1", "compacted-v1"].map(|name| repository(&format!("tests/golden/{name}.stall")));
    let files = [rig.scratch.recordings("history"), vec![incident, imported], golden.into()].concat();
    let zstd = |files: &[PathBuf]| Command::new("zstd").args(["-t", "-qq"]).args(files).status().unwrap().success();
    assert!(zstd(&files));
    let whole = std::fs::read(&files[0]).unwrap();
    assert!(!zstd(&[rig.scratch.write("cut.stall", &whole[..whole.len() - 3])]));
}

#[test]
fn only_a_large_history_loses_segments_for_their_number() {
    for (config, bytes, kept) in
        [("", 100 << 10, 1024), ("", 4 << 10, 1101), ("storage.history_size = '1050MiB'", 100 << 10, 1050)]
    {
        let scratch = Scratch::new();
        let fpga = Fpga::new(&scratch, "fpga0");
        for number in 1..=1100 {
            let path = scratch.write(&format!("agent/history/{number:08}.stall"), "");
            std::fs::File::create(path).unwrap().set_len(bytes).unwrap();
        }
        run(&mut scratch.stepped_agent(&format!("{config}\n{}", fpga.config)), 1, |_| {});
        let segments = scratch.recordings("history");
        assert_eq!(segments.len(), kept, "{bytes} bytes each, with {config:?}");
        assert!(segments[0].ends_with(format!("{:08}.stall", 1102 - kept)), "{:?}", segments[0]);
    }
}
