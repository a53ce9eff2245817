//! The phases that jobs have named.

use stallscope_protocol::phase::Phase;
use stallscope_protocol::record::{Mark, Record};

use super::{Recorder, Source};

const MAX_JOBS: usize = 64;

/// The mark of each job's current phase, oldest first.
#[derive(Default)]
pub struct Phases(Vec<Mark>);

impl Phases {
    /// An incident repeats these, since a phase may be older than its lead-up.
    pub fn marks(&self) -> Vec<Mark> {
        self.0.clone()
    }
}

impl Recorder {
    pub(super) fn begin_phase(&mut self, phase: Phase) -> Result<(), String> {
        let mark = phase.to_mark(self.clock.now());
        let marks = &mut self.phases.0;
        let before = marks.len();
        marks.retain(|earlier| Phase::from_mark(earlier).is_some_and(|earlier| earlier.job != phase.job));
        if !phase.is_end() {
            marks.drain(..(marks.len() + 1).saturating_sub(MAX_JOBS));
            marks.push(mark.clone());
        } else if marks.len() == before {
            return Ok(());
        }
        let phases = marks.iter().filter_map(Phase::from_mark).collect();
        self.update_status(|status| status.phases = phases);
        let host = Source::host();
        let frame = self.frames.encode(host.origin, self.clock.moment(), &[Record::Mark(mark)]);
        frame.and_then(|frame| self.history.append(&host, &frame)).map_err(|e| format!("cannot write the history: {e}"))
    }
}
