//! Each built-in scenario against its own `[expect]` table.

use std::path::Path;
use std::time::Duration;

use stallscope_sim::{Expectation, Outcome, Overrides, Scenario};
use stallscope_test_support::repository;

use crate::rig::{Explanation, Rig, explain, run_cases};

const HANGS: [Outcome; 2] = [Outcome::Stalled, Outcome::Unreadable];
const LIMIT: Duration = Duration::from_secs(25);
/// Each a chip, a layout, and as many harvested rows or columns as leave room for every scenario.
const TARGETS: [(&str, &str, u32); 2] = [("blackhole", "newest", 9), ("wormhole", "oldest", 7)];

/// Hangs run on whole cards. Look-alikes run for long, so they get small ones.
fn load(name: &str, (chip, layout, harvested): (&str, &str, u32)) -> Scenario {
    let overrides = Overrides { chip: Some(chip.to_owned()), layout: Some(layout.to_owned()) };
    let whole = Scenario::builtin(name, &overrides).unwrap();
    if HANGS.contains(&whole.expectation().unwrap().state) {
        return whole;
    }
    let text = std::fs::read_to_string(repository(&format!("host-tools/sim/scenarios/{name}.toml"))).unwrap();
    Scenario::parse(&format!("harvested = {harvested}\n{text}"), Path::new(""), &overrides).unwrap()
}

/// Runs those with one of these outcomes on each target, and fails with every miss.
fn check_all(outcomes: &[Outcome], check: impl Fn(&str, &Scenario) -> Result<(), String> + Sync) -> usize {
    let mut cases = Vec::new();
    for (name, _) in Scenario::builtins() {
        for target in TARGETS {
            let scenario = load(name, target);
            if scenario.expectation().is_some_and(|expected| expected.visible && outcomes.contains(&expected.state)) {
                cases.push((format!("{name}-{}", target.0), scenario));
            }
        }
    }
    let count = cases.len();
    let results = run_cases(cases, |name, scenario| check(name, &scenario));
    let misses: Vec<_> =
        results.iter().filter_map(|(name, r)| Some(format!("{name}: {}", r.as_ref().err()?))).collect();
    println!("{outcomes:?}: {} of {} runs as expected", results.len() - misses.len(), results.len());
    assert!(misses.is_empty(), "\n{}", misses.join("\n"));
    count
}

fn names_the_fault(expected: &Expectation, explanation: &Explanation) -> bool {
    let state = if expected.state == Outcome::Stalled { "stalled" } else { "unreadable" };
    explanation.findings.first().is_some_and(|first| {
        let names =
            [(&expected.unit, &first.unit), (&expected.resource, &first.resource), (&expected.suspect, &first.suspect)];
        explanation.state == state
            && expected.kinds.contains(&first.kind)
            && names.iter().all(|(expected, found)| expected.is_none() || expected == found)
    })
}

#[test]
fn every_hang_is_caught_and_its_planted_cause_comes_first() {
    let runs = check_all(&HANGS, |name, scenario| {
        let expected = scenario.expectation().unwrap();
        let mut rig = Rig::new(scenario);
        let explanation = explain(&rig.next_incident(LIMIT).ok_or("no incident")?, name);
        let Expectation { kinds, unit, resource, suspect, .. } = expected;
        let [unit, resource, suspect] = [unit, resource, suspect].map(|name| name.as_deref().unwrap_or("any"));
        let planted = format!("{} unit {unit} resource {resource} suspect {suspect}", kinds.join(" or "));
        if names_the_fault(expected, &explanation) { Ok(()) } else { Err(format!("planted {planted}; {explanation}")) }
    });
    assert!(runs >= 15 * TARGETS.len());
}

#[test]
fn no_look_alike_is_called_stalled() {
    let runs = check_all(&[Outcome::Healthy, Outcome::Recovers], |name, scenario| {
        let endless = name.starts_with("healthy-");
        let refuse = |when: &str, explanation: Explanation| match explanation.state.as_str() {
            "stalled" => Err(format!("{when}: {explanation}")),
            _ => Ok(()),
        };
        let mut rig = Rig::new(scenario);
        while let Some(incident) = rig.next_incident(if endless { Duration::from_secs(3) } else { LIMIT }) {
            if scenario.expectation().unwrap().state == Outcome::Healthy {
                refuse(&format!("at {:?}", rig.simulator.now()), explain(&incident, name))?;
            }
        }
        assert!(rig.simulator.finished() || endless, "{name} did not finish");
        rig.settle();
        rig.incidents.iter().try_for_each(|incident| refuse("afterwards", explain(incident, &format!("{name}-after"))))
    });
    assert!(runs >= 8 * TARGETS.len());
}
