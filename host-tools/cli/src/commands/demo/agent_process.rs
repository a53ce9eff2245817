//! The real agent, as a child process.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use stallscope_protocol::control::{Request, Response, Status};

const POLL: Duration = Duration::from_millis(50);

pub struct AgentProcess {
    child: Child,
    directory: PathBuf,
    log: PathBuf,
}

impl AgentProcess {
    /// Returns once the agent answers. Its configuration and its log go in `scratch`.
    pub fn start(scratch: &Path, directory: &Path, sysroot: &Path, stall_after: Duration) -> Result<Self> {
        let (config, log) = (scratch.join("agent.toml"), scratch.join("agent.log"));
        std::fs::write(&config, format!("stall_after = {}\n", stall_after.as_secs_f64()))?;
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's own file")?);
        command.arg("agent").arg("--config").arg(config).arg("--dir").arg(directory).arg("--sysroot").arg(sysroot);
        command.env("STALLSCOPE_LOG", "error").env_remove("NOTIFY_SOCKET");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        // SAFETY: prctl is safe between fork and exec. The agent outlives a hangup, and must not outlive the demo.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?))
        };
        let child = command.spawn().context("cannot start the agent")?;
        let mut agent = Self { child, directory: directory.to_owned(), log };
        while agent.status()?.is_none() {
            std::thread::sleep(POLL / 5);
        }
        Ok(agent)
    }

    /// `None` until this agent, and not another in the same directory, answers.
    fn status(&mut self) -> Result<Option<Status>> {
        if let Some(status) = self.child.try_wait()? {
            bail!("the agent ended ({status}): {}", std::fs::read_to_string(&self.log).unwrap_or_default().trim());
        }
        Ok(crate::agent_link::status(&self.directory).filter(|status| status.pid == self.child.id()))
    }

    /// The incident that the agent takes by itself, or one that is asked for once `give_up` says so.
    pub fn await_incident(&mut self, give_up: impl Fn() -> bool) -> Result<PathBuf> {
        loop {
            if let Some(path) = self.status()?.and_then(|status| status.last_incident) {
                return Ok(path);
            }
            if give_up() {
                crate::io::warn("nothing has hung, so this is a capture on request");
                return match stallscope_agent::ask(&self.directory, &Request::Capture)? {
                    Response::Captured(captured) => Ok(captured.path),
                    Response::Error(error) => bail!("{error}"),
                    Response::Status(_) => bail!("the agent answered a capture with its status"),
                };
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for AgentProcess {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
            let _ = self.child.wait();
        }
    }
}
