//! The commands that send the running agent one request, and print its answer.

use anyhow::{Result, bail};
use stallscope_protocol::control::{Request, Response};
use stallscope_report::status;

use crate::agent_link::AgentLink;
use crate::io;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what the running agent sees of each device
    #[command(after_help = "Example:\n  stallscope status --dir recordings")]
    Status(Args),
    /// Have the running agent capture every device now, and print the incident's path
    ///
    /// It returns when the file is complete. A device whose workload has just ended still gives its history.
    #[command(after_help = "Example:\n  stallscope explain \"$(stallscope capture)\"")]
    Capture(Args),
    /// Have the running agent let go of every device
    ///
    /// It returns once the agent holds no handle or mapping, so a reset or a firmware update can follow at once.
    #[command(after_help = "Example:\n  stallscope pause && tt-smi -r && stallscope resume")]
    Pause(Args),
    /// Have the running agent take its devices again, even those that it had given up as lost
    ///
    /// Reading a card whose NOC is still wedged can crash the host, so reset a lost card first.
    #[command(after_help = "Example:\n  stallscope resume")]
    Resume(Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentLink,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command) -> Result<()> {
    let (request, Args { agent, json }) = match command {
        Command::Status(args) => (Request::Status, args),
        Command::Capture(args) => (Request::Capture, args),
        Command::Pause(args) => (Request::Pause, args),
        Command::Resume(args) => (Request::Resume, args),
    };
    match stallscope_agent::ask(&agent.directory(), &request)? {
        Response::Error(error) => bail!("{error}"),
        Response::Status(status) => io::print_as(json, &status, |out| status::write_text(out, &status)),
        Response::Captured(captured) => {
            for device in &captured.unfinished {
                io::warn(&format!("{device} did not answer in time, so the file has only its history"));
            }
            if json { io::print_json(&captured) } else { io::print_line(&captured.path.to_string_lossy()) }
        }
    }
}
