//! What differs between two recordings.

mod values;

use stallscope_model::difference::{Comparison, Difference, Topic};

use self::values::{Subject, Values};
use crate::{Analysis, Replay};

/// Compares each device as it last stood. Devices are paired by name, or with each other if each side has just one.
pub fn diff(a: &Replay, b: &Replay) -> Comparison {
    let (analysis_a, analysis_b) = (Analysis::of(a), Analysis::of(b));
    let pair = match (a.timelines(), b.timelines()) {
        ([a], [b]) => Some((&*b.id.name, &*a.id.name)),
        _ => None,
    };
    let (values_a, values_b) = (Values::of(a, &analysis_a, None), Values::of(b, &analysis_b, pair));
    let only_in_b = values_b.values.keys().filter(|subject| values_a.get(subject).is_none());
    let difference = |subject: &Subject| {
        let (a, b, device) = (values_a.get(subject), values_b.get(subject), subject.device());
        // A missing device is one difference, and what only one capture happened to read is none.
        let is_comparable = match subject.topic {
            Topic::Verdict => true,
            Topic::Kernels | Topic::Arguments | Topic::Queues | Topic::Registers => a.and(b).is_some(),
            _ => values_a.get(&device).and(values_b.get(&device)).is_some() || *subject == device,
        };
        let [a, b] = [a, b].map(|value| value.map(str::to_owned));
        (is_comparable && a != b).then(|| Difference { topic: subject.topic, subject: subject.text(), a, b })
    };
    let mut differences: Vec<_> = values_a.values.keys().chain(only_in_b).filter_map(difference).collect();
    differences.sort_by_key(|difference| difference.topic);
    let (first, second) = (&analysis_a.explanation, &analysis_b.explanation);
    let same_cause = !first.findings.is_empty() && first.fingerprint == second.fingerprint;
    Comparison { same: differences.is_empty(), same_cause, differences, notes: [a.notes(), b.notes()].concat() }
}
