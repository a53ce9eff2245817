//! Capture early, alert late: hooks follow the verdict.

use std::fs;
use std::process::{Command, Stdio};

use stallscope_test_support::{Process, binary, stallscope, wait_for};

use crate::agent::{Agent, QUICK, window};
use crate::rigs::{COMPUTES_THEN_HANGS, STARVED, WAITS_FOR_ANOTHER};

/// Notes the trigger, the seconds, and the state that the incident has when the hook runs.
fn hook(agent: &Agent) -> String {
    let line = r#"echo $STALLSCOPE_TRIGGER ${STALLSCOPE_STILL_SECONDS:-0} $("$0" explain "$STALLSCOPE_INCIDENT" | head -1) >> "$1""#;
    format!("[[hook]]\ncommand = ['sh', '-c', '{line}', {:?}, {:?}]\n", binary("stallscope"), agent.path("runs"))
}

fn simulate(agent: &Agent, scenario: &str) -> Process {
    fs::write(agent.path("scenario.toml"), scenario).unwrap();
    let mut command = Command::new(binary("stallscope"));
    command.arg("sim").arg(agent.path("scenario.toml")).arg("--sysroot").arg(agent.path("sysroot"));
    Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))
}

fn start(settings: &str) -> Agent {
    let agent = Agent::prepare();
    let config = format!("stall_after = 1\n{settings}\n{}", hook(&agent));
    agent.launch(&config, &[])
}

/// The runs so far, each as its trigger, its seconds and its state. A request's own run shows that no other is to come.
fn runs(agent: &Agent) -> Vec<(String, f64, String)> {
    stallscope!("capture", "--dir", agent.path("state")).exits(0);
    let text = wait_for("the request's hook", || Some(agent.read("runs")).filter(|text| text.contains("requested")));
    let words = text.lines().map(|line| line.split([' ', ':']).collect::<Vec<_>>());
    let unasked = words.filter(|words| words[0] != "requested");
    unasked.map(|words| (words[0].to_owned(), words[1].parse().unwrap(), words[2].to_owned())).collect()
}

fn await_a_run(agent: &Agent) {
    agent.wait_for("a hook", |status| status.hooks.succeeded > 0);
}

#[test]
fn a_hang_that_cannot_resolve_itself_runs_the_hooks_at_once() {
    let agent = start("alert_after = '1h'\nmetrics.listen = '127.0.0.1:0'");
    let _card = simulate(&agent, STARVED);
    await_a_run(&agent);
    assert!(matches!(&runs(&agent)[..], [(trigger, _, state)] if trigger == "standstill" && state == "stalled"));
    let address = agent.status().metrics_address.unwrap();
    let page = ureq::get(format!("http://{address}/metrics")).config().proxy(None).build().call();
    assert!(page.unwrap().into_body().read_to_string().unwrap().contains("\nstallscope_alerts_total 1\n"));
}

#[test]
fn arithmetic_runs_no_hook_and_the_hang_that_follows_it_runs_one() {
    let agent = start("");
    let _card = simulate(&agent, COMPUTES_THEN_HANGS);
    await_a_run(&agent);
    assert_eq!(agent.status().incidents, 1);
    assert!(matches!(&runs(&agent)[..], [(_, _, state)] if state == "stalled"), "{}", agent.read("runs"));
}

#[test]
fn a_wait_for_a_late_peer_is_captured_and_runs_no_hook() {
    let agent = start("");
    let _cards = simulate(&agent, include_str!("../../../host-tools/sim/scenarios/late-peer.toml"));
    agent.wait_for("the incident", |status| status.incidents == 1);
    agent.wait_for("the peer", |status| status.devices.iter().all(|device| device.still_seconds.is_none()));
    assert_eq!(runs(&agent), []);
}

#[test]
fn a_wait_that_lasts_runs_the_hooks_once_whatever_becomes_of_the_agent() {
    let mut agent = start("alert_after = '1h'");
    let _card = simulate(&agent, WAITS_FOR_ANOTHER);
    agent.wait_for("the incident", |status| status.incidents == 1);
    let config = agent.read("agent.toml").replace("'1h'", "4");
    agent.stop();
    let mut agent = agent.launch(&config, &[]);
    await_a_run(&agent);
    wait_for("the alert to be noted", || {
        agent.read("state/standing.json").contains("\"unalerted\":null").then_some(())
    });
    agent.stop();
    let agent = agent.launch(&config, &[]);
    agent.wait_for("another alert_after", |status| status.devices.iter().any(|it| it.still_seconds > Some(5.0)));
    assert!(matches!(runs(&agent)[..], [(_, seconds, _)] if seconds >= 4.0), "{}", agent.read("runs"));
}

#[test]
fn without_the_host_tool_a_hang_runs_the_hooks_late_and_the_status_says_why() {
    let agent = Agent::prepare();
    let _card = simulate(&agent, STARVED);
    let config = format!("stall_after = 1\nalert_after = 3\n{}", hook(&agent));
    fs::write(agent.path("agent.toml"), config).unwrap();
    // A link would still lead to the directory that has the tool.
    assert!(Command::new("cp").arg(binary("stallscope-agent")).arg(agent.path("alone")).status().unwrap().success());
    let mut command = Command::new(agent.path("alone"));
    command.args("--config agent.toml --dir state --sysroot sysroot".split(' ')).current_dir(agent.path(""));
    let _alone = Process::spawn(command.env("PATH", "/usr/bin:/bin").stderr(Stdio::null()));
    await_a_run(&agent);
    assert!(agent.status().hooks.last_error.unwrap().contains("`stallscope explain` cannot start"));
    assert!(matches!(runs(&agent)[..], [(_, seconds, _)] if seconds >= 3.0), "{}", agent.read("runs"));
}

#[test]
fn an_incident_that_the_disk_refuses_runs_the_hooks_once_with_a_copy_that_explains() {
    for is_card in [false, true] {
        let agent = Agent::prepare();
        let config = format!("{}{}{}", if is_card { "stall_after = 1\n" } else { QUICK }, hook(&agent), window("a"));
        let agent = agent.launch(&config, &[]);
        fs::remove_dir(agent.path("state/incidents")).unwrap();
        fs::write(agent.path("state/incidents"), "").unwrap();
        let _card = is_card.then(|| simulate(&agent, STARVED)).ok_or_else(|| agent.hang("a"));
        await_a_run(&agent);
        fs::remove_file(agent.path("state/incidents")).unwrap();
        let status = agent.wait_for("the incident proper", |status| status.incidents == 1);
        assert!(matches!(&runs(&agent)[..], [(_, _, state)] if state == "stalled"), "{}", agent.read("runs"));
        status.spare_copies.values().for_each(|copy| fs::remove_file(copy).unwrap());
    }
}
