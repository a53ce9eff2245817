//! The frames that timelines have yet to take. Devices take theirs side by side, and each all at once, since its state
//! then stays in the cache.

use std::time::Instant;

use stallscope_model::cores;
use stallscope_protocol::frame::Damage;
use stallscope_protocol::reader::{Contents, Deferred, Reader};

use crate::integrity::Integrity;
use crate::timeline::Timeline;

/// Of sweeps that are unpacked already, as those of a compacted frame are.
const MAX_READINGS: usize = 1 << 20;
/// What an empty frame or sweep weighs, in readings.
const OVERHEAD: usize = 32;

type Frames<'a> = Vec<(Contents, Option<Deferred<'a>>)>;

#[derive(Default)]
pub struct Backlog<'a> {
    /// By timeline.
    frames: Vec<Frames<'a>>,
    readings: usize,
    /// What comes after it is dropped.
    deadline: Option<Instant>,
    /// Of the deferred blocks.
    pub integrity: Integrity,
    pub damage: Vec<Damage>,
}

impl<'a> Backlog<'a> {
    pub fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, ..Self::default() }
    }

    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    pub fn push(&mut self, timelines: &mut [Timeline], index: usize, contents: Contents, block: Option<Deferred<'a>>) {
        self.readings += OVERHEAD + contents.sweeps.iter().map(|sweep| OVERHEAD + sweep.readings.len()).sum::<usize>();
        self.frames.resize_with(self.frames.len().max(index + 1), Vec::new);
        self.frames[index].push((contents, block));
        if self.readings > MAX_READINGS {
            self.work_off(timelines);
        }
    }

    pub fn work_off(&mut self, timelines: &mut [Timeline]) {
        let frames = std::mem::take(&mut self.frames);
        let pending = timelines.iter_mut().zip(frames).filter(|(_, frames)| !frames.is_empty());
        for (integrity, damage) in cores::map(pending, |(timeline, frames)| self.feed(timeline, frames)) {
            self.integrity.count_blocks(&integrity);
            self.damage.extend(damage);
        }
        self.readings = 0;
    }

    #[expect(clippy::result_large_err, reason = "a frame is as large as its damage")]
    fn feed(&self, timeline: &mut Timeline, frames: Frames) -> (Integrity, Vec<Damage>) {
        let (mut reader, mut integrity, mut damage) = (None, Integrity::default(), Vec::new());
        for (contents, block) in frames.into_iter().take_while(|_| !self.is_overdue()) {
            let unpacked = block.map(|block| reader.get_or_insert_with(Reader::default).unpack(block));
            match unpacked.map_or(Ok(contents), |block| block.inspect(|contents| integrity.count(contents))) {
                Ok(contents) => timeline.add(contents),
                Err(found) => damage.push(found),
            }
        }
        (integrity, damage)
    }
}
