use anyhow::{Result, bail};

use super::Outcome;

/// Write man pages and shell completions
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<Outcome> {
    bail!("this command is not built yet")
}
