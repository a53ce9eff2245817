//! A stretch of a job that its owner has named, such as one test.

use serde::{Deserialize, Serialize};

use crate::record::Mark;

/// It lasts until the same job names another. An empty label only ends the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phase {
    pub label: String,
    /// The device may stand still for long, and that is no reason to end the job.
    pub long: bool,
    /// Tells apart the jobs that share an agent.
    pub job: Option<u64>,
}

impl Phase {
    /// The kind of its mark, which is about the host.
    pub const MARK: &str = "phase";
    const LONG: &str = "long";
    const JOB: &str = "job";

    pub fn is_end(&self) -> bool {
        self.label.is_empty()
    }

    pub fn to_mark(&self, time_ns: u64) -> Mark {
        let numbers = [(Self::LONG, self.long.then_some(1)), (Self::JOB, self.job)];
        let numbers = numbers.into_iter().filter_map(|(name, number)| Some((name.to_owned(), number?)));
        Mark { numbers: numbers.collect(), ..Mark::new(time_ns, Self::MARK, &self.label) }
    }

    pub fn from_mark(mark: &Mark) -> Option<Self> {
        (mark.kind == Self::MARK).then(|| Self {
            label: mark.label.clone(),
            long: mark.numbers.contains_key(Self::LONG),
            job: mark.numbers.get(Self::JOB).copied(),
        })
    }
}
