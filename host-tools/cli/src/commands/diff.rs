use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use stallscope_analysis::compare;

use super::UsageError;
use crate::{io, recordings};

/// Say what differs between two recordings
///
/// It compares the verdicts, and each device as it last stood: its versions, its kernels and their arguments, its
/// units, its queues and its registers. The exit status is 0 whether or not they differ.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope diff good.stall bad.stall
  stallscope diff monday.tar.gz friday.tar.gz --json")]
pub struct Args {
    /// A recording, a bundle, a dump or a log; - is standard input
    a: PathBuf,
    /// The one to compare it with
    b: PathBuf,
    /// Show every difference
    #[arg(short, long)]
    verbose: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    if [&args.a, &args.b].iter().all(|path| *path == Path::new("-")) {
        bail!(UsageError("only one of the two can be standard input".to_owned()));
    }
    let replay = |path| recordings::replay(std::slice::from_ref(path), None);
    let comparison = compare::diff(&replay(&args.a)?, &replay(&args.b)?);
    let (a, b) = (args.a.to_string_lossy(), args.b.to_string_lossy());
    io::print_as(args.json, &comparison, |out| {
        stallscope_report::diff::write_text(out, &comparison, [&a, &b], args.verbose)
    })
}
