//! The seeded campaign. docs/internals/accuracy.md gives its figures.

mod pipeline;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use stallscope_sim::{Overrides, Scenario};
use stallscope_test_support::campaign_size;

use self::pipeline::{Pipeline, Topology};
use crate::rig::{Explanation, Finding, Rig, explain, run_cases};

const LIMIT: Duration = Duration::from_secs(10);
/// Twice the agent's threshold.
const TWIN_TIME: Duration = Duration::from_secs(1);
/// Findings of these kinds accuse their own unit.
const ACCUSE_THE_UNIT: [&str; 8] = [
    "assert",
    "spin-loop",
    "noc-barrier",
    "noc-blocked",
    "code-corrupt",
    "executing-data",
    "illegal-instruction",
    "deadlock",
];

struct Trial {
    pipeline: Pipeline,
    /// `None` when the agent captured nothing.
    faulty: Option<Explanation>,
    twin: Vec<Explanation>,
}

impl Trial {
    fn run(name: &str, seed: u64) -> Self {
        let pipeline = Pipeline::generate(seed);
        let rig = |text: &str| Rig::new(&Scenario::parse(text, Path::new(""), &Overrides::default()).unwrap());
        if std::env::var_os("ONLY").is_some() {
            println!("# {name}\n{}", pipeline.faulty);
        }
        let mut faulty = rig(&pipeline.faulty);
        let incident = faulty.next_incident(LIMIT);
        assert!(!faulty.simulator.finished(), "the fault of {name} hangs nothing");

        // A healthy run triggers no capture, so one is asked for in the middle of it.
        let (mut twin, mut explanations) = (rig(&pipeline.twin), Vec::new());
        twin.next_incident(Duration::from_millis(20 + seed % 50));
        twin.agent.request_capture();
        while let Some(incident) = twin.next_incident(TWIN_TIME) {
            explanations.push(explain(&incident, &format!("{name}-twin")));
        }
        assert!(!explanations.is_empty(), "the twin of {name} was never captured");
        let cards = if pipeline.topology == Topology::TwoCards { 2 } else { 1 };
        assert!(twin.simulator.launches_ended() >= cards, "the twin of {name} hangs");
        Self { faulty: incident.map(|incident| explain(&incident, name)), twin: explanations, pipeline }
    }

    fn findings(&self) -> &[Finding] {
        self.faulty.as_ref().map_or(&[], |explanation| &explanation.findings)
    }

    /// `None` when the finding accuses nobody.
    fn accuses_the_culprit(&self, finding: &Finding) -> Option<bool> {
        let unit = finding.unit.as_ref().filter(|_| ACCUSE_THE_UNIT.contains(&finding.kind.as_str()));
        finding.suspect.as_ref().or(unit).map(|accused| self.pipeline.culprits.contains(accused))
    }

    fn is_right(&self) -> bool {
        let stalled = self.faulty.as_ref().is_some_and(|explanation| explanation.state == "stalled");
        stalled && self.findings().first().is_some_and(|first| self.accuses_the_culprit(first) == Some(true))
    }

    fn certain(&self) -> impl Iterator<Item = &Finding> {
        self.findings().iter().filter(|finding| finding.confidence == "certain")
    }

    fn is_wrongly_certain(&self) -> bool {
        self.certain().any(|finding| self.accuses_the_culprit(finding) == Some(false))
    }

    fn has_false_alarm(&self) -> bool {
        self.twin.iter().any(|explanation| explanation.state == "stalled")
    }
}

fn print_table(title: &str, trials: &[(String, Trial)], group: impl Fn(&Pipeline) -> String) {
    let mut rows: BTreeMap<String, [usize; 5]> = BTreeMap::new();
    for (_, trial) in trials {
        let certain = trial.certain().next().is_some();
        let marks = [true, trial.is_right(), certain, trial.is_wrongly_certain(), trial.has_false_alarm()];
        let row = rows.entry(group(&trial.pipeline)).or_default();
        row.iter_mut().zip(marks).for_each(|(count, mark)| *count += usize::from(mark));
    }
    println!("\n| {title} | Planted | Culprit first | With a `certain` finding | With a wrong one | Twins `stalled` |");
    println!("|---|---|---|---|---|---|");
    for (name, counts) in rows {
        println!("| {name} | {} |", counts.map(|count| count.to_string()).join(" | "));
    }
}

#[test]
fn the_planted_culprit_comes_first_and_no_twin_is_called_stalled() {
    let first = std::env::var("FIRST_SEED").map_or(0, |seed| seed.parse().expect("FIRST_SEED is a number"));
    // The faults take turns, so 40 seeds have each of them twice.
    let seeds = first..first + campaign_size(40, 200);
    let trials = run_cases(seeds.map(|seed| (format!("seed-{seed:04}"), seed)).collect(), Trial::run);
    for (name, trial) in &trials {
        let Pipeline { fault, topology, build, chip, culprits, .. } = &trial.pipeline;
        let planted = format!("{name}: {fault:?} in {} ({topology:?}, {build}, {chip})", culprits[0]);
        if !trial.is_right() || trial.is_wrongly_certain() {
            println!("{planted}: {}", trial.faulty.as_ref().map_or("no incident".to_owned(), ToString::to_string));
        }
        for explanation in trial.twin.iter().filter(|explanation| explanation.state == "stalled") {
            println!("{planted}, its twin: {explanation}");
        }
    }
    print_table("Fault", &trials, |pipeline| format!("{:?}", pipeline.fault));
    print_table("Topology", &trials, |pipeline| format!("{:?}", pipeline.topology));
    print_table("Build", &trials, |pipeline| pipeline.build.to_owned());
    print_table("Campaign", &trials, |_| "All".to_owned());

    let count = |mark: fn(&Trial) -> bool| trials.iter().filter(|(_, trial)| mark(trial)).count();
    assert!(count(Trial::is_right) * 100 >= trials.len() * 95, "the culprit is first in less than 95%");
    assert_eq!(count(Trial::is_wrongly_certain), 0, "wrong certain findings");
    assert_eq!(count(Trial::has_false_alarm), 0, "twins called stalled");
}
