//! What a check of code alone finds.

use serde::Serialize;

use crate::Address;
use crate::finding::Kind;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Site {
    pub pc: Address,
    pub text: String,
}

/// How far apart two instructions must be, and how far apart they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Distance {
    pub needed: u32,
    pub present: u32,
    /// What is counted, such as `wait states`.
    pub unit: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub rule: String,
    /// What the rule forbids.
    pub summary: String,
    /// The instruction at fault: for a hazard, the consumer.
    #[serde(flatten)]
    pub site: Site,
    pub section: String,
    pub function: Option<String>,
    pub producer: Option<Site>,
    /// The register or unit that the two share.
    pub resource: Option<String>,
    /// What runs between the producer and the consumer, in order, on the path that is at fault.
    pub path: Vec<Site>,
    /// Instructions left out of the middle of a long path.
    pub path_omitted: usize,
    #[serde(flatten)]
    pub distance: Option<Distance>,
    pub advice: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// How many were checked.
    pub instructions: usize,
    /// How many of those are words that decode as nothing.
    #[serde(skip)]
    pub invalid: usize,
    pub findings: Vec<Finding>,
    /// Instructions that code before the input could still affect: neither clean nor at fault.
    pub unchecked: Vec<Address>,
    /// What else the check could not follow.
    pub notes: Vec<String>,
}

impl Report {
    pub fn merge(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.invalid += other.invalid;
        self.findings.extend(other.findings);
        self.unchecked.extend(other.unchecked);
        for note in other.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }
}
