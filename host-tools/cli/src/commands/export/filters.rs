//! The options that choose part of a recording.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use stallscope_analysis::history::{Patterns, Period};
use stallscope_protocol::user_input::parse_duration;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::commands::UsageError;
use crate::recordings::{Selection, Source, SteadyClock};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// From this time on: such as 2026-12-25T12:00:00Z, or such as 1m for that long before the last sweep
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    since: Option<Time>,
    /// Up to this time, written in the same way
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    until: Option<Time>,
    /// Only this device, such as tt0 or 'gpu*'; it may be repeated
    #[arg(long, value_name = "NAME")]
    device: Vec<String>,
    /// Only this register: its path or the end of it, such as 'cb0.*' or '1,2/*'; it may be repeated
    #[arg(long, value_name = "PATTERN")]
    register: Vec<String>,
}

impl Filters {
    pub fn has_period(&self) -> bool {
        self.since.or(self.until).is_some()
    }

    pub fn registers(&self) -> Patterns {
        Patterns(self.register.clone())
    }

    pub fn selection(&self, source: &Source) -> Result<Selection> {
        let has_duration = [self.since, self.until].iter().any(|time| matches!(time, Some(Time::BeforeEnd(_))));
        let clock = if has_duration { source.clock()? } else { SteadyClock::default() };
        let end_ns = if has_duration { source.period(&clock)?.map_or(0, |period| period.to_ns) } else { 0 };
        if self.since.zip(self.until).is_some_and(|(since, until)| since.resolve(end_ns) > until.resolve(end_ns)) {
            bail!(UsageError("--since is later than --until; a duration counts back from the last sweep".to_owned()));
        }
        let mut selection = Selection { devices: Patterns(self.device.clone()), clock, ..Selection::all() };
        if let Some(time) = self.since {
            time.period(&mut selection).from_ns = time.resolve(end_ns);
        }
        if let Some(time) = self.until {
            // A time is printed to the microsecond, and means all of that microsecond.
            time.period(&mut selection).to_ns = time.resolve(end_ns).saturating_add(999);
        }
        Ok(selection)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    At(u64),
    BeforeEnd(u64),
}

impl Time {
    /// RFC 3339, in UTC unless it has an offset, or a duration.
    pub fn parse(text: &str) -> Result<Self, String> {
        let nanoseconds = |duration: Duration| duration.as_nanos().try_into().unwrap_or(u64::MAX);
        let parsed = parse_duration(text).map(|before| Self::BeforeEnd(nanoseconds(before))).ok().or_else(|| {
            Some(Self::At(nanoseconds(timestamp(text.trim())?.duration_since(SystemTime::UNIX_EPOCH).ok()?)))
        });
        parsed.ok_or_else(|| "write a time like 2026-12-25T12:00:00Z, or a duration like 90s or 5m".to_owned())
    }

    /// The one that it bounds.
    fn period(self, selection: &mut Selection) -> &mut Period {
        match self {
            Self::At(_) => &mut selection.wall_period,
            Self::BeforeEnd(_) => &mut selection.period,
        }
    }

    pub fn resolve(self, end_ns: u64) -> u64 {
        match self {
            Self::At(at_ns) => at_ns,
            Self::BeforeEnd(before_ns) => end_ns.saturating_sub(before_ns),
        }
    }
}

/// One without an offset is in UTC.
fn timestamp(text: &str) -> Option<SystemTime> {
    let with_offset = OffsetDateTime::parse(text, &Rfc3339).map(SystemTime::from);
    with_offset.or_else(|_| humantime::parse_rfc3339_weak(text)).ok()
}
