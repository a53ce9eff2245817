//! What differs between two recordings, and between a hung launch and the last one of its kernels that finished.

mod facts;
mod launches;

use stallscope_model::difference::{Comparison, Difference, Topic};

use self::facts::Facts;
pub(crate) use self::launches::{Launches, last_good};
use crate::{Replay, explain};

/// Compares each device as it last stood. Devices are paired by name, or with each other if each side has just one.
pub fn diff(a: &Replay, b: &Replay) -> Comparison {
    let (told_a, told_b) = (explain(a), explain(b));
    let pair = match (a.timelines(), b.timelines()) {
        ([a], [b]) => Some((b.description.name.as_str(), a.description.name.as_str())),
        _ => None,
    };
    let (facts_a, facts_b) = (Facts::of(a, &told_a, None), Facts::of(b, &told_b, pair));
    let only_in_b = facts_b.iter().filter(|fact| facts_a.get(fact).is_none());
    let difference = |fact: &facts::Fact| {
        let (a, b) = (facts_a.get(fact), facts_b.get(fact));
        // A missing device is one difference, and what only one capture happened to read is none.
        let is_comparable = match fact.topic {
            Topic::Verdict => true,
            Topic::Kernels | Topic::Arguments | Topic::Queues | Topic::Registers => a.and(b).is_some(),
            _ => facts_a.has_device_of(fact) && facts_b.has_device_of(fact) || fact.is_device(),
        };
        let [a, b] = [a, b].map(|value| value.map(str::to_owned));
        (is_comparable && a != b).then(|| Difference { topic: fact.topic, subject: fact.subject.clone(), a, b })
    };
    let mut differences: Vec<_> = facts_a.iter().chain(only_in_b).filter_map(difference).collect();
    differences.sort_by_key(|difference| difference.topic);
    let same_cause = !told_a.findings.is_empty() && told_a.fingerprint == told_b.fingerprint;
    Comparison { same: differences.is_empty(), same_cause, differences, notes: [a.notes(), b.notes()].concat() }
}
