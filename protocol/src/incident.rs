//! When an incident is complete. Two marks about the host bound its captures.

use crate::record::Mark;

/// How far the last incident of a recording has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Completion {
    #[default]
    NoIncident,
    /// It is cut off, or still being written.
    Open,
    Complete {
        time_ns: u64,
    },
}

impl Completion {
    /// The mark with which the agent completes an incident.
    pub fn mark(time_ns: u64) -> Mark {
        Mark::new(time_ns, Mark::INCIDENT_COMPLETE, "")
    }

    /// The marks are in the order in which they were written.
    pub fn of(host_marks: &[Mark]) -> Self {
        host_marks.iter().fold(Self::NoIncident, Self::after)
    }

    pub fn after(self, host_mark: &Mark) -> Self {
        match host_mark.kind.as_str() {
            Mark::INCIDENT => Self::Open,
            Mark::INCIDENT_COMPLETE => Self::Complete { time_ns: host_mark.time_ns },
            _ => self,
        }
    }

    pub fn is_complete(self) -> bool {
        matches!(self, Self::Complete { .. })
    }

    /// A device that joins late is captured after the incident is complete, so it is whole only once those captures
    /// have ended too. `unfinished` are the marks that begin captures which have no end.
    pub fn is_whole<'a>(self, mut unfinished: impl Iterator<Item = &'a Mark>) -> bool {
        matches!(self, Self::Complete { time_ns } if unfinished.all(|begin| begin.time_ns <= time_ns))
    }
}
