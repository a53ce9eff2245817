//! Names that hold markup, quotes, a formula or escape codes stay text in every output.

use std::path::PathBuf;
use std::process::Command;

use quick_xml::events::Event;
use stallscope_model::graph::{Edge, Graph, Node};
use stallscope_protocol::description::HOST;
use stallscope_protocol::phase::Phase;
use stallscope_protocol::record::{Mark, Record, Text};
use stallscope_report::graph::{write_dot, write_svg};
use stallscope_test_support::stallscope;

use crate::recordings::{Recording, SECOND, device, export, stalling};
use crate::rigs::Scratch;

const NAME: &str = "=<script>f(\"a\",'b')</script>&lt;\\N\x1b]0;t\x07\u{9b}2J\u{202e}\n";
/// The same, as a reader should see it.
pub const SHOWN: &str = r#"=<script>f("a",'b')</script>&lt;\N\u{1b}]0;t\u{7}\u{9b}2J\u{202e}\n"#;

/// A stalled device in which every name is hostile.
pub fn hostile(scratch: &Scratch) -> PathBuf {
    let mut description = device(NAME, NAME);
    description.arch = NAME.to_owned();
    description.properties.extend([HOST, NAME].map(|key| (key.to_owned(), NAME.to_owned())));
    let mut recording = Recording::new(1, &[description]);
    recording.mark(Some(0), Mark::new(0, NAME, NAME));
    recording.write(Some(0), Record::Text(Text { time_ns: 0, source: NAME.to_owned(), text: NAME.to_owned() }));
    recording.mark(None, Phase { label: NAME.to_owned(), ..Phase::default() }.to_mark(SECOND));
    recording.sweeps(0, 0..40, stalling);
    scratch.write("<script>\x1b[31m.stall", recording.bytes)
}

#[track_caller]
pub fn assert_no_control(text: &str) {
    assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
}

fn hostile_graph() -> Graph {
    let node = |id: &str| Node {
        id: format!("{id}{NAME}"),
        unit: format!("{id}{NAME}"),
        text: NAME.into(),
        ..Node::default()
    };
    let edge = Edge { from: node("a").id, to: node("b").id, resource: NAME.into(), unmet: true };
    Graph { nodes: vec![node("a"), node("b")], edges: vec![edge], notes: vec![NAME.into()] }
}

/// The content of each `text` element. The picture must be well formed, and have no script.
fn texts(svg: &str) -> Vec<String> {
    let (mut reader, mut texts) = (quick_xml::Reader::from_str(svg), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) if tag.name().as_ref() == b"text" => {
                texts.push(quick_xml::escape::unescape(&reader.read_text(tag.name()).unwrap()).unwrap().into_owned());
            }
            Event::Start(tag) | Event::Empty(tag) => assert_ne!(tag.name().as_ref(), b"script"),
            Event::Eof => return texts,
            _ => {}
        }
    }
}

#[test]
fn in_csv_and_in_the_source_of_a_page() {
    let scratch = Scratch::new();
    let [table, page] =
        ["csv", "html"].map(|format| stallscope!("export", hostile(&scratch), "--format", format).exits(0).stdout);
    assert_no_control(&[table.as_str(), &page].concat());
    assert!(!page.contains("<script"));
    let mut reader = csv::Reader::from_reader(table.as_bytes());
    assert_eq!(reader.headers().unwrap()[4], format!("'{SHOWN}/{SHOWN}in"));
    assert!(reader.records().all(|row| row.unwrap()[2] == format!("'{SHOWN}")));
}

#[test]
fn in_svg() {
    let mut svg = Vec::new();
    write_svg(&hostile_graph(), &mut svg).unwrap();
    let texts = texts(std::str::from_utf8(&svg).unwrap());
    assert!(texts.contains(&SHOWN.to_owned()) && texts.contains(&format!("b{SHOWN}")), "{texts:?}");
}

#[test]
#[ignore = "needs Graphviz"]
fn in_dot() {
    let (scratch, mut dot) = (Scratch::new(), Vec::new());
    write_dot(&hostile_graph(), &mut dot).unwrap();
    let output = Command::new("dot").arg("-Tsvg").arg(scratch.write("graph.dot", dot)).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let svg = String::from_utf8(output.stdout).unwrap();
    assert_eq!((svg.matches("class=\"node\"").count(), svg.matches("class=\"edge\"").count()), (2, 1));
    let texts = texts(&svg);
    assert!(
        texts.iter().filter(|text| *text == SHOWN).count() == 2 && texts.contains(&format!("b{SHOWN}")),
        "{texts:?}"
    );
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser() {
    let text = crate::html::load(&hostile(&Scratch::new())).text();
    for wanted in [
        format!("stalled {SHOWN} {SHOWN} on {SHOWN}"),
        format!("{SHOWN}/{SHOWN}queue holds 3"),
        format!("Phase: {SHOWN}"),
    ] {
        assert!(text.contains(&wanted), "{wanted}: {text}");
    }
}

#[test]
#[ignore = "needs the Python packages perfetto and duckdb"]
fn in_perfetto_and_parquet() {
    let scratch = Scratch::new();
    let files = ["out.pftrace", "out.parquet"].map(|name| export(&hostile(&scratch), scratch.path(name)));
    let ([trace, table], register) = (crate::tables::read_back(files), format!("{SHOWN}/{SHOWN}in"));
    assert_eq!([&table["rows"][0][2], &table["rows"][0][4]], [SHOWN, &register]);
    assert_eq!(trace["counters"][&register][0][1], 3);
    assert!(
        trace["events"].as_array().unwrap().iter().any(|event| event["track"] == "phases" && event["name"] == SHOWN)
    );
}
