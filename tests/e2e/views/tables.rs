//! Perfetto and Parquet give back the values of the CSV export.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use serde_json::{Value, json};
use stallscope_protocol::codec::Packer;
use stallscope_protocol::phase::Phase;
use stallscope_protocol::record::Record;
use stallscope_protocol::sweep::{Reading, Readings, Sweep};
use stallscope_test_support::{binary, repository, stallscope};

use crate::recordings::{EPOCH_NS, Recording, SECOND, device, every_record, export, stalling};
use crate::rigs::{CardRig, Scratch, scenario};

/// What the vendors' own readers make of each file.
pub fn read_back<const N: usize>(files: [PathBuf; N]) -> [Value; N] {
    let output = Command::new("python3").arg(repository("tests/e2e/views/read_back.py")).args(files).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap().try_into().unwrap()
}

/// By register: each value with its wall time in microseconds.
type Values = BTreeMap<String, Vec<(u64, u64)>>;

fn of_csv(path: &Path) -> Values {
    let (mut reader, mut values) = (csv::Reader::from_path(path).unwrap(), Values::new());
    let header = reader.headers().unwrap().clone();
    for row in reader.records().map(Result::unwrap) {
        let micros =
            humantime::parse_rfc3339(&row[0]).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_micros();
        for (name, cell) in header.iter().zip(&row).skip(4).filter(|(_, cell)| !cell.is_empty()) {
            values.entry(name.to_owned()).or_default().push((micros as u64, cell.parse().unwrap()));
        }
    }
    values
}

/// Gives the trace and the table.
fn compare(recording: &Path, filters: &[&str]) -> [Value; 2] {
    let scratch = Scratch::new();
    let [csv, trace, table] = ["out.csv", "out.pftrace", "out.parquet"].map(|name| {
        let mut export = Command::new(binary("stallscope"));
        assert!(
            export
                .arg("export")
                .arg(recording)
                .args(filters)
                .arg("-o")
                .arg(scratch.path(name))
                .output()
                .unwrap()
                .status
                .success()
        );
        scratch.path(name)
    });
    let (expected, [trace, table]) = (of_csv(&csv), read_back([trace, table]));
    assert!(!expected.is_empty());

    let mut rows = Values::new();
    for row in table["rows"].as_array().unwrap().iter().filter(|row| !row[5].is_null()) {
        let value = (row[0].as_u64().unwrap(), row[5].as_u64().unwrap());
        rows.entry(row[4].as_str().unwrap().to_owned()).or_default().push(value);
    }
    assert!(rows == expected, "DuckDB's values differ for {}", recording.display());

    let counters = trace["counters"].as_object().unwrap();
    assert!(counters.keys().filter(|name| !name.ends_with(" length")).eq(expected.keys()));
    for (name, values) in &expected {
        let changes: Vec<(u64, f64)> = serde_json::from_value(counters[name].clone()).unwrap();
        for &(micros, value) in values {
            let held = changes[..changes.partition_point(|(at_ns, _)| at_ns / 1000 <= micros)].last();
            assert_eq!(held.map(|&(_, held)| held), Some(value as f64), "{name} at {micros}");
        }
    }
    [trace, table]
}

fn events<'a>(trace: &'a Value, track: &str) -> Vec<&'a Value> {
    trace["events"].as_array().unwrap().iter().filter(|event| event["track"] == track).collect()
}

#[test]
#[ignore = "needs the Python packages perfetto and duckdb"]
fn a_hung_card_reads_back_with_its_launches_and_its_incident() {
    let mut rig = CardRig::new(&scenario("starved-reader", "blackhole", "newest"), "stall_after = 1");
    let incident = rig.run_to_incident();
    let [trace, table] = compare(&incident, &[]);
    let launches = events(&trace, "tt0/3,3 launches");
    let (last, standstill) = (launches.last().unwrap(), events(&trace, "standstills")[0]);
    let run_id = trace["counters"]["tt0/3,3/run_id"].as_array().unwrap().last().unwrap()[1].clone();
    assert!(launches.len() > 1 && last["name"] == format!("launch {run_id}"), "{launches:?}");
    assert!(
        last["at"].as_u64() <= standstill["at"].as_u64() && last["end"] == standstill["end"],
        "{last} {standstill}"
    );
    assert_eq!(events(&trace, "incidents")[0]["name"], "incident: tt0");
    assert_eq!(events(&trace, "findings")[0]["facts"]["suspect"], "tt0/3,3/ncrisc");
    assert!(events(&trace, "marks").iter().any(|mark| mark["name"] == "capture-end"));
    assert_eq!(trace["counters"]["tt0/3,3/cb0 length"][0][1], 0);
    assert_eq!(
        (&table["types"]["time"], &table["types"]["value"]),
        (&json!("TIMESTAMP WITH TIME ZONE"), &json!("UBIGINT"))
    );

    let [trace, _] = compare(&incident, &["--since", "500ms", "--device", "tt0", "--register", "cb0.*"]);
    assert!(trace["counters"].as_object().unwrap().keys().all(|name| name.contains("/cb0")));
    assert_eq!(events(&trace, "tt0/3,3 launches").len(), 1);
}

#[test]
#[ignore = "needs the Python packages perfetto and duckdb"]
fn failed_reads_wide_values_and_phases_read_back() {
    let [trace, table] = compare(&every_record(), &[]);
    assert_eq!(table["rows"].as_array().unwrap().iter().filter(|row| row[5].is_null()).count(), 1);
    assert!(events(&trace, "marks").iter().any(|mark| mark["name"] == "reads failed"));

    let (scratch, mut recording) = (Scratch::new(), Recording::new(1, &[device("a0", ""), device("b0", "")]));
    for (label, second) in [("load", 1), ("train", 4), ("train", 4), ("", 9)] {
        recording.mark(None, Phase { label: label.to_owned(), ..Phase::default() }.to_mark(second * SECOND));
    }
    recording.sweeps(0, 0..30, stalling);
    recording.sweeps(1, 0..30, |second| [Some(u64::MAX - second), Some(1 << 63), (second % 2 == 0).then_some(0)]);
    let [trace, _] = compare(&scratch.write("wide.stall", recording.bytes), &[]);
    let seconds = |time: &Value| (time.as_u64().unwrap() - EPOCH_NS) / SECOND;
    let slices = |track: &str| {
        let all = events(&trace, track).into_iter();
        Vec::from_iter(
            all.map(|slice| (slice["name"].as_str().unwrap(), seconds(&slice["at"]), seconds(&slice["end"]))),
        )
    };
    assert_eq!(slices("phases"), [("load", 1, 4), ("train", 4, 9)]);
    assert_eq!(slices("a0/queue work"), [("pending", 0, 29)]);
}

#[test]
#[ignore = "needs the Python package duckdb"]
fn parquet_goes_on_past_one_row_group() {
    const COLUMNS: u64 = 3000;
    let mut wide = device("a0", "");
    wide.blocks[0].instances = (0..COLUMNS / 3).map(|instance| instance.to_string()).collect();
    let (scratch, mut recording) = (Scratch::new(), Recording::new(1, std::slice::from_ref(&wide)));
    let (mut packer, mut random) = (Packer::default(), StdRng::seed_from_u64(1));
    let mut sum = 0;
    for number in 0..300 {
        let readings: Readings =
            (0..COLUMNS as u32).map(|column| Reading { column, value: Some(random.next_u64()) }).collect();
        sum += readings.iter().filter_map(|reading| reading.value).map(u128::from).sum::<u128>();
        packer.push(&Sweep { number, start_ns: number * SECOND, readings, ..Sweep::default() }).unwrap();
    }
    recording.write(Some(0), Record::Sweeps(packer.finish(&wide)));
    let table = export(&scratch.write("noise.stall", recording.bytes), scratch.path("noise.parquet"));
    let query = "select count(*), sum(value), count(distinct register), (select max(row_group_id) from parquet_metadata($1)) \
                 from read_parquet($1)";
    let script = "import duckdb, sys; print(*duckdb.execute(sys.argv[1], sys.argv[2:]).fetchone())";
    let output = Command::new("python3").args(["-c", script, query]).arg(table).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("900000 {sum} {COLUMNS} 1\n"), "{output:?}");
}

#[test]
fn text_exports_are_as_they_were() {
    insta::assert_snapshot!(
        "csv",
        stallscope!("export", every_record(), "--format", "csv", "--until", "4s").exits(0).stdout
    );
    insta::assert_snapshot!(
        "jsonl",
        stallscope!("export", every_record(), "--format", "jsonl", "--since", "300ms").exits(0).stdout
    );
}
