//! A standstill is captured again when what its units do changes, and the verdict says whether it can resolve itself.

use serde_json::{Value, json};
use stallscope_protocol::frame;
use stallscope_sim::amdgpu;

use crate::rigs::{COMPUTES_THEN_HANGS, CardRig, STARVED, Scratch, TICK, WAITS_FOR_ANOTHER, explain, run, scenario};

const CHIPS: [&str; 2] = ["blackhole", "wormhole"];

fn card(text: &str, chip: &str) -> CardRig {
    CardRig::new(&scenario(text, chip, "newest"), "stall_after = 1")
}

fn gist(verdict: &Value) -> Value {
    json!([verdict["state"], verdict["devices"][0]["outlook"]])
}

#[test]
fn a_hang_that_follows_long_arithmetic_changes_the_verdict_of_its_one_incident() {
    for chip in CHIPS {
        let mut rig = card(COMPUTES_THEN_HANGS, chip);
        let incident = rig.run_to_incident();
        assert_eq!(gist(&explain(&incident)), json!(["running", null]), "{chip}");
        rig.run(10);
        let verdict = explain(&incident);
        assert_eq!(gist(&verdict), json!(["stalled", "stuck"]), "{chip}");
        assert_eq!(verdict["findings"][0]["kind"], "spin-loop");
        assert_eq!(rig.scratch.recordings("incidents"), [incident]);
    }
}

#[test]
fn a_hang_that_follows_arithmetic_and_a_restart_is_still_captured() {
    for chip in CHIPS {
        let mut rig = card(COMPUTES_THEN_HANGS, chip);
        rig.run_to_incident();
        drop(rig.agent);
        rig.agent = rig.scratch.stepped_agent("stall_after = 1");
        rig.run(12);
        assert_eq!(gist(&explain(&rig.agent.last_incident().unwrap())), json!(["stalled", "stuck"]), "{chip}");
    }
}

#[test]
fn a_hang_that_stays_the_same_stops_growing_and_a_later_capture_that_is_cut_off_spoils_nothing() {
    for chip in CHIPS {
        let mut rig = card(STARVED, chip);
        let incident = rig.run_to_incident();
        let (first_bytes, first) = (incident.metadata().unwrap().len() as usize, explain(&incident));
        rig.run(3);
        let bytes = std::fs::read(&incident).unwrap();
        rig.run(30);
        assert_eq!(incident.metadata().unwrap().len() as usize, bytes.len(), "{chip}");
        for end in frame::frames(&bytes).map(|frame| frame.unwrap().offset).filter(|&end| end > first_bytes) {
            let cut = explain(&rig.scratch.write("cut.stall", &bytes[..end]));
            assert_eq!((gist(&cut), &cut["fingerprint"]), (gist(&first), &first["fingerprint"]), "{chip} {end}");
        }
    }
}

#[test]
fn only_a_hang_that_nobody_else_could_end_is_stuck() {
    for (text, outlook) in [(STARVED, "stuck"), (WAITS_FOR_ANOTHER, "may-resolve")] {
        assert_eq!(gist(&explain(&card(text, "blackhole").run_to_incident())), json!(["stalled", outlook]));
    }
    for (name, outlook) in [("amd-ring-timeout", "stuck"), ("amd-endless-loop", "may-resolve")] {
        let scratch = Scratch::new();
        let mut gpu = amdgpu::start(name, &scratch.path("sysroot")).unwrap();
        let mut agent = scratch.stepped_agent("stall_after = 1");
        run(&mut agent, 7, |_| gpu.advance(TICK).unwrap());
        let incident = stallscope_test_support::wait_for("the incident", || {
            agent.advance(TICK);
            agent.last_incident()
        });
        assert_eq!(gist(&explain(&incident)), json!(["stalled", outlook]), "{name}");
    }
}
