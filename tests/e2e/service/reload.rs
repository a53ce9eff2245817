//! SIGHUP.

use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use stallscope_protocol::control::{DeviceState, Status};
use stallscope_sim::{Overrides, Scenario, Simulator};
use stallscope_test_support::{stallscope, wait_for};

use crate::agent::{Agent, QUICK, device, window};

/// How often the agent has taken a device.
fn attachments(agent: &Agent, name: &str) -> usize {
    agent.read("log").matches(&format!(" {name}: recording.")).count()
}

fn is_sampled(status: &Status, name: &str) -> bool {
    status.devices.iter().any(|device| device.name == name && device.state.is_sampled())
}

#[test]
fn a_wrong_configuration_changes_nothing() {
    let first = format!("{QUICK}{}[metrics]\nlisten = '127.0.0.1:0'\n", window("a"));
    let agent = Agent::start(&first);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy_port = format!("profile = 'full'\n[metrics]\nlisten = '{}'", taken.local_addr().unwrap());
    for (config, cause) in [
        ("profile = 'full'\nstall_afer = 1", "agent.toml: line 2, column 1: unknown key `stall_afer`"),
        (&busy_port, "cannot serve metrics at 127.0.0.1:"),
    ] {
        let status = agent.reload(config);
        assert!(status.config_error.as_ref().unwrap().contains(cause), "{status:?}");
        assert!(status.profile == "watch" && status.metrics_address.is_some(), "{status:?}");
        assert!(stallscope!("status", "--dir", agent.path("state")).exits(0).stdout.contains(cause));
    }
    std::fs::remove_file(agent.path("agent.toml")).unwrap();
    assert!(agent.hang_up().config_error.unwrap().contains("No such file"));
    nix::unistd::mkfifo(&agent.path("agent.toml"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(agent.hang_up().config_error.unwrap().contains("only a regular file"));
    std::fs::remove_file(agent.path("agent.toml")).unwrap();

    agent.hang("a");
    agent.wait_for("an incident under the first configuration", |status| status.incidents == 1);
    assert_eq!((agent.reload(&first).config_error, attachments(&agent, "a")), (None, 1));
}

#[test]
fn a_hang_that_the_change_does_not_concern_stays_one_incident() {
    let agent = Agent::prepare();
    let scenario = Scenario::named(Path::new("short-writer"), &Overrides::default()).unwrap();
    let mut card = Simulator::new(&scenario, &agent.path("sysroot")).unwrap();
    card.step(Duration::from_secs(3)).unwrap();
    agent.hang("b");
    let agent = agent.launch(&format!("{QUICK}{}", window("b")), &[]);
    let stands = |status: &Status, name| device(status, name).state == DeviceState::Standstill;
    agent.wait_for("both to be captured", |s| stands(s, "b") && stands(s, "tt0") && s.incidents > 0);
    let incidents = || agent.path("state/incidents").read_dir().unwrap().count();
    // The second standstill may still be on its way to the recorder, and a mark queues behind it.
    let mark = stallscope_protocol::control::Request::Mark(Default::default());
    stallscope_agent::ask(&agent.path("state"), &mark).unwrap();
    let before = (incidents(), attachments(&agent, "b"), attachments(&agent, "tt0"));

    let others = "[[hook]]\ncommand = ['true']\n[amdgpu]\nvgprs = true\n[storage]\nhistory_size = '1MiB'\n";
    agent.reload(&format!("# Every line has moved.\n{QUICK}{others}{}{}", window("a"), window("b")));
    let status = agent.wait_for("the new window", |s| s.devices.len() == 3 && device(s, "a").sweeps > 30);
    assert!(stands(&status, "b") && stands(&status, "tt0"));
    assert_eq!((incidents(), attachments(&agent, "b"), attachments(&agent, "tt0")), before);

    agent.reload(&format!("read_only = true\n{QUICK}{}", window("b")));
    wait_for("the card to be taken again", || (attachments(&agent, "tt0") > before.2).then_some(()));
    assert_eq!((agent.status().devices.len(), attachments(&agent, "b")), (2, before.1));
    assert!(!agent.read("log").contains("another agent"));
}

#[test]
fn a_new_threshold_applies_to_a_device_that_is_held() {
    let mut agent = Agent::start(&format!("stall_after = '1h'\n{}", window("a")));
    agent.hang("a");
    agent.wait_for("owed work", |status| device(status, "a").still_seconds > Some(0.3));
    assert_eq!(agent.reload(&format!("profile = 'full'\n{QUICK}{}", window("a"))).profile, "full");
    agent.wait_for("an incident", |status| status.incidents == 1);
    agent.stop();
    stallscope!("verify", agent.path("state")).exits(0);
}

#[test]
fn a_smaller_history_applies_at_once() {
    let agent = Agent::prepare();
    let old = agent.path("state/history/000001.stall");
    std::fs::create_dir_all(old.with_file_name("")).and_then(|()| std::fs::write(&old, vec![0; 1 << 20])).unwrap();
    let agent = agent.launch(&window("a"), &[]);
    agent.wait_for("more history", |status| status.history_bytes > 1 << 20);
    agent.reload(&format!("{}[storage]\nhistory_size = '64KiB'", window("a")));
    agent.wait_for("the old segment to go", |status| status.history_bytes < 64 << 10 && !old.exists());
}

#[test]
fn a_paused_agent_stays_paused() {
    let agent = Agent::start(&window("a"));
    agent.wait_for("the window", |status| is_sampled(status, "a"));
    stallscope!("pause", "--dir", agent.path("state")).exits(0);
    agent.reload(&format!("{QUICK}{}{}", window("a"), window("b")));
    let is_paused = |status: &Status| status.devices.iter().all(|device| device.state == DeviceState::Paused);
    agent.wait_for("both to be paused", |status| status.devices.len() == 2 && is_paused(status));
    assert_eq!((attachments(&agent, "a"), attachments(&agent, "b")), (1, 0));
}

#[test]
fn check_judges_a_file_and_starts_nothing() {
    let agent = Agent::prepare();
    let check = |config: &str| {
        std::fs::write(agent.path("agent.toml"), config).unwrap();
        stallscope!("agent", "--check", "--config", agent.path("agent.toml"), "--dir", agent.path("state"))
    };
    for (config, cause) in [
        ("[[hook]]\ncommand = 'page me'", "line 2, column 11: no shell splits a command"),
        ("[[hook]]\ncommand = []", "line 2, column 11: a command starts with the name"),
        ("[[hook]]\ncommand = ['a']\ntimeout = 0", "line 3, column 11: a hook's timeout must be"),
        ("[metrics]\nlisten = 7451", "line 2, column 10: listen needs an IP address and a port"),
        (&"#".repeat(5 << 20), "more than 4 MiB"),
    ] {
        let error = check(config).exits(1).stderr;
        assert!(error.contains(cause), "{error}");
    }
    let example = std::fs::read_to_string(stallscope_test_support::repository("systemd/agent.toml")).unwrap();
    check(&example).exits(0);
    let settings = example.lines().filter_map(|line| line.strip_prefix('#'));
    let settings: Vec<&str> = settings.filter(|line| !line.starts_with(' ') || line.contains('{')).collect();
    assert!(settings.contains(&"[[hook]]"));
    check(&settings.join("\n")).exits(0);
    assert!(!agent.path("state").exists());
}

#[test]
fn a_name_cannot_drive_the_terminal_through_the_log() {
    let agent = Agent::start(&window("a").replace("name = \"a\"", r#"name = "é\u001b[2J\n\u202e""#));
    wait_for("the window", || (attachments(&agent, r"é\u{1b}[2J\n\u{202e}") == 1).then_some(()));
}

#[test]
fn a_blocked_search_holds_back_only_its_own_family_and_the_reload_says_so() {
    let agent = Agent::start(&window("a"));
    let (class, device) = (agent.path("sysroot/sys/class/tenstorrent"), agent.path("card/device"));
    [&class, &device].into_iter().try_for_each(std::fs::create_dir_all).unwrap();
    // Opening a pipe blocks until somebody opens its other end.
    nix::unistd::mkfifo(&device.join("device"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::os::unix::fs::symlink(agent.path("card"), class.join("tenstorrent!0")).unwrap();

    let error = agent.reload(&format!("{}{}", window("a"), window("b"))).config_error.unwrap();
    assert!(error.contains("not yet reached Tenstorrent cards") && !agent.read("log").contains("reloaded"), "{error}");
    agent.wait_for("the new window", |status| is_sampled(status, "b"));

    std::fs::remove_file(class.join("tenstorrent!0")).unwrap();
    std::fs::write(device.join("device"), "").unwrap();
    agent.wait_for("the reload to finish", |status| status.config_error.is_none());
    assert!(agent.read("log").contains("reloaded the configuration"));
}

#[test]
fn a_limit_on_the_size_of_files_loses_no_history_and_no_hang() {
    let agent = Agent::prepare();
    std::fs::write(agent.path("agent.toml"), format!("{QUICK}{}", window("a"))).unwrap();
    let mut command = std::process::Command::new("prlimit");
    command.arg("--fsize=2048").arg(stallscope_test_support::binary("stallscope-agent"));
    command.args(["--config", "agent.toml", "--dir", "state", "--sysroot", "sysroot"]).current_dir(agent.path(""));
    let mut process = stallscope_test_support::Process::spawn(command.stderr(std::process::Stdio::null()));
    wait_for("a second segment", || {
        assert_eq!(process.0.try_wait().unwrap(), None, "the agent died");
        (agent.path("state/history").read_dir().ok()?.count() > 1).then_some(())
    });
    agent.hang("a");
    agent.wait_for("an incident", |status| status.incidents == 1);
    assert!(process.terminate().success());
    assert_eq!(stallscope!("verify", "--json", agent.path("state/history")).exits(0).json()["lost_sweeps"], 0);
    assert_eq!(stallscope!("explain", "--json", "--dir", agent.path("state")).exits(0).json()["state"], "stalled");
}
