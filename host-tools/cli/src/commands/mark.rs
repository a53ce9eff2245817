use anyhow::{Result, bail};

use super::Outcome;

/// Name a phase
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<Outcome> {
    bail!("this command is not built yet")
}
