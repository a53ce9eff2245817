//! When a hang ends a job, and when it must not.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use stallscope_sim::amdgpu;
use stallscope_test_support::{Process, binary, stallscope, wait_for};

use crate::job::{Host, OBEDIENT, signal, state_of};
use crate::rigs::{COMPUTES_THEN_HANGS, STARVED, WAITS_FOR_ANOTHER, explain};

const SIM: &str = "stallscope sim scenario.toml --sysroot sysroot";

fn host_with(scenario: &str) -> Host {
    let host = Host::new();
    host.scratch.write("agent.toml", "stall_after = 1");
    host.scratch.write("scenario.toml", scenario);
    host
}

fn healthy() -> String {
    STARVED.replace("[5, 1]", "[16, 1]").replace("[[launch]]", "[[launch]]\nrepeat = \"1500ms\"")
}

#[test]
fn a_healthy_job_on_the_simulator_gives_0_and_a_failing_one_its_own_status() {
    let host = host_with(&healthy());
    assert_eq!(host.run("--kill", SIM).exits(0).junit()["testsuite.failures"], "0");
    let report = host.run("--kill", &format!("{SIM}; exit 42")).exits(42).junit();
    assert_eq!(report["failure.message"], "the command exited with status 42");
    assert!(host.scratch.recordings("incidents").is_empty());
    assert!(stallscope!("verify", "--json", host.scratch.dir()).exits(0).json()["sweeps"].as_u64() > Some(0));
}

#[test]
fn a_hanging_job_on_the_simulator_is_captured_whole_and_then_ended_with_124() {
    let host = host_with(STARVED);
    // What the incident holds at the moment of SIGTERM.
    let script = format!("trap 'cp agent/incidents/*.stall early.stall' TERM; stallscope mark test_add; {SIM} & wait");
    let mut job = host.run("--kill --json", &script);
    let report = job.exits(124).junit();
    assert!(
        job.stderr().contains("queue-empty (certain)") && job.stderr().contains("phase: test_add"),
        "{}",
        job.stderr()
    );
    assert_eq!([&report["failure.type"], &report["phase"], &report["status"]], ["queue-empty", "test_add", "124"]);
    assert!(report["failure"].contains("tt0/1,2/ncrisc"), "{report:?}");

    for incident in [Path::new(&report["incident"]), &host.scratch.path("early.stall")] {
        let verdict = explain(incident);
        assert_eq!([&verdict["fingerprint"], &verdict["phases"][0]["label"]], [&report["fingerprint"], "test_add"]);
        assert!(!verdict["notes"].to_string().contains("cut "), "{verdict}");
    }
    let outcome: serde_json::Value = serde_json::from_str(job.stdout().lines().last().unwrap()).unwrap();
    assert_eq!(outcome["hangs"][0]["explanation"]["findings"][0]["suspect"], "tt0/1,2/ncrisc");
}

#[test]
fn a_card_that_stops_answering_ends_its_job() {
    let host =
        host_with(&(healthy().replace("\"1500ms\"", "\"forever\"") + "[[event]]\nat = \"1s\"\ndo = \"link-down\""));
    assert_eq!(host.run("--kill", SIM).exits(124).junit()["failure.type"], "device-lost");
}

#[test]
fn long_arithmetic_is_no_reason_to_end_a_job() {
    let cruncher = "harvested = 7\n[[launch]]\n[[launch.tiles]]\nat = \"0,0\"\nbrisc = { kernel = \"cruncher\", args = [1000000000] }";
    let host = host_with(cruncher);
    let mut job = host.run("--kill", &format!("{SIM} & read line; kill $!; wait"));
    job.await_output("tt0 stands still, but is computing");
    job.send("");
    job.exits(0);
}

#[test]
fn a_kernel_that_computes_for_long_and_then_hangs_ends_its_job() {
    let host = host_with(COMPUTES_THEN_HANGS);
    let mut job = host.run("--kill", SIM);
    job.await_output("tt0 stands still, but is computing");
    assert_eq!(job.exits(124).junit()["failure.type"], "spin-loop");
    assert_eq!(host.scratch.recordings("incidents").len(), 1);
}

#[test]
fn a_wait_for_a_late_peer_ends_no_job() {
    let host = host_with("");
    let mut job = host.run("--kill", "stallscope sim late-peer --sysroot sysroot & read line; kill $!; wait");
    job.await_output("tt1 may only be waiting, so the job is left running until it has stood for 1m");
    job.await_output("tt1 has moved again");
    job.send("");
    job.exits(0);
}

#[test]
fn a_wait_that_may_resolve_itself_ends_the_job_after_alert_after() {
    let host = host_with(WAITS_FOR_ANOTHER);
    host.scratch.write("agent.toml", "stall_after = 1\nalert_after = 4");
    let began = Instant::now();
    let mut job = host.run("--kill", SIM);
    assert_eq!(job.exits(124).junit()["failure.type"], "semaphore-wait");
    assert!(began.elapsed() >= Duration::from_secs(4) && job.stderr().contains("stood for 4s"), "{}", job.stderr());
}

#[test]
fn a_message_to_a_job_that_may_be_ended_does_not_reach_its_workers() {
    let host = Host::new();
    let mut job = host.run("--kill", "trap 'echo saved' USR1; sleep 900 & echo ready; wait $!; kill $!; wait $!");
    job.await_output("ready");
    signal(job.process.0.id(), Signal::SIGUSR1);
    job.await_output("saved");
    job.exits(128 + Signal::SIGTERM as i32);
}

#[test]
fn another_jobs_hang_is_mentioned_and_ends_nothing() {
    let host = host_with(STARVED);
    let mut job = host.obedient("--kill");
    let _other = Process::spawn(
        host.command(binary("stallscope")).args(SIM.split(' ').skip(1)).stderr(std::process::Stdio::null()),
    );
    job.await_output("This job does not hold tt0");
    job.send("exit 3");
    assert_eq!(job.exits(3).junit()["failure.type"], "exit-status");
}

#[test]
fn a_job_that_gives_up_while_it_hangs_still_gets_its_verdict() {
    let host = host_with(STARVED);
    // As tt-metal does on its own timeout, which comes before the agent's.
    host.scratch.write("agent.toml", "stall_after = 6");
    let mut job = host.run("--kill", &format!("{SIM} & read line; stallscope capture; kill $!; wait; exit 1"));
    host.scratch.wait_for_status("suspicion", |status| status["devices"][0]["still_seconds"].as_f64() > Some(2.5));
    job.send("");
    let status = job.ending().code();
    assert!(status == Some(1) || job.stderr().contains("is being ended"), "{status:?}: {}", job.stderr());
    assert_eq!(job.junit()["failure.type"], "queue-empty");
}

#[test]
fn a_gpus_queue_is_the_hang_of_its_own_process_only() {
    let host = host_with("");
    // A kernel that polls a flag may be in a collective.
    host.scratch.write("agent.toml", "stall_after = 1\nalert_after = 3");
    let [mut owner, mut bystander] = [(); 2].map(|()| host.obedient("--kill"));
    owner.tell("echo $$ > owner");
    let pid = std::fs::read_to_string(host.scratch.path("owner")).unwrap().trim().to_owned();
    // The simulated queue is made over to the job's process before the agent sees it.
    let staged = host.scratch.path("staged");
    let mut gpu = amdgpu::start("amd-endless-loop", &staged).unwrap();
    gpu.advance(Duration::from_secs(1)).unwrap();
    for folder in ["proc", "sys/class/kfd/kfd/proc"].map(|folder| staged.join(folder)) {
        std::fs::rename(folder.join("4242"), folder.join(&pid)).unwrap();
    }
    std::fs::rename(staged, host.scratch.path("sysroot")).unwrap();

    owner.exits(124);
    bystander.await_output("This job does not hold gpu1");
    bystander.send("exit 0");
    bystander.exits(0);
}

#[test]
fn every_process_of_the_job_ends_even_if_it_ignores_sigterm_or_was_orphaned() {
    let host = Host::new();
    let mut job = host.obedient("--kill --kill-after 200ms");
    job.tell("trap '' TERM; echo $$ > pids; sleep 900 & echo $! >> pids; (setsid sleep 900 & echo $! >> pids)");
    host.hang();
    job.exits(124);
    let pids = std::fs::read_to_string(host.scratch.path("pids")).unwrap();
    assert_eq!(pids.lines().map(|pid| state_of(pid.parse().unwrap())).collect::<Vec<_>>(), [None; 3]);
}

#[test]
fn without_kill_a_hang_is_told_and_so_is_its_end_and_the_job_passes() {
    let host = Host::new();
    let mut job = host.obedient("");
    host.hang();
    job.await_output("queue-stall (certain): fpga0/dma holds 1 item");
    host.fpga.set(&[1, 1]);
    job.await_output("fpga0 has moved again");
    job.send("exit 0");
    let report = job.exits(0).junit();
    assert!(report["testsuite.failures"] == "0" && report["system-out"].contains("moved again"), "{report:?}");
}

#[test]
fn a_long_phase_spares_the_job_and_its_end_starts_the_threshold_again() {
    let host = Host::new();
    let mut job = host.obedient("--kill");
    job.tell("stallscope mark --long 'waiting for rank 3'");
    host.hang();
    job.await_output("left running, because the phase \"waiting for rank 3\" is marked long");
    let ended = Instant::now();
    job.send("stallscope mark step");
    job.await_output("is being ended");
    assert!(ended.elapsed() >= Duration::from_millis(400));
    assert_eq!(job.exits(124).junit()["phase"], "waiting for rank 3");
}

#[test]
fn a_hang_that_ended_in_a_long_phase_is_forgotten_and_another_jobs_phase_spares_nobody() {
    let host = Host::new();
    let mut patient = host.obedient("--kill");
    patient.tell("stallscope mark --long load");
    let mut hasty = host.obedient("--kill");
    host.hang();
    assert!(!hasty.exits(124).junit().contains_key("phase"));
    patient.await_output("left running");
    host.fpga.set(&[1, 1]);
    patient.await_output("moved again");
    patient.tell("stallscope mark step");
    let sweeps = |status: &serde_json::Value| status["devices"][0]["sweeps"].as_u64().unwrap();
    let before = sweeps(&host.scratch.wait_for_status("the agent", |_| true));
    host.scratch.wait_for_status("twice the threshold", |status| sweeps(status) > before + 100);
    patient.send("exit 0");
    patient.exits(0);
}

#[test]
fn a_job_that_is_stopped_is_not_ended_until_it_runs_again() {
    let host = Host::new();
    let mut job = host.run("--kill", &format!("echo $$ > pid; {OBEDIENT}"));
    job.await_output("ready");
    let pid = std::fs::read_to_string(host.scratch.path("pid")).unwrap().trim().parse().unwrap();
    signal(pid, Signal::SIGSTOP);
    wait_for("the job to stop", || state_of(pid).filter(|&state| state == 'T'));
    host.hang();
    job.await_output("left running, because one of its processes is stopped");
    signal(pid, Signal::SIGCONT);
    job.exits(124);
}

#[test]
fn names_stay_text_in_the_report_and_on_the_terminal() {
    let host = Host::new();
    let name = "=<script>\"x\"&'y']]>\u{1b}[31m\u{9b}\u{202e}\u{ffff}";
    let mut job =
        host.run_command("--kill --json", &["sh", "-c", &format!("stallscope mark \"$0\"; {OBEDIENT}"), name]);
    job.await_output("ready");
    host.hang();
    let (report, shown) = (job.exits(124).junit(), r#"=<script>"x"&'y']]>\u{1b}[31m\u{9b}\u{202e}\u{ffff}"#);
    assert!(report["phase"] == shown && report["testcase.name"].ends_with(shown), "{report:?}");
    assert!(report["failure.message"].contains(shown) && job.stderr().contains(shown), "{}", job.stderr());
    assert!(!(job.stdout() + &job.stderr()).contains(['\u{1b}', '\u{9b}', '\u{202e}']));
    let outcome: serde_json::Value = serde_json::from_str(job.stdout().lines().last().unwrap()).unwrap();
    assert_eq!(outcome["command"][3], name);
}
