//! Counts and lists in sentences.

use std::fmt::Display;

use itertools::Itertools;

/// Such as "1 wave" or "2 accesses".
pub fn counted(count: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}{}", if noun.ends_with('s') { "es" } else { "s" }),
    }
}

/// Such as "a, b and 3 more".
pub fn listed(mut items: impl Iterator<Item = impl Display>, most: usize) -> String {
    let shown = items.by_ref().take(most).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
