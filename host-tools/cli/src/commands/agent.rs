/// Record this host's accelerators, and capture a hang when one happens
///
/// The same as stallscope-agent. It needs no configuration, and runs until SIGTERM or SIGINT. SIGHUP makes it
/// read its configuration again.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stallscope agent --config fpga.toml --dir recordings")]
pub struct Args {
    #[command(flatten)]
    arguments: stallscope_agent::Arguments,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    Ok(args.arguments.run()?)
}
