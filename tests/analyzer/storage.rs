//! The analyzer's directory: what an acknowledgement means, retention, and what it recovers from.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;
use stallscope_test_support::{Process, repository, stallscope, wait_for};

use crate::rig::{Analyzer, Planted, recordings_in};
use crate::rigs::Scratch;

#[test]
#[ignore = "needs strace"]
fn frames_and_their_directory_are_synced_before_the_acknowledgement() {
    let analyzer = Analyzer::start("");
    let (trace, mut strace) = (analyzer.scratch.path("trace"), Command::new("strace"));
    strace.args(["-f", "-y", "-e", "trace=pwrite64,fsync,fdatasync,writev,write,sendto", "-o"]).arg(&trace);
    let mut strace = Process::spawn(strace.arg("-p").arg(analyzer.process.0.id().to_string()).stderr(Stdio::null()));
    let traced = || std::fs::read_to_string(&trace).unwrap_or_default();
    let is_traced = |task: std::fs::DirEntry| {
        !std::fs::read_to_string(task.path().join("status")).unwrap_or_default().contains("TracerPid:\t0\n")
    };
    wait_for("strace", || {
        std::fs::read_dir(format!("/proc/{}/task", analyzer.process.0.id()))
            .unwrap()
            .flatten()
            .all(is_traced)
            .then_some(())
    });
    let file = Planted::default().file();
    analyzer.send_part("node1", "history", &file, &file).json();
    wait_for("the answer in the trace", || traced().contains("200 OK").then_some(()));
    strace.terminate();

    let trace = traced();
    let at = |call: &str, target: &str| {
        let found = trace.lines().position(|line| line.contains(call) && line.contains(target));
        found.unwrap_or_else(|| panic!("no {call} of {target} in {trace}"))
    };
    assert!([at("pwrite64", ".stall>"), at("fdatasync", ".stall>"), at("", "200 OK")].is_sorted(), "{trace}");
    assert!(
        ["/hosts>", "/node1>", "/history>"].iter().all(|directory| at("fsync", directory) < at("", "200 OK")),
        "{trace}"
    );
}

#[test]
fn a_repeat_is_stored_once_a_torn_end_is_replaced_and_another_stores_frames_are_left_out() {
    let mut analyzer = Analyzer::start("");
    let frames = Planted::default().frames();
    let send = |analyzer: &Analyzer, part: &[Vec<u8>]| {
        analyzer.send_part("node1", "history", &frames[0], &part.concat()).json()
    };
    send(&analyzer, &frames[..3]);
    send(&analyzer, &frames[1..4]);
    analyzer.kill();
    let copy = recordings_in(&analyzer.dir().join("hosts/node1/history")).remove(0);
    std::fs::File::options().append(true).open(&copy).unwrap().write_all(&frames[4][..100]).unwrap();
    analyzer.start_again();
    send(&analyzer, &frames[2..]);
    assert!(std::fs::read(&copy).unwrap() == frames.concat());

    let file = json!({"kind": "history", "number": 2, "stream": "1", "opened_ns": 0});
    analyzer.ingest(&json!({"host": "node1", "file": file, "store": "elsewhere"}), &frames[5]).json();
    assert_eq!(recordings_in(copy.parent().unwrap()).len(), 1);
}

#[test]
fn a_storm_stays_within_the_budgets_and_spares_the_first_of_each_kind_and_a_quiet_hosts_history() {
    const BUDGET: u64 = 64 << 10;
    let analyzer = Analyzer::start("[retention]\nhistory_size = '64KiB'\nincidents_size = '64KiB'");
    let rare = Planted { queue: "rare", ..Planted::default() }.file();
    analyzer.send_incident("quiet", &rare);
    analyzer.send_part("quiet", "history", &rare, &rare).json();
    analyzer.wait_for_incidents(1);
    for _ in 0..2 * BUDGET as usize / rare.len() {
        let file = Planted::default().file();
        analyzer.send_incident("stormy", &file);
        analyzer.send_part("stormy", "history", &file, &file).json();
    }
    let files =
        |kind: &str| ["quiet", "stormy"].map(|host| recordings_in(&analyzer.dir().join("hosts").join(host).join(kind)));
    for kind in ["history", "incidents"] {
        let bytes = || {
            files(kind).concat().iter().filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum::<u64>()
        };
        wait_for("retention", || (bytes() <= BUDGET + BUDGET / 16).then_some(()));
        assert!(bytes() > BUDGET / 2 && files(kind)[0].len() == 1, "{kind}: {} bytes", bytes());
    }
    analyzer.wait_for_list("/api/incidents", |listed| listed.len() == files("incidents").concat().len());
}

#[test]
fn a_damaged_index_is_made_again_and_a_second_analyzer_is_refused() {
    let mut analyzer = Analyzer::start("");
    analyzer.send_incident("node1", &Planted::default().file());
    let before = analyzer.wait_for_incidents(1).remove(0);
    let config = analyzer.scratch.path("analyzer.toml");
    let second = stallscope!("serve", "--listen", "127.0.0.1:0", "--dir", analyzer.dir(), "--config", config).exits(1);
    assert!(second.stderr.contains("another analyzer"), "{second:?}");
    assert!(analyzer.process.terminate().success());
    std::fs::write(analyzer.dir().join("index.sqlite"), [0x55; 8192]).unwrap();
    analyzer.start_again();
    let after = analyzer.wait_for_incidents(1).remove(0);
    assert_eq!((&after["id"], &after["fingerprint"]), (&before["id"], &before["fingerprint"]));
}

#[test]
fn the_directory_of_the_first_release_opens_whole() {
    let scratch = Scratch::new();
    let copied =
        Command::new("cp").arg("-r").arg(repository("tests/golden/analyzer-v1")).arg(scratch.path("analyzer")).status();
    assert!(copied.unwrap().success());
    let analyzer = Analyzer::start_in(scratch, "[retention]\nhistory_age = '100years'", &[]);
    let hang = analyzer.list("/api/hangs").remove(0);
    let hosts: Vec<_> = hang["incidents"].as_array().unwrap().iter().map(|incident| &incident["host"]).collect();
    // The pod is only in the index, so this is not an index that was made again.
    assert_eq!((hosts, &hang["incidents"][0]["pod"]), (vec![&"node1".into(), &"node/2".into()], &"rack1".into()));
    assert_eq!(analyzer.list("/api/hosts").len(), 2);
    let explained = analyzer.get(&format!("/api/incidents/{}", hang["cause"].as_str().unwrap())).json();
    assert_eq!(explained["explanation"]["findings"][0]["resource"], "fpga0/dma");
    assert_eq!(stallscope!("verify", "--json", analyzer.dir()).exits(0).json()["sweeps"], 60);
}
