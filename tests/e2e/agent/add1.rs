//! The vendor-compiled add1 kernels, with the simulator and the agent each in a process of its own.

use std::process::{Command, Stdio};

use serde_json::Value;
use stallscope_test_support::{Process, binary, shared, stallscope};

use crate::rigs::{Scratch, column};

fn start(scratch: &Scratch, repeat: &str, [reader, compute, writer]: [u32; 3]) -> (Process, Process) {
    let kernels = [
        ("brisc", format!("0x200000, {writer}")),
        ("ncrisc", format!("0x100000, {reader}")),
        ("trisc0", format!("{compute}")),
        ("trisc1", format!("{compute}, 0x3F800000")),
        ("trisc2", format!("{compute}")),
    ];
    let kernels = kernels.map(|(core, args)| {
        format!(
            "{core} = {{ file = {:?}, args = [{args}] }}\n",
            shared(&format!("data/tensix/add1-{core}.listing.tsv"))
        )
    });
    let launch = format!(
        "layout = \"0.66\"\n[[launch]]\nrepeat = {repeat}\n[[launch.tiles]]\nat = \"2,1\"\nbuffers = {{ 0 = 2, 16 = 2 }}\n"
    );
    let agent = scratch.start_agent("stall_after = \"3s\"");
    let mut command = Command::new(binary("stallscope"));
    command
        .arg("sim")
        .arg(scratch.write("add1.toml", launch + &kernels.concat()))
        .arg("--sysroot")
        .arg(scratch.path("sysroot"));
    (Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null())), agent)
}

fn first_finding(tiles: [u32; 3]) -> [Value; 2] {
    let scratch = Scratch::new();
    let (mut simulator, _agent) = start(&scratch, "1", tiles);
    scratch.wait_for_status("an incident", |status| status["incidents"] == 1);
    assert!(simulator.terminate().success(), "the agent read a forbidden address");
    let verdict = stallscope!("explain", "--json", "--dir", scratch.dir()).exits(0).json();
    assert_eq!(verdict["state"], "stalled");
    ["kind", "resource"].map(|key| verdict["findings"][0][key].clone())
}

#[test]
#[ignore = "needs ../shared"]
fn healthy_kernels_finish_and_raise_no_incident() {
    let scratch = Scratch::new();
    let (mut simulator, mut agent) = start(&scratch, "\"7s\"", [16, 16, 16]);
    assert!(simulator.0.wait().unwrap().success() && agent.terminate().success());
    assert_eq!(scratch.recordings("incidents").len(), 0);
    let mut launches = column(&scratch.dir(), "tt0/3,3/run_id");
    launches.dedup();
    assert!(launches.len() > 3, "{launches:?}");
}

#[test]
#[ignore = "needs ../shared"]
fn a_short_reader_leaves_cb_0_empty() {
    assert_eq!(first_finding([5, 16, 16]), ["queue-empty", "tt0/3,3/cb0"]);
}

#[test]
#[ignore = "needs ../shared"]
fn a_short_writer_leaves_cb_16_full() {
    assert_eq!(first_finding([16, 16, 3]), ["queue-full", "tt0/3,3/cb16"]);
}
