//! Waiting on a channel without spinning. `recv_timeout` spins and yields before it sleeps and again after, which costs
//! more than a small sweep does.

use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Select};

pub struct Inbox<'a, T> {
    channel: &'a Receiver<T>,
    select: Select<'a>,
}

impl<'a, T> Inbox<'a, T> {
    pub fn new(channel: &'a Receiver<T>) -> Self {
        let mut select = Select::new();
        select.recv(channel);
        Self { channel, select }
    }

    /// With no `patience`, for as long as it takes.
    pub fn wait(&mut self, patience: Option<Duration>) -> Result<T, RecvTimeoutError> {
        let ready = match patience {
            Some(patience) => self.select.select_timeout(patience).map_err(|_| RecvTimeoutError::Timeout)?,
            None => self.select.select(),
        };
        Ok(ready.recv(self.channel)?)
    }
}
