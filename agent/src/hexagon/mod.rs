//! The driver for Hexagon DSPs under remoteproc.
//!
//! Linux shows none of their registers, so it records their state and sleep counters, and keeps the evidence of a
//! crash. Every file is opened read-only: a write to `data` discards a dump, and one to `crash` crashes the DSP.

mod crashes;
mod dumps;
mod files;

use std::time::Duration;

use stallscope_protocol::description::{Description, FIRMWARE, Register, Role};
use stallscope_protocol::hexagon::{ARCH, COLUMNS, CRASH, PARENT};
use stallscope_protocol::record::Mark;
use stallscope_protocol::stall::StallRule;
use stallscope_protocol::sweep::{Depth, Reading, Readings};

use self::crashes::CrashMonitor;
pub use self::files::Remoteproc;
use crate::columns::{block, counter, level};
use crate::driver::{Advice, Attachment, CapturePart, Driver, Fault, Progress, Rate};
use crate::sysroot::Sysroot;

const DEFAULT_PERIOD: Duration = Duration::from_millis(100);
const CAPTURE_STEP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub core_dump: bool,
    pub core_dump_size: u64,
    pub rate: Option<Rate>,
}

impl Settings {
    /// How much of a core dump is kept, if any is.
    pub fn dump_limit(&self) -> Option<u64> {
        self.core_dump.then_some(self.core_dump_size)
    }
}

pub struct DspDriver {
    name: String,
    sysroot: Sysroot,
    pub settings: Settings,
    pub dsp: Remoteproc,
    /// It outlives a pause, so that a crash is reported once. It holds nothing that keeps the DSP awake.
    crashes: Option<CrashMonitor>,
}

impl DspDriver {
    pub fn new(name: String, dsp: Remoteproc, sysroot: Sysroot, settings: Settings) -> Self {
        Self { name, sysroot, settings, dsp, crashes: None }
    }

    fn describe(&self) -> Description {
        let register = |name| match name {
            "state" => Register { bits: 8, ..level(name, Role::None, Depth::Glance) },
            _ => Register { bits: 64, ..counter(name, Role::None, Depth::Glance) },
        };
        let properties = [(FIRMWARE, self.dsp.setting("firmware")), (PARENT, self.dsp.parent.clone())];
        Description {
            name: self.name.clone(),
            arch: ARCH.to_owned(),
            properties: properties.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect(),
            blocks: vec![block("remoteproc", [String::new()], COLUMNS.map(register).into())],
        }
    }
}

impl Driver for DspDriver {
    fn attach(&mut self, _: u64) -> Result<Attachment, Fault> {
        self.dsp.state().map_err(|error| Fault::Failed(format!("{}/state: {error}", self.dsp.instance)))?;
        let crashes =
            self.crashes.get_or_insert_with(|| CrashMonitor::new(&self.sysroot, &self.dsp, self.settings.dump_limit()));
        let limits = match crashes.follow_log(&self.sysroot) {
            Ok(()) => String::new(),
            Err(error) => {
                format!("/dev/kmsg cannot be read ({error}), so a crash has no text and a brief one can be missed")
            }
        };
        let period = self.settings.rate.map_or(DEFAULT_PERIOD, |rate| rate.0);
        let typical_words = Readings::MAX_WORDS_EACH * COLUMNS.len();
        Ok(Attachment { description: self.describe(), period, typical_words, limits })
    }

    fn check(&mut self) -> Result<(), Fault> {
        if self.dsp.exists() { Ok(()) } else { Err(Fault::Unavailable(format!("{} is gone", self.dsp.instance))) }
    }

    fn sweep(&mut self, _: u64, _: Depth, readings: &mut Readings) -> Result<Depth, Fault> {
        let values = [self.dsp.state().ok().flatten().map(|state| state as u64)].into_iter().chain(self.dsp.sleep());
        readings.extend((0..).zip(values).map(|(column, value)| Reading { column, value }));
        Ok(Depth::Deep)
    }

    fn advise(&mut self, now_ns: u64, _: &StallRule) -> Option<Advice> {
        let (sign, well_ns) = self.crashes.as_mut()?.new_crash(now_ns)?;
        let mut mark = Mark::new(now_ns, CRASH, sign);
        // DSPs that fall between the same two sweeps then share an incident.
        mark.numbers.insert(Mark::STILL_SINCE_NS.to_owned(), well_ns);
        Some(Advice::Incident { mark, capture: true, deferred_read: None })
    }

    fn capture(&mut self, step: usize, now_ns: u64, part: &mut CapturePart) -> Result<Progress, Fault> {
        let goes_on = self.crashes.as_mut().ok_or(Fault::Changed)?.capture(step, now_ns, part);
        if !goes_on {
            self.sweep(now_ns, Depth::Capture, &mut part.readings)?;
        }
        Ok(if goes_on { Progress::More(CAPTURE_STEP) } else { Progress::Done })
    }

    fn detach(&mut self) {}
}
