//! The phases that jobs have named.

use stallscope_protocol::phase::Phase;
use stallscope_protocol::record::{Mark, Record};

use super::source::Source;
use super::storage::Storage;
use crate::sync::locked;

const MAX_JOBS: usize = 64;

/// The mark of each job's current phase, oldest first. An incident repeats these, since a phase may be older than its
/// lead-up.
#[derive(Default)]
pub struct Phases(pub Vec<Mark>);

impl Phases {
    pub fn begin(&mut self, storage: &mut Storage, phase: Phase) -> Result<(), String> {
        let (mark, marks) = (phase.to_mark(storage.clock.now()), &mut self.0);
        let before = marks.len();
        marks.retain(|earlier| Phase::from_mark(earlier).is_some_and(|earlier| earlier.job != phase.job));
        if !phase.is_end() {
            marks.drain(..(marks.len() + 1).saturating_sub(MAX_JOBS));
            marks.push(mark.clone());
        } else if marks.len() == before {
            return Ok(());
        }
        locked(&storage.reports.status).phases = marks.iter().filter_map(Phase::from_mark).collect();
        let host = Source::host();
        let frame = storage.encode(&host, &[Record::Mark(mark)]);
        frame
            .and_then(|frame| storage.history.append(&host, &frame))
            .map_err(|e| format!("cannot write the history: {e}"))
    }
}
