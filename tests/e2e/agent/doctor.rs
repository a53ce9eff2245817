use serde_json::Value;
use stallscope_sim::{Event, Simulator};
use stallscope_test_support::{Output, run_with_input};

use crate::rigs::{STARVED, Scratch, scenario};

fn card(chip: &str, settings: &str) -> (Scratch, Simulator) {
    let scratch = Scratch::new();
    let scenario = scenario(&format!("wedged_load = \"150ms\"\n{settings}\n{STARVED}"), chip, "newest");
    let mut simulator = Simulator::new(&scenario, &scratch.path("sysroot")).unwrap();
    simulator.step(std::time::Duration::from_millis(500)).unwrap();
    (scratch, simulator)
}

fn doctor(scratch: &Scratch, more: &[&str]) -> Output {
    let (directory, sysroot) = (scratch.dir(), scratch.path("sysroot"));
    let common = ["doctor", "--json", "--dir", directory.to_str().unwrap(), "--sysroot", sysroot.to_str().unwrap()];
    run_with_input(&common.iter().chain(more).map(AsRef::as_ref).collect::<Vec<_>>(), b"")
}

/// The outcome, the detail and the fix.
fn check(scratch: &Scratch, device: &str, subject: &str) -> String {
    let report = doctor(scratch, &[]).exits(0).json();
    let device = report["devices"].as_array().unwrap().iter().find(|found| found["name"] == device).unwrap();
    let check = device["checks"].as_array().unwrap().iter().find(|check| check["subject"] == subject).unwrap();
    ["outcome", "detail", "fix"].map(|key| check[key].as_str().unwrap_or_default()).join(" | ")
}

#[test]
fn it_says_what_can_be_read_why_not_and_the_fix() {
    let (scratch, mut simulator) = card("blackhole", "");
    assert_eq!(check(&scratch, "tt0", "registers"), "ok | they can be read | ");
    scratch.write("sysroot/sys/module/tenstorrent/version", "2.5.0\n");
    assert_eq!(
        check(&scratch, "tt0", "driver"),
        "failed | tt-kmd 2.5.0 is not safe across resets | install tt-kmd 2.10 or later"
    );
    simulator.end_workload().unwrap();
    assert!(check(&scratch, "tt0", "registers").starts_with("limited | not tried: no workload"));
    std::fs::remove_file(scratch.path("sysroot/proc/driver/tenstorrent/0/pids")).unwrap();
    assert!(check(&scratch, "tt0", "clients").contains("--sysroot"));
}

#[test]
fn a_wedge_that_it_meets_is_remembered() {
    let (scratch, mut simulator) = card("blackhole", "");
    simulator.inject(0, Event::Wedge).unwrap();
    for _ in 0..2 {
        let registers = check(&scratch, "tt0", "registers");
        assert!(registers.starts_with("failed | the NOC is wedged") && registers.contains("tt-smi -r"), "{registers}");
    }
    assert!(doctor(&scratch, &["--first-contact", "--yes"]).exits(1).stderr.contains("left alone"));
}

#[test]
fn chips_out_of_reach_are_listed() {
    let (scratch, _simulator) = card("wormhole", "");
    scratch.write("sysroot/sys/class/tenstorrent/tenstorrent!0/tt_card_type", "n300\n");
    scratch.write("sysroot/sys/bus/pci/devices/0000:7f:00.0/vendor", "0x1e52\n");
    assert!(check(&scratch, "tt0-remote", "registers").contains("only through Ethernet"));
    assert!(check(&scratch, "0000:7f:00.0", "registers").contains("driver is not bound"));
    let _agent = scratch.start_agent("");
    let status = scratch.wait_for_status("the survey", |status| status["devices"][2].is_object());
    assert_eq!([&status["devices"][1]["state"], &status["devices"][2]["state"]], ["not-observed"; 2]);
}

#[test]
fn first_contact_announces_each_step_and_writes_a_file_to_send_back() {
    let (scratch, simulator) = card("blackhole", "");
    assert!(doctor(&scratch, &["--first-contact"]).exits(2).stderr.contains("--yes"));
    let path = scratch.path("contact.jsonl");
    let output = doctor(&scratch, &["--first-contact", "--yes", "-o", path.to_str().unwrap()]).exits(0);
    assert_eq!((output.stderr.matches(" of 10: ").count(), simulator.forbidden_accesses()), (10, 0));
    let lines: Vec<Value> = std::fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines[1..].chunks(2).all(|step| step[0]["starting"] == true && step[1]["step"] == step[0]["step"]));
    let result = |step: &str| &lines.iter().rfind(|line| line["step"] == step).unwrap()["result"];
    assert_eq!(
        (result("harvest")["tiles_with_clock"].as_u64(), &result("harvest")["agrees"]),
        (Some(70), &Value::Bool(true))
    );
    assert_eq!(
        [&result("noc1")["agrees"], &result("debug-bus")["cores"]["trisc0"]["agrees"], &result("poll-pcs")["tried"]],
        [true; 3]
    );
    let stayed = result("permanent-kernels")["in_one_launch_throughout"].as_array().unwrap();
    assert!(stayed.len() > 1 && stayed.iter().all(|tile| (tile["mode"] == 0) == (tile["tile"] == "1,2")), "{stayed:?}");
}
