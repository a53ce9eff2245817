//! A request may be larger than a NATS message, so it travels in parts. Each is labelled `DIGEST.INDEX.COUNT`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
use stallscope_protocol::uplink::Part;

use crate::archive::names;
use crate::time::Time;

/// Longer than the two minutes for which JetStream drops a repeat: a retry may supply only the parts that are missing.
const ABANDON_AFTER: Duration = Duration::from_secs(600);

pub fn split(whole: &Bytes, size: usize) -> impl Iterator<Item = (String, Bytes)> {
    // Parts of another size must not pass for these.
    let (digest, count) = (names::digest(&[whole, &size.to_le_bytes()], 32), whole.len().div_ceil(size));
    let parts = whole.chunks(size).enumerate();
    parts.map(move |(index, part)| (format!("{digest}.{index}.{count}"), whole.slice_ref(part)))
}

/// For a part that an agent has cut.
pub fn label_of(host: &str, part: Part) -> String {
    format!("{}.{}.{}", names::digest(&[host.as_bytes(), &part.of.to_le_bytes()], 32), part.index, part.count)
}

struct Unfinished {
    first_sequence: u64,
    last_published: Time,
    parts: BTreeMap<usize, Bytes>,
}

#[derive(Default)]
pub struct Assembler(HashMap<String, Unfinished>);

impl Assembler {
    /// Gives the request that this part completes. One whose sender died was never acknowledged, so it is sent again.
    pub fn add(&mut self, label: &str, part: Bytes, sequence: u64, published: Time) -> Option<Bytes> {
        self.0.retain(|_, unfinished| published.since(unfinished.last_published) < ABANDON_AFTER);
        let (digest, index, count) = label.split('.').next_tuple()?;
        let (index, count): (usize, usize) = (index.parse().ok()?, count.parse().ok()?);
        if count == 1 {
            return Some(part);
        }
        let fresh = Unfinished { first_sequence: sequence, last_published: published, parts: BTreeMap::new() };
        let unfinished = self.0.entry(digest.to_owned()).or_insert(fresh);
        unfinished.parts.insert(index, part);
        unfinished.last_published = published;
        if unfinished.parts.len() < count {
            return None;
        }
        Some(self.0.remove(digest)?.parts.into_values().collect::<Vec<_>>().concat().into())
    }

    /// Reading must start here again after a restart, or parts would be missed.
    pub fn first_unfinished(&self) -> Option<u64> {
        self.0.values().map(|unfinished| unfinished.first_sequence).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_and_repeated_parts_give_each_request_whole() {
        let [a, b] = [&b"the first request"[..], b"and another"].map(Bytes::from);
        let (of_a, of_b): (Vec<_>, Vec<_>) = (split(&a, 6).collect(), split(&b, 6).collect());
        let mut assembler = Assembler::default();
        let order = [&of_a[0], &of_b[0], &of_a[1], &of_a[1], &of_b[1], &of_a[2]];
        let mut add = |(sequence, (label, part)): (u64, &(String, Bytes))| {
            (assembler.add(label, part.clone(), sequence, Time(0)), assembler.first_unfinished())
        };
        let results: Vec<_> = (1..).zip(order).map(&mut add).collect();
        assert_eq!(results[3..], [(None, Some(1)), (Some(b), Some(1)), (Some(a), None)]);
    }
}
