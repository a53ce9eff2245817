use std::process::ExitCode;

use clap::Parser;

/// Records accelerator registers, and captures a hang when one happens.
#[derive(Parser)]
#[command(name = "stallscope-agent", version)]
struct Cli {
    #[command(flatten)]
    arguments: stallscope_agent::Arguments,
}

fn main() -> ExitCode {
    stallscope_agent::survive_file_limit();
    match Cli::parse().arguments.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            stallscope_agent::init_logging();
            log::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
