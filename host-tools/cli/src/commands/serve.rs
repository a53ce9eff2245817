use anyhow::{Result, bail};

use super::Outcome;

/// Run the analyzer
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<Outcome> {
    bail!("this command is not built yet")
}
