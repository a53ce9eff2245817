//! The incidents that wait to be explained.

use std::collections::{HashMap, HashSet};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::sync::locked;

/// Half a capture may point at the wrong core, so it is explained only once no more of it comes.
pub const QUIET: Duration = Duration::from_secs(2);
pub const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A host, and the name of one of its incidents' files.
pub type IncidentFile = (String, String);

#[derive(Default)]
pub struct Backlog {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// Two incidents that are filed at once would each miss the other.
    pub filing: Mutex<()>,
}

#[derive(Default)]
struct Queue {
    due: HashMap<IncidentFile, Instant>,
    taken: HashSet<IncidentFile>,
    is_closed: bool,
}

impl Backlog {
    pub fn add(&self, host: &str, file: String, is_urgent: bool) {
        self.add_after((host.to_owned(), file), if is_urgent { Duration::ZERO } else { QUIET });
    }

    /// What is due already stays due.
    pub fn add_after(&self, file: IncidentFile, delay: Duration) {
        let (now, mut queue) = (Instant::now(), locked(&self.queue));
        let due = queue.due.entry(file).or_insert(now + delay);
        if *due > now {
            *due = now + delay;
        }
        self.changed.notify_all();
    }

    pub fn waiting(&self) -> usize {
        locked(&self.queue).due.len()
    }

    pub fn close(&self) {
        locked(&self.queue).is_closed = true;
        self.changed.notify_all();
    }

    pub fn release(&self, file: &IncidentFile) {
        locked(&self.queue).taken.remove(file);
        self.changed.notify_all();
    }

    /// No other thread gets the same file until it is released.
    pub fn take(&self) -> Option<IncidentFile> {
        let mut queue = locked(&self.queue);
        while !queue.is_closed {
            let free = queue.due.iter().filter(|(file, _)| !queue.taken.contains(*file));
            let next = free
                .min_by_key(|&(_, due)| *due)
                .map(|(file, due)| (file.clone(), due.saturating_duration_since(Instant::now())));
            match next {
                Some((file, Duration::ZERO)) => {
                    queue.due.remove(&file);
                    queue.taken.insert(file.clone());
                    return Some(file);
                }
                _ => {
                    let wait = next.map_or(RETRY_AFTER, |next| next.1);
                    queue = self.changed.wait_timeout(queue, wait).unwrap_or_else(PoisonError::into_inner).0;
                }
            }
        }
        None
    }
}
