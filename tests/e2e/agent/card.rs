//! What the agent reads from a simulated card, and when.

use serde_json::json;
use stallscope_protocol::control::DeviceState;
use stallscope_protocol::reader::Reader;
use stallscope_protocol::record::Record;
use stallscope_sim::Event;

use crate::rigs::{CardRig, STARVED, column, explain, scenario};

fn starved(config: &str) -> CardRig {
    CardRig::new(&scenario(STARVED, "blackhole", "newest"), config)
}

/// Which of these columns of the first tile the history has.
fn recorded<const N: usize>(rig: &CardRig, names: [&str; N]) -> [bool; N] {
    names.map(|name| !column(&rig.scratch.dir().join("history"), &format!("tt0/{name}")).is_empty())
}

#[test]
fn watch_looks_harder_only_as_suspicion_grows() {
    let mut rig = starved("stall_after = 20");
    let names = [
        "1,2/go",
        "1,2/noc1.rd_resp_received",
        "1,2/trisc0.pc",
        "1,2/cb0.received",
        "1,2/trisc0.pc_buf",
        "2,2/trisc0.pc",
    ];
    rig.run(1);
    assert_eq!(recorded(&rig, names), [true, false, false, false, false, false]);
    rig.run(4);
    assert_eq!(recorded(&rig, names), [true, true, true, false, false, false]);
    rig.run(5);
    assert_eq!(recorded(&rig, names), [true, true, true, true, false, false]);
    rig.run_to_incident();
    assert_eq!(recorded(&rig, names), [true, true, true, true, true, false]);
}

#[test]
fn a_capture_holds_the_planted_values_and_the_cards_surroundings() {
    for (chip, tile, ethernet) in [("blackhole", "1,2", "eth20,25"), ("wormhole", "18,18", "eth18,16")] {
        let mut rig = CardRig::new(&scenario(STARVED, chip, "newest"), "stall_after = 1");
        let incident = rig.run_to_incident();
        let last = |name: &str| column(&incident, &format!("tt0/{name}")).last().copied();
        for (name, value) in [
            ("cb0.received", 5),
            ("cb0.acked", 5),
            ("cb0.pages", 2),
            ("cb16.pages", 4),
            ("sem0", 41),
            ("noc1.rd_resp_received", 5),
        ] {
            assert_eq!(last(&format!("{tile}/{name}")), Some(value), "{name} on {chip}");
        }
        assert_eq!(last(&format!("{ethernet}/retrains")), Some(0));
        assert_eq!(last(&format!("{tile}/cb1.pages")), None, "the launch does not use it");
        for name in ["aiclk_mhz", "heartbeat", "temperature_mc", "voltage_mv", &format!("{tile}/trisc0.pc")] {
            assert!(last(name) > Some(0), "{name} on {chip}");
        }
    }
}

#[test]
fn full_samples_the_chosen_tiles_and_groups_at_the_chosen_rate() {
    let names = ["1,2/noc0.wr_ack_received", "1,2/cb0.acked", "1,2/brisc.pc", "1,2/trisc1.pc_buf", "2,2/brisc.pc"];
    for (settings, expected) in [
        ("", [true, true, true, false, true]),
        ("debug_bus = true", [true; 5]),
        ("tiles = [\"1,2\"]\ngroups = [\"pc\"]", [false, false, true, false, false]),
    ] {
        let mut rig =
            starved(&format!("profile = \"full\"\nstall_after = 100\n[tenstorrent]\nrate_hz = 20\n{settings}"));
        rig.run(2);
        assert_eq!(
            (recorded(&rig, names), rig.device().sweeps, rig.device().lost_sweeps),
            (expected, 40, 0),
            "{settings}"
        );
    }
}

#[test]
fn healthy_work_that_looks_stuck_raises_no_incident() {
    for name in ["healthy", "idle-dispatch", "long-launch", "trace-replay", "wrapping-counters", "slow-dispatch"] {
        for (chip, layout, profile) in
            [("blackhole", "newest", "watch"), ("wormhole", "oldest", "watch"), ("blackhole", "0.66", "full")]
        {
            let config = format!("stall_after = 2\nprofile = \"{profile}\"\ntenstorrent.rate_hz = 5");
            let mut rig = CardRig::new(&scenario(name, chip, layout), &config);
            rig.run(6);
            assert!(
                rig.device().sweeps > 20 && rig.scratch.recordings("incidents").is_empty(),
                "{name} on {chip}: {:?}",
                rig.device()
            );
        }
    }
}

#[test]
fn a_tile_that_only_polls_remote_memory_is_caught() {
    let mut rig = CardRig::new(&scenario("remote-polling", "blackhole", "newest"), "stall_after = 1");
    let incident = rig.run_to_incident();
    let verdict = explain(&incident);
    let tile = verdict["devices"][0]["units"][0]["id"].as_str().unwrap().rsplit_once('/').unwrap().0;
    let reads = ["noc0", "noc1"].map(|noc| column(&incident, &format!("{tile}/{noc}.rd_resp_received")));
    assert!(reads.iter().any(|counts| counts.last() > counts.get(counts.len() - 3)), "the reads must go on: {reads:?}");
}

#[test]
fn a_capture_holds_no_byte_of_a_buffer() {
    for layout in ["oldest", "newest"] {
        let mut rig = CardRig::new(&scenario(STARVED, "blackhole", layout), "stall_after = 1");
        let bytes = std::fs::read(rig.run_to_incident()).unwrap();
        let records: Vec<Record> = Reader::default().read(&bytes).flat_map(|frame| frame.unwrap().records).collect();
        let sizes = records.iter().map(|record| match record {
            Record::Snapshot(part) => (part.address, part.bytes.len()),
            Record::Code(part) => (part.address, part.bytes.len()),
            _ => (0, 0),
        });
        let (end, total) =
            sizes.fold((0, 0), |(end, total), (address, size)| (end.max(address + size as u64), total + size));
        // The simulator, like tt-metal, puts buffers above the kernels' 69 KiB.
        assert!(end < 0x82B0 + (69 << 10) && (1000..8000).contains(&total), "{layout}: {total} bytes up to {end:#x}");
    }
}

#[test]
fn a_suspect_workload_that_exits_is_captured_and_a_healthy_one_is_not() {
    for (seconds, incidents) in [(1, 0), (4, 1)] {
        let mut rig = starved("");
        rig.run(seconds);
        rig.simulator.end_workload().unwrap();
        rig.run(1);
        assert_eq!((rig.device().state, rig.scratch.recordings("incidents").len()), (DeviceState::Waiting, incidents));
    }
}

#[test]
fn a_wedged_card_is_an_incident_and_stays_untouched_across_a_restart_until_it_is_reset() {
    let mut rig = CardRig::new(&scenario(&format!("wedged_load = \"150ms\"\n{STARVED}"), "blackhole", "newest"), "");
    rig.run(1);
    rig.simulator.inject(0, Event::Wedge).unwrap();
    let verdict = explain(&rig.run_to_incident());
    assert_eq!((&verdict["state"], &verdict["findings"][0]["kind"]), (&json!("unreadable"), &json!("device-lost")));

    let CardRig { agent, simulator, scratch } = rig;
    drop(agent);
    let mut rig = CardRig { agent: scratch.stepped_agent(""), simulator, scratch };
    rig.run(2);
    assert!(rig.device().detail.contains("left alone") && rig.device().sweeps == 0, "{:?}", rig.device());
    rig.simulator.inject(0, Event::Reset).unwrap();
    rig.simulator.start_workload().unwrap();
    rig.run(1);
    assert_eq!((rig.device().state, rig.scratch.recordings("incidents").len()), (DeviceState::Running, 1));
}

#[test]
fn a_card_that_is_wedged_before_the_agent_starts_is_one_incident() {
    let mut rig = CardRig::new(&scenario(&format!("wedged_load = \"150ms\"\n{STARVED}"), "blackhole", "newest"), "");
    rig.simulator.inject(0, Event::Wedge).unwrap();
    rig.run(3);
    assert_eq!(rig.scratch.recordings("incidents").len(), 1);
    assert_eq!(explain(&rig.scratch.dir())["findings"][0]["kind"], "device-lost");
}

#[test]
fn a_capture_on_request_leaves_the_buffers_of_a_running_kernel_alone() {
    let mut rig = CardRig::new(&scenario("long-launch", "blackhole", "newest"), "");
    rig.run(1);
    rig.agent.request_capture();
    let incident = rig.run_to_incident();
    let header = stallscope_test_support::stallscope!("export", incident, "--format", "csv").exits(0).stdout;
    assert_eq!((header.contains("trisc0.pc_buf"), header.contains("cb0.acked")), (true, false));
    assert_eq!(explain(&incident)["state"], "running");
}

#[test]
fn thirty_two_cards_that_hang_together_are_one_incident() {
    let (head, tiles) = STARVED.split_at(STARVED.find("[[launch.tiles]]").unwrap());
    let text = (0..32).fold(format!("cards = 32\n{}", head.replace("= 7", "= 12")), |text, card| {
        format!("{text}{tiles}card = {card}\n")
    });
    let mut rig = CardRig::new(&scenario(&text, "blackhole", "newest"), "stall_after = 1");
    let verdict = explain(&rig.run_to_incident());
    assert_eq!(verdict["devices"].as_array().unwrap().iter().filter(|device| device["state"] == "stalled").count(), 32);
    assert_eq!(rig.scratch.recordings("incidents").len(), 1);
}

#[test]
fn a_second_agent_leaves_an_owned_card_alone() {
    let mut rig = starved("");
    rig.run(1);
    let other = crate::rigs::Scratch::new();
    let mut second =
        stallscope_agent::Stepped::start(Default::default(), &other.dir(), &rig.scratch.path("sysroot")).unwrap();
    crate::rigs::run(&mut second, 1, |_| {});
    let device = second.status().devices.remove(0);
    assert_eq!((device.detail.as_str(), device.sweeps), ("another agent owns this card", 0));
}
