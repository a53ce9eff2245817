//! The web pages in a browser, and names that try to be more than text.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;
use stallscope_test_support::repository;

use crate::browser::Browser;
use crate::rig::{Analyzer, Planted, SECOND_NS, now_ns, recordings_in};
use crate::rigs::{CardRig, STARVED, Scratch, scenario};

const HOSTILE: [&str; 6] = [
    "../../escape",
    "<script>alert(1)</script>",
    "\"><img src=x onerror=alert(1)>",
    "'; DROP TABLE incidents; --",
    "a\"} 1\nfake{b=\"\\",
    "\u{1b}[2J",
];

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn hostile_fleet() -> Analyzer {
    let analyzer = Analyzer::start("");
    for (minutes, name) in (0..).zip(HOSTILE) {
        let file =
            Planted { device: name, queue: name, serial: Some(name), ..Planted::default() }.minutes_ago(minutes).file();
        analyzer.pulse(
            name,
            "",
            json!({"pod": "<script>", "devices": [{"name": name, "arch": name, "state": name, "detail": name}]}),
        );
        analyzer.send_incident(name, &file);
        analyzer.send_part(name, "history", &file, &file).json();
    }
    analyzer.wait_for_incidents(HOSTILE.len());
    analyzer
}

fn routes_of(analyzer: &Analyzer, name: &str) -> Vec<String> {
    let name = encoded(name);
    let incident =
        format!("/incidents/{}", analyzer.list(&format!("/api/incidents?host={name}"))[0]["id"].as_str().unwrap());
    let own = [incident, format!("/incidents?host={name}&card={name}"), format!("/device?host={name}&name={name}")];
    own.into_iter().chain(["/", "/groups", "/cards"].map(str::to_owned)).collect()
}

#[test]
fn names_stay_text_in_paths_queries_pages_and_the_log() {
    let analyzer = hostile_fleet();
    let directories: Vec<PathBuf> = analyzer
        .dir()
        .join("hosts")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert!(
        directories.len() == HOSTILE.len()
            && directories.iter().all(|host| recordings_in(&host.join("incidents")).len() == 1)
    );
    assert!(!analyzer.scratch.path("escape").exists() && !analyzer.log().contains('\u{1b}'));
    for name in HOSTILE {
        for filter in ["host", "card"] {
            let found = analyzer.list(&format!("/api/incidents?{filter}={}", encoded(name)));
            assert_eq!(found.iter().map(|incident| &incident["host"]).collect::<Vec<_>>(), [name]);
        }
        for route in routes_of(&analyzer, name) {
            let (answer, policy) = (analyzer.get(&route), "content-security-policy");
            assert!(
                answer.status == 200 && answer.headers[policy].to_str().unwrap().starts_with("default-src 'none'"),
                "{route}"
            );
            assert!(!["<script", "<img", "\u{1b}"].iter().any(|markup| answer.text().contains(markup)), "{route}");
        }
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_whatever_the_names() {
    let metrics = hostile_fleet().get("/metrics").text();
    assert_eq!(metrics.matches("stallscope_analyzer_host_silent{").count(), HOSTILE.len());
    assert!(!metrics.contains("\nfake"));
    let mut promtool = Command::new(repository("target/service/prometheus/usr/bin/promtool"))
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_hostile_names_as_text() {
    let analyzer = hostile_fleet();
    for route in routes_of(&analyzer, HOSTILE[2]) {
        let page = Browser::default().load(&format!("{}{route}", analyzer.url));
        assert_eq!((page.count("script"), page.count("img"), &page.console), (0, 0, &Vec::new()), "{route}");
        assert!(page.text().contains(HOSTILE[2]), "{route}");
    }
}

/// Leaves its pictures in `target/tmp`, to be looked at.
#[test]
#[ignore = "needs Chromium"]
fn a_browser_with_the_token_sees_the_fleet_the_groups_a_report_and_a_history() {
    let mut rig = CardRig::new(&scenario("starved-reader", "blackhole", "newest"), "stall_after = '2s'");
    let incident = std::fs::read(rig.run_to_incident()).unwrap();
    let history = std::fs::read(&rig.scratch.recordings("history")[0]).unwrap();
    let other =
        std::fs::read(CardRig::new(&scenario(STARVED, "wormhole", "newest"), "stall_after = '2s'").run_to_incident())
            .unwrap();
    let scratch = Scratch::new();
    scratch.write("token", "sesame");
    let mut analyzer =
        Analyzer::start_in(scratch, "silent_after = '1h'\njoin_within = '1h'", &["--token-file", "token"]);
    analyzer.token = Some("sesame".to_owned());
    for (host, first_state) in
        [("node1", "standstill"), ("node2", "standstill"), ("node3", "running"), ("node4", "waiting")]
    {
        let device = |card| json!({"name": format!("tt{card}"), "arch": "blackhole", "state": if card == 0 || host == "node4" { first_state } else { "running" }});
        // So node2 stops after node1, however long each took to simulate.
        let sent_ns = now_ns() - if host == "node2" { 30 * SECOND_NS } else { 0 };
        analyzer.pulse(
            host,
            "",
            json!({"pod": "rack1", "sent_ns": sent_ns, "devices": (0..8).map(device).collect::<Vec<_>>()}),
        );
    }
    analyzer.send_incident("node1", &incident);
    analyzer.send_incident("node2", &other);
    analyzer.send_part("node1", "history", &history, &history).json();
    analyzer.send_incident("node3", &Planted::default().minutes_ago(3000).file());
    analyzer.wait_for_incidents(3);

    let report = format!("/incidents/{}", analyzer.list("/api/incidents?host=node1")[0]["id"].as_str().unwrap());
    for (name, route, shows) in [
        ("fleet", "/", &["4 hosts reporting", "2 standing still", "tt0 standstill"][..]),
        ("groups", "/groups", &["waits for 1 page in CB 0", "fpga0"]),
        ("cards", "/cards", &["node1 tt0", "node3/fpga0"]),
        ("incident", &report, &["2 incidents in this hang", "node4", "queue-empty", "ncrisc should"]),
        ("device", "/device?host=node1&name=tt0", &["tt0 on node1 standstill", "Pause"]),
    ] {
        let picture = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("analyzer-{name}.png"));
        let page =
            Browser::default().screenshot(&format!("http://anyone:sesame@{}{route}", analyzer.address()), &picture);
        assert!(
            shows.iter().all(|text| page.text().contains(text)) && page.console.is_empty(),
            "{route}: {}",
            page.text()
        );
        assert!(name != "device" || page.count("svg") > 0);
    }
    let without = Browser::default().try_load(&analyzer.url, &[]).map(|page| page.dom);
    assert!(without.as_ref().is_err_and(|log| log.contains("ERR_INVALID_AUTH_CREDENTIALS")), "{without:?}");
}
