//! Whose agent records, and that the job never suffers for it.

use std::process::Stdio;

use nix::sys::signal::Signal;
use stallscope_test_support::{Process, stallscope, wait_for};

use crate::job::{Host, signal, state_of};

#[test]
fn a_recorder_that_cannot_start_only_warns() {
    let host = Host::new();
    host.scratch.write("agent.toml", "stall_aftr = 1");
    let mut job = host.run("--kill", "stallscope mark --long load && echo fine");
    assert_eq!(job.exits(0).stdout(), "fine\n");
    assert!(job.stderr().contains("goes on unrecorded") && job.stderr().contains("stall_after"), "{}", job.stderr());

    let host = Host::new();
    host.scratch.write("agent", "a file, where the directory should be");
    assert!(host.run("--kill", "exit 3").exits(3).stderr().contains("--dir names another place"));
}

#[test]
fn recording_begins_when_the_job_has_made_the_sysroot() {
    let host = Host::new();
    std::fs::remove_dir(host.scratch.path("sysroot")).unwrap();
    host.hang();
    let mut job = host.run("--kill", "stallscope mark early; mkdir sysroot; read line");
    let report = job.exits(124).junit();
    assert_eq!(report["failure.type"], "queue-stall");
    assert!(job.stderr().contains("sysroot does not exist yet") && job.stderr().contains("recorded from here on"));
}

#[test]
fn a_device_that_was_not_recorded_is_named() {
    let host = Host::new();
    std::fs::remove_file(host.scratch.path("fpga0")).unwrap();
    let mut job = host.obedient("");
    host.scratch.wait_for_status("the failure", |status| status["devices"][0]["state"] == "failed");
    job.send("exit");
    assert!(job.exits(0).stderr().contains("fpga0 was not recorded"), "{}", job.stderr());
}

#[test]
fn a_recorder_that_dies_is_replaced_and_a_long_phase_outlives_it() {
    let host = Host::new();
    let mut job = host.obedient("--kill");
    job.tell("stallscope mark --long loading");
    let first = host.agent_but(0);
    signal(first, Signal::SIGKILL);
    host.agent_but(first);
    host.scratch.wait_for_status("the phase", |status| status["phases"][0]["label"] == "loading");
    host.hang();
    job.await_output("left running, because the phase \"loading\" is marked long");
    job.send("exit 0");
    job.exits(0);
}

#[test]
fn a_frozen_agent_does_not_keep_the_job_from_running_or_marking() {
    let host = Host::new();
    let agent = host.scratch.start_agent(&host.config());
    let mut job = host.obedient("--kill");
    signal(agent.0.id(), Signal::SIGSTOP);
    job.send("stallscope mark next && exit 4");
    job.await_output("the phase is not in the history");
    signal(agent.0.id(), Signal::SIGCONT);
    job.exits(4);
}

#[test]
fn a_running_agent_is_used_and_left_running_and_its_old_hang_is_not_the_jobs() {
    let host = Host::new();
    let other = crate::rigs::Fpga::new(&host.scratch, "fpga1");
    let mut agent = host.scratch.start_agent(&(host.config() + &other.config));
    other.set(&[1, 0]);
    host.scratch.wait_for_status("the old incident", |status| status["incidents"] == 1);

    let mut job = host.obedient("--kill");
    job.await_output("fpga1 stood still before the job began");
    // This incident shows the old hang again.
    job.tell("stallscope mark green && stallscope capture");
    job.send("exit 0");
    assert!(!job.exits(0).stderr().contains("stalled"), "{}", job.stderr());
    assert_eq!(host.scratch.wait_for_status("the agent", |_| true)["phases"], serde_json::json!([]));

    let mut job = host.obedient("--kill");
    host.hang();
    assert!(job.exits(124).junit()["failure.message"].starts_with("fpga0 is stalled: queue-stall"));
    assert!(agent.terminate().success());
}

#[test]
fn a_hang_that_an_earlier_agent_recorded_is_not_the_jobs_but_the_same_hang_again_is() {
    let host = Host::new();
    let mut first = host.obedient("--kill");
    host.hang();
    first.exits(124);

    let mut second = host.obedient("--kill");
    second.await_output("fpga0 stood still before the job began. The capture is");
    // This incident shows the old hang again.
    second.tell("stallscope capture");
    second.send("exit 3");
    assert_eq!(second.exits(3).junit()["failure.type"], "exit-status");

    host.fpga.set(&[0, 0]);
    let mut third = host.run("--kill", "printf '\\001' | dd of=fpga0 conv=notrunc 2>/dev/null; read line");
    assert_eq!(third.exits(124).junit()["failure.type"], "queue-stall");
}

#[test]
fn a_job_that_opens_a_card_does_not_inherit_its_recorded_hang() {
    let host = Host::new();
    host.scratch.write("agent.toml", "stall_after = 1");
    host.scratch.write("scenario.toml", crate::rigs::STARVED);
    let mut simulator = host.command(stallscope_test_support::binary("stallscope"));
    let _hung = Process::spawn(simulator.args(["sim", "scenario.toml", "--sysroot", "sysroot"]).stderr(Stdio::null()));
    let mut agent = host.scratch.start_agent("stall_after = 1");
    host.scratch.wait_for_status("the old incident", |status| status["incidents"] == 1);
    assert!(agent.terminate().success());

    let list = "sysroot/proc/driver/tenstorrent/0/pids";
    // The higher number stands for a process that came later, even if this machine's pids have wrapped.
    let opens = format!("exec 5<sysroot/dev/tenstorrent/0; echo 4000001 >> {list}; read line");
    let mut job = host.run("--kill", &opens);
    job.await_output("tt0 stood still before the job began");
    job.send("");
    job.exits(0);
    assert_eq!(host.scratch.recordings("incidents").len(), 1);
}

#[test]
fn a_gpu_that_cannot_be_observed_is_named_while_the_job_runs() {
    let host = Host::new();
    let staged = host.scratch.path("staged");
    drop(stallscope_sim::amdgpu::start("amd-long-job", &staged).unwrap());
    for hidden in ["sys/kernel/debug", "sys/class/kfd"] {
        std::fs::remove_dir_all(staged.join(hidden)).unwrap();
    }
    std::fs::rename(staged, host.scratch.path("sysroot")).unwrap();
    let mut job = host.obedient("--kill");
    job.await_output("gpu1 is not observed");
    job.send("exit");
    assert!(job.exits(0).stderr().contains("gpu1 was not recorded"), "{}", job.stderr());
}

#[test]
fn two_jobs_share_an_agent_that_lasts_until_the_second_ends() {
    let host = Host::new();
    let mut jobs = [(); 2].map(|()| host.run("--kill", crate::job::OBEDIENT));
    jobs.iter().for_each(|job| job.await_output("ready"));
    let agent = host.agent_but(0);
    let parent = std::fs::read_to_string(format!("/proc/{agent}/status")).unwrap();
    jobs.sort_by_key(|job| !parent.contains(&format!("PPid:\t{}\n", job.process.0.id())));
    let [mut starter, mut other] = jobs;
    starter.send("exit 0");
    starter.exits(0);
    assert_eq!(host.agent_but(0), agent);
    host.hang();
    assert!(!other.exits(124).stderr().contains("unrecorded"), "{}", other.stderr());
    wait_for("the agent to end", || state_of(agent).is_none().then_some(()));
}

#[test]
fn a_shared_agent_keeps_no_file_of_its_first_job_and_the_second_starts_it_again() {
    let host = Host::new();
    let script = "exec stallscope run --config agent.toml --dir agent --sysroot sysroot -- cat 7>card.lock";
    let mut starter = Process::spawn(host.command("sh").args(["-c", script]).stdin(Stdio::piped()));
    let agent = host.agent_but(0);
    let mut other = host.obedient("--kill");
    let files = std::fs::read_dir(format!("/proc/{agent}/fd")).unwrap().flatten();
    assert!(!files.filter_map(|file| file.path().read_link().ok()).any(|path| path.ends_with("card.lock")));
    drop(starter.0.stdin.take());
    assert!(starter.0.wait().unwrap().success());

    signal(agent, Signal::SIGKILL);
    host.agent_but(agent);
    host.hang();
    other.exits(124);
}

#[test]
fn an_agent_does_not_outlive_a_run_that_is_killed() {
    let host = Host::new();
    let job = host.obedient("");
    let agent = host.agent_but(0);
    signal(job.process.0.id(), Signal::SIGKILL);
    wait_for("the agent to end", || state_of(agent).is_none().then_some(()));
}

#[test]
fn outside_a_job_mark_needs_an_agent() {
    let host = Host::new();
    assert!(stallscope!("mark", "one", "--dir", host.scratch.dir()).exits(1).stderr.contains("no agent is running"));
    let _agent = host.scratch.start_agent(&host.config());
    let label = "\u{1}".repeat(5000);
    let phase = stallscope!("mark", label, "--long", "--json", "--dir", host.scratch.dir()).exits(0).json();
    assert_eq!(host.scratch.wait_for_status("the agent", |_| true)["phases"][0], phase);
    stallscope!("mark", "", "--dir", host.scratch.dir()).exits(0);
    assert_eq!(host.scratch.wait_for_status("the agent", |_| true)["phases"], serde_json::json!([]));
}
