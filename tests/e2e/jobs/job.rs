//! `stallscope run` around a shell script, with a device that is a file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use quick_xml::events::Event;
use stallscope_test_support::{Process, binary, wait_for};

use crate::rigs::{Fpga, Scratch};

/// Says that it has begun, and runs each line of its input.
pub const OBEDIENT: &str = "echo ready; while read line; do eval \"$line\"; done";

pub struct Host {
    pub scratch: Scratch,
    pub fpga: Fpga,
}

impl Host {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        let host = Self { fpga: Fpga::new(&scratch, "fpga0"), scratch };
        host.scratch.write("agent.toml", host.config());
        host
    }

    pub fn config(&self) -> String {
        format!("stall_after = \"400ms\"\n{}", self.fpga.config)
    }

    /// A program in a session of its own, with `stallscope` on its path and the scratch directory as its own.
    #[allow(unsafe_code)]
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let path = format!("{}:{}", binary("stallscope").parent().unwrap().display(), std::env::var("PATH").unwrap());
        command.current_dir(self.scratch.path("")).env("PATH", path).env("TMPDIR", self.scratch.path(""));
        for name in ["NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "STALLSCOPE_DIR", "STALLSCOPE_JOB"] {
            command.env_remove(name);
        }
        // SAFETY: these calls are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                // A test that was started in the background ignores these, and so would the job.
                for signal in [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP] {
                    nix::sys::signal::signal(signal, nix::sys::signal::SigHandler::SigDfl)?;
                }
                Ok(nix::unistd::setsid().map(drop)?)
            })
        };
        command
    }

    pub fn run(&self, flags: &str, script: &str) -> Job {
        self.run_command(flags, &["sh", "-c", script])
    }

    /// It records into `agent`, and writes its JUnit report beside its output.
    pub fn run_command(&self, flags: &str, words: &[&str]) -> Job {
        let folder = tempfile::tempdir_in(self.scratch.path("")).unwrap().keep();
        let mut command = self.command(binary("stallscope"));
        command.args("run --config agent.toml --dir agent --sysroot sysroot".split(' ')).args(flags.split_whitespace());
        command.arg("--junit").arg(folder.join("junit.xml")).arg("--").args(words);
        let [out, err] = ["stdout", "stderr"].map(|name| File::create(folder.join(name)).unwrap());
        Job { process: Process::spawn(command.stdin(Stdio::piped()).stdout(out).stderr(err)), folder }
    }

    pub fn obedient(&self, flags: &str) -> Job {
        let job = self.run(flags, OBEDIENT);
        job.await_output("ready");
        job
    }

    /// Leaves one item in the queue.
    pub fn hang(&self) {
        self.fpga.set(&[1, 0]);
    }

    /// The pid of the agent, once one answers that is not `other`.
    pub fn agent_but(&self, other: u32) -> u32 {
        self.scratch.wait_for_status("an agent", |status| status["pid"] != other)["pid"].as_u64().unwrap() as u32
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// The letter that `ps` shows, or `None` once it has ended.
pub fn state_of(pid: u32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|&state| state != 'Z')
}

pub struct Job {
    pub process: Process,
    folder: PathBuf,
}

impl Job {
    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.folder.join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.folder.join("stderr")).unwrap()
    }

    #[track_caller]
    pub fn await_output(&self, text: &str) {
        wait_for(text, || (self.stdout() + &self.stderr()).contains(text).then_some(()));
    }

    /// Has an obedient job run a line, and waits until it has.
    #[track_caller]
    pub fn tell(&mut self, line: &str) {
        let done = self.stdout().matches("done\n").count();
        self.send(&format!("{line}; echo done"));
        wait_for(line, || (self.stdout().matches("done\n").count() > done).then_some(()));
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn ending(&mut self) -> ExitStatus {
        wait_for("run to exit", || self.process.0.try_wait().unwrap())
    }

    #[track_caller]
    pub fn exits(&mut self, code: i32) -> &mut Self {
        assert_eq!(self.ending().code(), Some(code), "{}", self.stderr());
        self
    }

    /// Each attribute as `element.name`, each property by its name, and each text by its element.
    pub fn junit(&self) -> BTreeMap<String, String> {
        let text = std::fs::read_to_string(self.folder.join("junit.xml")).unwrap();
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
        let (mut reader, mut found, mut path) = (quick_xml::Reader::from_str(&text), BTreeMap::new(), Vec::new());
        loop {
            let event = reader.read_event().unwrap();
            match &event {
                Event::Start(element) | Event::Empty(element) => {
                    let name = String::from_utf8(element.name().0.to_vec()).unwrap();
                    let parent = match &*name {
                        "testsuites" => None,
                        "testsuite" => Some("testsuites"),
                        "properties" | "testcase" | "system-out" | "system-err" => Some("testsuite"),
                        "property" => Some("properties"),
                        "failure" | "error" => Some("testcase"),
                        _ => panic!("JUnit has no <{name}>: {text}"),
                    };
                    assert_eq!(path.last().map(String::as_str), parent, "{text}");
                    for attribute in element.attributes().map(Result::unwrap) {
                        let key = match (&*name, attribute.key.0) {
                            ("property", b"value") => found.remove("property.name").unwrap(),
                            (_, key) => format!("{name}.{}", String::from_utf8_lossy(key)),
                        };
                        found.insert(key, attribute.unescape_value().unwrap().into_owned());
                    }
                    path.extend(matches!(event, Event::Start(_)).then_some(name));
                }
                Event::Text(part) if !path.is_empty() => {
                    *found.entry(path[path.len() - 1].clone()).or_default() += &part.decode().unwrap();
                }
                Event::End(_) => drop(path.pop()),
                Event::Eof => break,
                _ => {}
            }
        }
        assert!(path.is_empty() && found["testsuite.tests"] == "1" && found["testcase.time"].parse::<f64>().is_ok());
        for (count, element) in [("testsuite.failures", "failure.type"), ("testsuite.errors", "error.type")] {
            assert_eq!(found[count], if found.contains_key(element) { "1" } else { "0" }, "{text}");
        }
        found
    }
}
