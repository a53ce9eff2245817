//! Reading a process's memory waits for locks that a stuck workload can hold. So each ROCm process gets a thread, which
//! the sampler asks and never waits long for.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::queue_search::{QueuePage, Search};
use crate::clock::millis;
use crate::sync::spawn;

/// KFD lists a queue before ROCr has filled its page, and some queues are not AQL queues and are never found.
const FIRST_RETRY_NS: u64 = millis(250);
const MAX_RETRY_NS: u64 = millis(30_000);

/// A process's compute queues on one GPU, as sysfs lists them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Listing {
    pub count: usize,
    /// Of the number and the inode of each, in any order.
    pub digest: u64,
}

/// Each queue, with its read and write indexes.
pub type Samples = Vec<(QueuePage, (u64, u64))>;

enum Request {
    /// The buffer goes back and forth, so that a sweep allocates nothing.
    Sample {
        now_ns: u64,
        listing: Listing,
        buffer: Samples,
    },
    Bytes {
        address: u64,
        length: usize,
        answer: Sender<Option<Vec<u8>>>,
    },
}

/// The thread ends once this is dropped and its last read has returned.
pub struct ProcessReader {
    requests: Sender<Request>,
    answers: Receiver<Samples>,
    /// Unless the thread has it.
    buffer: Option<Samples>,
    asked_ns: u64,
    pub listing: Listing,
    pub samples: Samples,
}

impl ProcessReader {
    pub fn start(directory: PathBuf, search: Search) -> io::Result<Self> {
        let ((requests, inbox), (outbox, answers)) = (bounded(2), bounded(1));
        let mut process = Process { directory, search, memory: None, pages: Vec::new(), searched: None, retry: (0, 0) };
        let serve = move || {
            for request in inbox {
                match request {
                    Request::Sample { now_ns, listing, buffer } => {
                        drop(outbox.send(process.sample(now_ns, listing, buffer)))
                    }
                    Request::Bytes { address, length, answer } => drop(answer.send(process.bytes(address, length))),
                }
            }
        };
        spawn("rocm process", serve)?;
        let (buffer, listing, samples) = (Some(Vec::new()), Listing::default(), Vec::new());
        Ok(Self { requests, answers, buffer, asked_ns: 0, listing, samples })
    }

    /// Does nothing while the last request is unanswered.
    pub fn ask(&mut self, now_ns: u64) {
        self.take(self.answers.try_recv().ok());
        if let Some(buffer) = self.buffer.take_if(|_| !self.requests.is_full()) {
            self.asked_ns = now_ns;
            let _ = self.requests.try_send(Request::Sample { now_ns, listing: self.listing, buffer });
        }
    }

    /// Only a request of this very sweep is waited for.
    pub fn collect(&mut self, now_ns: u64, deadline: Instant) {
        if self.buffer.is_none() && self.asked_ns == now_ns {
            self.take(self.answers.recv_deadline(deadline).ok());
        }
    }

    /// How long the last request has gone unanswered.
    pub fn waited_ns(&self, now_ns: u64) -> u64 {
        if self.buffer.is_some() { 0 } else { now_ns.saturating_sub(self.asked_ns) }
    }

    fn take(&mut self, answer: Option<Samples>) {
        if let Some(samples) = answer {
            self.buffer = Some(std::mem::replace(&mut self.samples, samples));
        }
    }

    /// `None` when the process did not answer in time, and `Some(None)` when it has nothing at the address.
    pub fn bytes(&self, address: u64, length: usize, deadline: Instant) -> Option<Option<Vec<u8>>> {
        let (answer, answered) = bounded(1);
        self.requests.try_send(Request::Bytes { address, length, answer }).ok()?;
        answered.recv_deadline(deadline).ok()
    }
}

struct Process {
    /// In `/proc`.
    directory: PathBuf,
    search: Search,
    memory: Option<File>,
    pages: Vec<QueuePage>,
    searched: Option<Listing>,
    /// While queues are missing: when to search again, and the last pause.
    retry: (u64, u64),
}

impl Process {
    fn sample(&mut self, now_ns: u64, listing: Listing, mut samples: Samples) -> Samples {
        let is_new = self.searched.replace(listing) != Some(listing);
        if is_new || (self.pages.len() < listing.count && now_ns >= self.retry.0) {
            let pause_ns = if is_new { FIRST_RETRY_NS } else { (2 * self.retry.1).min(MAX_RETRY_NS) };
            self.retry = (now_ns + pause_ns, pause_ns);
            if let Err(error) = self.search(listing.count)
                && is_new
            {
                log::warn!("the ROCm queues of {} are not watched: {error}", self.directory.display());
            }
        }
        samples.clear();
        self.pages.retain(|&page| {
            let indexes = self.memory.as_ref().and_then(|memory| page.indexes(memory));
            samples.extend(indexes.map(|indexes| (page, indexes)));
            indexes.is_some()
        });
        samples
    }

    /// The memory is opened afresh, since an `exec` leaves the old file empty.
    fn search(&mut self, expected: usize) -> io::Result<()> {
        let memory = self.memory.insert(File::open(self.directory.join("mem"))?);
        let smaps = fs::read(self.directory.join("smaps"))?;
        self.pages = self.search.find(&String::from_utf8_lossy(&smaps), memory, expected);
        Ok(())
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory.as_ref()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }
}
