//! What can befall a card under the agent, in the middle of a sweep or of a capture, beside a card that works.

use stallscope_fake_card::{Action, Errno};
use stallscope_protocol::record::Mark;
use stallscope_sim::Event;

use crate::rig::{CHIPS, QUICK, Rig, Work, first_tile, ms, pipelines};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    Sweep,
    Capture,
}

/// `befall` is given the rig between two accesses to card 0, and must leave that card with a workload.
fn at_each_moment(befall: impl Fn(&mut Rig, Moment, &str)) {
    for (chip, moment) in CHIPS.into_iter().flat_map(|chip| [(chip, Moment::Sweep), (chip, Moment::Capture)]) {
        eprintln!("{chip}, during a {moment:?}");
        let work = if moment == Moment::Capture { Work::Starves } else { Work::Flows };
        let mut rig = Rig::recording(&pipelines(chip, &[work, Work::Flows]), QUICK);
        if moment == Moment::Capture {
            rig.run_into_capture(0);
        }
        let loads = rig.counts(0).loads;
        rig.run_until("a few more loads", |host| host.counts(0).loads == loads + 7);
        befall(&mut rig, moment, chip);

        rig.run_until("a fresh attach", |host| host.handles(0) == 1);
        rig.run_for(ms(100));
        assert!(rig.is_sampled(0));
        let neighbour = rig.status(1);
        assert_eq!((&neighbour["state"], &neighbour["lost_sweeps"]), (&"running".into(), &0.into()));
        rig.stop();
        let times: Vec<_> = rig.log().iter().filter(|entry| entry.card == 1).map(|entry| entry.at).collect();
        let longest_gap = times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        assert!(longest_gap < ms(120) && rig.counts(1).opens == 1, "the other card went unread for {longest_gap:?}");
        assert_eq!(rig.history().marks(1, Mark::DETACHED).len(), 1);
    }
}

/// A reset or a removal is no incident, but one that cuts a capture short leaves what was taken.
fn assert_revoked(rig: &mut Rig, moment: Moment) {
    assert!(rig.run_until_released(0) < ms(1));
    assert!(rig.saw(0, Action::Sigbus) || rig.saw(0, Action::Refused(Errno::ENODEV)));
    rig.run_for(ms(1500));
    if moment == Moment::Sweep {
        return assert_eq!(rig.incidents().len(), 0);
    }
    let incident = rig.only_incident();
    assert_eq!(incident.marks(0, Mark::CAPTURE_END), ["the card was reset or removed"]);
    assert_eq!(incident.marks(0, Mark::LOST).len(), 0);
}

#[test]
#[ignore = "needs ptrace"]
fn a_reset() {
    at_each_moment(|rig, moment, _| {
        rig.inject(0, Event::Reset);
        assert_revoked(rig, moment);
        // The driver still refuses windows for half a second.
        rig.inject(0, Event::StartWorkload);
        rig.run_for(ms(1100));
    });
}

#[test]
#[ignore = "needs ptrace"]
fn a_removal() {
    at_each_moment(|rig, moment, _| {
        rig.inject(0, Event::Remove);
        assert_revoked(rig, moment);
        assert!(rig.status(0).is_null());
        rig.inject(0, Event::StartWorkload);
        rig.run_for(ms(1100));
    });
}

fn a_loss(event: Event, cause: &str) {
    at_each_moment(|rig, _, chip| {
        rig.inject(0, event);
        rig.run_until_released(0);
        rig.run_for(ms(10));
        rig.assert_left_alone(0);
        let incident = rig.only_incident();
        let explanation = incident.explanation();
        assert_eq!(explanation["state"], "unreadable");
        assert_eq!(explanation["findings"][0]["kind"], "device-lost");
        assert!(incident.marks(0, Mark::LOST)[0].contains(cause), "{:?}", incident.marks(0, Mark::LOST));
        assert!(incident.columns()[&format!("tt0/{}/sync", first_tile(chip))].len() >= 5, "the history is missing");
        assert_eq!(rig.status(0)["state"], "unreadable");

        rig.inject(0, Event::Reset);
        rig.run_for(ms(2000));
        rig.inject(0, Event::StartWorkload);
    });
}

#[test]
#[ignore = "needs ptrace"]
fn a_wedged_noc() {
    a_loss(Event::Wedge, "wedged");
}

#[test]
#[ignore = "needs ptrace"]
fn a_dead_link() {
    a_loss(Event::LinkDown, "link is down");
}

#[test]
#[ignore = "needs ptrace"]
fn an_empty_window_pool() {
    at_each_moment(|rig, moment, _| {
        rig.leave_windows(0, 0);
        rig.run_for(ms(500));
        assert!(rig.is_sampled(0), "it needs no window beyond the two that it has");
        if moment == Moment::Capture {
            assert_eq!(rig.only_incident().marks(0, Mark::CAPTURE_END), [""]);
        }

        rig.inject(0, Event::EndWorkload);
        rig.run_until_released(0);
        rig.inject(0, Event::StartWorkload);
        for free in [0, 1] {
            rig.leave_windows(0, free);
            let before = rig.counts(0);
            rig.run_for(ms(1100));
            let tries = rig.counts(0).opens - before.opens;
            assert!((1..=3).contains(&tries), "{tries} tries");
            assert_eq!((rig.handles(0), rig.counts(0).votes), (0, before.votes), "it must keep nothing meanwhile");
            assert!(rig.status(0)["detail"].as_str().unwrap().contains("windows"));
        }
        assert!(rig.saw(0, Action::Refused(Errno::ENOMEM)));
        rig.leave_windows(0, 2);
    });
}

#[test]
#[ignore = "needs ptrace"]
fn a_killed_workload() {
    at_each_moment(|rig, moment, chip| {
        rig.inject(0, Event::EndWorkload);
        assert!(rig.run_until_released(0) < ms(250));
        assert_eq!(rig.debug_buses_on(0), 0);
        rig.assert_left_alone(0);
        match moment {
            Moment::Sweep => assert_eq!(rig.incidents().len(), 0),
            Moment::Capture => {
                let cause = &rig.only_incident().explanation()["findings"][0];
                assert_eq!(cause["resource"], format!("tt0/{}/cb0", first_tile(chip)), "{cause}");
            }
        }
        rig.inject(0, Event::StartWorkload);
    });
}

/// A load sees SIGBUS and a request ENODEV, and an attach has both.
#[test]
#[ignore = "needs ptrace"]
fn a_reset_after_any_access_of_an_attach_is_survived() {
    let mut rig = Rig::new(&pipelines("blackhole", &[Work::Flows]), "stall_after = \"400ms\"");
    rig.start();
    for accesses in 1..=16 {
        let before = rig.log().len();
        rig.run_until("the next access", |host| host.log().len() >= before + accesses);
        rig.inject(0, Event::Reset);
        rig.run_for(ms(2010));
        assert_eq!(rig.handles(0), 0, "after {accesses} accesses");
        rig.inject(0, Event::StartWorkload);
    }
    assert!(rig.is_sampled(0) && rig.saw(0, Action::Sigbus) && rig.saw(0, Action::Refused(Errno::ENODEV)));
    rig.stop();
    assert_eq!(rig.incidents().len(), 0);
}
