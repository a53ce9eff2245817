//! An agent with no systemd around it, on windows that are plain files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use stallscope_protocol::control::{DeviceStatus, Request, Response, Status};
use stallscope_test_support::{Process, binary, wait_for};
use tempfile::TempDir;

pub const QUICK: &str = "stall_after = '200ms'\n";

/// A window with one queue, on the file `file`.
pub fn window_named(name: &str, file: &str) -> String {
    format!(
        "[[window]]\nname = {name:?}\npath = '{file}'\nrate_hz = 50\n\
         registers = [{{ name = 'in', offset = 0, kind = 'counter' }}, {{ name = 'out', offset = 4, kind = 'counter' }}]\n\
         queues = [{{ name = 'dma', produced = 'in', consumed = 'out' }}]\n"
    )
}

pub fn window(name: &str) -> String {
    window_named(name, name)
}

#[track_caller]
pub fn device<'a>(status: &'a Status, name: &str) -> &'a DeviceStatus {
    status.devices.iter().find(|device| device.name == name).unwrap_or_else(|| panic!("no {name} in {status:?}"))
}

/// It has the idle register files `a` and `b`.
pub struct Agent {
    process: Option<Process>,
    scratch: TempDir,
}

impl Agent {
    pub fn prepare() -> Self {
        let agent = Self { process: None, scratch: tempfile::tempdir().unwrap() };
        fs::create_dir(agent.path("sysroot")).unwrap();
        ["a", "b"].iter().for_each(|file| fs::write(agent.path(file), [0; 4096]).unwrap());
        agent
    }

    pub fn start(config: &str) -> Self {
        Self::prepare().launch(config, &[])
    }

    pub fn launch(mut self, config: &str, environment: &[(&str, &str)]) -> Self {
        fs::write(self.path("agent.toml"), config).unwrap();
        let mut command = Command::new(binary("stallscope-agent"));
        for (option, name) in [("--config", "agent.toml"), ("--dir", "state"), ("--sysroot", "sysroot")] {
            command.arg(option).arg(self.path(name));
        }
        command.envs(environment.iter().copied()).stderr(File::create(self.path("log")).unwrap());
        self.process = Some(Process::spawn(&mut command));
        self.wait_for("the agent to answer", |_| true);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Empty if it does not exist.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.as_ref().unwrap().0.id() as i32)
    }

    /// Gives a register file work that never completes.
    pub fn hang(&self, file: &str) {
        File::options().write(true).open(self.path(file)).unwrap().write_all_at(&[1], 0).unwrap();
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        wait_for(what, || match stallscope_agent::ask(&self.path("state"), &Request::Status) {
            Ok(Response::Status(status)) if holds(&status) => Some(status),
            _ => None,
        })
    }

    pub fn status(&self) -> Status {
        self.wait_for("a status", |_| true)
    }

    /// Gives the status just after.
    pub fn reload(&self, config: &str) -> Status {
        fs::write(self.path("agent.toml"), config).unwrap();
        self.hang_up()
    }

    pub fn hang_up(&self) -> Status {
        let before = self.status().reloads;
        kill(self.pid(), Signal::SIGHUP).unwrap();
        self.wait_for("the reload", |status| status.reloads > before)
    }

    #[track_caller]
    pub fn stop(&mut self) {
        assert!(self.process.take().unwrap().terminate().success());
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the agent said:\n{}", self.read("log"));
        }
    }
}
