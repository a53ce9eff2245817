//! A job under the recorder. The main thread only tends the job, and the watcher's thread only looks, so that nothing
//! which befalls the recorder can reach the job.

mod hangs;
mod job;
mod processes;
mod recorder;
mod summary;
mod watcher;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use self::job::{Ending, Job, Signals};
use self::processes::ProcessTree;
use self::recorder::Recorder;
use self::summary::Summary;
use self::watcher::{Identity, Watch};
use super::mark;
use crate::agent_link::DIRECTORY_VARIABLE;
use crate::io;

const LOOK_PERIOD: Duration = Duration::from_millis(100);

/// Record while a command runs, and explain a hang
///
/// It uses the running agent if there is one, and otherwise records by itself. The command's input, output, signals and
/// exit status pass through, and a verdict goes to standard error. A failure of the recorder never fails the command.
#[derive(clap::Args)]
#[command(override_usage = "stallscope run [OPTIONS] -- <COMMAND>...")]
#[command(after_help = "Examples:
  stallscope run -- python train.py
  stallscope run --kill --junit hang.xml -- pytest tests/")]
pub struct Args {
    #[command(flatten)]
    options: stallscope_agent::Options,
    /// Once a device that the command holds is found hung, end all its processes and exit with status 124. A wait that
    /// may resolve itself, as for a peer, first gets the agent's alert_after (10 minutes)
    #[arg(long)]
    kill: bool,
    /// With --kill: how long the processes get between SIGTERM and SIGKILL
    #[arg(long, value_name = "TIME", default_value = "5s", requires = "kill", value_parser = parse_time)]
    kill_after: Duration,
    /// Write the outcome as a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print the outcome as one line of JSON, after the command's own output
    #[arg(long)]
    json: bool,
    /// Be the agent that `run` starts for itself
    #[arg(long = recorder::FLAG, hide = true)]
    is_recorder: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required_unless_present = "is_recorder", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_time(text: &str) -> Result<Duration, humantime::DurationError> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.map_or_else(|| humantime::parse_duration(text), Ok)
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.is_recorder {
        return recorder::serve(&args.options).map(|()| ExitCode::SUCCESS);
    }
    let mut signals = Signals::take_over()?;
    let tree = Arc::new(ProcessTree::adopt_orphans());
    let (recorder, identity) = (Recorder::connect(&args.options, tree.clone()), Identity::new());
    let mut environment = vec![
        (DIRECTORY_VARIABLE, recorder.directory.clone().into()),
        (mark::JOB_VARIABLE, OsString::from(identity.id.to_string())),
    ];
    environment.extend(identity.phase_file().map(|file| (mark::PHASE_FILE_VARIABLE, file.into())));
    let watch = Watch::start(recorder, identity, tree.clone(), args.kill);
    signals.obey_pending();

    let (started, began) = (SystemTime::now(), Instant::now());
    let ending = match Job::start(&args.command, &environment, args.kill) {
        Ok(job) => supervise(&job, &mut signals, &watch, &tree, &args),
        Err(error) => {
            io::warn(&format!("cannot run {}: {}", args.command[0].display(), error.desc()));
            Ending::NotStarted(error)
        }
    };
    let seconds = began.elapsed().as_secs_f64();
    let hangs = watch.finish(ending.status() != 0, || signals.await_interruption(LOOK_PERIOD / 20));
    Summary { command: &args.command, started, seconds, ending, hangs: &hangs }
        .report(args.junit.as_deref(), args.json);
    if let Ending::Signalled(number) = ending {
        signals.reraise(number);
    }
    Ok(ending.status().into())
}

fn supervise(job: &Job, signals: &mut Signals, watch: &Watch, tree: &ProcessTree, args: &Args) -> Ending {
    loop {
        signals.pass_on(job, args.kill.then_some(LOOK_PERIOD));
        if let Some(ending) = job.reap() {
            return ending;
        }
        if let Some(device) = watch.fatal_hang(signals.continued) {
            io::warn(&format!("{device} is hung, so the job is being ended"));
            job.end(tree, args.kill_after);
            return Ending::Killed;
        }
    }
}
