//! The incidents that wait to be explained.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Half a capture may point at the wrong core, so it is explained only once no more of it comes.
pub const QUIET: Duration = Duration::from_secs(2);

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
    /// What is due already stays due.
    pub fn add(&self, file: IncidentFile, delay: Duration) {
        let (now, mut queue) = (Instant::now(), self.queue.lock());
        let due = queue.due.entry(file).or_insert(now + delay);
        if *due > now {
            *due = now + delay;
        }
        self.changed.notify_all();
    }

    pub fn waiting(&self) -> usize {
        self.queue.lock().due.len()
    }

    pub fn close(&self) {
        self.queue.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn release(&self, file: &IncidentFile) {
        self.queue.lock().taken.remove(file);
        self.changed.notify_all();
    }

    /// No other thread gets the same file until it is released.
    pub fn take(&self) -> Option<IncidentFile> {
        let mut queue = self.queue.lock();
        while !queue.is_closed {
            let free = queue.due.iter().filter(|(file, _)| !queue.taken.contains(*file));
            let next = free.min_by_key(|&(_, due)| *due).map(|(file, due)| (file.clone(), *due));
            match next {
                Some((file, due)) if due <= Instant::now() => {
                    queue.due.remove(&file);
                    queue.taken.insert(file.clone());
                    return Some(file);
                }
                Some((_, due)) => _ = self.changed.wait_until(&mut queue, due),
                None => self.changed.wait(&mut queue),
            }
        }
        None
    }
}
