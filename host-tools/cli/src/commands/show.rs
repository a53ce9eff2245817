use std::path::PathBuf;

use anyhow::{Context, Result};
use stallscope_analysis::amdgpu;

use crate::agent_link::AgentLink;
use crate::{io, recordings};

/// Print one wave of an AMD GPU whole: its registers decoded, its code, and the GPU's status registers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope show                          the wave that the newest incident blames
  stallscope show umr_waves.log se1.sh0.cu0.simd3.wave0
  stallscope show hang.stall 0x800100c00404 --json")]
pub struct Args {
    /// A recording, a dump or a log; - is standard input [default: the newest incident]
    file: Option<PathBuf>,
    /// A wave's place or the end of it, a PC, or a number from 0 [default: the wave that `explain` blames]
    wave: Option<String>,
    #[command(flatten)]
    agent: AgentLink,
    /// The architecture of a dump, such as gfx900, in place of what is inferred
    #[arg(long, value_parser = super::explain::known_arch)]
    arch: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let file = args.file.map_or_else(|| recordings::newest_incident(&args.agent.directory()), Ok)?;
    let replay = recordings::replay(std::slice::from_ref(&file), args.arch.as_deref())?;
    let inspection = amdgpu::inspect(&replay, args.wave.as_deref()).with_context(|| file.display().to_string())?;
    io::print_as(args.json, &inspection, |out| stallscope_report::wave::write_text(out, &inspection))
}
