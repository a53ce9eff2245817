//! The agent as a process: its threads, and the loop that waits for signals and connections.

mod discovery_threads;
mod main_loop;
mod systemd;

use std::sync::Arc;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::main_loop::MainLoop;
use crate::driver::Host;
use crate::error::AgentError;
use crate::options::Options;

// A doc comment here would become the help of every command that flattens this in.
#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Only check the configuration, and exit with status 1 if it is wrong
    #[arg(long)]
    check: bool,
}

impl Arguments {
    pub fn run(&self) -> Result<(), AgentError> {
        if self.check { self.options.load_config().map(drop) } else { run(&self.options) }
    }
}

/// Records until SIGTERM or SIGINT, then flushes. SIGHUP reloads the configuration. Call it before the process has
/// other threads.
pub fn run(options: &Options) -> Result<(), AgentError> {
    crate::init_logging();
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let signals = signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC));
    let signals = signals.map_err(|error| AgentError::System(error.into()))?;

    let (config, sysroot, directory) = (Arc::new(options.load_config()?), options.sysroot()?, options.directory());
    let directory = std::path::absolute(&directory).map_err(AgentError::at(&directory))?;
    MainLoop::start(&Host::new(sysroot, directory), &config)?.run(options, &signals)
}
