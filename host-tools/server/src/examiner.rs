//! Explains each incident when it has grown, and files the verdict.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use stallscope_protocol::uplink::FileKind;

use crate::archive::names;
use crate::core::{Core, locked};
use crate::fleet::hangs;
use crate::index::Incident;
use crate::time::{Time, millis};
use crate::verdict::{self, Verdict};

/// Half a capture may point at the wrong core, so it is explained only once no more of it comes.
const QUIET: Duration = Duration::from_secs(2);
/// The agent gives up on a device's capture after 30 s, so after this the host has died.
const CAPTURE_ENDS_WITHIN: Duration = Duration::from_secs(35);
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A host, and the name of one of its incidents' files.
type Case = (String, String);

#[derive(Default)]
pub struct Backlog {
    cases: Mutex<Cases>,
    changed: Condvar,
    /// Two incidents that are filed at once would each miss the other.
    filing: Mutex<()>,
}

#[derive(Default)]
struct Cases {
    due: HashMap<Case, Instant>,
    taken: HashSet<Case>,
    is_closed: bool,
}

impl Backlog {
    pub fn add(&self, host: &str, file: String, is_urgent: bool) {
        self.add_after((host.to_owned(), file), if is_urgent { Duration::ZERO } else { QUIET });
    }

    /// What is due already stays due.
    fn add_after(&self, case: Case, delay: Duration) {
        let (now, mut cases) = (Instant::now(), locked(&self.cases));
        let due = cases.due.entry(case).or_insert(now + delay);
        if *due > now {
            *due = now + delay;
        }
        self.changed.notify_all();
    }

    pub fn waiting(&self) -> usize {
        locked(&self.cases).due.len()
    }

    pub fn close(&self) {
        locked(&self.cases).is_closed = true;
        self.changed.notify_all();
    }

    fn take(&self) -> Option<Case> {
        let mut cases = locked(&self.cases);
        while !cases.is_closed {
            let free = cases.due.iter().filter(|(case, _)| !cases.taken.contains(*case));
            let next = free
                .min_by_key(|&(_, due)| *due)
                .map(|(case, due)| (case.clone(), due.saturating_duration_since(Instant::now())));
            match next {
                Some((case, Duration::ZERO)) => {
                    cases.due.remove(&case);
                    cases.taken.insert(case.clone());
                    return Some(case);
                }
                _ => {
                    let wait = next.map_or(RETRY_AFTER, |next| next.1);
                    cases = self.changed.wait_timeout(cases, wait).unwrap_or_else(PoisonError::into_inner).0;
                }
            }
        }
        None
    }
}

/// Queues what the last process stored and did not live to explain.
pub fn catch_up(core: &Core) -> rusqlite::Result<()> {
    let mut known = core.index.outline()?;
    for file in core.archive.list(FileKind::Incident) {
        if known.remove(&names::incident_id(&file.host, &file.name)).is_none_or(|(_, bytes)| bytes != file.bytes) {
            core.backlog.add(&file.host, file.name, true);
        }
    }
    known.keys().try_for_each(|gone| core.index.remove(gone))
}

pub fn work(core: &Core) {
    while let Some(case) = core.backlog.take() {
        match examine(core, &case) {
            Ok(None) => {}
            Ok(Some(delay)) => core.backlog.add_after(case.clone(), delay),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                log::error!("cannot explain {} of {:?}, and will try again: {error}", case.1, case.0);
                core.backlog.add_after(case.clone(), RETRY_AFTER);
            }
        }
        locked(&core.backlog.cases).taken.remove(&case);
        core.backlog.changed.notify_all();
    }
}

/// Gives the time after which to look again, if it is too early.
fn examine(core: &Core, (host, file): &Case) -> io::Result<Option<Duration>> {
    let (path, id) = (core.archive.path(host, FileKind::Incident, file), names::incident_id(host, file));
    let about = path.metadata()?;
    let (bytes, modified) = (about.len(), Time::from(about.modified()?));
    if core.index.incident(&id).map_err(io::Error::other)?.is_some_and(|known| known.bytes == bytes) {
        return Ok(None);
    }
    let recording = match verdict::read_bounded(&path) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(error.to_string()),
        recording => Ok(recording?),
    };
    let verdict = match recording {
        Err(why) => Some(Verdict::without_explanation(why)),
        Ok(recording) => {
            let explain = || {
                core.counters.explained.add(1);
                Verdict::of(host, &recording)
            };
            match &core.bus {
                None => explain(),
                Some(bus) => {
                    let (verdict, is_borrowed) = bus.share(&format!("{id}.{}", recording.len()), explain);
                    core.counters.borrowed.add(is_borrowed.into());
                    verdict
                }
            }
        }
    };
    let Some(verdict) = verdict else { return Ok(None) };
    let now = Time::now();
    if !verdict.complete && modified <= now && now.since(modified) < QUIET {
        return Ok(Some(QUIET - now.since(modified)));
    }
    let incident =
        Incident { id, host: host.clone(), verdict, explained: now, file: file.clone(), bytes, ..Incident::default() };
    core.index
        .created()
        .and_then(|created| record(core, incident, modified < created))
        .map(|()| None)
        .map_err(io::Error::other)
}

fn record(core: &Core, mut incident: Incident, is_old_news: bool) -> rusqlite::Result<()> {
    let (settings, _filing) = (core.settings(), locked(&core.backlog.filing));
    let earlier = core.index.incident(&incident.id)?;
    let (pod, clock) =
        locked(&core.roster).host(&incident.host).map(|host| (host.pod.clone(), host.clock)).unwrap_or_default();
    // The clock as it was nearest to the incident is the one that counts.
    incident.clock = earlier.as_ref().and_then(|earlier| earlier.clock).or(clock);
    incident.pod = earlier.as_ref().and_then(|earlier| earlier.pod.clone()).or(pod);
    incident.began =
        Time(incident.verdict.began_on_host.0.saturating_add(incident.clock.map_or(0, |clock| clock.offset_ms)));
    incident.hang = match &earlier {
        Some(earlier) if core.index.members(&earlier.hang)?.len() > 1 => earlier.hang.clone(),
        _ => {
            let (within, began) = (settings.config.join_within, incident.began.0);
            let reach = millis(within).saturating_mul(2);
            let near =
                core.index.began_between(Time(began.saturating_sub(reach)), Time(began.saturating_add(reach)))?;
            hangs::join(&incident, &near, within).unwrap_or(&incident.id).to_owned()
        }
    };
    let Incident { id, host, verdict, .. } = &incident;
    let (webhook, least) =
        (&settings.config.webhook, if verdict.complete { Duration::ZERO } else { CAPTURE_ENDS_WITHIN });
    let is_news = webhook.url.is_some() && incident.explained.since(incident.began) < webhook.within;
    let soonest = incident.explained.plus(webhook.after.max(least));
    let alert_due = verdict.alert_due(incident.began, soonest).filter(|_| is_news);
    if earlier.is_none_or(|earlier| earlier.verdict.state != verdict.state) && !is_old_news {
        log::info!(
            stallscope_incident = id.as_str(), stallscope_host = host.as_str(),
            stallscope_state = verdict.state.as_str(), stallscope_fingerprint = verdict.fingerprint.as_str();
            "incident {id} on {host:?} is {}: {:?}", verdict.state, verdict.summary
        );
    }
    core.index.put(&incident, alert_due, is_old_news)
}
