//! The analyzer's directory: what an acknowledgement means, retention, and what it recovers from.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use serde_json::json;
use stallscope_test_support::{Process, stallscope, wait_for};

use crate::alerts::Receiver;
use crate::rig::{Analyzer, Planted, noise, recordings_in};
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
fn whichever_page_of_the_index_is_zeroed_incidents_are_listed_and_alerts_go_out_once() {
    let receiver = Receiver::start(0);
    let mut analyzer = Analyzer::start(&format!("[webhook]\nurl = '{}'\nafter = '0s'", receiver.url));
    let hang = |analyzer: &Analyzer, number: usize| {
        let host = format!("node{number}");
        analyzer.pulse(&host, "standstill", json!({}));
        analyzer.send_incident(&host, &Planted::default().minutes_ago(number as u64).file());
        analyzer.wait_for_incidents(number);
        assert_eq!(receiver.wait_for(number).len(), number);
    };
    hang(&analyzer, 1);
    let index = analyzer.dir().join("index.sqlite");
    for page in 0..10 {
        assert!(analyzer.process.terminate().success());
        assert!(index.metadata().unwrap().len() > 4096 * page);
        std::fs::File::options().write(true).open(&index).unwrap().write_all_at(&[0; 4096], 4096 * page).unwrap();
        analyzer.start_again();
        hang(&analyzer, page as usize + 2);
        assert_eq!(analyzer.get("/healthz").status, 200);
    }
}

#[test]
fn an_index_that_is_damaged_in_use_fails_the_health_check_until_it_is_mended() {
    let mut analyzer = Analyzer::start("");
    analyzer.pulse("node1", "standstill", json!({"pod": "rack1"}));
    analyzer.send_incident("node1", &Planted::default().file());
    analyzer.send_incident("node1", &Planted::default().minutes_ago(5).file());
    analyzer.wait_for_incidents(2);
    assert!(analyzer.process.terminate().success());
    analyzer.start_again();
    // A directory in the new index's place keeps it from being made.
    let obstacle = analyzer.dir().join("index.new");
    std::fs::create_dir(&obstacle).unwrap();
    let index = rusqlite::Connection::open(analyzer.dir().join("index.sqlite")).unwrap();
    index.execute("UPDATE incidents SET json = '{' WHERE rowid = 1", []).unwrap();
    drop(index);
    analyzer.get("/api/incidents").is_refusal(500, "index");
    analyzer.get("/healthz").is_refusal(503, "index");
    std::fs::remove_dir(obstacle).unwrap();
    wait_for("the mending", || (analyzer.get("/healthz").status == 200).then_some(()));
    assert!(analyzer.wait_for_incidents(2).iter().all(|incident| incident["pod"] == "rack1"));
}

#[test]
fn a_host_outlives_its_name_file() {
    let mut analyzer = Analyzer::start("");
    ["node1", "node/2"].iter().for_each(|host| analyzer.send_incident(host, &Planted::default().file()));
    analyzer.wait_for_incidents(2);
    let directories = analyzer.dir().join("hosts").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let names: Vec<_> = directories.filter(|path| path.is_dir()).map(|path| path.join("name")).collect();
    let mut restart_without = |files: &[std::path::PathBuf]| {
        assert!(analyzer.process.terminate().success());
        files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        analyzer.start_again();
        (analyzer.list("/api/incidents").len(), analyzer.log(), analyzer.dir())
    };
    let (listed, _, directory) = restart_without(&names);
    assert_eq!(listed, 2);
    // Without the index too, only a plain name can be known.
    let (_, log, _) = restart_without(&[&names[..], &[directory.join("index.sqlite")]].concat());
    assert!(log.contains("left out until its name is written in") && log.contains("node_2+"), "{log}");
    assert_eq!(analyzer.wait_for_incidents(1)[0]["host"], "node1");
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_disk_keeps_the_file_that_is_arriving() {
    let scratch = Scratch::new();
    let script = "mkdir -p analyzer/hosts; mount -t tmpfs -o size=1m none analyzer/hosts; exec \"$@\"";
    let analyzer =
        Analyzer::start_under(&["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"], scratch);
    let (start, large) = (Planted::default().file(), noise(9, 2 << 20));
    analyzer.send_part("node1", "history", &start, &start).json();
    analyzer.send_part("node1", "history", &start, &large).is_refusal(507, "full");
    analyzer.send_part("node1", "history", &large, &large).is_refusal(507, "full");
    assert!(analyzer.get("/api/history?host=node1&last=1h").body == start);
}
