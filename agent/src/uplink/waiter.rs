//! What the uplink's thread sleeps on: a write to a recording, a time, or the order to stop.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::spool::DIRECTORIES;

/// Without inotify.
const POLL_PERIOD: Duration = Duration::from_millis(500);
/// The recorder writes a frame for each device in a row, and one request can carry them all.
const GATHER: Duration = Duration::from_millis(20);

pub struct Waiter {
    /// Its other end is closed to stop.
    stop: UnixStream,
    writes: Option<Inotify>,
    directories: [PathBuf; 2],
}

impl Waiter {
    pub fn new(directory: &Path, stop: UnixStream) -> Self {
        let writes = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        Self { stop, writes, directories: DIRECTORIES.map(|(_, name)| directory.join(name)) }
    }

    /// False when told to stop.
    pub fn sleep(&self, time: Duration) -> bool {
        let mut stop = [PollFd::new(self.stop.as_fd(), PollFlags::POLLIN)];
        !poll(&mut stop, timeout(time)).is_ok_and(|ready| ready > 0)
    }

    /// Forgets earlier writes. Call it before looking at the files, so that none is missed.
    pub fn arm(&mut self) -> bool {
        let Some(writes) = &self.writes else { return false };
        while writes.read_events().is_ok() {}
        // Each time, because a directory may have been removed and made again.
        let events = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_MOVED_TO;
        self.directories.iter().all(|directory| writes.add_watch(directory, events).is_ok())
    }

    /// Sleeps until something is written, or for `time` at most.
    pub fn await_write(&self, is_armed: bool, time: Duration) {
        match self.writes.as_ref().filter(|_| is_armed) {
            Some(writes) => {
                let mut sources = [self.stop.as_fd(), writes.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                if poll(&mut sources, timeout(time)) != Ok(0) {
                    self.sleep(GATHER);
                }
            }
            None => drop(self.sleep(time.min(POLL_PERIOD))),
        }
    }
}

fn timeout(time: Duration) -> PollTimeout {
    PollTimeout::try_from(time.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
}
