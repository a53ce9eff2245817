//! `diff`, and a hung launch against the last good one.

use std::path::PathBuf;

use serde_json::{Value, json};
use stallscope_test_support::stallscope;

use crate::rigs::{CardRig, Fpga, STARVED, Scratch, explain, run, scenario};

/// One pipeline, whose reader is given `pages` of the 64 that it should read.
fn launch(pages: u32, compute: &str, repeat: &str) -> String {
    let tiles = STARVED.split("[[launch]]").nth(1).unwrap().replace("[5, 1]", &format!("[{pages}, 1]"));
    format!("[[launch]]\nrepeat = {repeat}\n{}", tiles.replace("[16, 1]", "[64, 1]").replace("\"unary\"", compute))
}

fn hang(launches: &[String], config: &str) -> (CardRig, PathBuf) {
    let text = format!("harvested = 7\n{}", launches.concat());
    let mut rig = CardRig::new(&scenario(&text, "blackhole", "newest"), &format!("stall_after = 1\n{config}"));
    let incident = rig.run_to_incident();
    (rig, incident)
}

const UNARY: &str = "\"unary\"";
const OTHER: &str = "\"iterative\"";

#[test]
fn the_last_good_launch_is_the_last_one_of_the_same_kernels() {
    let launches = [launch(64, UNARY, "3"), launch(64, OTHER, "2"), launch(5, UNARY, "1")];
    let (_rig, incident) = hang(&launches, "profile = \"full\"");
    let good = &explain(&incident)["last_good"];
    assert_eq!([&good["tile"], &good["run_id"], &good["seen"]], [&json!("tt0/1,2"), &json!(3), &json!(3)], "{good}");
    let pages = good["differences"][0].as_str().unwrap();
    assert!(pages.starts_with("cb0 got at least") && pages.ends_with("and 5 now"), "{good}");
    assert!(stallscope!("explain", incident).exits(0).stdout.contains("last good    the same kernels finished here"));
}

#[test]
fn kernels_that_never_finished_have_no_last_good_launch() {
    let (_rig, incident) = hang(&[launch(64, OTHER, "3"), launch(5, UNARY, "1")], "");
    let verdict = explain(&incident);
    assert_eq!((&verdict["state"], &verdict["last_good"]), (&json!("stalled"), &Value::Null));
}

fn find<'a>(comparison: &'a Value, subject: &str) -> Option<[&'a Value; 2]> {
    let found = comparison["differences"].as_array().unwrap().iter().find(|it| it["subject"] == subject)?;
    Some([&found["a"], &found["b"]])
}

#[test]
fn diff_finds_the_argument_and_the_kernel_that_were_changed() {
    let [(_a, a), (_b, b), (_c, c)] =
        [(5, UNARY), (9, UNARY), (5, OTHER)].map(|(pages, compute)| hang(&[launch(pages, compute, "1")], ""));
    let comparison = stallscope!("diff", a, b, "--json").exits(0).json();
    assert_eq!([&comparison["same"], &comparison["same_cause"]], [false, true]);
    assert_eq!(find(&comparison, "tt0/1,2/ncrisc argument 0").unwrap(), ["5", "9"]);
    assert_eq!(find(&comparison, "tt0/1,2/cb0").unwrap(), ["holds 0 of 2, 5 taken", "holds 0 of 2, 9 taken"]);
    let topics = comparison["differences"].as_array().unwrap().iter().map(|it| it["topic"].as_str().unwrap());
    assert_eq!(topics.filter(|topic| ["verdict", "devices", "kernels", "arguments"].contains(topic)).count(), 1);

    let comparison = stallscope!("diff", a, c, "--json").exits(0).json();
    assert!(find(&comparison, "tt0/1,2/trisc1 code").is_some() && find(&comparison, "tt0/1,2/ncrisc code").is_none());
    assert!(stallscope!("diff", a, a).exits(0).stdout.ends_with("do not differ\n"));
}

#[test]
fn diff_pairs_lone_devices_whatever_their_names() {
    let record = |name: &str, values: &[u32]| {
        let scratch = Scratch::new();
        let fpga = Fpga::new(&scratch, name);
        fpga.set(values);
        run(&mut scratch.stepped_agent(&format!("stall_after = 1\n{}", fpga.config)), 2, |_| {});
        scratch
    };
    let (good, bad) = (record("left", &[7, 7]), record("right", &[7, 4]));
    let comparison = stallscope!("diff", good.dir().join("history"), bad.dir(), "--json").exits(0).json();
    assert_eq!(find(&comparison, "state").unwrap(), ["idle", "stalled"]);
    assert_eq!(find(&comparison, "cause").unwrap(), [&Value::Null, &json!("queue-stall (certain)")]);
    assert_eq!(find(&comparison, "left/completed").unwrap(), ["7", "4"]);
    assert_eq!(
        (find(&comparison, "left/submitted"), find(&comparison, "left/name").unwrap()[1]),
        (None, &json!("right"))
    );
    assert!(stallscope!("diff", good.dir().join("history"), good.path("missing")).exits(1).stderr.contains("missing"));
}
