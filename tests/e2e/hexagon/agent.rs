//! The agent on a fake remoteproc tree: as its own process, and in virtual time.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use stallscope_agent::{Config, Stepped};
use stallscope_protocol::control::{Request, Response};
use stallscope_test_support::{Process, binary, stallscope, wait_for};

use crate::board::{ADSP, Board, CDSP, FAULT};
use crate::dumps::full_dump;
use crate::logs::assert_evidence;

const TRACE: &str = "sys/kernel/debug/remoteproc/remoteproc1/trace0";

fn explain(incident: &Path) -> Value {
    stallscope!("explain", "--json", incident).exits(0).json()
}

fn kept_dump(incident: &Path) -> Option<Vec<u8>> {
    let path = incident.with_extension("core");
    let output = stallscope!("export", incident, "--format", "core", "-o", path);
    assert!(output.code == Some(0) || output.stderr.contains("holds no core dump"), "{output:?}");
    std::fs::read(path).ok()
}

fn a_dump() -> Vec<u8> {
    full_dump(&[(0x8890_0000, &(0..1_200_000u32).map(|index| (index % 251) as u8).collect::<Vec<_>>())])
}

fn start(board: &Board, config: &str) -> Stepped {
    let config = Config::parse(config, Path::new("agent.toml")).unwrap();
    let mut agent = Stepped::start(config, &board.path("recordings"), &board.sysroot()).unwrap();
    pass(&mut agent, 2);
    agent
}

fn pass(agent: &mut Stepped, seconds: u32) {
    (0..seconds * 20).for_each(|_| agent.advance(Duration::from_millis(50)));
}

/// The only incident, once it is complete.
#[track_caller]
fn only_incident(board: &Board, mut agent: Stepped) -> std::path::PathBuf {
    pass(&mut agent, 3);
    // A dump is read on a thread of its own, in real time.
    let incident = wait_for("the incident", || {
        agent.advance(Duration::ZERO);
        agent.last_incident()
    });
    pass(&mut agent, 30);
    assert_eq!(board.incidents(), std::slice::from_ref(&incident));
    incident
}

#[test]
fn the_real_agent_turns_a_crash_and_its_recovery_into_one_incident() {
    let (board, dump) = (Board::new(), a_dump());
    let (config, directory) = (board.path("agent.toml"), board.path("recordings"));
    std::fs::write(&config, "[hexagon]\ncore_dump = true\n").unwrap();
    board.write(
        "sys/kernel/debug/qcom_stats/cdsp",
        "Count: 41\nLast Entered At: 500\nLast Exited At: 900\nAccumulated Duration: 7000\n",
    );
    let mut command = Command::new(binary("stallscope"));
    command.arg("agent").arg("--config").arg(config).arg("--dir").arg(&directory).arg("--sysroot").arg(board.sysroot());
    let mut agent = Process::spawn(&mut command);
    let status = || match stallscope_agent::ask(&directory, &Request::Status) {
        Ok(Response::Status(status)) => Some(status),
        _ => None,
    };
    let devices = wait_for("sweeps", || {
        Some(status()?.devices).filter(|all| all.len() > 1 && all.iter().all(|it| it.sweeps > 1))
    });
    assert_eq!(devices.iter().map(|device| &device.name[..]).collect::<Vec<_>>(), ["adsp", "cdsp"]);

    board.crash(CDSP, FAULT);
    board.dump(1, "remoteproc1", &dump);
    board.restart(CDSP);
    let files = board.files();
    let incident = wait_for("the incident", || status()?.last_incident);
    assert!(agent.terminate().success());

    assert_eq!(board.files(), files);
    assert_eq!(board.incidents(), std::slice::from_ref(&incident));
    assert!(kept_dump(&incident) == Some(dump));
    let explanation = explain(&incident);
    assert_eq!(explanation["findings"].as_array().unwrap().len(), 1);
    assert_eq!(explanation["findings"][0]["summary"], format!("cdsp crashed (fatal error): {FAULT}"));
    assert_evidence(&explanation, &["it recovered", "full dump of 1 segment", "dsp.mbn"]);
    let history = stallscope!("export", incident, "--format", "csv").exits(0).stdout;
    assert!(history.contains("sleep_count") && history.contains(",2,41,500,900,7000"), "{history}");
}

#[test]
fn a_crash_between_two_polls_keeps_the_trace_that_the_restart_wiped_and_no_dump() {
    let board = Board::new();
    board.write(TRACE, "boot\nlayer 7 begins\n");
    let agent = start(&board, "");
    board.crash(CDSP, FAULT);
    board.dump(1, "remoteproc1", &a_dump());
    board.write(TRACE, "boot\n");
    board.restart(CDSP);
    let incident = only_incident(&board, agent);
    assert_eq!(kept_dump(&incident), None);
    let explanation = explain(&incident);
    assert_evidence(&explanation, &[FAULT, "layer 7 begins"]);
    assert!(explanation["notes"].to_string().contains("stays at /sys/class/devcoredump/devcd1/data"));
}

#[test]
fn a_slow_recovery_is_one_incident_with_its_own_dump_up_to_the_limit() {
    let (board, dump) = (Board::new(), a_dump());
    let mut agent = start(&board, "[hexagon]\ncore_dump = true\ncore_dump_size = \"100KB\"");
    board.crash(CDSP, FAULT);
    pass(&mut agent, 5);
    board.set(CDSP, "state", "offline");
    board.dump(1, "remoteproc1", &dump);
    board.dump(2, "0000:03:00.0", b"another device's");
    pass(&mut agent, 5);
    board.restart(CDSP);
    let incident = only_incident(&board, agent);
    assert!(kept_dump(&incident).as_deref() == Some(&dump[..100_000]));
    let explanation = explain(&incident);
    assert_evidence(&explanation, &["it recovered"]);
    assert!(explanation["notes"].to_string().contains("only the first 100000 bytes"));
}

#[test]
fn without_the_kernel_log_the_dump_or_the_state_shows_the_crash() {
    for recovers in [true, false] {
        let board = Board::new();
        std::fs::remove_file(board.sysroot().join("dev/kmsg")).unwrap();
        board.set(CDSP, "recovery", if recovers { "enabled" } else { "disabled" });
        let agent = start(&board, "");
        board.crash(CDSP, FAULT);
        if recovers {
            board.dump(1, "remoteproc1", b"");
            board.restart(CDSP);
        }
        let explanation = explain(&only_incident(&board, agent));
        assert_eq!([&explanation["state"], &explanation["findings"][0]["unit"]], ["crashed", "cdsp"]);
        assert_evidence(&explanation, &[if recovers { "made a core dump" } else { "last `crashed`" }]);
    }
}

#[test]
fn dsps_that_fall_together_share_an_incident() {
    let board = Board::new();
    let agent = start(&board, "");
    board.crash(CDSP, FAULT);
    board.crash(ADSP, "sys_m.c:3:err fatal notification received from TZ");
    [ADSP, CDSP].into_iter().for_each(|dsp| board.restart(dsp));
    let findings = &explain(&only_incident(&board, agent))["findings"];
    assert_eq!(
        (findings.as_array().unwrap().len(), &findings[0]["unit"], &findings[0]["victims"]),
        (1, &"cdsp".into(), &1.into())
    );
}

#[test]
fn a_second_crash_is_a_second_incident_with_its_own_fault() {
    let board = Board::new();
    let mut agent = start(&board, "");
    for reason in [FAULT, "timer.c:9:overflow"] {
        board.crash(CDSP, reason);
        board.restart(CDSP);
        pass(&mut agent, 5);
    }
    let summary =
        |incident| explain(incident)["findings"][0]["summary"].as_str().unwrap().split_once(": ").unwrap().1.to_owned();
    assert_eq!(board.incidents().iter().map(|path| summary(path)).collect::<Vec<_>>(), [FAULT, "timer.c:9:overflow"]);
}

#[test]
fn a_dsp_with_a_numeric_name_has_its_sleep_counters() {
    let board = Board::new();
    board.set(ADSP, "name", "3700000.remoteproc");
    board.set(ADSP, "firmware", "qcom/sm8450/adsp.mbn");
    board.set(CDSP, "name", "a300000.remoteproc");
    board.write("sys/devices/a300000.remoteproc/of_node/compatible", "qcom,sm8450-cdsp-pas\0");
    for (name, count) in [("adsp", 4711), ("cdsp", 8150)] {
        let counters = format!("Count: {count}\nLast Entered At: 1\nLast Exited At: 2\nAccumulated Duration: 1\n");
        board.write(&format!("sys/kernel/debug/qcom_stats/{name}"), counters);
    }
    let mut agent = start(&board, "");
    pass(&mut agent, 3);
    drop(agent);
    let table = stallscope!("export", board.path("recordings"), "--format", "csv").exits(0).stdout;
    for (device, count) in [("3700000", ",4711"), ("a300000", ",8150")] {
        assert!(table.lines().any(|row| row.contains(device) && row.contains(count)), "{table}");
    }
}

#[test]
fn nothing_else_is_a_crash() {
    let board = Board::new();
    board.dump(1, "remoteproc1", b"from before the agent");
    let mut agent = start(&board, "stall_after = 1");
    board.set(CDSP, "state", "offline");
    pass(&mut agent, 3);
    board.restart(CDSP);
    board.set(ADSP, "state", "nonsense");
    board.write("sys/kernel/debug/qcom_stats/cdsp", [0xff; 999]);
    board.dump(2, "0000:03:00.0", b"a GPU's");
    board.log("remoteproc remoteproc2: crash detected in pru0: type watchdog");
    pass(&mut agent, 30);
    assert_eq!(board.incidents().len(), 0);
}

#[test]
fn the_simulated_scenarios_end_as_they_say() {
    for (name, _) in stallscope_sim::hexagon::scenarios() {
        let scratch = tempfile::tempdir().unwrap();
        let mut board = stallscope_sim::hexagon::start(name, &scratch.path().join("root")).unwrap();
        let mut agent = Stepped::start(Config::default(), scratch.path(), &scratch.path().join("root")).unwrap();
        for _ in 0..100 {
            agent.advance(Duration::from_millis(50));
            board.advance(Duration::from_millis(50)).unwrap();
        }
        let summary = agent.last_incident().map(|incident| explain(&incident)["findings"][0]["summary"].to_string());
        match name {
            "hexagon-healthy" => assert_eq!(summary, None),
            "hexagon-watchdog" => assert!(summary.unwrap().contains("cdsp crashed (watchdog): dog.c")),
            _ => assert!(summary.unwrap().contains("cdsp crashed (fatal error): err_qdi.c")),
        }
    }
}
