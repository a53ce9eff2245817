//! A shell on a terminal, and a user at its keys.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};

use nix::libc;
use nix::pty::{Winsize, openpty};
use stallscope_test_support::{Process, repository, wait_for};

use crate::job::{Host, state_of};

const RUN: &str = "stallscope run --kill --config agent.toml --dir agent --sysroot sysroot --";
const PROMPT: &str = "prompt> ";

struct Terminal {
    keys: File,
    shown: Arc<Mutex<Vec<u8>>>,
    _shell: Process,
}

impl Terminal {
    #[allow(unsafe_code)]
    fn open(host: &Host) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let mut command = host.command("sh");
        command.args(["-i", "-m"]).env("PS1", PROMPT).env("TERM", "xterm").env_remove("ENV");
        command.stdin(pty.slave.try_clone().unwrap()).stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave);
        // SAFETY: an ioctl is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(nix::errno::Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?)) };
        let mut terminal =
            Self { keys: pty.master.into(), shown: Arc::default(), _shell: Process::spawn(&mut command) };
        let (mut screen, shown) = (terminal.keys.try_clone().unwrap(), terminal.shown.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        terminal.press("", PROMPT);
        terminal.press("stty -echo\n", PROMPT);
        terminal
    }

    /// Gives what was shown before `awaited`.
    #[track_caller]
    fn press(&mut self, keys: &str, awaited: &str) -> String {
        self.keys.write_all(keys.as_bytes()).unwrap();
        wait_for(awaited, || {
            let mut shown = self.shown.lock().unwrap();
            let at = shown.windows(awaited.len()).position(|part| part == awaited.as_bytes())?;
            let before = String::from_utf8_lossy(&shown[..at]).replace('\r', "");
            shown.drain(..at + awaited.len());
            Some(before)
        })
    }

    fn last_status(&mut self) -> String {
        self.press("echo $?\n", PROMPT).trim().to_owned()
    }
}

#[test]
fn a_job_reads_the_terminal_and_gets_ctrl_c_once() {
    let host = Host::new();
    let mut terminal = Terminal::open(&host);
    let script = "trap \"echo interrupted\" INT; echo ready; read a; echo got $a; until read b; do :; done; exit 6";
    terminal.press(&format!("{RUN} sh -c '{script}'\n"), "ready");
    terminal.press("hello\n", "got hello");
    terminal.press("\x03", "interrupted");
    assert!(!terminal.press("bye\n", PROMPT).contains("interrupted"));
    assert_eq!(terminal.last_status(), "6");

    terminal.press(&format!("{RUN} sh -c 'echo ready; exec cat'\n"), "ready");
    terminal.press("echoed\n", "echoed");
    terminal.press("\x03", PROMPT);
    assert_eq!(terminal.last_status(), "130");
}

#[test]
fn ctrl_z_stops_the_job_and_a_hang_ends_it_without_the_rest_of_its_pipeline() {
    let host = Host::new();
    let mut terminal = Terminal::open(&host);
    let line = format!("{RUN} sh -c 'echo $$ > pid; echo ready; exec cat' | (cat; echo survived)\n");
    terminal.press(&line, "ready");
    let pid = std::fs::read_to_string(host.scratch.path("pid")).unwrap().trim().parse().unwrap();
    terminal.press("\x1a", PROMPT);
    wait_for("the job to stop", || state_of(pid).filter(|&state| state == 'T'));
    terminal.press("fg\n", "exec cat");
    terminal.press("again\n", "again");
    host.hang();
    let shown = terminal.press("", "survived");
    assert!(shown.contains("queue-stall") && shown.contains("is being ended"), "{shown}");
    assert_eq!(state_of(pid), None);
}

#[test]
fn explain_fits_the_terminal_in_colour_unless_that_is_not_wanted() {
    let host = Host::new();
    std::fs::copy(repository("tests/golden/starved-reader-v1.stall"), host.scratch.path("hang.stall")).unwrap();
    let mut terminal = Terminal::open(&host);
    let coloured = terminal.press("stallscope explain hang.stall\n", PROMPT);
    let plain = terminal.press("NO_COLOR=1 stallscope explain hang.stall\n", PROMPT);
    assert!(coloured.starts_with("\x1b[1m\x1b[31mstalled: \x1b[0mtt0"), "{coloured:?}");
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain);
    assert!(plain.lines().count() < 24 && plain.lines().all(|line| line.len() <= 80), "{plain}");
    assert!(plain.contains("suspect") && plain.contains("next step"), "{plain}");
    assert!(!terminal.press("stallscope explain hang.stall | cat\n", PROMPT).contains('\x1b'));
}
