//! Which files go when the archive is too large or too old.

use std::collections::{BinaryHeap, HashSet, VecDeque};
use std::time::Duration;

use itertools::Itertools;

use super::StoredFile;
use crate::time::Time;

/// Longer than an agent waits before it tries a file again.
const ARRIVING_WITHIN: Duration = Duration::from_secs(600);

/// History goes from whichever host has most, so that busy hosts do not push out the last minutes of one that died.
/// A file that may still be arriving stays, since the rest of it cannot be read without its start.
pub fn surplus_history(files: Vec<StoredFile>, size: u64, age: Duration, now: Time) -> Vec<StoredFile> {
    let (mut surplus, kept, mut total) = by_age(files, age, now);
    let by_host = kept.into_iter().into_group_map_by(|file| file.host.clone());
    let mut hosts: Vec<VecDeque<StoredFile>> = by_host.into_values().map(VecDeque::from).collect();
    let mut largest: BinaryHeap<(u64, usize)> = hosts.iter().map(bytes_of).zip(0..).collect();
    while let Some((bytes, host)) = largest.pop().filter(|_| total > size) {
        // The agent sends its newest file as it grows, and one older file beside it.
        let newest = hosts[host].iter().map(|file| &file.name).max().cloned();
        let is_older = |file: &StoredFile| Some(&file.name) != newest.as_ref();
        let last_older = hosts[host].iter().rposition(is_older);
        let oldest = hosts[host].iter().position(is_older);
        let may_go = |&at: &usize| Some(at) != last_older || now.since(hosts[host][at].modified) > ARRIVING_WITHIN;
        if let Some(file) = oldest.filter(may_go).and_then(|at| hosts[host].remove(at)) {
            total -= file.bytes;
            largest.push((bytes - file.bytes, host));
            surplus.push(file);
        }
    }
    surplus
}

/// Repeats go before the first of any fingerprint, so that a storm of one hang does not push out the others. Firsts
/// are spared up to three quarters of the size, so that a new repeat always has room.
pub fn surplus_incidents(
    files: Vec<StoredFile>,
    (size, age): (u64, Duration),
    now: Time,
    fingerprint: impl Fn(&StoredFile) -> Option<String>,
) -> Vec<StoredFile> {
    let (mut surplus, kept, mut total) = by_age(files, age, now);
    if total > size {
        let (mut seen, mut room) = (HashSet::new(), size / 4 * 3);
        let mut is_first = |file: &StoredFile| fingerprint(file).is_none_or(|fingerprint| seen.insert(fingerprint));
        let mut files: Vec<_> = kept.into_iter().map(|file| (is_first(&file), file)).collect();
        for (is_spared, file) in files.iter_mut().rev().filter(|(is_first, _)| *is_first) {
            *is_spared = file.bytes <= room;
            room = room.saturating_sub(file.bytes);
        }
        files.sort_by_key(|&(is_spared, _)| is_spared);
        for (_, file) in files {
            if total > size {
                total -= file.bytes;
                surplus.push(file);
            }
        }
    }
    surplus
}

/// Those that are too old, the rest oldest first, and the size of the rest.
fn by_age(mut files: Vec<StoredFile>, age: Duration, now: Time) -> (Vec<StoredFile>, Vec<StoredFile>, u64) {
    files.sort_by_key(|file| file.modified);
    let (old, kept): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| now.since(file.modified) > age);
    let total = bytes_of(&kept);
    (old, kept, total)
}

pub fn bytes_of<'a>(files: impl IntoIterator<Item = &'a StoredFile>) -> u64 {
    files.into_iter().map(|file| file.bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Ten bytes each, a second apart, named by their host and their place.
    fn files(hosts: &str) -> Vec<StoredFile> {
        let file = |(at, host): (usize, char)| StoredFile {
            host: host.to_string(),
            name: format!("{host}{at}"),
            path: "".into(),
            bytes: 10,
            modified: Time(at as i64 * 1000),
        };
        hosts.chars().enumerate().map(file).collect()
    }

    fn names(files: Vec<StoredFile>) -> Vec<String> {
        files.into_iter().map(|file| file.name).collect()
    }

    #[test]
    fn a_busy_host_does_not_push_out_a_dead_one() {
        assert_eq!(names(surplus_history(files("dbbbbb"), 30, HOUR, Time(9000))), ["b1", "b2", "b3"]);
        assert_eq!(names(surplus_history(files("dbb"), 30, Duration::from_millis(8500), Time(9000))), ["d0"]);
    }

    #[test]
    fn what_may_still_be_arriving_stays() {
        assert_eq!(names(surplus_history(files("abbb"), 0, HOUR, Time(9000))), ["b1"]);
        assert_eq!(names(surplus_history(files("abbb"), 0, HOUR, Time(900_000))), ["b1", "b2"]);
    }

    #[test]
    fn a_storm_does_not_push_out_a_first_occurrence() {
        let surplus = |size| names(surplus_incidents(files("rssss"), (size, HOUR), Time(0), |f| Some(f.host.clone())));
        assert_eq!(surplus(30), ["s2", "s3"]);
        assert_eq!(surplus(20), ["r0", "s2", "s3"]);
    }
}
