//! Where the screen's history comes from: the end of an agent's files as they grow, or one time in a recording.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::SigSet;
use stallscope_analysis::history::{History, Period, View};
use stallscope_protocol::control::{HISTORY_DIRECTORY, Status};
use stallscope_protocol::reader::Contents;
use stallscope_protocol::stall::Activity;
use stallscope_report::top::{SPAN_NS, Scene, Subject};

use crate::agent_link;
use crate::commands::export::Time;
use crate::recordings::{self, Dumps, Reading, Selection, Source, SteadyClock};

/// How much is replayed to find how the devices stand at one time.
const LEAD_UP_NS: u64 = 2 * SPAN_NS;
const AGENT_PATIENCE: Duration = Duration::from_secs(2);
const MAX_STEP_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub enum Seek {
    /// By a second, or by a fiftieth of a short recording.
    Step(i64),
    /// By a tenth of the recording.
    Jump(i64),
    Start,
    End,
    PlayOrPause,
}

enum Origin {
    Live(Box<Reading>, StatusPoller),
    Recording(Source),
}

pub struct Feed {
    path: PathBuf,
    name: String,
    origin: Origin,
    subject: Subject,
    /// Every time on the screen is on it, so that a step of the wall clock tears no chart.
    clock: SteadyClock,
    pub history: History,
    gaps: Vec<String>,
    loaded: Instant,
}

impl Feed {
    fn open(path: &Path, origin: Origin, subject: Subject, clock: SteadyClock) -> Result<Self> {
        let (name, history, loaded) = (path.display().to_string(), History::rolling(SPAN_NS), Instant::now());
        let mut feed = Self { path: path.to_owned(), name, origin, subject, clock, history, gaps: Vec::new(), loaded };
        feed.load()?;
        Ok(feed)
    }

    pub fn live(directory: &Path) -> Result<Self> {
        ensure!(
            directory.join(HISTORY_DIRECTORY).try_exists().unwrap_or(true),
            "no agent has recorded in {}; start `stallscope agent`, or name a recording or the agent's --dir",
            directory.display()
        );
        let origin = Origin::Live(Box::default(), StatusPoller::default());
        Self::open(directory, origin, Subject::Live(None), SteadyClock::default())
    }

    pub fn recording(path: &Path, at: Option<Time>) -> Result<Self> {
        let history = path.join(HISTORY_DIRECTORY);
        let source = Source::open(if history.is_dir() { &history } else { path }, Dumps::Imported)?;
        let clock = source.clock()?;
        let period = source.period(&clock)?.unwrap_or(Period { from_ns: 0, to_ns: 0 });
        let at_ns = match at {
            Some(Time::At(wall_ns)) => steady_time(&source, &clock, wall_ns)?,
            Some(time) => time.resolve(period.to_ns),
            None => period.to_ns,
        };
        let at_ns = at_ns.clamp(period.from_ns, period.to_ns);
        let subject = Subject::Recording { period, at_ns, is_playing: false };
        let feed = Self::open(path, Origin::Recording(source), subject, clock)?;
        if at.is_none() {
            recordings::check_devices_read(feed.history.replay(), &feed.gaps).with_context(|| feed.name.clone())?;
        }
        Ok(feed)
    }

    pub fn scene<'a>(&'a self, view: &'a View) -> Scene<'a> {
        Scene { name: &self.name, subject: &self.subject, view, gaps: &self.gaps }
    }

    /// Whether it changes without a key.
    pub fn is_moving(&self) -> bool {
        !matches!(self.subject, Subject::Recording { is_playing: false, .. })
    }

    /// Follows the keys, and the time that has passed.
    pub fn advance(&mut self, seeks: &[Seek], elapsed: Duration) -> Result<()> {
        let Subject::Recording { period, at_ns, is_playing } = &mut self.subject else {
            // A reset or a crash stays in a replay for good, and must not on a live screen.
            let is_fresh = self.loaded.elapsed().as_nanos() < SPAN_NS.into();
            return if is_fresh { self.read(Period::ALWAYS) } else { self.load() };
        };
        if *is_playing {
            *at_ns = at_ns.saturating_add(elapsed.as_nanos() as u64).min(period.to_ns);
        }
        for seek in seeks {
            let by = |count: i64, size_ns: u64| at_ns.saturating_add_signed(count * size_ns as i64);
            let wanted = match *seek {
                Seek::Step(count) => by(count, (period.length_ns() / 50).min(MAX_STEP_NS)),
                Seek::Jump(count) => by(count, period.length_ns() / 10),
                Seek::Start => period.from_ns,
                Seek::End => period.to_ns,
                Seek::PlayOrPause => {
                    *is_playing = !*is_playing;
                    if *is_playing && *at_ns == period.to_ns { period.from_ns } else { *at_ns }
                }
            };
            *at_ns = wanted.clamp(period.from_ns, period.to_ns);
        }
        *is_playing &= *at_ns < period.to_ns;
        self.load()
    }

    /// Starts anew, from the lead-up to the present time.
    fn load(&mut self) -> Result<()> {
        let (at_ns, to_ns) = match self.subject {
            // At the end, what followed the last sweep counts too.
            Subject::Recording { period, at_ns, .. } => (at_ns, if at_ns == period.to_ns { u64::MAX } else { at_ns }),
            Subject::Live(_) => {
                let segments = segments(&self.path)?;
                self.clock = segments.clock()?;
                (segments.period(&self.clock)?.map_or(0, |period| period.to_ns), u64::MAX)
            }
        };
        let period = Period { from_ns: at_ns.saturating_sub(LEAD_UP_NS), to_ns };
        self.restart();
        self.read(period)?;
        if self.recall_incident(period)? {
            self.read(period)?;
        }
        Ok(())
    }

    fn restart(&mut self) {
        (self.history, self.loaded) = (History::rolling(SPAN_NS), Instant::now());
        if let Origin::Live(reading, _) = &mut self.origin {
            **reading = Reading::of_growing_files();
        }
    }

    /// A standstill that is older than the lead-up has its capture in the newest incident. Starts anew from that.
    fn recall_incident(&mut self, lead_up: Period) -> Result<bool> {
        let timelines = self.history.replay().timelines().iter();
        let still = timelines.filter(|it| matches!(it.activity(), Activity::Suspect | Activity::Standstill));
        let uncaptured = still.filter(|timeline| timeline.capture.begin.is_none());
        let wanted: Vec<_> = uncaptured.map(|timeline| timeline.attachment()).collect();
        let Some(incident) = recordings::newest_incident(&self.path).ok().filter(|_| !wanted.is_empty()) else {
            return Ok(false);
        };
        self.restart();
        let before =
            Selection::during(Period { from_ns: 0, to_ns: lead_up.from_ns.saturating_sub(1) }, self.clock.clone());
        Source::listed(&[incident]).read(&before, |contents| {
            if wanted.contains(&(contents.header.stream, contents.header.description_hash)) {
                self.history.add_frame(Contents { header: self.clock.date(&contents.header), ..contents });
            }
            Ok(())
        })?;
        Ok(true)
    }

    /// Live, it goes on from where it was.
    fn read(&mut self, period: Period) -> Result<()> {
        let selection = Selection::during(period, self.clock.clone());
        let add = |contents: Contents| {
            self.history.add_frame(Contents { header: self.clock.date(&contents.header), ..contents });
            Ok(())
        };
        self.gaps = match &mut self.origin {
            Origin::Recording(source) => source.read(&selection, add)?.gaps(),
            Origin::Live(reading, poller) => {
                reading.read(&segments(&self.path)?, &selection, |_| {}, add)?;
                self.subject = Subject::Live(poller.status(&self.path));
                reading.integrity.gaps()
            }
        };
        Ok(())
    }
}

/// Asks on a thread of its own, so that an agent that has stopped answering cannot hold up the keys.
#[derive(Default)]
struct StatusPoller(Option<Receiver<Option<Box<Status>>>>);

impl StatusPoller {
    fn status(&mut self, directory: &Path) -> Option<Box<Status>> {
        let patience = if self.0.is_some() { Duration::ZERO } else { AGENT_PATIENCE };
        let answers = self.0.take().unwrap_or_else(|| {
            let ((answer, answers), directory) = (mpsc::channel(), directory.to_owned());
            std::thread::spawn(move || {
                // Signals are for the thread that restores the terminal.
                let _ = SigSet::all().thread_block();
                answer.send(agent_link::status(&directory).map(Box::new))
            });
            answers
        });
        let answer = answers.recv_timeout(patience);
        self.0 = (answer == Err(RecvTimeoutError::Timeout)).then_some(answers);
        answer.ok().flatten()
    }
}

/// The moment at which the host's clock last said this.
fn steady_time(source: &Source, clock: &SteadyClock, wall_ns: u64) -> Result<u64> {
    let wall_period = Period { from_ns: wall_ns.saturating_sub(LEAD_UP_NS), to_ns: wall_ns };
    let mut steady_ns = wall_ns;
    source.read(&Selection { wall_period, ..Selection::all() }, |Contents { header, .. }| {
        steady_ns = wall_ns.wrapping_add(clock.date(&header).wall_ns.wrapping_sub(header.wall_ns));
        Ok(())
    })?;
    Ok(steady_ns)
}

fn segments(directory: &Path) -> Result<Source> {
    Ok(Source::listed(&recordings::files_under(&directory.join(HISTORY_DIRECTORY))?))
}
