mod agent_process;
mod hardware;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::agent_process::AgentProcess;
use super::explain::{self, Style};
use crate::{io, recordings};

const STALL_AFTER: Duration = Duration::from_secs(2);
/// A scenario that has not hung by then is captured as it is.
const PATIENCE: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(2);

/// Hang a simulated accelerator under the real agent, and explain it
///
/// It needs no card and no root.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stallscope demo\n  stallscope demo semaphore-cycle --dir recordings")]
pub struct Args {
    /// The name of a built-in scenario, or a scenario file
    #[arg(default_value = "starved-reader")]
    scenario: PathBuf,
    /// Keep the recordings in this directory
    #[arg(long)]
    dir: Option<PathBuf>,
    /// List the built-in scenarios
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    style: Style,
}

pub fn run(args: Args) -> Result<()> {
    if args.list {
        return super::sim::list(hardware::scenarios(), args.style.json);
    }
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let sysroot = scratch.path().join("sysroot");
    let directory = args.dir.unwrap_or_else(|| scratch.path().join("recordings"));
    let (mut step, what) = hardware::start(&args.scenario, &sysroot)?;
    io::warn(&format!("simulating {what}"));
    let mut agent = AgentProcess::start(scratch.path(), &directory, &sysroot, STALL_AFTER)?;
    io::warn(&format!("the agent is recording, and captures after {} s without progress", STALL_AFTER.as_secs()));

    let incident = std::thread::scope(|scope| {
        let began = Instant::now();
        let (ended, has_ended) = std::sync::mpsc::channel();
        let watcher = scope.spawn(move || agent.await_incident(|| has_ended.try_recv().is_ok()));
        let mut simulated = Duration::ZERO;
        while !watcher.is_finished() {
            std::thread::sleep((simulated + STEP).saturating_sub(began.elapsed()));
            simulated += STEP;
            let goes_on = step(STEP);
            if simulated > PATIENCE || !matches!(goes_on, Ok(true)) {
                let _ = ended.send(());
            }
            goes_on?;
        }
        watcher.join().ok().context("the thread that watched the agent failed")?
    })?;
    explain::print(&recordings::replay(&[incident], None)?, &args.style)
}
