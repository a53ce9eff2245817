//! The figures in `docs/internals/testing.md`. Run them with `--nocapture`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Instant;

use stallscope_sim::{Scenario, Simulator};
use stallscope_test_support::{Process, binary, wait_for};

use crate::rig::{Work, files_in, ms, pipeline};

/// A Blackhole with 120 tiles: 110 workers, and a column for dispatch.
fn whole_card(work: Work) -> Scenario {
    let text = format!("[[launch]]\nrepeat = \"forever\"\n[[launch.tiles]]\nat = \"all\"\n{}", pipeline(work));
    Scenario::parse(&text, Path::new(""), &Default::default()).unwrap()
}

/// On the plain simulator and the real clock. The time is only printed: the fake's clock is what judges it.
#[test]
#[ignore = "a measurement"]
fn release_time_by_the_real_clock() {
    let scratch = tempfile::tempdir().unwrap();
    let sysroot = scratch.path().canonicalize().unwrap().join("root");
    let mut simulator = Simulator::new(&whole_card(Work::Starves), &sysroot).unwrap();
    let mut command = Command::new(binary("stallscope-agent"));
    command.arg("--sysroot").arg(&sysroot).arg("--dir").arg(scratch.path()).stderr(Stdio::null());
    let mut agent = Process::spawn(&mut command);
    let (maps, node) = (format!("/proc/{}/maps", agent.0.id()), sysroot.join("dev/tenstorrent/0"));
    let holds = || fs::read_to_string(&maps).unwrap().contains(node.to_str().unwrap());
    // Past a quarter of the threshold, the exit brings a last capture.
    for (stood, times) in [(ms(300), 8), (ms(3000), 2)] {
        let release = |round: u64| {
            simulator.start_workload().unwrap();
            simulator.step(ms(100)).unwrap();
            wait_for("the agent to attach", || holds().then_some(()));
            sleep(stood + ms(7 * round));
            simulator.end_workload().unwrap();
            let ended = Instant::now();
            while holds() {
                assert!(ended.elapsed().as_secs() < 90, "the agent never let go");
                sleep(ms(1));
            }
            ended.elapsed().as_millis()
        };
        let took: Vec<u128> = (0..times).map(release).collect();
        let captures = files_in(&scratch.path().join("incidents")).len();
        println!("after standing {stood:?}, let go in {took:?} ms; {captures} last captures so far");
    }
    assert!(agent.terminate().success());
}
