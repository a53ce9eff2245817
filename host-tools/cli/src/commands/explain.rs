use std::mem::ManuallyDrop;
use std::path::PathBuf;

use anyhow::Result;
use stallscope_analysis::{Analysis, Replay};
use stallscope_isa::target::{Target, TargetError};
use stallscope_report::explanation::write_for;

use crate::agent_link::AgentLink;
use crate::{io, recordings};

/// Say who waits for whom in a recording, a pasted dump or a log
///
/// The format is detected. Several files are read as one story, oldest first.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope explain                       the agent's newest incident
  stallscope explain hang.stall --json
  stallscope explain https://analyzer.example:7450/incidents/ID
  umr -O halt_waves -wa | stallscope explain -")]
pub struct Args {
    /// Recordings, bundles, dumps, logs or an analyzer's links; - is standard input [default: the newest incident]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    agent: AgentLink,
    /// The architecture of a dump, such as gfx900, in place of what is inferred
    #[arg(long, value_parser = known_arch)]
    arch: Option<String>,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args)]
pub struct Style {
    /// Show every finding, unit and queue
    #[arg(short, long)]
    verbose: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The name is kept as it was given, since a generation says less than the processor that stands for it.
pub fn known_arch(name: &str) -> Result<String, TargetError> {
    name.parse::<Target>().map(|_| name.to_owned())
}

pub fn run(mut args: Args) -> Result<()> {
    if args.files.is_empty() {
        args.files.push(recordings::newest_incident(&args.agent.directory())?);
    }
    // Freeing a large incident piece by piece takes a tenth of the time, and the process is about to end.
    let replay = ManuallyDrop::new(recordings::replay(&args.files, args.arch.as_deref())?);
    print(&replay, &args.style)
}

pub fn print(replay: &Replay, style: &Style) -> Result<()> {
    let explanation = &ManuallyDrop::new(Analysis::of(replay)).explanation;
    io::print_as(style.json, explanation, |out| {
        write_for(out, explanation, style.verbose, io::screen(&std::io::stdout()))
    })
}
