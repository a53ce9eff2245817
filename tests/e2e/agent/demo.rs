use stallscope_test_support::{repository, stallscope};

use crate::rigs::{Scratch, column, explain};

#[test]
fn the_demo_runs_healthy_then_hangs_and_explains_on_one_screen() {
    let scratch = Scratch::new();
    let text = stallscope!("demo", "--dir", scratch.dir()).exits(0).stdout;
    assert!(text.starts_with("stalled: tt0") && text.contains("queue-empty") && text.contains("tt0/3,3/cb0"), "{text}");
    assert!(text.lines().count() <= 24 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert_eq!(text, stallscope!("explain", "--dir", scratch.dir()).exits(0).stdout);
    let mut launches = column(&scratch.recordings("incidents")[0], "tt0/3,3/run_id");
    launches.dedup();
    assert!(launches.len() > 1, "the history shows no healthy launch before the hang: {launches:?}");
}

#[test]
fn an_unknown_scenario_gets_the_nearest_name() {
    assert!(stallscope!("demo", "starved-raeder").exits(2).stderr.contains("starved-reader"));
}

#[test]
fn an_incident_of_format_version_1_still_explains() {
    let verdict = explain(&repository("tests/golden/starved-reader-v1.stall"));
    let first = ["kind", "resource"].map(|key| verdict["findings"][0][key].clone());
    assert_eq!((verdict["state"].as_str(), first), (Some("stalled"), ["queue-empty".into(), "tt0/3,3/cb0".into()]));
}

#[test]
fn the_other_vendors_have_a_demo_too() {
    for (scenario, state, kind) in
        [("amd-endless-loop", "stalled", "spin-loop"), ("hexagon-crash", "crashed", "firmware-crash")]
    {
        assert!(stallscope!("demo", "--list").exits(0).stdout.contains(scenario));
        let verdict = stallscope!("demo", scenario, "--json").exits(0).json();
        assert_eq!([&verdict["state"], &verdict["findings"][0]["kind"]], [state, kind], "{verdict}");
    }
}
