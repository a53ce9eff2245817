//! `stallscope doctor` keeps the agent's rules.

use serde_json::Value;
use stallscope_sim::Event;

use crate::rig::{CHIPS, QUICK, Rig, Work, ms, pipelines};
use crate::wedges::lost;

const FIRST_CONTACT: &[&str] = &["doctor", "--first-contact", "--yes", "--json"];

fn registers_check(rig: &mut Rig) -> Value {
    let report = rig.stallscope(&["doctor", "--json"]).exits(0).json();
    let mut checks = report["devices"][0]["checks"].as_array().unwrap().iter();
    checks.find(|check| check["subject"] == "registers").unwrap().clone()
}

#[test]
#[ignore = "needs ptrace"]
fn it_opens_only_a_card_with_a_workload_and_no_agent() {
    for chip in CHIPS {
        let mut rig = Rig::new(&pipelines(chip, &[Work::Flows]), QUICK);
        rig.run_for(ms(50));
        assert_eq!(registers_check(&mut rig)["outcome"], "ok");
        assert_eq!((rig.counts(0).opens, rig.counts(0).stores), (1, 0));

        rig.start();
        rig.run_for(ms(300));
        assert_eq!(registers_check(&mut rig)["outcome"], "ok");
        rig.stallscope(FIRST_CONTACT).exits(1);
        rig.stop();

        rig.inject(0, Event::EndWorkload);
        assert_eq!(registers_check(&mut rig)["outcome"], "limited");
        rig.stallscope(FIRST_CONTACT).exits(1);
        assert_eq!(rig.counts(0).opens, 2);
    }
}

#[test]
#[ignore = "needs ptrace"]
fn first_contact_takes_every_step_within_the_rules() {
    for (chip, config) in [("blackhole", ""), ("wormhole", ""), ("wormhole", "read_only = true")] {
        let mut rig = Rig::new(&pipelines(chip, &[Work::Flows]), config);
        rig.run_for(ms(50));
        let report = rig.stallscope(FIRST_CONTACT).exits(0).json();
        let steps = report["steps"].as_array().unwrap();
        assert_eq!(steps.last().unwrap()["step"], "still-answers");
        assert!(steps.iter().all(|step| step["result"].is_object() && step["result"]["agrees"] != false), "{report}");
        assert_eq!((rig.counts(0).stores > 0, rig.debug_buses_on(0)), (config.is_empty(), 0));
    }
}

#[test]
#[ignore = "needs ptrace"]
fn first_contact_stops_when_the_workload_ends_or_the_card_wedges() {
    for event in [Event::EndWorkload, Event::Wedge, Event::Reset] {
        let mut rig = Rig::new(&pipelines("blackhole", &[Work::Flows]), "");
        let doctor = rig.begin(FIRST_CONTACT);
        rig.run_for(ms(300));
        assert_eq!(rig.handles(0), 1);
        rig.inject(0, event);
        rig.finish(doctor).exits(1);
        rig.start();
        rig.assert_left_alone(0);
    }
}

#[test]
#[ignore = "needs ptrace"]
fn a_remembered_wedge_is_left_alone() {
    for chip in CHIPS {
        let mut rig = lost(chip, Event::Wedge);
        let opens = rig.counts(0).opens;
        let check = registers_check(&mut rig);
        assert!(check["outcome"] == "failed" && check["detail"].as_str().unwrap().contains("wedged"), "{check}");
        assert!(rig.stallscope(FIRST_CONTACT).exits(1).stderr.contains("wedged"));
        assert_eq!(rig.counts(0).opens, opens);
    }
}

#[test]
#[ignore = "needs ptrace"]
fn a_wedge_that_it_finds_is_remembered_for_the_agent() {
    let mut rig = Rig::new(&pipelines("wormhole", &[Work::Flows]), QUICK);
    rig.inject(0, Event::Wedge);
    assert_eq!(registers_check(&mut rig)["outcome"], "failed");
    rig.start();
    rig.run_for(ms(1000));
    assert_eq!((rig.counts(0).opens, &rig.status(0)["state"]), (1, &"unreadable".into()));
}
