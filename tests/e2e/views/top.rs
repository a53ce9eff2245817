//! The frames of `top`, as text, as JSON and at every size.

use std::path::Path;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use serde_json::{Value, json};
use stallscope_analysis::history::History;
use stallscope_report::top::{Focus, Move, SPAN_NS, Scene, Subject};
use stallscope_test_support::stallscope;

use crate::names::{SHOWN, assert_no_control, hostile};
use crate::recordings::{Recording, device, stalling, starved_reader};
use crate::rigs::{CardRig, Fpga, STARVED, Scratch, run, scenario};

/// Without the path that ends its first line.
fn frame(path: &Path, at: &str) -> String {
    let text = stallscope!("top", path, "--at", at).exits(0).stdout;
    let (title, rest) = text.split_once('\n').unwrap();
    format!("{}\n{rest}", title.rsplit_once("  ").unwrap().0)
}

fn cell<'a>(frame: &'a Value, name: &str) -> &'a Value {
    let mut cells =
        frame["devices"][0]["grids"].as_array().unwrap().iter().flat_map(|grid| grid["cells"].as_array().unwrap());
    cells.find(|cell| cell["name"] == name).unwrap_or_else(|| panic!("there is no cell {name}"))
}

fn chart<'a>(charts: &'a Value, name: &str) -> &'a Value {
    charts.as_array().unwrap().iter().find(|chart| chart["name"] == name).unwrap_or_else(|| panic!("{name}: {charts}"))
}

#[test]
fn frames_are_as_they_were() {
    insta::assert_snapshot!("hung-card", frame(&starved_reader(), "0s"));
    let (scratch, mut recording) = (Scratch::new(), Recording::new(1, &[device("dma10", ""), device("dma2", "")]));
    recording.sweeps(0, 0..40, stalling);
    recording.sweeps(1, 0..40, |second| [second * 7 + second % 5, second * 7, 1].map(Some));
    insta::assert_snapshot!("windows", frame(&scratch.write("two.stall", recording.bytes), "0s"));
}

#[test]
fn an_earlier_time_shows_the_device_as_it_then_stood() {
    let (scratch, mut recording) = (Scratch::new(), Recording::new(1, &[device("a0", "")]));
    recording.sweeps(0, 0..40, stalling);
    let path = scratch.write("a0.stall", recording.bytes);
    for (second, state, of_cell, rate) in
        [(15, "running", "running", 5.0), (25, "running", "busy", 0.0), (35, "stalled", "cause", 0.0)]
    {
        let frame = stallscope!("top", path, "--json", "--at", format!("2026-01-01T00:00:{second}Z")).exits(0).json();
        let (device, queue) = (&frame["devices"][0], cell(&frame, "queue"));
        assert_eq!([&device["state"], &queue["state"]], [state, of_cell]);
        assert_eq!(
            [&chart(&device["registers"], "out")["now"], &chart(&queue["charts"], "queued")["now"]],
            [rate, 3.0]
        );
    }
}

#[test]
fn an_incident_is_scrubbed_back_through_its_lead_up() {
    let mut rig = CardRig::new(&scenario(STARVED, "blackhole", "newest"), "stall_after = '8s'");
    let incident = rig.run_to_incident();
    let state = |at| stallscope!("top", incident, "--at", at, "--json").exits(0).json()["devices"][0]["state"].clone();
    assert_eq!([state("0s"), state("5s")], ["stalled", "running"]);
}

#[test]
fn noc_rates_are_those_of_the_counters() {
    let mut rig =
        CardRig::new(&scenario("long-launch", "blackhole", "newest"), "profile = \"full\"\ntenstorrent.rate_hz = 5");
    rig.run(3);
    let frame = stallscope!("top", "--json", "--dir", rig.scratch.dir()).exits(0).json();
    let last_step = |noc: u8| {
        let counts = crate::rigs::column(&rig.scratch.dir(), &format!("tt0/1,2/noc{noc}.cmd_accepted"));
        counts[counts.len() - 1] - counts[counts.len() - 2]
    };
    let (rate, tile) = (5 * (last_step(0) + last_step(1)), cell(&frame, "1,2"));
    assert!(rate > 0 && tile["state"] == "running");
    assert!(
        (chart(&tile["charts"], "NOC requests")["now"].as_f64().unwrap() - rate as f64).abs() < 1.0,
        "{rate}: {tile}"
    );
    assert_eq!(chart(&tile["charts"], "cb0")["capacity"], 2);
}

#[test]
fn a_hang_older_than_the_charts_keeps_its_verdict() {
    let mut rig = CardRig::new(&scenario(&STARVED.replace("= 7", "= 12"), "blackhole", "newest"), "");
    rig.run_to_incident();
    for _ in 0..150 * 5 {
        rig.agent.advance(std::time::Duration::from_millis(200));
    }
    let frame = stallscope!("top", "--json", "--dir", rig.scratch.dir()).exits(0).json();
    assert_eq!(
        (&frame["findings"][0]["suspect"], &cell(&frame, "1,2")["state"]),
        (&json!("tt0/1,2/ncrisc"), &json!("cause"))
    );
    assert!(frame["devices"][0]["still_seconds"].as_f64().unwrap() > 150.0 && frame["agent"].is_null());
}

#[test]
fn what_cannot_be_watched_says_why() {
    let scratch = Scratch::new();
    assert!(stallscope!("top", "--dir", scratch.dir()).exits(1).stderr.contains("no agent has recorded in"));
    assert!(stallscope!("top", scratch.write("notes.txt", "hello")).exits(1).stderr.contains("notes.txt"));
    run(&mut scratch.stepped_agent(""), 1, |_| {});
    assert!(stallscope!("top", "--dir", scratch.dir()).exits(0).stdout.contains("no device has been recorded"));
    let fpga = Fpga::new(&scratch, "fpga0");
    run(&mut scratch.stepped_agent(&fpga.config), 2, |_| {});
    let text = stallscope!("top", "--dir", scratch.dir()).exits(0).stdout;
    assert!(text.starts_with("no agent answers") && text.contains("fpga0"), "{text}");
}

#[test]
fn names_stay_text() {
    let text = stallscope!("top", hostile(&Scratch::new())).exits(0).stdout;
    assert_no_control(&text);
    assert!(text.contains(&format!("phase {}", &SHOWN[..40])), "{text}");
}

#[test]
fn every_size_and_every_key_draws_the_state() {
    let scratch = Scratch::new();
    for path in [starved_reader(), hostile(&scratch)] {
        let mut history = History::rolling(SPAN_NS);
        history.add("", &std::fs::read(path).unwrap());
        let view = history.view();
        let scene = Scene { name: "", subject: &Subject::Live(None), view: &view, gaps: &[] };
        let mut keys =
            [Move::Down, Move::Right, Move::Zoom, Move::Down, Move::Left, Move::Zoom, Move::Up, Move::NextDevice]
                .into_iter()
                .cycle();
        let mut focus = Focus::default();
        for (width, height) in [0, 1, 23, 24, 39, 57, 80, 300]
            .into_iter()
            .flat_map(|width| [0, 1, 5, 6, 7, 9, 24, 90, 12].map(|height| (width, height)))
        {
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            scene.draw(&focus, &mut buffer);
            let text: String = buffer.content.iter().map(|cell| cell.symbol()).collect();
            assert_no_control(&text);
            assert!(
                width < 23 || height == 0 || focus.is_zoomed() || text.contains("stalled"),
                "{width}x{height}: {text}"
            );
            focus.apply(keys.next().unwrap(), &view);
        }
    }
}
