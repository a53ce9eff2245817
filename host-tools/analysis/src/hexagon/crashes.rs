//! The kernel's messages as crashes, each with its recovery and what it stirred up.
//!
//! The firmware's text is signed by a platform device, and the rest by the DSP's name. Nothing in the log joins the
//! two but their order.

use std::collections::HashMap;

use stallscope_protocol::hexagon::{Cause, Message};

use super::reason::Reason;
use super::{UNNAMED, log};

/// How far apart the lines of one crash can be, in seconds, or in entries when the log has no times.
const ANNOUNCEMENT: Span = Span { seconds: 5.0, entries: 40 };
const RECOVERY: Span = Span { seconds: 30.0, entries: 60 };
const LEAD_UP: Span = Span { seconds: 1.0, entries: 3 };
/// One interrupt handler logs the text and the name, so with no slow console they are this close.
const SAME_HANDLER_SECONDS: f64 = 100e-6;
/// Only so many crashes back can a line still belong to one.
const OPEN_CRASHES: usize = 32;

#[derive(Clone, Copy)]
struct Span {
    seconds: f64,
    entries: usize,
}

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    pub entry: usize,
    pub seconds: Option<f64>,
}

impl Moment {
    pub fn since(self, earlier: Self) -> Option<f64> {
        Some(self.seconds? - earlier.seconds?)
    }

    /// A time that has gone far back is another boot.
    fn follows(self, earlier: Self, span: Span) -> bool {
        let by_time = self.since(earlier).map(|gap| (-1.0..=span.seconds).contains(&gap));
        by_time.unwrap_or(self.entry.abs_diff(earlier.entry) <= span.entries)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Crash {
    /// Empty until a line gives it.
    pub name: String,
    device: Option<String>,
    pub began: Moment,
    pub cause: Option<Cause>,
    pub reason: Reason,
    pub has_fault_line: bool,
    /// Another DSP's text came at the same time, and may have been this one's.
    pub is_ambiguous: bool,
    /// The kernel's count of this DSP's crashes since the boot.
    pub number: Option<u32>,
    pub is_recovering: bool,
    pub restarted: Option<Moment>,
    /// Entries: one that says why the restart failed, an IOMMU fault just before, and the errors that followed.
    pub failure: Option<usize>,
    pub prelude: Option<usize>,
    pub consequences: Vec<usize>,
}

impl Crash {
    /// Whether `later` came while this one was down.
    pub fn covers(&self, later: Moment) -> bool {
        later.follows(self.began, RECOVERY) && self.restarted.is_none_or(|up| later.entry < up.entry)
    }
}

#[derive(Default)]
struct Reader {
    crashes: Vec<Crash>,
    /// By platform device.
    names: HashMap<String, String>,
    iommu_fault: Option<Moment>,
}

/// In order. `known` is a platform device with its DSP's name.
pub fn find(entries: &[&str], known: Option<(&str, &str)>) -> Vec<Crash> {
    let mut reader = Reader::default();
    reader.names.extend(known.map(|(device, name)| (device.to_owned(), name.to_owned())));
    for (entry, text) in entries.iter().enumerate() {
        reader.add(Moment { entry, seconds: log::seconds(text) }, text);
    }
    let Reader { mut crashes, names, .. } = reader;
    for crash in crashes.iter_mut().filter(|crash| crash.name.is_empty()) {
        let device = crash.device.as_ref();
        crash.name = device.and_then(|device| names.get(device)).or(device).map_or(UNNAMED, String::as_str).to_owned();
    }
    fold_repeated_reports(crashes)
}

impl Reader {
    /// The newest first.
    fn open(&mut self) -> impl Iterator<Item = &mut Crash> {
        self.crashes.iter_mut().rev().take(OPEN_CRASHES)
    }

    fn newest(&mut self, name: &str) -> Option<&mut Crash> {
        self.open().find(|crash| crash.name == name).filter(|crash| crash.restarted.is_none())
    }

    fn begin(&mut self, at: Moment) -> &mut Crash {
        let prelude = self.iommu_fault.take().filter(|&fault| at.follows(fault, LEAD_UP)).map(|fault| fault.entry);
        let index = self.crashes.len();
        self.crashes.push(Crash { began: at, prelude, ..Crash::default() });
        &mut self.crashes[index]
    }

    fn add(&mut self, at: Moment, text: &str) {
        match Message::parse(text) {
            Some(Message::Fault { device, cause, reason }) => {
                let reason = Reason::new(reason);
                // Some vendors' kernels print the text twice.
                let is_echo = |last: &Crash| {
                    last.name.is_empty()
                        && last.cause != cause
                        && last.reason.headline().starts_with(reason.headline().trim_end_matches('.'))
                };
                if cause.is_some() || !self.crashes.last().is_some_and(is_echo) {
                    let crash = self.begin(at);
                    (crash.device, crash.cause, crash.reason) = (device.map(str::to_owned), cause, reason);
                    crash.has_fault_line = true;
                }
            }
            Some(Message::Detected { name, cause }) => drop(self.announce(at, name, cause)),
            Some(Message::Handling { name, number }) => {
                let is_announced =
                    self.newest(name).is_some_and(|it| it.number.is_none() && at.follows(it.began, RECOVERY));
                let crash = if is_announced { self.newest(name) } else { Some(self.announce(at, name, None)) };
                crash.into_iter().for_each(|crash| crash.number = Some(number));
            }
            Some(Message::Recovering { name }) => match self.newest(name) {
                Some(crash) => crash.is_recovering = true,
                // An excerpt may start here, and nothing but a crash leads to a recovery.
                None => self.announce(at, name, None).is_recovering = true,
            },
            Some(Message::Up { name }) => {
                let down = self.open().filter(|crash| crash.name == name).take_while(|crash| crash.restarted.is_none());
                down.filter(|crash| crash.covers(at) || at.since(crash.began) > Some(0.0))
                    .for_each(|it| it.restarted = Some(at));
            }
            Some(Message::StartFailed { name }) => {
                self.newest(name).into_iter().for_each(|it| it.failure = Some(at.entry))
            }
            Some(Message::Stopped { .. }) => {}
            None => self.add_context(at, text),
        }
    }

    fn add_context(&mut self, at: Moment, text: &str) {
        const TROUBLE: [&str; 10] =
            ["fail", "error", "timed out", "timeout", "unable", "oops", "panic", "crash", "fault", "minidump"];
        let lower = text.to_ascii_lowercase();
        let is_trouble = TROUBLE.iter().any(|word| lower.contains(word));
        match self.open().filter(|crash| crash.covers(at)).last() {
            Some(crash) if text.contains("request_firmware failed") => crash.failure = Some(at.entry),
            Some(crash) if is_trouble => crash.consequences.push(at.entry),
            _ => {}
        }
        if text.contains("Unhandled context fault") {
            self.iommu_fault = Some(at);
        }
    }

    /// The kernel has named a crashed DSP: finds the text that is its own, if it left any.
    fn announce(&mut self, at: Moment, name: &str, cause: Option<Cause>) -> &mut Crash {
        let first_open = self.crashes.len().saturating_sub(OPEN_CRASHES);
        let known = |crash: &Crash| crash.device.as_ref().and_then(|device| self.names.get(device));
        let is_named = |crash: &Crash| match (known(crash), &crash.device) {
            (Some(known), _) => known == name,
            (None, device) => {
                device.as_ref().is_some_and(|device| device.rsplit(['-', ':']).next() == Some(name) || device == name)
            }
        };
        let has_device = self.names.values().take(OPEN_CRASHES).any(|known| known == name);
        let waiting = (first_open..self.crashes.len()).filter(|&index| {
            let crash = &self.crashes[index];
            let may_be_its = is_named(crash) || crash.device.is_none() || (known(crash).is_none() && !has_device);
            let is_alike = crash.cause.zip(cause).is_none_or(|(logged, announced)| logged == announced);
            crash.name.is_empty()
                && may_be_its
                && (is_alike || is_named(crash))
                && at.follows(crash.began, ANNOUNCEMENT)
        });
        let waiting: Vec<usize> = waiting.collect();
        let certain = waiting.iter().find(|&&index| is_named(&self.crashes[index]));
        let is_just_before = |&&index: &&usize| {
            at.since(self.crashes[index].began).is_some_and(|gap| 0.0 < gap && gap < SAME_HANDLER_SECONDS)
        };
        let chosen = certain.or(waiting.last().filter(is_just_before)).or(waiting.first()).copied();
        let index = chosen.unwrap_or_else(|| {
            self.begin(at);
            self.crashes.len() - 1
        });
        let differs = |&other: &usize| self.crashes[other].reason != self.crashes[index].reason;
        if certain.is_none() && waiting.iter().any(differs) {
            waiting.iter().for_each(|&other| self.crashes[other].is_ambiguous = true);
        }
        let crash = &mut self.crashes[index];
        (crash.name, crash.cause) = (name.to_owned(), crash.cause.or(cause));
        self.names.extend(crash.device.clone().filter(|_| waiting.len() == 1).map(|device| (device, name.to_owned())));
        crash
    }
}

/// A DSP that is down can report again, as when its watchdog bites after a fatal error. The kernel does not count that.
fn fold_repeated_reports(crashes: Vec<Crash>) -> Vec<Crash> {
    let mut kept: Vec<Crash> = Vec::new();
    for crash in crashes {
        let earlier = kept.iter_mut().rev().take(OPEN_CRASHES).find(|earlier| earlier.name == crash.name);
        let is_counted_apart = |earlier: &Crash| earlier.number.is_some() && crash.number.is_some();
        let Some(earlier) = earlier.filter(|earlier| earlier.covers(crash.began) && !is_counted_apart(earlier)) else {
            kept.push(crash);
            continue;
        };
        if !earlier.has_fault_line && crash.began.follows(earlier.began, LEAD_UP) {
            (earlier.reason, earlier.has_fault_line) = (crash.reason, crash.has_fault_line);
        } else {
            earlier.consequences.push(crash.began.entry);
        }
        earlier.consequences.extend(crash.consequences);
        earlier.consequences.sort_unstable();
        earlier.number = earlier.number.or(crash.number);
        earlier.failure = earlier.failure.or(crash.failure);
        earlier.is_recovering |= crash.is_recovering;
    }
    kept
}
