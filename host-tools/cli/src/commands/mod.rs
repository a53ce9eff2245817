//! One module a subcommand. The doc comment of each `Args` is its help.

mod agent;
mod bundle;
mod capture;
mod decode;
mod demo;
mod diff;
mod disasm;
mod doctor;
mod explain;
mod export;
mod generate;
mod import;
mod lint;
mod mark;
mod pause;
mod run;
mod serve;
mod show;
mod sim;
mod status;
mod top;
mod trace;
mod verify;

use std::fmt;

/// How a command that ran to its end exits.
#[derive(Clone, Copy)]
pub enum Outcome {
    Done = 0,
    /// A check found something.
    Found = 3,
}

/// Wrong usage that the argument parser cannot see. It exits with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Explain(explain::Args),
    Show(show::Args),
    Agent(agent::Args),
    Status(status::Args),
    Capture(capture::Args),
    Pause(pause::PauseArgs),
    Resume(pause::ResumeArgs),
    Doctor(doctor::Args),
    Import(import::Args),
    Verify(verify::Args),
    Export(export::Args),
    Trace(trace::Args),
    Disasm(disasm::Args),
    Lint(lint::Args),
    Decode(decode::Args),
    Run(run::Args),
    Mark(mark::Args),
    Top(top::Args),
    Diff(diff::Args),
    Bundle(bundle::Args),
    Serve(serve::Args),
    Generate(generate::Args),
    Sim(sim::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Show(args) => show::run(args),
            Self::Agent(args) => agent::run(args),
            Self::Status(args) => status::run(args),
            Self::Capture(args) => capture::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Import(args) => import::run(args),
            Self::Verify(args) => verify::run(args),
            Self::Export(args) => export::run(args),
            Self::Pause(args) => pause::pause(args),
            Self::Resume(args) => pause::resume(args),
            Self::Trace(args) => trace::run(args),
            Self::Disasm(args) => disasm::run(args),
            Self::Lint(args) => lint::run(args),
            Self::Decode(args) => decode::run(args),
            Self::Run(args) => run::run(args),
            Self::Mark(args) => mark::run(args),
            Self::Top(args) => top::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Bundle(args) => bundle::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Generate(args) => generate::run(args),
            Self::Sim(args) => sim::run(args),
        }
    }
}
