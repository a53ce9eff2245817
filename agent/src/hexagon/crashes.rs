//! Notices a crash by any of its three signs, and follows it through its recovery so that it is one incident.
//!
//! With recovery on, the state `crashed` can come and go between two polls. The kernel log and the dump stay.

use std::collections::VecDeque;
use std::io;

use stallscope_protocol::hexagon::{EARLIER_TRACE, KERNEL_LOG, Message, STATE_CHANGE, STATES, TRACE, is_relevant};
use stallscope_protocol::record::{Mark, Record, Text};

use super::dumps::{Dump, Dumps, note};
use super::files::{MAX_TRACES, Remoteproc};
use crate::clock::millis;
use crate::driver::CapturePart;
use crate::kernel_log::KernelLog;
use crate::sysroot::Sysroot;

/// A crash is over when the DSP has run for this long with nothing more said about it.
const SETTLE_NS: u64 = millis(1000);
/// A capture waits no longer for a recovery. The recorder waits longer than this for a capture.
const PATIENCE_NS: u64 = millis(20_000);
const TRACE_PERIOD_NS: u64 = millis(1000);
/// How far back the lines before a crash go.
const LEAD_UP_NS: u64 = millis(10_000);
const MAX_LINES: usize = 512;

struct Crash {
    /// What first showed it.
    sign: String,
    /// The poll before.
    well_ns: u64,
    began_ns: u64,
    /// When anything last happened to this DSP.
    active_ns: u64,
    is_raised: bool,
    is_captured: bool,
    /// The log has announced it, and nothing has yet shown the restart.
    awaits_restart: bool,
    /// Recovery is off, or has failed.
    stays_down: bool,
}

#[derive(Default)]
pub struct CrashMonitor {
    dsp: Remoteproc,
    dump_limit: Option<u64>,
    log: Option<KernelLog>,
    dumps: Dumps,
    state: Option<&'static str>,
    polled_ns: u64,
    crash: Option<Crash>,
    /// What the next capture takes.
    lines: VecDeque<(u64, String)>,
    lost_lines: bool,
    changes: Vec<Record>,
    dump: Option<Dump>,
    /// A restart wipes the firmware's trace, perhaps before the crash is seen.
    traces: [Vec<u8>; MAX_TRACES],
    traces_due_ns: u64,
}

impl CrashMonitor {
    pub fn new(sysroot: &Sysroot, dsp: &Remoteproc, dump_limit: Option<u64>) -> Self {
        // A dump that is there already is of a crash from before the agent, and raises nothing.
        let mut dumps = Dumps::new(sysroot, dsp);
        dumps.has_new();
        Self { dsp: dsp.clone(), dump_limit, dumps, ..Self::default() }
    }

    pub fn follow_log(&mut self, sysroot: &Sysroot) -> io::Result<()> {
        if self.log.is_none() {
            self.log = Some(KernelLog::follow(sysroot)?);
        }
        Ok(())
    }

    /// Once for each crash: its sign, and when the DSP was last seen well. It allocates only when something happens.
    pub fn new_crash(&mut self, now_ns: u64) -> Option<(String, u64)> {
        self.poll(now_ns);
        let crash = self.crash.as_mut().filter(|crash| !crash.is_raised)?;
        crash.is_raised = true;
        Some((crash.sign.clone(), crash.well_ns))
    }

    fn poll(&mut self, now_ns: u64) {
        self.poll_log(now_ns);
        self.poll_state(now_ns);
        if self.dumps.has_new() {
            self.dump = self.dumps.current.clone();
            self.note_activity(now_ns, "the kernel made a core dump");
        }
        let is_running = matches!(self.state, Some("running" | "attached" | "suspended"));
        self.crash.take_if(|crash| {
            let has_restarted = !crash.awaits_restart || now_ns >= crash.active_ns + PATIENCE_NS;
            crash.is_captured && is_running && has_restarted && now_ns >= crash.active_ns + SETTLE_NS
        });
        if self.crash.is_none() && self.state == Some("running") && now_ns >= self.traces_due_ns {
            self.traces_due_ns = now_ns + TRACE_PERIOD_NS;
            self.traces.iter_mut().enumerate().for_each(|(index, text)| self.dsp.read_trace(index, text));
        }
        self.polled_ns = now_ns;
    }

    /// The crash that is under way, or a new one.
    fn note_activity(&mut self, now_ns: u64, sign: &str) -> &mut Crash {
        let crash = self.crash.get_or_insert_with(|| {
            self.lines.retain(|(at_ns, _)| at_ns + LEAD_UP_NS >= now_ns);
            self.changes.clear();
            Crash {
                sign: sign.to_owned(),
                well_ns: if self.polled_ns == 0 { now_ns } else { self.polled_ns },
                began_ns: now_ns,
                active_ns: now_ns,
                is_raised: false,
                is_captured: false,
                awaits_restart: false,
                stays_down: self.dsp.setting("recovery").as_deref() == Some("disabled"),
            }
        });
        crash.active_ns = now_ns;
        crash
    }

    fn poll_log(&mut self, now_ns: u64) {
        let Some(mut log) = self.log.take() else { return };
        self.lost_lines |= !log.poll(|line| {
            if !is_relevant(line.text) {
                return;
            }
            // Before a crash the newest lines matter most, and after it the first.
            if self.lines.len() == MAX_LINES && self.crash.is_none() {
                self.lines.pop_front();
            }
            if self.lines.len() < MAX_LINES {
                self.lines.push_back((now_ns, line.to_string()));
            } else {
                self.lost_lines = true;
            }
            self.heed(now_ns, line.text);
        });
        self.log = Some(log);
    }

    fn heed(&mut self, now_ns: u64, line: &str) {
        let Some(message) = Message::parse(line) else { return };
        let is_own = match message {
            Message::Fault { device, .. } => device.is_some() && device == self.dsp.parent.as_deref(),
            // Names can repeat, and the instance that signs the line cannot.
            _ => match line.split([' ', ':']).find(|word| is_instance(word)) {
                Some(instance) => instance == self.dsp.instance,
                None => message.name() == Some(&self.dsp.name),
            },
        };
        match message {
            _ if !is_own => {}
            Message::Fault { .. } | Message::Detected { .. } | Message::Handling { .. } => {
                self.note_activity(now_ns, line).awaits_restart = true;
            }
            // A stop and a start that someone asked for are no crash.
            _ if self.crash.is_none() => {}
            Message::Up { .. } => self.note_activity(now_ns, line).awaits_restart = false,
            Message::StartFailed { .. } => self.note_activity(now_ns, line).stays_down = true,
            Message::Recovering { .. } | Message::Stopped { .. } => self.note_activity(now_ns, line).stays_down = false,
        }
    }

    fn poll_state(&mut self, now_ns: u64) {
        let state = self.dsp.state().ok().flatten().map(|index| STATES[index]);
        let Some(state) = state.filter(|&state| Some(state) != self.state) else { return };
        let is_first = self.state.replace(state).is_none();
        if state != "crashed" && (self.crash.is_none() || is_first) {
            return;
        }
        self.note_activity(now_ns, "its state became `crashed`").awaits_restart &=
            !matches!(state, "running" | "attached");
        if is_first {
            self.dump = self.dumps.current.clone();
        }
        if self.changes.len() < MAX_LINES {
            self.changes.push(Record::Mark(Mark::new(now_ns, STATE_CHANGE, state)));
        }
    }

    /// Hands over what has gathered. True while the recovery is still worth waiting for.
    pub fn capture(&mut self, step: usize, now_ns: u64, part: &mut CapturePart) -> bool {
        // Only `new_crash` may find a crash, or its records would come before its mark.
        if self.crash.is_some() {
            self.poll(now_ns);
        }
        let text = |source: &str, text: String| Record::Text(Text { time_ns: now_ns, source: source.to_owned(), text });
        part.records.extend(self.lines.drain(..).map(|(_, line)| text(KERNEL_LOG, line)));
        part.records.append(&mut self.changes);
        if std::mem::take(&mut self.lost_lines) {
            part.records.push(note(now_ns, "the kernel logged so fast that some lines are missing".to_owned()));
        }
        let is_fresh = self.crash.as_mut().is_some_and(|crash| !std::mem::replace(&mut crash.is_captured, true));
        for (index, earlier) in self.traces.iter().enumerate().filter(|_| step == 0 || is_fresh) {
            let mut trace = Vec::new();
            self.dsp.read_trace(index, &mut trace);
            let versions = [(EARLIER_TRACE, earlier, !trace.starts_with(earlier)), (TRACE, &trace, !trace.is_empty())];
            let kept = versions.into_iter().filter(|&(_, _, is_kept)| is_kept);
            part.records
                .extend(kept.map(|(source, bytes, _)| text(source, String::from_utf8_lossy(bytes).into_owned())));
        }
        if let Some(old) = self.dumps.current.as_ref().filter(|_| is_fresh && self.dump.is_none()) {
            let remark = format!("the kernel makes no core dump while that of an earlier crash is at {}", old.place());
            part.records.push(note(now_ns, remark));
        }
        match (self.dump.take(), self.dump_limit) {
            (Some(dump), Some(limit)) => part.deferred_read = Some(dump.copy(now_ns, limit)),
            (Some(dump), None) => {
                let advice = "`core_dump = true` under [hexagon] keeps it";
                let remark =
                    format!("the core dump is not kept, and stays at {} for 5 minutes; {advice}", dump.place());
                part.records.push(note(now_ns, remark));
            }
            (None, _) => {}
        }
        let Some(crash) = &self.crash else { return false };
        let is_final = crash.stays_down && now_ns >= crash.active_ns + SETTLE_NS;
        !is_final && now_ns < crash.began_ns + PATIENCE_NS
    }
}

/// Such as `remoteproc2`.
fn is_instance(word: &str) -> bool {
    word.strip_prefix("remoteproc").is_some_and(|number| number.parse::<u32>().is_ok())
}
