//! A card that stopped answering is left alone, by any agent, until it is reset or its owner insists.

use stallscope_fake_card::Action;
use stallscope_sim::Event;

use crate::rig::{AFTER_RESET, BEFORE_RESET, CHIPS, QUICK, Rig, Work, ms, pipelines};

/// No agent is running, and the last one was killed soon after it found the card dead.
pub fn lost(chip: &str, event: Event) -> Rig {
    let mut rig = Rig::recording(&pipelines(chip, &[Work::Flows]), QUICK);
    rig.inject(0, event);
    rig.run_until_released(0);
    rig.run_for(ms(10));
    rig.kill_agent();
    rig
}

#[test]
#[ignore = "needs ptrace"]
fn a_loss_is_remembered_across_restarts_until_a_reset() {
    for (chip, event) in CHIPS.into_iter().flat_map(|chip| [(chip, Event::Wedge), (chip, Event::LinkDown)]) {
        eprintln!("{chip}, {event:?}");
        let mut rig = lost(chip, event);
        let opens = rig.counts(0).opens;
        for _ in 0..2 {
            rig.start();
            rig.run_for(ms(10));
            rig.assert_left_alone(0);
            assert_eq!((rig.counts(0).opens, &rig.status(0)["state"]), (opens, &"unreadable".into()));
            rig.stop();
        }
        rig.inject(0, Event::Reset);
        rig.run_for(ms(2000));
        rig.inject(0, Event::StartWorkload);
        rig.start();
        assert!(rig.is_sampled(0));
    }
}

#[test]
#[ignore = "needs ptrace"]
fn resume_tries_a_wedged_card_once_more() {
    for chip in CHIPS {
        let mut rig = lost(chip, Event::Wedge);
        rig.start();
        rig.run_for(ms(100));
        let opens = rig.counts(0).opens;
        rig.excuse_dead_card(0);
        rig.stallscope(&["resume"]).exits(0);
        rig.run_for(ms(2000));
        assert_eq!((rig.counts(0).opens, &rig.status(0)["state"]), (opens + 1, &"unreadable".into()), "{chip}");
        rig.assert_left_alone(0);
    }
}

#[test]
#[ignore = "needs ptrace"]
fn the_reset_of_another_card_does_not_clear_a_wedge() {
    let mut rig = Rig::recording(&pipelines("blackhole", &[Work::Flows, Work::Flows]), QUICK);
    rig.inject(0, Event::Wedge);
    rig.run_for(ms(1000));
    rig.announce(BEFORE_RESET);
    rig.run_for(ms(2000));
    rig.inject(1, Event::Reset);
    rig.run_for(ms(2000));
    rig.announce(AFTER_RESET);
    rig.inject(1, Event::StartWorkload);
    rig.assert_left_alone(0);
    assert!(rig.is_sampled(1));
}

/// On Blackhole the vote and the telemetry cross the NOC too, so any of three may be the first to meet a wedge.
#[test]
#[ignore = "needs ptrace"]
fn a_wedge_is_confirmed_whichever_access_meets_it() {
    for chip in CHIPS {
        for (after, count) in [(Action::Open, 1), (Action::Vote, 1), (Action::Telemetry, 1), (Action::Telemetry, 6)] {
            eprintln!("{chip}, after {after:?} number {count}");
            let mut rig = Rig::new(&pipelines(chip, &[Work::Flows]), QUICK);
            rig.start();
            rig.run_until("an open", |host| host.handles(0) == 1);
            rig.run_until("the moment", |host| {
                host.log().iter().filter(|entry| entry.action == after).count() >= count
            });
            rig.inject(0, Event::Wedge);
            rig.run_for(ms(2000));
            assert_eq!(rig.status(0)["state"], "unreadable");
            rig.assert_left_alone(0);
        }
    }
}
