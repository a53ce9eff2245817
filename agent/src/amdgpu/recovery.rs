//! What the kernel says and leaves when it steps in. It comes too late for the waves, but it turns an early capture
//! into an incident, and joins that incident. One recovery, with all that it logs, is one incident.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crossbeam_channel::Sender;
use stallscope_protocol::amdgpu::schema::{mark, text};
use stallscope_protocol::record::{Mark, Record, Text};

use super::capture::note;
use super::hive::HiveReset;
use super::paths::{Paths, parse_pci_address};
use super::timeouts::Timeouts;
use super::work::Work;
use crate::clock::millis;
use crate::driver::{Advice, DeferredRead};
use crate::kernel_log::KernelLog;

const MAX_LINES: usize = 1000;
const LINE_LIFE_NS: u64 = millis(120_000);
/// A recovery is over when the driver has been silent this long and the work that stood is gone.
const SILENCE_NS: u64 = millis(3000);
/// The recorder waits 30 s for a deferred read.
const MAX_RECOVERY_NS: u64 = millis(25_000);
/// A fault this soon after another, or a devcoredump this soon after a recovery, is no news.
const REPEAT_NS: u64 = millis(60_000);
const MAX_COREDUMP_BYTES: u64 = 16 << 20;
/// The rings and command buffers follow this line of a devcoredump, and may hold a workload's data.
const RING_CONTENTS: &[u8] = b"Ring buffer information";

/// The first that a line holds decides.
const SIGNS: [(&str, &str); 14] = [
    (" timeout, signaled seq", mark::TIMEOUT),
    (" timeout, last signaled seq", mark::TIMEOUT),
    ("queue preemption time out", mark::TIMEOUT),
    (" timeout, but soft recovered", mark::TIMEOUT),
    ("failed to remove hardware queue", mark::TIMEOUT),
    ("fence wait loop timeout expired", mark::TIMEOUT),
    ("reemption failed", mark::TIMEOUT),
    ("GPU reset begin", mark::RESET),
    ("GPU jobs stop begin", mark::RESET),
    (" ring reset", mark::RESET),
    ("device lost from bus", mark::RESET),
    ("page fault (", mark::PAGE_FAULT),
    ("GPU fault detected", mark::PAGE_FAULT),
    ("VM fault (", mark::PAGE_FAULT),
];

struct Recovery {
    opened_ns: u64,
    still_since_ns: Option<u64>,
    kinds: Vec<&'static str>,
    /// To the deferred read that keeps the incident open: the log, and whether there is a new devcoredump.
    results: Sender<(Vec<Record>, bool)>,
}

pub struct RecoveryMonitor {
    log: Option<KernelLog>,
    reset: HiveReset,
    coredump: PathBuf,
    wants_ring_contents: bool,
    /// The inodes of the devcoredump that is there now, and of the last one that an incident took or that came before.
    coredump_inodes: (Option<u64>, Option<u64>),
    lines: VecDeque<(u64, String)>,
    lost_lines: bool,
    last_line_ns: u64,
    recovery: Option<Recovery>,
    advice: VecDeque<Advice>,
    hands_off_until_ns: u64,
    faults_are_news_ns: u64,
    coredumps_are_news_ns: u64,
}

fn read_coredump(path: &Path, with_ring_contents: bool) -> std::io::Result<String> {
    let mut kept = Vec::new();
    for line in BufReader::new(File::open(path)?.take(MAX_COREDUMP_BYTES)).split(b'\n') {
        let line = line?;
        if line.starts_with(RING_CONTENTS) && !with_ring_contents {
            break;
        }
        kept.extend(line.into_iter().chain([b'\n']));
    }
    Ok(String::from_utf8_lossy(&kept).into_owned())
}

impl RecoveryMonitor {
    pub fn new(log: Option<KernelLog>, paths: &Paths, wants_ring_contents: bool) -> Self {
        let coredump = paths.device.join("devcoredump/data");
        let inode = coredump.metadata().ok().map(|metadata| metadata.ino());
        Self {
            log,
            reset: HiveReset::new(paths),
            coredump,
            wants_ring_contents,
            coredump_inodes: (inode, inode),
            lines: VecDeque::new(),
            lost_lines: false,
            last_line_ns: 0,
            recovery: None,
            advice: VecDeque::new(),
            hands_off_until_ns: 0,
            faults_are_news_ns: 0,
            coredumps_are_news_ns: 0,
        }
    }

    /// The debugfs files take no reset lock, so nothing is read of a GPU that the kernel is recovering.
    pub fn is_recovering(&self, now_ns: u64) -> bool {
        let is_reset = |recovery: &Recovery| recovery.kinds.iter().any(|&kind| kind != mark::PAGE_FAULT);
        now_ns < self.hands_off_until_ns
            || self.reset.is_under_way(now_ns)
            || self.recovery.as_ref().is_some_and(is_reset)
    }

    /// Its work then stands through no fault of its own.
    pub fn is_reset_by_another(&self, now_ns: u64) -> bool {
        self.reset.is_under_way(now_ns) && self.recovery.is_none()
    }

    pub fn next_advice(&mut self) -> Option<Advice> {
        self.advice.pop_front()
    }

    pub fn look_for_coredump(&mut self) {
        self.coredump_inodes.0 = self.coredump.metadata().ok().map(|metadata| metadata.ino());
        self.coredump_inodes.1 = self.coredump_inodes.0.and(self.coredump_inodes.1);
    }

    fn take_new_coredump(&mut self) -> bool {
        let (now, before) = self.coredump_inodes;
        self.coredump_inodes.1 = now;
        now.is_some() && now != before
    }

    pub fn poll(&mut self, now_ns: u64, work: &Work, timeouts: &Timeouts) {
        let mut lines = Vec::new();
        if let Some(log) = &mut self.log {
            self.lost_lines |= !log.poll(|line| {
                let is_relevant = ["amdgpu", "[drm", "kfd"].iter().any(|word| line.text.contains(word));
                lines.extend(is_relevant.then(|| line.to_string()));
            });
        } else if let Some((name, _)) = work.rings.iter().find(|(_, queue)| {
            queue.engine.is_some_and(|engine| timeouts.is_stated(engine))
                && queue.deadline_ns().is_some_and(|at| (at..at + SILENCE_NS).contains(&now_ns))
        }) {
            self.raise(mark::TIMEOUT, &format!("ring {name} has stood for the driver's timeout"), now_ns, work);
        }
        lines.into_iter().for_each(|line| self.take_line(line, now_ns, work));
        if self.reset.is_under_way(now_ns) {
            // One job's timeout leaves a devcoredump on every member.
            self.coredumps_are_news_ns = now_ns + REPEAT_NS;
        }
        match &self.recovery {
            Some(recovery) => {
                let stands = work.queues().any(|queue| queue.since_ns.is_some_and(|since| since <= recovery.opened_ns));
                let is_settled = !stands && now_ns >= self.last_line_ns.max(recovery.opened_ns) + SILENCE_NS;
                if is_settled || now_ns >= recovery.opened_ns + MAX_RECOVERY_NS {
                    self.close(now_ns);
                }
            }
            None if self.coredump_inodes.0 != self.coredump_inodes.1 && now_ns >= self.coredumps_are_news_ns => {
                self.raise(mark::RESET, "the driver wrote a devcoredump", now_ns, work);
            }
            None => drop(self.take_new_coredump()),
        }
    }

    fn take_line(&mut self, line: String, now_ns: u64, work: &Work) {
        let named =
            line.split_whitespace().map(|word| word.trim_end_matches(':')).find(|w| parse_pci_address(w).is_some());
        named.into_iter().for_each(|address| self.reset.follow(address, &line, now_ns));
        if named.is_some_and(|address| address != self.reset.paths.pci_address) {
            return;
        }
        if let Some(&(sign, kind)) = SIGNS.iter().find(|(sign, _)| line.contains(sign)) {
            let has_stood = match sign.starts_with(" timeout") {
                true => work.rings.iter().any(|(name, queue)| {
                    queue.stood_lately(now_ns).is_some() && line.contains(&format!("ring {name} timeout"))
                }),
                false => work.queues().any(|queue| queue.stood_lately(now_ns).is_some()),
            };
            // Older kernels do not name the device, and the line may then be another GPU's.
            if named.is_none() && !has_stood {
                return;
            }
            let is_news = match kind {
                mark::PAGE_FAULT => now_ns >= std::mem::replace(&mut self.faults_are_news_ns, now_ns + REPEAT_NS),
                // A person may reset a healthy GPU.
                mark::RESET => has_stood || self.recovery.is_some(),
                _ => true,
            };
            if is_news {
                self.raise(kind, &line, now_ns, work);
            } else if kind == mark::RESET {
                (self.hands_off_until_ns, self.coredumps_are_news_ns) = (now_ns + 2 * SILENCE_NS, now_ns + REPEAT_NS);
            }
        }
        self.last_line_ns = now_ns;
        // In a flood, the lines from the start of the trouble are worth the most.
        if self.recovery.is_none() && self.lines.len() >= MAX_LINES / 2 {
            self.lines.pop_front();
        }
        if self.lines.len() < MAX_LINES {
            self.lines.push_back((now_ns, line));
        } else {
            self.lost_lines = true;
        }
    }

    fn raise(&mut self, kind: &'static str, label: &str, now_ns: u64, work: &Work) {
        let (recovery, deferred_read) = match self.recovery.take() {
            Some(recovery) => (recovery, None),
            None => self.open(now_ns, work),
        };
        let recovery = self.recovery.insert(recovery);
        if !recovery.kinds.contains(&kind) {
            recovery.kinds.push(kind);
            // The recorder joins a mark to the incident that was already open at this time.
            let since_ns = recovery.still_since_ns.or(deferred_read.is_none().then_some(recovery.opened_ns));
            let mut mark = Mark::new(now_ns, kind, label);
            mark.numbers.extend(since_ns.map(|since_ns| (Mark::STILL_SINCE_NS.to_owned(), since_ns)));
            self.advice.push_back(Advice::Incident {
                mark,
                capture: recovery.kinds == [mark::PAGE_FAULT],
                deferred_read,
            });
        }
    }

    fn open(&self, now_ns: u64, work: &Work) -> (Recovery, Option<DeferredRead>) {
        let (results, awaited) = crossbeam_channel::bounded::<(Vec<Record>, bool)>(1);
        let (path, with_ring_contents) = (self.coredump.clone(), self.wants_ring_contents);
        let deferred_read = move || {
            let (mut records, has_coredump) = awaited.recv().unwrap_or_default();
            records.extend(has_coredump.then(|| match read_coredump(&path, with_ring_contents) {
                Ok(text) => Record::Text(Text { time_ns: now_ns, source: text::DEVCOREDUMP.to_owned(), text }),
                Err(error) => note(now_ns, format!("the devcoredump could not be read: {error}")),
            }));
            records
        };
        let still_since_ns = work.queues().filter_map(|queue| queue.stood_lately(now_ns)).min();
        (Recovery { opened_ns: now_ns, still_since_ns, kinds: Vec::new(), results }, Some(Box::new(deferred_read)))
    }

    fn close(&mut self, now_ns: u64) {
        if let Some(recovery) = self.recovery.take() {
            self.look_for_coredump();
            self.coredumps_are_news_ns = now_ns + REPEAT_NS;
            let _ = recovery.results.try_send((self.take_log(now_ns), self.take_new_coredump()));
        }
    }

    /// The recent lines, unless a recovery is collecting them.
    pub fn take_log(&mut self, now_ns: u64) -> Vec<Record> {
        if self.recovery.is_some() {
            return Vec::new();
        }
        self.lines.retain(|(seen_ns, _)| now_ns < seen_ns + LINE_LIFE_NS);
        let time_ns = self.lines.front().map(|&(seen_ns, _)| seen_ns);
        let text = self.lines.drain(..).map(|(_, line)| line + "\n").collect();
        let log = time_ns.map(|time_ns| Record::Text(Text { time_ns, source: text::KERNEL_LOG.to_owned(), text }));
        let loss =
            std::mem::take(&mut self.lost_lines).then(|| note(now_ns, "some lines of the kernel's log were lost"));
        log.into_iter().chain(loss).collect()
    }
}

impl Drop for RecoveryMonitor {
    fn drop(&mut self) {
        self.close(self.last_line_ns);
    }
}
