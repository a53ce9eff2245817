//! `[[window]]`: any device with mappable registers.

use std::path::PathBuf;

use serde::Deserialize;
use stallscope_protocol::description::{Kind, Queue};
use stallscope_protocol::user_input::{self, TomlError, nearest};
use toml::Spanned;

use crate::driver::Rate;
use crate::window;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WindowConfig {
    name: Option<Spanned<String>>,
    pub path: PathBuf,
    #[serde(default, deserialize_with = "user_input::integer")]
    pub offset: u64,
    pub rate_hz: Option<Rate>,
    #[serde(default)]
    pub registers: Vec<RegisterConfig>,
    #[serde(default)]
    pub queues: Vec<QueueConfig>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegisterConfig {
    pub name: Spanned<String>,
    #[serde(deserialize_with = "user_input::integer")]
    pub offset: u32,
    #[serde(default)]
    pub kind: RegisterKind,
    #[serde(default = "word_bits", deserialize_with = "user_input::integer")]
    pub bits: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RegisterKind {
    Counter,
    #[default]
    Level,
    Pc,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueueConfig {
    pub name: Spanned<String>,
    pub produced: Spanned<String>,
    pub consumed: Spanned<String>,
}

fn word_bits() -> u8 {
    32
}

type Problem<'a> = (&'a Spanned<String>, String);

impl WindowConfig {
    /// `position` is its place among the windows.
    pub fn name(&self, position: usize) -> String {
        self.name.as_ref().map_or_else(|| format!("window{position}"), |name| name.get_ref().clone())
    }

    pub fn settings(&self, position: usize) -> window::Settings {
        let registers = self.registers.iter().map(|register| window::Register {
            name: register.name.get_ref().clone(),
            offset: register.offset,
            bits: register.bits,
            kind: match register.kind {
                RegisterKind::Counter => Kind::Counter,
                RegisterKind::Level => Kind::Level,
                RegisterKind::Pc => Kind::Pc,
            },
        });
        let queues = self.queues.iter().filter_map(|queue| {
            Some(Queue {
                name: queue.name.get_ref().clone(),
                produced: self.register_index(&queue.produced)? as u32,
                consumed: self.register_index(&queue.consumed)? as u32,
                independent: true,
            })
        });
        window::Settings {
            name: self.name(position),
            path: self.path.clone(),
            offset: self.offset,
            period: self.rate_hz.map(|rate| rate.0),
            registers: registers.collect(),
            queues: queues.collect(),
        }
    }

    fn register_index(&self, name: &Spanned<String>) -> Option<usize> {
        self.registers.iter().position(|register| register.name.get_ref() == name.get_ref())
    }

    fn check(&self) -> Result<(), Problem<'_>> {
        check_names("register", self.registers.iter().map(|register| &register.name))?;
        check_names("queue", self.queues.iter().map(|queue| &queue.name))?;
        if let Some(register) = self.registers.iter().find(|register| !(1..=32).contains(&register.bits)) {
            return Err((&register.name, format!("register {:?} must have 1 to 32 bits", register.name.get_ref())));
        }
        for queue in &self.queues {
            if let Some(end) = [&queue.produced, &queue.consumed].into_iter().find(|e| self.register_index(e).is_none())
            {
                let names = self.registers.iter().map(|register| register.name.get_ref().as_str());
                let hint = nearest(end.get_ref(), names, 1).pop().map(|name| format!("; did you mean {name:?}?"));
                return Err((
                    end,
                    format!("this window has no register {:?}{}", end.get_ref(), hint.unwrap_or_default()),
                ));
            }
            if queue.produced.get_ref() == queue.consumed.get_ref() {
                return Err((&queue.consumed, "a queue needs two different registers".to_owned()));
            }
        }
        Ok(())
    }
}

pub fn check_all(windows: &[WindowConfig], text: &str) -> Result<(), TomlError> {
    check_names("window", windows.iter().filter_map(|window| window.name.as_ref()))
        .and_then(|()| check_default_names(windows))
        .and_then(|()| windows.iter().try_for_each(WindowConfig::check))
        .map_err(|(place, message)| TomlError::at(text, place.span().start, message))
}

fn check_default_names(windows: &[WindowConfig]) -> Result<(), Problem<'_>> {
    let unnamed =
        || windows.iter().enumerate().filter(|(_, window)| window.name.is_none()).map(|(at, window)| window.name(at));
    match windows
        .iter()
        .filter_map(|window| window.name.as_ref())
        .find(|name| unnamed().any(|taken| taken == *name.get_ref()))
    {
        Some(name) => Err((name, format!("{:?} is the name that a window without one gets", name.get_ref()))),
        None => Ok(()),
    }
}

fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a Spanned<String>>) -> Result<(), Problem<'a>> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if name.get_ref().is_empty() {
            return Err((name, format!("a {what}'s name cannot be empty")));
        }
        if !seen.insert(name.get_ref()) {
            return Err((name, format!("there is already a {what} named {:?}", name.get_ref())));
        }
    }
    Ok(())
}
