//! Names that could drive a terminal, through every command that prints them.

use stallscope_test_support::{Output, Process, binary, wait_for};

use crate::golden::{HAZARD, UMR, elf};
use crate::rigs::{Fpga, Scratch};
use crate::run_in;

/// An escape sequence, its 8-bit form, DEL, and two that turn text round.
const DANGERS: [char; 5] = ['\u{1b}', '\u{9b}', '\u{7f}', '\u{202e}', '\u{200f}'];
const NAME: &str = "evil\u{1b}[2J\u{9b}2J\u{7f}\u{202e}\u{200f}<b>'";

#[track_caller]
fn assert_tame(arguments: &[&str], output: &Output) {
    let all = format!("{}{}", output.stdout, output.stderr);
    assert!(all.contains("evil"), "{arguments:?} does not show the name, so it proves nothing: {all}");
    assert!(!all.contains(DANGERS), "{arguments:?}: {all:?}");
    if arguments.contains(&"--json") && output.code != Some(1) {
        output.json();
    }
}

fn check_both_forms(scratch: &Scratch, commands: &[&[&str]]) {
    for command in commands {
        for arguments in [command.to_vec(), [&command[..1], &["--json"], &command[1..]].concat()] {
            assert_tame(&arguments, &run_in(scratch, &arguments));
        }
    }
}

#[test]
fn a_name_in_an_argument_stays_text() {
    let scratch = Scratch::new();
    let commands: [&[&str]; 18] = [
        &[NAME],
        &["explain", NAME],
        &["explain", "--arch", NAME],
        &["show", NAME],
        &["import", NAME, "-o", "out"],
        &["verify", NAME],
        &["export", NAME, "--format", "csv"],
        &["diff", NAME, NAME],
        &["bundle", NAME],
        &["trace", NAME],
        &["top", NAME],
        &["serve", "--dir", "fleet", "--listen", "127.0.0.1:0", "--config", NAME],
        &["decode", "--arch", "gfx900", NAME, "0"],
        &["demo", NAME],
        &["sim", NAME],
        &["status", "--dir", NAME],
        &["agent", "--config", NAME],
        &["run", "--dir", "agent", "--sysroot", "sysroot", "--", NAME],
    ];
    commands.iter().for_each(|arguments| assert_tame(arguments, &run_in(&scratch, arguments)));
}

#[test]
fn a_name_in_a_dump_or_a_code_file_stays_text() {
    let scratch = Scratch::new();
    // Escape sequences are taken out of a paste, but not the others.
    scratch.write(
        "waves.txt",
        format!("wave_1: pc=0x1000 (kernel_code_entry=0x1000 <{NAME}>) (stopped, reason: {NAME})\n{NAME}\n"),
    );
    scratch.write("other.txt", UMR);
    scratch.write("kernel.o", elf(NAME, &HAZARD));
    let commands: [&[&str]; 7] = [
        &["explain", "waves.txt"],
        &["explain", "waves.txt", "-v"],
        &["show", "waves.txt"],
        &["import", "waves.txt", "-o", "waves.stall"],
        &["disasm", "kernel.o"],
        &["lint", "kernel.o"],
        &["trace", "kernel.o"],
    ];
    check_both_forms(&scratch, &commands);
}

#[test]
fn a_name_in_an_agent_and_its_recordings_stays_text() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    fpga.set(&[1, 0]);
    let quoted = serde_json::to_string(NAME).unwrap().replace('\u{7f}', "\\u007f");
    let config = fpga.config.replace("name = \"fpga0\"", &format!("name = {quoted}")).replace("\"completed\"", &quoted);
    scratch.write("agent.toml", format!("stall_after = \"100ms\"\n{config}"));
    let log = std::fs::File::create(scratch.path("log")).unwrap();
    let mut command = std::process::Command::new(binary("stallscope"));
    command
        .args(["agent", "--config", "agent.toml", "--sysroot", "sysroot", "--dir", NAME])
        .current_dir(scratch.path(""));
    let mut agent = Process::spawn(command.stderr(log));
    wait_for("an incident", || {
        run_in(&scratch, &["status", "--json", "--dir", NAME]).stdout.contains("\"incidents\": 1").then_some(())
    });
    run_in(&scratch, &["mark", "--dir", NAME, NAME]).exits(0);
    scratch.write("other.txt", UMR);
    scratch.write(&format!("{NAME}/damaged.stall"), "no recording");
    let commands: [&[&str]; 11] = [
        &["status", "--dir", NAME],
        &["capture", "--dir", NAME],
        &["doctor", "--dir", NAME, "--config", "agent.toml", "--sysroot", "sysroot"],
        &["explain", "--dir", NAME],
        &["explain", "--dir", NAME, "-v"],
        &["diff", NAME, "other.txt"],
        &["bundle", "--dir", NAME, "--list"],
        &["top", "--dir", NAME],
        &["verify", NAME],
        &["pause", "--dir", NAME],
        &["resume", "--dir", NAME],
    ];
    check_both_forms(&scratch, &commands);
    agent.terminate();
    let stderr = std::fs::read_to_string(scratch.path("log")).unwrap();
    assert_tame(&["agent"], &Output { code: None, stdout: String::new(), stderr });
}
