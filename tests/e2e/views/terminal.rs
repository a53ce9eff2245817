//! `top` and the progress bar in a real terminal.

use std::io::Read;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use stallscope_test_support::{binary, stallscope, wait_for};

use crate::names::{SHOWN, hostile};
use crate::recordings::{Recording, device, stalling, starved_reader};
use crate::rigs::{Fpga, Scratch};

/// A server of its own, with one pane of 80 by 24.
struct Tmux(Scratch);

impl Tmux {
    /// Runs `stallscope` with these arguments, and then prints its status and whether the line settings are as before.
    fn start(environment: &str, arguments: &[&Path]) -> Self {
        let tmux = Self(Scratch::new());
        let script = format!(
            r#"before=$(stty -g); sh -c 'echo $$ > pid; exec env -u NO_COLOR {environment} "$@"' sh "$@"; status=$?
            [ "$before" = "$(stty -g)" ] && echo "restored after $status"; exec cat"#
        );
        let mut command = tmux.command(&["new-session", "-d", "-x", "80", "-y", "24", "-c"]);
        command.arg(tmux.0.path("")).args(["sh", "-c", &script, "sh"]).arg(binary("stallscope")).args(arguments);
        assert!(command.status().expect("this test needs tmux").success());
        tmux
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path("socket"))
            .args(arguments)
            .env("LC_ALL", "C.UTF-8");
        command
    }

    fn ask(&self, arguments: &[&str]) -> String {
        String::from_utf8_lossy(&self.command(arguments).output().unwrap().stdout).into_owned()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        wait_for(text, || Some(self.ask(&["capture-pane", "-p"])).filter(|screen| screen.contains(text)))
    }

    #[track_caller]
    fn press(&self, keys: &[&str], expected: &str) -> String {
        self.ask(&[&["send-keys"], keys].concat());
        self.wait_for(expected)
    }

    fn has_colour(&self) -> bool {
        let screen = self.ask(&["capture-pane", "-p", "-e"]);
        let mut codes = screen.split("\x1b[").skip(1).flat_map(|rest| rest.split('m').next().unwrap().split(';'));
        codes.any(|code| matches!(code.parse(), Ok(30..=38 | 40..=48 | 90..=107u8)))
    }

    #[track_caller]
    fn assert_restored(&self, status: i32) {
        self.wait_for(&format!("restored after {status}"));
        assert_eq!(self.ask(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.ask(&["kill-server"]);
    }
}

fn top(environment: &str, recording: &Path) -> Tmux {
    let tmux = Tmux::start(environment, &["top".as_ref(), recording]);
    tmux.wait_for("q quit");
    tmux
}

#[test]
#[ignore = "needs tmux"]
fn a_recording_is_explored_and_scrubbed_by_keys() {
    let tmux = top("", &starved_reader());
    let screen = tmux.wait_for("[!]");
    insta::assert_snapshot!("80x24", screen.split_once('\n').unwrap().1);
    assert!(tmux.has_colour());
    assert!(tmux.press(&["Enter"], "enter back").contains("cb16 produced 5"));
    tmux.press(&["Escape"], "enter detail");
    tmux.press(&["Right"], "[·]");
    tmux.press(&["Home"], "at 0.0 s of");
    wait_for("the verdict to go", || (!tmux.wait_for("tt0").contains("queue-empty")).then_some(()));
    tmux.press(&["Space"], "queue-empty");
    tmux.ask(&["resize-window", "-x", "20", "-y", "4"]);
    tmux.wait_for("stalled tt0\nq quits");
    tmux.ask(&["send-keys", "q"]);
    tmux.assert_restored(0);
}

#[test]
#[ignore = "needs tmux"]
fn a_live_device_is_seen_to_stall_and_to_move_again() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.start_agent(&format!("stall_after = 1\n{}", fpga.config));
    let tmux = Tmux::start("", &["top".as_ref(), "--dir".as_ref(), &scratch.dir()]);
    assert!(tmux.wait_for("[·] dma").starts_with("live"));
    fpga.set(&[7, 0]);
    tmux.wait_for("fpga0/dma holds 7 items");
    fpga.set(&[7, 7]);
    assert!(!tmux.wait_for("[·] dma").contains("stalled"));
    agent.terminate();
    tmux.wait_for("no agent answers");
    tmux.ask(&["send-keys", "C-c"]);
    tmux.assert_restored(0);
}

#[test]
#[ignore = "needs tmux"]
fn a_signal_restores_the_terminal_and_names_cannot_drive_it() {
    let scratch = Scratch::new();
    for signal in [Signal::SIGTERM, Signal::SIGHUP] {
        let tmux = top("NO_COLOR=1", &hostile(&scratch));
        assert!(tmux.wait_for("[!]").contains(&SHOWN[..50]) && !tmux.has_colour());
        assert_ne!(tmux.ask(&["display", "-p", "#{pane_title}"]), "t\n");
        let pid = std::fs::read_to_string(tmux.0.path("pid")).unwrap().trim().parse().unwrap();
        kill(Pid::from_raw(pid), signal).unwrap();
        tmux.assert_restored(128 + signal as i32);
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_long_export_shows_its_progress_and_then_clears_it() {
    let (scratch, mut recording) = (Scratch::new(), Recording::new(1, &[device("a0", "")]));
    (0..2000).for_each(|frame| recording.sweeps(0, 10 * frame..10 * frame + 10, stalling));
    let (path, pipe) = (scratch.write("long.stall", recording.bytes), scratch.path("pipe.jsonl"));
    assert_eq!(stallscope!("export", path, "-o", scratch.path("quiet.jsonl")).exits(0).stderr, "");
    // The export lasts for as long as its reader makes it.
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let tmux = Tmux::start("", &["export".as_ref(), &path, "-o".as_ref(), &pipe]);
    let mut pipe = std::fs::File::open(pipe).unwrap();
    wait_for("the bar", || {
        pipe.read_exact(&mut [0; 4096]).unwrap();
        tmux.ask(&["capture-pane", "-p"]).contains("exporting").then_some(())
    });
    std::io::copy(&mut pipe, &mut std::io::sink()).unwrap();
    assert!(tmux.wait_for("restored after 0").starts_with("restored"));
}
