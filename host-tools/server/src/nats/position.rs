//! How far this analyzer has read a stream, and whether the stream still has what was read.
//!
//! JetStream acknowledges before it syncs. A stream that loses its end in a power cut gives the lost numbers to new
//! messages, so a number alone proves nothing. The time at which the message was published goes with it.

use async_nats::jetstream::stream::{RawMessageErrorKind, State, Stream};

use super::Error;

#[derive(Clone, Copy, Default)]
pub struct ReadPosition {
    /// Reading goes on after this message. It is before `last` while a request lacks some of its parts.
    pub resume_after: u64,
    pub last: u64,
    pub last_published_ns: Option<i128>,
}

impl ReadPosition {
    /// Version 1 of the directory has only the first number.
    pub fn parse(note: &str) -> Option<Self> {
        let mut fields = note.split(' ');
        let resume_after = fields.next()?.parse().ok()?;
        let last = fields.next().and_then(|field| field.parse().ok()).unwrap_or(resume_after);
        Some(Self { resume_after, last, last_published_ns: fields.next().and_then(|field| field.parse().ok()) })
    }

    pub fn note(&self) -> String {
        format!("{} {} {}", self.resume_after, self.last, self.last_published_ns.unwrap_or_default())
    }

    pub async fn is_lost(&self, stream: &Stream, state: &State) -> Result<bool, Error> {
        let is_kept = state.messages > 0 && (state.first_sequence..=state.last_sequence).contains(&self.last);
        let Some(published_ns) = self.last_published_ns.filter(|_| is_kept) else {
            return Ok(self.last > state.last_sequence);
        };
        match stream.get_raw_message(self.last).await {
            Ok(message) => Ok(message.time.unix_timestamp_nanos() != published_ns),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}
