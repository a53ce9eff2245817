//! A halt and a GFXOFF hold never outlive the agent that made them for longer than its next start.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;

use stallscope_agent::Config;
use stallscope_fake_gpu::{Interface, Job, Lane};
use stallscope_protocol::amdgpu::schema::{snapshot, text};
use stallscope_sim::amdgpu::Chip;
use stallscope_test_support::{Process, binary, wait_for};

use crate::bench::*;

const HALT: &str = "amdgpu.halt = true";
const JOURNAL: &str = "amdgpu-0000:03:00.0.journal";

/// Kills the real agent at its first access after it has halted every XCC.
fn kill_during_a_halt(bench: &Bench, chip: &Chip) {
    let ((halted, is_halted), (killed, is_killed)) = (channel(), channel());
    let (mut signal, journal) = (Some(halted), bench.directory.path().join(JOURNAL));
    bench.fake.model().submit(endless(chip, QUEUE));
    bench.fake.model().on_access = Some(Box::new(move |model| {
        if let Some(halted) = signal.take_if(|_| model.halted_xccs.len() == model.chip.xccs as usize) {
            let _ = halted.send(std::fs::read_to_string(&journal));
            let _ = is_killed.recv();
        }
    }));
    let config = bench.fake.sysroot().join("agent.toml");
    std::fs::write(&config, HALT).unwrap();
    let mut command = Command::new(binary("stallscope"));
    command.arg("agent").arg("--config").arg(config).arg("--dir").arg(bench.directory.path());
    let mut agent = Process::spawn(command.arg("--sysroot").arg(bench.fake.sysroot()).stderr(Stdio::null()));
    let journal = wait_for("the agent to halt the waves", || is_halted.try_recv().ok());
    agent.0.kill().unwrap();
    killed.send(()).unwrap();
    agent.0.wait().unwrap();
    assert!(journal.unwrap().contains("halt=1"));
}

#[test]
#[ignore = "needs FUSE"]
fn an_agent_killed_during_a_halt_resumes_the_waves_when_it_starts_again() {
    for chip in CHIPS.map(small) {
        let mut bench = Bench::mount(chip, Interface::Current);
        kill_during_a_halt(&bench, &chip);
        let left = |bench: &Bench| {
            let model = bench.fake.model();
            (model.halted_xccs.len() as u32, model.holds)
        };
        assert_eq!(left(&bench), (chip.xccs, chip.has_gfxoff.into()));
        bench.start("");
        assert_eq!(left(&bench), (0, 0));

        bench.history();
        bench.start("");
        assert_eq!(bench.fake.model().commands.len() as u32, 2 * chip.xccs, "a second start undoes nothing");
    }
}

#[test]
#[ignore = "needs FUSE"]
fn a_note_from_another_boot_or_of_a_hold_never_taken_undoes_nothing() {
    let mut bench = Bench::new(Chip::NAVI21, Interface::Current, "");
    let path = bench.directory.path().join(JOURNAL);
    let clean = std::fs::read_to_string(&path).unwrap();
    let other_boot = clean.replace("=0", "=1").replace("boot=", "boot=other");
    for journal in [other_boot, clean.replace("hold=0", "hold=1"), "\u{0}junk".to_owned()] {
        bench.history();
        std::fs::write(&path, journal).unwrap();
        bench.start("");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), clean);
    }
    assert!(bench.fake.model().commands.is_empty());
}

#[test]
#[ignore = "needs FUSE"]
fn a_halt_is_noted_first_gives_a_halted_pass_and_is_undone() {
    for interface in [Interface::Current, Interface::Linux61, Interface::Linux515] {
        let chip = small(Chip::NAVI21);
        let mut bench = Bench::new(chip, interface, HALT);
        let ((sender, notes), journal) = (channel(), bench.directory.path().join(JOURNAL));
        bench.fake.model().on_access = Some(Box::new(move |model| {
            let _ = sender.send((model.commands.len(), std::fs::read_to_string(&journal).unwrap()));
        }));
        bench.submit(&endless(&chip, Lane::GraphicsRing), ms(1000));
        assert_eq!(bench.fake.model().commands, [0x111, 0x11]);
        let (_, before_the_halt) = notes.try_iter().filter(|(commands, _)| *commands == 0).last().unwrap();
        assert!(before_the_halt.starts_with("hold=1 halt=1"), "{before_the_halt}");
        let history = bench.history();
        assert!(history.named(snapshot::PASS).last().unwrap().registers.contains(&(snapshot::HALTED.to_owned(), 1)));
        let halted = history.waves(3).values().filter(|wave| wave.get("STATUS").unwrap() & 1 << 13 != 0).count();
        assert_eq!(halted, chip.places(0).len());
    }
}

#[test]
#[ignore = "needs FUSE"]
fn stopping_in_the_middle_of_a_halt_undoes_it() {
    let chip = small(Chip::NAVI48);
    let mut bench = Bench::new(chip, Interface::Current, HALT);
    bench.submit(&endless(&chip, Lane::GraphicsRing), ms(0));
    while bench.fake.model().halted_xccs.is_empty() {
        assert!(!bench.fake.model().is_idle());
        bench.run(std::time::Duration::from_micros(1));
    }
    bench.history();
}

#[test]
#[ignore = "needs FUSE"]
fn healthy_waves_a_debuggers_waves_and_lockdown_are_not_halted() {
    let chip = small(Chip::NAVI21);
    let stuck = endless(&chip, Lane::GraphicsRing);
    let mut debugged = stuck.clone();
    debugged.wave.is_halted = true;
    for (interface, job, note) in [
        (Interface::Current, Job { wave_life: Some(ms(5)), ..stuck.clone() }, ""),
        (Interface::Current, debugged, "some already are"),
        (Interface::Lockdown, stuck, "could not be halted"),
    ] {
        let mut bench = Bench::new(chip, interface, HALT);
        bench.submit(&job, ms(1000));
        let history = bench.history();
        assert!(history.text(text::NOTE).contains(note) && history.named(snapshot::SGPRS).count() > 0);
        assert!(bench.fake.model().commands.is_empty());
    }
}

#[test]
fn read_only_refuses_halting() {
    let error = Config::parse(&format!("read_only = true\n{HALT}"), Path::new("agent.toml")).unwrap_err();
    assert_eq!(error.to_string(), "agent.toml: amdgpu.halt writes to the GPU, which read_only forbids");
}
