//! What the commands that talk to an agent share.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use stallscope_protocol::control::{Request, Response, Status};

/// `run` sets it for its job, whose own commands then need no `--dir`.
pub const DIRECTORY_VARIABLE: &str = "STALLSCOPE_DIR";
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct AgentLink {
    /// The agent's directory [default: $STALLSCOPE_DIR, ~/.local/state/stallscope or /var/lib/stallscope]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl AgentLink {
    pub fn directory(&self) -> PathBuf {
        self.dir.clone().or_else(directory_from_environment).unwrap_or_else(stallscope_agent::default_directory)
    }
}

pub fn directory_from_environment() -> Option<PathBuf> {
    std::env::var_os(DIRECTORY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// `None` if no agent gives it.
pub fn status(directory: &Path) -> Option<Status> {
    let Ok(Response::Status(status)) = stallscope_agent::ask(directory, &Request::Status) else { return None };
    Some(status)
}

/// For a request that a job waits on: an agent that is stuck holds it up for a few seconds at most.
pub fn ask_briefly(directory: &Path, request: Request) -> Result<Status> {
    let ((reply, answer), asked) = (mpsc::channel(), directory.to_owned());
    std::thread::Builder::new().spawn(move || reply.send(stallscope_agent::ask(&asked, &request)).is_ok())?;
    let answer = answer.recv_timeout(PATIENCE).ok();
    match answer.with_context(|| format!("the agent in {} does not answer", directory.display()))?? {
        Response::Status(status) => Ok(status),
        Response::Error(error) => bail!("{error}"),
        Response::Captured(_) => bail!("the agent answered with a capture"),
    }
}
