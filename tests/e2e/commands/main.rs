//! What every command prints. `INSTA_UPDATE=always cargo test --test commands` accepts a change.

mod golden;
mod help;
mod hostile_text;
#[allow(dead_code)]
#[path = "../agent/rigs.rs"]
mod rigs;

use std::process::Command;

use stallscope_test_support::{Output, binary};

use crate::rigs::Scratch;

/// Runs the host tool in the scratch directory, so that the paths which it prints are short and the same each time.
fn run_in(scratch: &Scratch, arguments: &[&str]) -> Output {
    let mut command = Command::new(binary("stallscope"));
    command.args(arguments).current_dir(scratch.path("")).env_remove("CLICOLOR_FORCE").env_remove("STALLSCOPE_JOB");
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
