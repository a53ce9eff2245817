use std::path::PathBuf;
use std::process::ExitCode;

use crate::io;
use crate::recordings::{Dumps, Selection, Source};

/// Check every frame of a recording, or of the recordings under a directory
///
/// The exit status is 3 if any frame is damaged. A frame that several files hold is counted once.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stallscope verify /var/lib/stallscope --json")]
pub struct Args {
    path: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let integrity = Source::open(&args.path, Dumps::Refused)?.read(&Selection::all(), |_| Ok(()))?;
    io::print_as(args.json, &integrity, |out| stallscope_report::integrity::write_text(out, &integrity))?;
    Ok(super::check_status(integrity.damaged_frames > 0))
}
