//! Frames that come in parts, because a proxy takes no more at once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use stallscope_protocol::uplink::{MAX_BODY_BYTES, Part};

use super::{BODY_BUDGET_BYTES, Problem};

/// An agent sends each part as soon as the last is answered, and starts again after a failure.
const ABANDON_AFTER: Duration = Duration::from_secs(60);
const MAX_UNFINISHED: usize = 4096;

struct Unfinished {
    next_index: u32,
    frames: Vec<u8>,
    added: Instant,
}

#[derive(Default)]
pub struct Parts(HashMap<(String, u32), Unfinished>);

impl Parts {
    /// Gives the frames that this part completes.
    pub fn add(&mut self, host: &str, part: Part, bytes: &[u8]) -> Result<Option<Vec<u8>>, Problem> {
        self.0.retain(|_, unfinished| unfinished.added.elapsed() < ABANDON_AFTER);
        let key = (host.to_owned(), part.of);
        let mut frames = match self.0.remove(&key) {
            _ if part.index == 0 => Vec::new(),
            Some(unfinished) if unfinished.next_index == part.index => unfinished.frames,
            _ => return Err(Problem::new(StatusCode::CONFLICT, "the parts before this one are missing")),
        };
        if frames.len() + bytes.len() > MAX_BODY_BYTES {
            return Err(Problem::too_large(format!("parts may have {MAX_BODY_BYTES} bytes in all")));
        }
        frames.extend_from_slice(bytes);
        if part.index + 1 == part.count {
            return Ok(Some(frames));
        }
        let held: usize = self.0.values().map(|unfinished| unfinished.frames.len()).sum();
        if held + frames.len() > BODY_BUDGET_BYTES || self.0.len() >= MAX_UNFINISHED {
            return Err(Problem::busy("the analyzer holds all the parts that it has room for"));
        }
        self.0.insert(key, Unfinished { next_index: part.index + 1, frames, added: Instant::now() });
        Ok(None)
    }
}
