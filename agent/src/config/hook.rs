//! `[[hook]]`: a command that runs on each hang.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _};
use stallscope_protocol::user_input;

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookConfig {
    pub command: CommandLine,
    #[serde(default = "default_timeout", deserialize_with = "timeout")]
    pub timeout: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct CommandLine {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

impl TryFrom<toml::Value> for CommandLine {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let words: Vec<String> = value.try_into().map_err(
            |_| "no shell splits a command; write it as a list of quoted words, like [\"logger\", \"a hang\"]",
        )?;
        match words.split_first().filter(|(program, _)| !program.is_empty()) {
            None => Err("a command starts with the name of a program"),
            Some(_) if words.iter().any(|word| word.contains('\0')) => Err("a command cannot hold a NUL"),
            Some((program, arguments)) => {
                Ok(Self { program: program.into(), arguments: arguments.iter().map(Into::into).collect() })
            }
        }
    }
}

impl HookConfig {
    /// A bare name stays as it is, and is looked for in `PATH`.
    pub(super) fn settle(&mut self, directory: &Path) {
        if self.command.program.components().count() > 1 {
            self.command.program = directory.join(&self.command.program);
        }
    }
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

fn timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let timeout = Some(user_input::duration(input)?).filter(|timeout| !timeout.is_zero() && *timeout <= MAX_TIMEOUT);
    timeout.ok_or_else(|| D::Error::custom("a hook's timeout must be more than 0 and at most 1h"))
}
