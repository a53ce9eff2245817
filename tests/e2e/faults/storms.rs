//! Storms of hangs. The budget is measured on the disk before each write, and not only when all is over.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use rand::Rng;
use stallscope_agent::Stepped;
use stallscope_protocol::record::Mark;
use stallscope_test_support::campaign_size;

use crate::campaign::{ReadBack, dice, stamp};
use crate::intercept::{Answer, Call, Interception, intercept};
use crate::rigs::{CardRig, Fpga, STARVED, Scratch, explain, run, scenario};

const BUDGET: u64 = 64 << 10;
const CONFIG: &str = "stall_after = 0.3\nstorage = { incidents_size = \"64KiB\", history_size = \"64KiB\" }\n";

/// The most that `history/` or `incidents/` has held.
fn watch_peak(scratch: &Scratch) -> (Rc<Cell<u64>>, Interception) {
    let peak = Rc::new(Cell::new(0));
    let seen = peak.clone();
    let interception = intercept(&scratch.dir(), move |call, path| {
        let directory = path.parent().filter(|it| it.ends_with("history") || it.ends_with("incidents"));
        if let (Call::Write(bytes), Some(directory)) = (call, directory) {
            let sizes = directory.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
            seen.set(seen.get().max(sizes.sum::<u64>() + bytes as u64));
        }
        Answer::Pass
    });
    (peak, interception)
}

fn number(incident: &Path) -> u64 {
    incident.file_name().unwrap().to_str().unwrap()[..6].parse().unwrap()
}

fn assert_keeps_first_and_newest(scratch: &Scratch, incidents: u64, peak: u64) {
    let files = scratch.recordings("incidents");
    assert_eq!((number(&files[0]), number(files.last().unwrap())), (1, incidents));
    assert!((files.len() as u64) < incidents && (BUDGET / 2..=BUDGET).contains(&peak), "{peak} bytes in {files:?}");
    [&files[0], files.last().unwrap()]
        .iter()
        .for_each(|it| assert_eq!(explain(it)["findings"][0]["kind"], "queue-stall"));
}

#[test]
fn a_storm_on_several_devices_and_across_restarts_never_exceeds_the_budget() {
    let (runs, mut all_incidents, mut highest) = (campaign_size(1, 20), 0, 0);
    for number in 0..runs {
        let (scratch, mut dice) = (Scratch::new(), dice(number));
        let fpgas = ["a", "b", "c"].map(|name| (Fpga::new(&scratch, name), dice.random_range(40..400)));
        let ((peak, _interception), mut incidents) = (watch_peak(&scratch), 0);
        let config: String = [CONFIG].into_iter().chain(fpgas.iter().map(|(fpga, _)| fpga.config.as_str())).collect();
        for _ in 0..3 {
            let mut agent = scratch.stepped_agent(&config);
            run(&mut agent, 30, |tick| {
                fpgas.iter().for_each(|(it, ticks)| it.set(&[9999, tick / ticks, 0, 0, stamp(tick)]))
            });
            run(&mut agent, 1, |_| fpgas.iter().for_each(|(fpga, _)| fpga.set(&[9999, 9999])));
            incidents += agent.status().incidents;
        }
        assert_keeps_first_and_newest(&scratch, incidents, peak.get());
        (all_incidents, highest) = (all_incidents + incidents, highest.max(peak.get()));
    }
    println!("storms: {runs}, with {all_incidents} incidents; at most {highest} of {BUDGET} bytes");
}

/// Some sixty hangs. Gives the numbers of the incidents that are left.
fn storm(scratch: &Scratch, agent: &mut Stepped, fpga: &Fpga) -> Vec<u64> {
    run(agent, 30, |tick| fpga.set(&[9999, tick / 50, 0, 0, stamp(tick)]));
    run(agent, 1, |_| fpga.set(&[9999, 9999]));
    scratch.recordings("incidents").iter().map(|it| number(it)).collect()
}

#[test]
fn each_storm_after_a_quiet_hour_keeps_its_own_first_incident_across_restarts() {
    let scratch = Scratch::new();
    let (fpga, (peak, _interception)) = (Fpga::new(&scratch, "fpga0"), watch_peak(&scratch));
    let (began, mut incidents, mut firsts) = (SystemTime::now(), 0, Vec::new());
    // By the minute at which each run of the agent begins, and whether a quiet hour is behind it.
    for (minute, is_new_storm) in [(0, true), (50, false), (100, false), (170, true), (171, false), (2000, true)] {
        let mut agent = scratch.stepped_agent(&[CONFIG, &fpga.config].concat());
        agent.set_wall_clock(began + Duration::from_secs(60 * minute));
        firsts.extend(is_new_storm.then_some(incidents + 1));
        let (kept, before) = (storm(&scratch, &mut agent, &fpga), incidents);
        incidents += agent.status().incidents;
        assert_eq!((&kept[..firsts.len()], kept.last()), (&firsts[..], Some(&incidents)), "at minute {minute}");
        assert!(kept[firsts.len()] > before + 2 && peak.get() <= BUDGET, "at minute {minute}: {kept:?}");
    }
}

#[test]
fn old_storms_first_incidents_leave_room_for_the_latest_storm() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    for day in 1..=7 {
        scratch.write(&format!("agent/incidents/00000{day}-2020010{day}T000000Z.stall"), vec![0; 8 << 10]);
    }
    let mut agent = scratch.stepped_agent(&[CONFIG, &fpga.config].concat());
    let (kept, status) = (storm(&scratch, &mut agent, &fpga), agent.status());
    // Three of the old ones fill a third of the budget.
    assert_eq!((&kept[..4], kept.last()), (&[5, 6, 7, 8][..], Some(&(7 + status.incidents))));
    let newest_bytes = agent.last_incident().unwrap().metadata().unwrap().len();
    assert!(status.lost_records == 0 && newest_bytes > BUDGET / 5, "{newest_bytes} bytes; {status:?}");
}

#[test]
fn a_storm_is_not_begun_by_a_request_nor_ended_by_a_clock_that_steps_or_by_removing_its_incidents() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let (config, later) = ([CONFIG, &fpga.config].concat(), |minutes: u64| Duration::from_secs(60 * minutes));
    let (mut agent, began) = (scratch.stepped_agent(&config), SystemTime::now());
    run(&mut agent, 1, |_| {});
    agent.request_capture();
    run(&mut agent, 1, |_| {});
    assert_eq!(number(&agent.last_incident().unwrap()), 1);
    drop(agent);

    let mut agent = scratch.stepped_agent(&config);
    let last = *storm(&scratch, &mut agent, &fpga).last().unwrap();
    agent.set_wall_clock(began + later(600));
    let kept = storm(&scratch, &mut agent, &fpga);
    assert!(kept[0] == 2 && kept[1] > last + 2, "{kept:?}");
    drop(agent);

    scratch.recordings("incidents")[1..].iter().for_each(|it| std::fs::remove_file(it).unwrap());
    let mut agent = scratch.stepped_agent(&config);
    agent.set_wall_clock(began + later(610));
    let kept = storm(&scratch, &mut agent, &fpga);
    assert!(kept[0] == 2 && kept[1] > 4, "{kept:?}");
}

#[test]
fn an_incident_that_stays_open_while_another_queue_flaps_does_not_grow_without_end() {
    let scratch = Scratch::new();
    let (fpga, (peak, _interception)) = (Fpga::new(&scratch, "fpga0"), watch_peak(&scratch));
    let mut agent = scratch.stepped_agent(&[CONFIG, &fpga.config].concat());
    run(&mut agent, 150, |tick| fpga.set(&[9999, tick / 50, 1, 0, stamp(tick)]));
    assert_keeps_first_and_newest(&scratch, agent.status().incidents, peak.get());
}

#[test]
fn a_lasting_hang_keeps_its_incident_across_a_restart_and_costs_another_devices_storm_none() {
    let scratch = Scratch::new();
    let [stuck, flapping] = ["stuck", "flapping"].map(|name| Fpga::new(&scratch, name));
    let config = [CONFIG, &stuck.config, &flapping.config].concat();
    let mut agent = scratch.stepped_agent(&config);
    // The storm's first incident would stay anyway.
    run(&mut agent, 1, |_| flapping.set(&[1, 0]));
    run(&mut agent, 1, |_| flapping.set(&[1, 1]));
    run(&mut agent, 2, |_| stuck.set(&[1, 0]));
    let lasting = agent.last_incident().unwrap();
    assert_eq!(number(&lasting), 2);
    for _ in 0..2 {
        run(&mut agent, 30, |tick| flapping.set(&[9999, tick / 50, 0, 0, stamp(tick)]));
        let status = agent.status();
        assert!(status.incidents >= 50 && status.lost_records == 0 && lasting.exists(), "{status:?}");
        drop(agent);
        agent = scratch.stepped_agent(&config);
        run(&mut agent, 2, |_| flapping.set(&[9999, 9999]));
    }
}

#[test]
fn a_capture_that_is_larger_than_the_budget_is_cut_and_says_so() {
    let scratch = Scratch::new();
    let (peak, _interception) = watch_peak(&scratch);
    // No quiet hour follows it, so it stays.
    scratch.write("agent/incidents/000001-21000101T000000Z.stall", vec![0; 52 << 10]);
    let mut rig = CardRig::in_scratch(scratch, &scenario(STARVED, "blackhole", "newest"), CONFIG);
    let incident = rig.run_to_incident();
    let status = rig.agent.status();
    assert!(status.storage_error.unwrap().contains("storage.incidents_size") && peak.get() <= BUDGET);
    let read = ReadBack::of([(&incident, &std::fs::read(&incident).unwrap())]);
    assert!(status.lost_records > 0 && read.lost().1 == status.lost_records, "{:?}", read.losses);
    assert_eq!(read.marked(Mark::INCIDENT_COMPLETE), 1);
    assert!(explain(&incident)["notes"].to_string().contains("records were dropped"));
}
