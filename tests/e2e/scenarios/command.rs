//! `stallscope sim`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use stallscope_protocol::sim_window::VIOLATIONS;
use stallscope_test_support::{Process, binary, repository, stallscope, wait_for};

#[test]
fn it_lists_the_builtins_and_suggests_the_nearest() {
    let list = stallscope!("sim", "--list", "--json").exits(0).json();
    assert!(list["scenarios"].as_array().unwrap().iter().any(|scenario| scenario["name"] == "starved-reader"));
    assert!(stallscope!("sim", "starved-raeder").exits(2).stderr.contains("the nearest are starved-reader"));
    assert!(stallscope!("sim", "healthy", "--layout", "0.5").exits(2).stderr.contains("0.60, 0.62"));
    assert!(stallscope!("sim", "absent.toml").exits(1).stderr.contains("cannot read absent.toml"));
}

#[test]
fn the_manuals_example_runs_to_its_end_once_the_reader_is_mended() {
    let manual = std::fs::read_to_string(repository("docs/internals/simulator.md")).unwrap();
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("mended.toml");
    std::fs::write(&path, example.replace("[5, 1]", "[16, 1]").replace("\"2s\"", "2")).unwrap();
    let summary = stallscope!("sim", path, "--chip", "wormhole", "--layout", "oldest", "--json").exits(0).json();
    assert_eq!([&summary["chip"], &summary["layout"]], ["wormhole", "0.60.1"]);
    assert_eq!((summary["finished"].as_bool(), summary["launches"].as_u64()), (Some(true), Some(3)));

    std::fs::write(&path, example.replace("like_previous", "like_previus")).unwrap();
    let complaint = stallscope!("sim", path).exits(1).stderr;
    assert!(complaint.contains("mended.toml: line 15") && complaint.contains("`like_previous`"), "{complaint}");
}

#[test]
fn sigterm_ends_the_workload_and_a_forbidden_access_fails_the_run() {
    for (violations, code) in [(0u32, 0), (1, 1)] {
        let root = tempfile::tempdir().unwrap();
        let mut command = Command::new(binary("stallscope"));
        command.args(["sim", "half-a-block", "--sysroot"]).arg(root.path());
        let mut simulator = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
        let pids = || std::fs::read_to_string(root.path().join("proc/driver/tenstorrent/0/pids")).unwrap_or_default();
        wait_for("the workload", || (!pids().is_empty()).then_some(()));
        let window = File::options().write(true).open(root.path().join("dev/tenstorrent/0")).unwrap();
        window.write_all_at(&violations.to_le_bytes(), VIOLATIONS as u64).unwrap();
        assert_eq!((simulator.terminate().code(), pids().as_str()), (Some(code), ""));
    }
}
