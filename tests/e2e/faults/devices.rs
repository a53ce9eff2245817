//! Trouble beside the disk: a clock that steps, a window that shrinks, a read that never returns, a second agent.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use nix::sys::stat::Mode;
use rand::Rng;
use serde_json::{Value, json};
use stallscope_protocol::control::DeviceState;
use stallscope_protocol::record::Mark;
use stallscope_test_support::{Process, campaign_size, stallscope, wait_for};

use crate::campaign::{ReadBack, dice, stamp};
use crate::rigs::{Fpga, Scratch, TICK, explain};

#[test]
fn a_wall_clock_that_steps_raises_no_alarm_hides_no_hang_and_loses_nothing() {
    let scratch = Scratch::new();
    let (fpga, mut dice) = (Fpga::new(&scratch, "fpga0"), dice(0));
    let mut agent = scratch.stepped_agent(&format!("stall_after = 2\n{}", fpga.config));
    // Slow work for 20 s, then two hangs, with a step of up to decades either way several times a second.
    for tick in 0..3000 {
        if tick % 37 == 0 {
            agent.set_wall_clock(SystemTime::UNIX_EPOCH + Duration::from_secs(dice.random_range(0..4_000_000_000)));
        }
        let consumed = if tick < 2000 { tick / 150 } else { tick / 500 + 100 };
        fpga.set(&[1000, consumed, 0, 0, stamp(tick)]);
        agent.advance(TICK);
        assert_eq!(
            agent.status().incidents,
            [2201, 2701].iter().filter(|&&due| tick + 1 > due).count() as u64,
            "{tick}"
        );
    }
    drop(agent);
    let mut stamps = ReadBack::at(&scratch.dir()).stamps("fpga0");
    stamps.dedup();
    assert_eq!(stamps, Vec::from_iter(0..3000));
    let [first, second] = &scratch.recordings("incidents")[..] else { panic!("not two incidents") };
    assert_eq!(explain(first)["devices"][0]["resumed_after_seconds"], 5.0);
    assert_eq!(
        (explain(second)["devices"][0]["queues"][0]["consumed"].clone(), explain(&scratch.dir())),
        (json!(105), explain(second))
    );
}

#[test]
fn a_window_that_shrinks_gives_a_gap_and_never_a_zero() {
    for number in 0..campaign_size(10, 300) {
        let (scratch, mut dice) = (Scratch::new(), dice(number));
        let [shrinking, sound] = ["shrinking", "sound"].map(|name| Fpga::new(&scratch, name));
        let mut agent = scratch.stepped_agent(&[shrinking.config.as_str(), &sound.config].concat());
        let (length, from) = (dice.random_range(0..20), dice.random_range(10..100));
        let short = from..from + dice.random_range(1..150);
        for tick in 1..=400 {
            [&shrinking, &sound].iter().for_each(|fpga| fpga.set(&[tick, tick, 1, 1, stamp(tick) | 1 << 31]));
            if short.contains(&tick) {
                shrinking.file.set_len(length).unwrap();
            }
            agent.advance(TICK);
            let device = agent.status().devices.remove(0);
            if short.contains(&tick) && tick > from + 55 {
                assert!(device.state == DeviceState::Failed && device.detail.contains("too short"), "{device:?}");
            }
        }
        drop(agent);
        let read = ReadBack::at(&scratch.dir());
        let values = read.sweeps_of("shrinking").iter().filter(|sweep| !sweep.readings.is_empty());
        let values: Vec<Vec<u64>> =
            values.map(|sweep| sweep.readings.iter().flat_map(|it| it.value).collect()).collect();
        for row in &values {
            let tick = row[0] as u32;
            assert_eq!(row[..], [tick, tick, 1, 1, stamp(tick) | 1 << 31].map(u64::from), "cut to {length} bytes");
        }
        assert_eq!((values.last().unwrap()[0], read.sweeps_of("sound").len()), (400, 400));
        assert_eq!(read.marks.iter().any(|mark| mark.label.contains("too short")), short.len() > 51, "{short:?}");
    }
}

#[test]
fn a_read_that_never_returns_costs_that_device_alone_and_is_counted() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    scratch.write("sysroot/sys/class/remoteproc/remoteproc0/name", "cdsp\n");
    let state = scratch.write("sysroot/sys/class/remoteproc/remoteproc0/state", "running\n");
    let mut agent = scratch.start_agent(&format!("stall_after = 0.5\n{}", fpga.config));
    let dsp = |status: &Value| status["devices"].as_array().unwrap().iter().find(|it| it["name"] == "cdsp").cloned();
    let dsp = |status: &Value| dsp(status).unwrap_or_default();
    scratch.wait_for_status("a sweep", |status| dsp(status)["sweeps"].as_u64() > Some(0));

    // Opening a pipe that nobody writes to never returns.
    nix::unistd::mkfifo(&scratch.path("pipe"), Mode::S_IRWXU).unwrap();
    std::fs::rename(scratch.path("pipe"), &state).unwrap();
    let stuck = dsp(&scratch.wait_for_status("a loss", |status| dsp(status)["lost_sweeps"].as_u64() > Some(0)));
    assert!(
        stuck["state"] == "unreadable" && stuck["detail"].as_str().unwrap().contains("has not returned"),
        "{stuck}"
    );
    fpga.set(&[1, 0]);
    scratch.wait_for_status("an incident", |status| status["incidents"] == 1);
    assert_eq!(explain(&scratch.dir())["findings"][0]["resource"], "fpga0/dma");
    let captured = stallscope!("capture", "--json", "--dir", scratch.dir()).exits(0).json();
    assert_eq!(captured["unfinished"], json!(["cdsp"]));

    assert!(agent.terminate().success());
    let read = ReadBack::at(&scratch.dir());
    let missed = read.losses.iter().filter(|loss| loss.reason == "a read did not return").map(|loss| loss.sweeps);
    assert!(Some(missed.sum::<u64>()) >= stuck["lost_sweeps"].as_u64() && read.marked(Mark::BLOCKED) == 1);
}

#[test]
fn of_agents_that_start_together_one_records_and_the_others_say_why_not() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut command = scratch.agent_command(&fpga.config);
    let rounds = campaign_size(2, 20);
    for _ in 0..rounds {
        let mut agents: Vec<Process> = (0..5).map(|_| Process::spawn(command.stderr(Stdio::piped()))).collect();
        wait_for("all but one to give up", || {
            for mut refused in agents.extract_if(.., |agent| agent.0.try_wait().unwrap().is_some()) {
                let mut error = String::new();
                refused.0.stderr.take().unwrap().read_to_string(&mut error).unwrap();
                assert!(refused.0.wait().unwrap().code() == Some(1) && error.contains("already recording"), "{error}");
            }
            (agents.len() <= 1).then_some(())
        });
        scratch.wait_for_status("the last to record", |status| {
            status["pid"] == agents[0].0.id() && status["history_bytes"].as_u64() > Some(0)
        });
    }
    assert!(scratch.recordings("history").len() as u64 <= rounds);
    assert!(File::open(scratch.dir()).unwrap().try_lock().is_ok(), "a killed agent kept the lock");
}
