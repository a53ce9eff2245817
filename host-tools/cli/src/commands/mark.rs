use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use stallscope_protocol::control::Request;
use stallscope_protocol::phase::Phase;

use super::UsageError;
use crate::agent_link::{AgentLink, ask_briefly};
use crate::io;

/// `run` sets both for its job. The file keeps the phase when the agent does not, so that a long one is never missed.
pub const JOB_VARIABLE: &str = "STALLSCOPE_JOB";
pub const PHASE_FILE_VARIABLE: &str = "STALLSCOPE_PHASE_FILE";
/// Even with every character escaped, this fits a request.
const MAX_LABEL_CHARACTERS: usize = 512;

/// Name the phase that a job enters, such as one test
///
/// The name goes in the history, and `explain` gives it with a hang. A phase lasts until the job names another. Inside
/// `stallscope run` this needs no option, and never fails.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope mark test_matmul
  stallscope mark --long 'waiting for rank 3'")]
pub struct Args {
    /// The phase's name; an empty one only ends the phase before
    #[arg(allow_hyphen_values = true)]
    label: OsString,
    /// A device may stand still in this phase, so `run --kill` leaves the job alone
    #[arg(long)]
    long: bool,
    #[command(flatten)]
    agent: AgentLink,
    /// Print the phase as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let job = std::env::var(JOB_VARIABLE).ok().and_then(|id| id.parse().ok());
    let mut label: String = args.label.to_string_lossy().chars().take(MAX_LABEL_CHARACTERS).collect();
    if label.is_empty() && args.long {
        if job.is_none() {
            bail!(UsageError("a long phase needs a name".to_owned()));
        }
        label = "unnamed".to_owned();
    }
    let phase = Phase { label, long: args.long, job };
    if let Some(file) = std::env::var_os(PHASE_FILE_VARIABLE) {
        // In a container the file may be out of reach. The agent then has the only copy.
        let _ = io::write_output(Path::new(&file), |out| Ok(serde_json::to_writer(out, &phase)?));
    }
    match ask_briefly(&args.agent.directory(), Request::Mark(phase.clone())) {
        Err(error) if job.is_some() => io::warn(&format!("the phase is not in the history: {error:#}")),
        answer => drop(answer?),
    }
    if args.json {
        io::print_json(&phase)?;
    }
    Ok(())
}
