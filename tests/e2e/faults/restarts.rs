//! One hang is one incident, whatever becomes of the agent meanwhile. Another hang is another.

use serde_json::json;
use stallscope_agent::Stepped;
use stallscope_test_support::stallscope;

use crate::rigs::{CardRig, Fpga, STARVED, Scratch, explain, run, scenario};

fn hung() -> (Scratch, Fpga, Stepped) {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = start(&scratch, &fpga);
    run(&mut agent, 3, |tick| fpga.set(&[100, tick.min(50)]));
    assert_eq!(agent.status().incidents, 1);
    (scratch, fpga, agent)
}

fn start(scratch: &Scratch, fpga: &Fpga) -> Stepped {
    scratch.stepped_agent(&format!("stall_after = 1\n{}", fpga.config))
}

fn pause_and_resume(agent: &mut Stepped) {
    for paused in [true, false] {
        agent.set_paused(paused);
        run(agent, 3, |_| {});
    }
}

#[test]
fn a_hang_that_outlasts_pauses_and_restarts_keeps_its_incident_which_learns_how_it_ends() {
    let (scratch, fpga, mut agent) = hung();
    let (incident, verdict) = (agent.last_incident(), explain(&scratch.dir()));
    pause_and_resume(&mut agent);
    for _ in 0..2 {
        drop(agent);
        agent = start(&scratch, &fpga);
        run(&mut agent, 10, |_| {});
        assert_eq!((agent.last_incident(), agent.status().incidents), (incident.clone(), 0));
    }
    assert_eq!(
        (scratch.recordings("incidents").len(), &explain(&scratch.dir())["findings"]),
        (1, &verdict["findings"])
    );
    run(&mut agent, 1, |_| fpga.set(&[100, 100]));
    let later = explain(&scratch.dir());
    assert_eq!((&later["state"], &later["fingerprint"]), (&json!("running"), &verdict["fingerprint"]));
    stallscope!("verify", scratch.dir()).exits(0);
}

#[test]
fn a_hang_elsewhere_after_a_restart_is_a_new_incident() {
    let (scratch, fpga, agent) = hung();
    drop(agent);
    run(&mut start(&scratch, &fpga), 3, |_| fpga.set(&[100, 51]));
    assert_eq!(scratch.recordings("incidents").len(), 2);
}

#[test]
fn more_work_another_file_or_another_process_at_the_same_place_is_a_new_incident() {
    let (scratch, fpga, agent) = hung();
    drop(agent);
    run(&mut start(&scratch, &fpga), 3, |_| fpga.set(&[700, 50]));
    assert_eq!(scratch.recordings("incidents").len(), 2);
    let other = Fpga::new(&scratch, "other");
    std::fs::rename(scratch.path("other"), scratch.path("fpga0")).unwrap();
    run(&mut start(&scratch, &fpga), 3, |_| other.set(&[700, 50]));
    assert_eq!(scratch.recordings("incidents").len(), 3);

    let mut rig = CardRig::new(&scenario(STARVED, "blackhole", "newest"), "stall_after = 1");
    rig.run_to_incident();
    drop(rig.agent);
    rig.scratch.write("sysroot/proc/driver/tenstorrent/0/pids", "4000001\n");
    rig.agent = rig.scratch.stepped_agent("stall_after = 1");
    rig.run(3);
    assert_eq!(rig.scratch.recordings("incidents").len(), 2);
}

#[test]
fn a_second_run_that_hangs_at_the_same_place_is_a_new_incident() {
    let (scratch, fpga, agent) = hung();
    drop(agent);
    run(&mut start(&scratch, &fpga), 1, |_| fpga.set(&[0, 0]));
    run(&mut start(&scratch, &fpga), 3, |_| fpga.set(&[100, 50]));
    assert_eq!(scratch.recordings("incidents").len(), 2);
}

#[test]
fn a_hang_whose_incident_was_removed_or_forgotten_gets_another() {
    let (scratch, fpga, agent) = hung();
    drop(agent);
    std::fs::remove_file(&scratch.recordings("incidents")[0]).unwrap();
    run(&mut start(&scratch, &fpga), 3, |_| {});
    assert_eq!(scratch.recordings("incidents").len(), 1);
    scratch.write("agent/standing.json", "{\"boot\":");
    run(&mut start(&scratch, &fpga), 3, |_| {});
    assert_eq!(scratch.recordings("incidents").len(), 2);
}

#[test]
fn a_hung_card_keeps_its_incident_until_its_workload_is_run_again() {
    let mut rig = CardRig::new(&scenario(STARVED, "blackhole", "newest"), "stall_after = 1");
    rig.run_to_incident();
    pause_and_resume(&mut rig.agent);
    drop(rig.agent);
    rig.agent = rig.scratch.stepped_agent("stall_after = 1");
    rig.run(3);
    assert_eq!(rig.scratch.recordings("incidents").len(), 1);
    rig.simulator.end_workload().unwrap();
    rig.run(1);
    rig.simulator.start_workload().unwrap();
    rig.run(3);
    assert_eq!(rig.scratch.recordings("incidents").len(), 2);
}
