//! The driver for Hexagon DSPs under remoteproc.
//!
//! Linux shows none of their registers, so it records their state and sleep counters, and keeps the evidence of a
//! crash. Every file is opened read-only: a write to `data` discards a dump, and one to `crash` crashes the DSP.

mod dumps;
mod files;
mod watch;

use std::time::Duration;

use serde::Deserialize;
use stallscope_protocol::description::{Block, Description, Kind, Register, Role};
use stallscope_protocol::hexagon::{ARCH, COLUMNS, CRASH, FIRMWARE, PARENT};
use stallscope_protocol::record::Mark;
use stallscope_protocol::stall::StallRule;
use stallscope_protocol::sweep::{Depth, Reading, Readings};
use stallscope_protocol::user_input;

use self::files::Remoteproc;
use self::watch::Watch;
use crate::config::Rate;
use crate::discovery::{Found, Host, Survey};
use crate::doctor::{Check, Trial};
use crate::driver::{Advice, Attachment, CapturePart, Driver, Fault, Progress};
use crate::reach::SLEEP_COUNTERS;

const DEFAULT_PERIOD: Duration = Duration::from_millis(100);
const CAPTURE_STEP: Duration = Duration::from_millis(50);

/// `[hexagon]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HexagonConfig {
    /// Off unless asked for, since a dump may hold user data.
    core_dump: bool,
    #[serde(deserialize_with = "user_input::size")]
    core_dump_size: u64,
    rate_hz: Option<Rate>,
}

impl Default for HexagonConfig {
    fn default() -> Self {
        Self { core_dump: false, core_dump_size: 64 << 20, rate_hz: None }
    }
}

impl HexagonConfig {
    /// Refuses settings that contradict each other. The driver writes nothing, so `read_only` forbids nothing.
    pub fn check(&self, _read_only: bool) -> Result<(), String> {
        let keeps_nothing = self.core_dump && self.core_dump_size == 0;
        if keeps_nothing { Err("hexagon.core_dump is on, but core_dump_size is 0".to_owned()) } else { Ok(()) }
    }

    fn dump_limit(&self) -> Option<u64> {
        self.core_dump.then_some(self.core_dump_size)
    }
}

pub fn survey(host: &Host, survey: &mut Survey) {
    let all = Remoteproc::all(&host.sysroot);
    for dsp in &all {
        survey.present(format!("{} {}", dsp.instance, dsp.name), || {
            let is_unique = all.iter().filter(|other| other.name == dsp.name).count() == 1;
            let name = if is_unique { dsp.name.clone() } else { format!("{}.{}", dsp.name, dsp.instance) };
            let driver = DspDriver { name: name.clone(), host: host.clone(), dsp: dsp.clone(), watch: None };
            Found { name, arch: ARCH.to_owned(), driver: Box::new(driver), heeds_resets: false }
        });
    }
}

struct DspDriver {
    name: String,
    host: Host,
    dsp: Remoteproc,
    /// It outlives a pause, so that a crash is reported once. It holds nothing that keeps the DSP awake.
    watch: Option<Watch>,
}

impl DspDriver {
    fn describe(&self) -> Description {
        let register = |name: &str| Register {
            name: name.to_owned(),
            address: None,
            bits: if name == "state" { 8 } else { 64 },
            kind: if name == "state" { Kind::Level } else { Kind::Counter },
            role: Role::None,
            depth: Depth::Glance,
        };
        let properties = [(FIRMWARE, self.dsp.setting("firmware")), (PARENT, self.dsp.parent.clone())];
        Description {
            name: self.name.clone(),
            arch: ARCH.to_owned(),
            properties: properties.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect(),
            blocks: vec![Block {
                name: "remoteproc".to_owned(),
                instances: vec![String::new()],
                registers: COLUMNS.map(register).into(),
                queues: Vec::new(),
            }],
        }
    }
}

impl Driver for DspDriver {
    fn attach(&mut self, _: u64) -> Result<Attachment, Fault> {
        self.dsp.state().map_err(|error| Fault::Failed(format!("{}/state: {error}", self.dsp.instance)))?;
        let config = &self.host.config.hexagon;
        let watch = self.watch.get_or_insert_with(|| Watch::new(&self.host.sysroot, &self.dsp, config.dump_limit()));
        let limits = match watch.follow_log(&self.host.sysroot) {
            Ok(()) => String::new(),
            Err(error) => {
                format!("/dev/kmsg cannot be read ({error}), so a crash has no text and a brief one can be missed")
            }
        };
        let period = config.rate_hz.map_or(DEFAULT_PERIOD, |rate| rate.0);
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
        let (sign, well_ns) = self.watch.as_mut()?.new_crash(now_ns)?;
        let mut mark = Mark::new(now_ns, CRASH, sign);
        // DSPs that fall between the same two sweeps then share an incident.
        mark.numbers.insert(Mark::STILL_SINCE_NS.to_owned(), well_ns);
        Some(Advice::Incident { mark, capture: true, errand: None })
    }

    fn capture(&mut self, step: usize, now_ns: u64, part: &mut CapturePart) -> Result<Progress, Fault> {
        let goes_on = self.watch.as_mut().ok_or(Fault::Changed)?.capture(step, now_ns, part);
        if !goes_on {
            self.sweep(now_ns, Depth::Capture, &mut part.readings)?;
        }
        Ok(if goes_on { Progress::More(CAPTURE_STEP) } else { Progress::Done })
    }

    fn diagnose(&mut self, trial: &Trial) -> Vec<Check> {
        let state = match self.dsp.setting("state") {
            Some(state) => Check::ok("state", format!("{state}; Linux shows no registers of a Hexagon DSP")),
            None => Check { subject: "state", ..trial.check() },
        };
        let sleep = match self.dsp.sleep() {
            [Some(_), ..] => Check::ok(SLEEP_COUNTERS, "they can be read"),
            _ => Check::limited(
                SLEEP_COUNTERS,
                "there are none to read",
                "load qcom_stats, and let the agent read debugfs",
            ),
        };
        let enable = format!("echo enabled > /sys/class/remoteproc/{}/coredump", self.dsp.instance);
        let dump = match (self.dsp.setting("coredump").as_deref(), self.host.config.hexagon.core_dump) {
            (Some("inline"), _) => {
                Check::limited("core dump", "recovery waits 5 minutes, as the agent never discards a dump", enable)
            }
            (_, false) => Check::ok("core dump", "not kept; `core_dump = true` under [hexagon] keeps it"),
            (Some("disabled"), true) => Check::limited("core dump", "the kernel makes none", enable),
            (_, true) => Check::ok("core dump", "kept with each crash"),
        };
        vec![state, Check::kernel_log(), sleep, dump]
    }

    fn detach(&mut self) {}
}
