//! A job that does not hang behaves as it would alone.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;

use crate::job::{Host, signal, state_of};

#[test]
fn input_output_and_status_pass_through_and_nothing_is_added() {
    let host = Host::new();
    let mut job = host.run("--kill", "read line; echo \"out $line\"; echo err >&2; exit 7");
    job.send("hello");
    job.exits(7);
    assert_eq!((job.stdout().as_str(), job.stderr().as_str()), ("out hello\n", "err\n"));
    let report = job.junit();
    assert_eq!([&report["failure.type"], &report["status"]], ["exit-status", "7"]);
}

#[test]
fn a_job_that_ends_at_once_leaves_no_agent_and_a_sound_history() {
    let host = Host::new();
    let mut job = host.run_command("--json", &["true"]);
    assert_eq!(job.exits(0).junit()["testsuite.failures"], "0");
    let outcome: serde_json::Value = serde_json::from_str(&job.stdout()).unwrap();
    assert_eq!((&outcome["status"], &outcome["killed"]), (&0.into(), &false.into()));
    assert!(!host.scratch.dir().join("control.sock").exists());
    // The directory is free again at once.
    host.run("", "stallscope status").exits(0);
}

#[test]
fn the_job_starts_with_no_signal_blocked_and_a_closed_pipe_is_fatal_to_it() {
    let host = Host::new();
    let mut job = host.run_command("", &["cat", "/proc/self/status"]);
    let status = job.exits(0).stdout();
    let mask =
        |name: &str| u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim(), 16);
    assert_eq!((mask("SigBlk:"), mask("SigIgn:").unwrap() >> (Signal::SIGPIPE as u32 - 1) & 1), (Ok(0), 0));
}

#[test]
fn a_signal_reaches_the_job_once_and_its_answer_stands() {
    for flags in ["", "--kill"] {
        let host = Host::new();
        let traps = "trap 'echo usr1' USR1; trap 'echo term; exit 5' TERM; echo ready; while :; do read line; done";
        let mut job = host.run(flags, traps);
        job.await_output("ready");
        signal(job.process.0.id(), Signal::SIGUSR1);
        job.await_output("usr1");
        signal(job.process.0.id(), Signal::SIGTERM);
        assert_eq!(job.exits(5).stdout(), "ready\nusr1\nterm\n");
    }
}

#[test]
fn a_job_that_dies_of_a_signal_is_reported_as_a_shell_would() {
    let host = Host::new();
    assert_eq!(host.run("", "kill -KILL $$").exits(137).junit()["failure.message"], "the command was ended by SIGKILL");
    host.run("", "kill -36 $$").exits(164);

    let mut job = host.obedient("");
    let agent = host.agent_but(0);
    signal(job.process.0.id(), Signal::SIGTERM);
    assert_eq!(job.ending().signal(), Some(Signal::SIGTERM as i32));
    assert_eq!((job.junit()["status"].as_str(), state_of(agent)), ("143", None));
}

#[test]
fn a_command_that_cannot_start_gives_the_shells_statuses() {
    let host = Host::new();
    let mut missing = host.run_command("", &["no-such-program"]);
    assert!(missing.exits(127).stderr().contains("cannot run no-such-program: No such file"));
    assert_eq!(missing.junit()["error.type"], "not-started");
    let script = host.scratch.write("script", "exit $1\n");
    host.run_command("", &["./script"]).exits(126);
    std::fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    host.run_command("", &["./script", "9"]).exits(9);
}

#[test]
fn a_report_that_cannot_be_written_does_not_fail_the_job() {
    let host = Host::new();
    let mut job = host.run("", "stallscope run --junit missing/report.xml -- true");
    assert!(job.exits(0).stderr().contains("cannot write missing/report.xml"));
}
