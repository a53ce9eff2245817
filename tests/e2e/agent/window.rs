//! A `[[window]]` over a file that another process updates.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use stallscope_protocol::control::DeviceState;
use stallscope_test_support::stallscope;

use crate::rigs::{Fpga, Scratch, column, explain, run};

#[test]
fn the_real_agent_takes_one_incident_when_the_consumer_stops() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.start_agent(&format!("stall_after = \"2s\"\n{}", fpga.config));
    let sweeps = |status: &serde_json::Value| status["devices"][0]["sweeps"].as_u64().unwrap_or(0);
    for count in 1..=5 {
        fpga.set(&[count, count]);
        let before = sweeps(&scratch.wait_for_status("a status", |_| true));
        scratch.wait_for_status("two more sweeps", |status| sweeps(status) > before + 1);
    }
    fpga.set(&[8, 5, 0, 0, 0x6160]);
    let status = scratch.wait_for_status("an incident", |status| status["incidents"] == 1);
    assert_eq!(status["devices"][0]["state"], "standstill");
    scratch.wait_for_status("the hang to last as long again", |later| sweeps(later) > sweeps(&status) + 250);
    assert!(agent.terminate().success());

    let [incident] = &scratch.recordings("incidents")[..] else { panic!("not one incident") };
    let verdict = stallscope!("explain", "--json", "--dir", scratch.dir()).exits(0).json();
    let finding = &verdict["findings"][0];
    assert_eq!((&verdict["schema"], &verdict["state"]), (&json!(1), &json!("stalled")));
    assert_eq!((&finding["kind"], &finding["resource"]), (&json!("queue-stall"), &json!("fpga0/dma")));
    assert!(finding["summary"].as_str().unwrap().contains("holds 3 items"), "{finding}");
    assert_eq!(verdict["groups"][0]["pc"], "0x6160");
    let mut history = column(incident, "fpga0/completed");
    history.dedup();
    assert!(history.ends_with(&[1, 2, 3, 4, 5]), "{history:?}");
    assert_eq!(incident.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    let checked = stallscope!("verify", "--json", scratch.dir()).exits(0).json();
    assert_eq!(checked["values"].as_u64(), checked["sweeps"].as_u64().map(|sweeps| 5 * sweeps));
    assert!(!scratch.dir().join("control.sock").exists());
}

#[test]
fn idle_slow_and_wrapping_queues_raise_nothing() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    run(&mut agent, 25, |_| {});
    assert_eq!(agent.status().devices[0].state, DeviceState::Idle);
    run(&mut agent, 30, |tick| fpga.set(&[1000, tick / 950]));
    run(&mut agent, 25, |tick| {
        let count = (u32::MAX - 1000).wrapping_add(tick);
        fpga.set(&[count.wrapping_add(3), count, count.wrapping_add(200), count]);
    });
    // Equal in the eight bits that count.
    run(&mut agent, 25, |_| fpga.set(&[u32::MAX, u32::MAX, 0x105, 0x205]));
    assert_eq!(scratch.recordings("incidents").len(), 0);
}

#[test]
fn a_queue_that_moves_again_says_so_and_its_next_stall_is_a_new_incident() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    run(&mut agent, 40, |tick| fpga.set(&[tick + 1, 0]));
    run(&mut agent, 15, |_| fpga.set(&[4000, 1]));
    let [first, second] = &scratch.recordings("incidents")[..] else { panic!("not two incidents") };
    let (first, second) = (explain(first), explain(second));
    assert_eq!((&first["state"], &first["devices"][0]["resumed_after_seconds"]), (&json!("running"), &json!(40.0)));
    assert_eq!((&second["state"], &second["devices"][0]["resumed_after_seconds"]), (&json!("stalled"), &json!(null)));
    assert_eq!(first["fingerprint"], second["fingerprint"]);
}

#[test]
fn a_reset_of_the_counters_is_not_called_progress_even_beside_a_moving_queue() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    run(&mut agent, 12, |tick| fpga.set(&[tick, tick, 205, 200]));
    run(&mut agent, 1, |tick| fpga.set(&[1200 + tick, 1200 + tick, 0, 0]));
    assert_eq!(explain(&agent.last_incident().unwrap())["state"], "stalled");
    // Nor is a consumer that a reset has left ahead of its producer a hang.
    run(&mut agent, 15, |_| fpga.set(&[0, 1299]));
    assert_eq!(scratch.recordings("incidents").len(), 1);
}

#[test]
fn a_file_that_is_rewritten_all_the_time_still_shows_its_hang() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    run(&mut agent, 25, |tick| {
        fpga.file.set_len(0).unwrap();
        if tick % 20 != 7 {
            fpga.set(&[tick + 1, 0, 0, 0, 0]);
        }
    });
    assert_eq!(scratch.recordings("incidents").len(), 1);
}

#[test]
fn a_stuck_queue_is_seen_beside_a_moving_one_and_a_later_one_joins_its_incident() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    let stalled = || {
        explain(&scratch.dir())["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|f| f["resource"].clone())
            .collect::<Vec<_>>()
    };
    run(&mut agent, 15, |tick| fpga.set(&[tick + 1, tick, 9, 3]));
    assert_eq!(stalled(), ["fpga0/ring"]);
    run(&mut agent, 15, |_| {});
    assert_eq!(stalled(), ["fpga0/ring", "fpga0/dma"]);
    // One drains and the other is still stuck; then the first sticks again.
    run(&mut agent, 1, |_| fpga.set(&[1500, 1499, 9, 9]));
    assert_eq!((stalled(), &explain(&scratch.dir())["state"]), (vec![json!("fpga0/dma")], &json!("stalled")));
    run(&mut agent, 15, |_| fpga.set(&[1500, 1499, 10, 9]));
    assert_eq!(stalled(), ["fpga0/dma", "fpga0/ring"]);
    assert_eq!(scratch.recordings("incidents").len(), 1);
}

#[test]
fn devices_that_stand_together_share_an_incident_and_a_later_hang_gets_its_own() {
    let scratch = Scratch::new();
    let fpgas = ["a", "b", "c"].map(|name| Fpga::new(&scratch, name));
    let mut agent = scratch.stepped_agent(&fpgas.iter().map(|fpga| fpga.config.as_str()).collect::<String>());
    run(&mut agent, 45, |tick| {
        for (fpga, stops_at) in fpgas.iter().zip([100, 400, 3000]) {
            fpga.set(&[tick + 1, tick.min(stops_at)]);
        }
    });
    let incidents = scratch.recordings("incidents");
    let states = |index: usize| {
        explain(&incidents[index])["devices"].as_array().unwrap().iter().map(|d| d["state"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(incidents.len(), 2);
    assert_eq!(states(0), ["stalled", "stalled", "running"]);
    assert_eq!(states(1), ["stalled", "stalled", "stalled"]);
    assert_eq!([0, 1].map(|index| explain(&incidents[index])["findings"][0]["resource"].clone()), ["a/dma", "c/dma"]);
}

#[test]
fn a_bad_window_fails_alone_and_is_retried() {
    let scratch = Scratch::new();
    let [good, missing, short, misaligned] =
        ["good", "missing", "short", "misaligned"].map(|name| Fpga::new(&scratch, name));
    std::fs::remove_file(scratch.path("missing")).unwrap();
    short.file.set_len(18).unwrap();
    let misaligned = misaligned.config.replace("0x0c", "0x0e");
    let mut agent =
        scratch.stepped_agent(&[good.config.as_str(), &missing.config, &short.config, &misaligned].concat());
    run(&mut agent, 1, |_| {});
    let devices = agent.status().devices;
    assert_eq!((devices[0].state, devices[0].sweeps), (DeviceState::Idle, 100));
    for (device, cause) in devices[1..].iter().zip([
        "No such file",
        "18 bytes, and register \"pc\" is at offset 0x10",
        "\"tail\" is misaligned",
    ]) {
        assert!(
            device.state == DeviceState::Failed
                && device.detail.contains(cause)
                && device.detail.contains(&device.name),
            "{device:?}"
        );
    }

    scratch.write("missing", [0; 20]);
    short.file.set_len(20).unwrap();
    good.file.set_len(0).unwrap();
    run(&mut agent, 2, |_| {});
    let states: Vec<_> = agent.status().devices.iter().map(|device| device.state).collect();
    assert_eq!(states, [DeviceState::Failed, DeviceState::Idle, DeviceState::Idle, DeviceState::Failed]);
    assert_eq!(scratch.recordings("incidents").len(), 0);
}

#[test]
fn a_window_of_all_ones_or_without_its_file_is_a_lost_device() {
    for cause in ["all ones", "its file is gone"] {
        let scratch = Scratch::new();
        let fpga = Fpga::new(&scratch, "fpga0");
        let mut agent = scratch.stepped_agent(&fpga.config);
        run(&mut agent, 1, |tick| fpga.set(&[tick + 1, tick]));
        match cause {
            "all ones" => fpga.set(&[u32::MAX; 5]),
            _ => std::fs::remove_file(scratch.path("fpga0")).unwrap(),
        }
        run(&mut agent, 30, |_| {});
        assert_eq!(agent.status().devices[0].state, DeviceState::Unreadable, "{cause}");
        let [incident] = &scratch.recordings("incidents")[..] else { panic!("not one incident for {cause}") };
        let finding = &explain(incident)["findings"][0];
        assert!(finding["kind"] == "device-lost" && finding["evidence"].to_string().contains(cause), "{finding}");
        assert_eq!(column(incident, "fpga0/completed").last(), Some(&99), "all ones are no values");

        scratch.write("fpga0", [0; 20]);
        run(&mut agent, 2, |_| {});
        assert_eq!(agent.status().devices[0].state, DeviceState::Idle);
    }
}

#[test]
fn all_ones_are_a_loss_from_the_start_but_not_for_a_moment_or_in_narrow_registers_alone() {
    let scratch = Scratch::new();
    let [dead, alive] = ["dead", "alive"].map(|name| Fpga::new(&scratch, name));
    dead.set(&[u32::MAX; 5]);
    let mut agent = scratch.stepped_agent(&[dead.config.as_str(), &alive.config].concat());
    run(&mut agent, 3, |tick| alive.set(&[if tick == 50 { u32::MAX } else { 0 }; 5]));
    run(&mut agent, 15, |_| alive.set(&[u32::MAX, u32::MAX, 0xff, 0xff, u32::MAX]));
    let states: Vec<_> = agent.status().devices.iter().map(|device| device.state).collect();
    assert_eq!((states, scratch.recordings("incidents").len()), (vec![DeviceState::Unreadable, DeviceState::Idle], 1));
}

#[test]
fn a_file_that_is_replaced_is_followed() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&fpga.config);
    fpga.set(&[1, 0]);
    run(&mut agent, 1, |_| {});
    std::fs::rename(scratch.write("next", [0; 64]), scratch.path("fpga0")).unwrap();
    run(&mut agent, 15, |_| {});
    assert_eq!((agent.status().devices[0].state, agent.last_incident()), (DeviceState::Idle, None));
}

#[test]
fn the_control_socket_captures_pauses_and_refuses_a_second_agent() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    assert!(stallscope!("status", "--dir", scratch.dir()).exits(1).stderr.contains("no agent is running"));
    let _agent = scratch.start_agent(&fpga.config);
    scratch.wait_for_status("a sweep", |status| status["devices"][0]["sweeps"].as_u64() > Some(0));
    let path = stallscope!("capture", "--dir", scratch.dir()).exits(0).stdout;
    let verdict = explain(path.trim().as_ref());
    assert_eq!((&verdict["state"], &verdict["findings"], &verdict["notes"]), (&json!("idle"), &json!([]), &json!([])));

    let second = stallscope!("agent", "--dir", scratch.dir(), "--sysroot", scratch.path("sysroot")).exits(1);
    assert!(second.stderr.contains("another agent is already recording"), "{}", second.stderr);
    assert_eq!(stallscope!("pause", "--json", "--dir", scratch.dir()).exits(0).json()["devices"][0]["state"], "paused");
    stallscope!("resume", "--dir", scratch.dir()).exits(0);
    scratch.wait_for_status("sampling to resume", |status| status["devices"][0]["state"] == "idle");
}
