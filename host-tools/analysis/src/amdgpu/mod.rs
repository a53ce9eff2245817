//! AMD GPUs: the dumps that people paste, the agent's captures, and what both show.
//!
//! `read` turns a paste into the records that the agent writes. `scene` reads those back, `verdict` judges the waves,
//! `log` judges the driver's lines, and `account` puts the two in order.

mod account;
mod cards;
mod code;
mod data;
mod detail;
mod driver_files;
mod group;
mod identify;
mod inspect;
mod layout;
mod log;
mod loops;
mod messages;
mod page_fault;
mod read;
mod scan;
mod scene;
mod schema;
mod verdict;
mod wave;

pub(crate) use account::account;
pub use inspect::{InspectError, Inspection, WholeWave, inspect};
pub(crate) use read::{import, understood};
pub use stallscope_protocol::amdgpu::schema::ARCH;

pub(crate) const FORMATS: &str = "from an AMD GPU, umr's waves (columns or -O bits), queues (-cpc), registers and recordings, \
    rocr-debug-agent's output, a devcoredump, amdgpu_fence_info, KFD's hqds, mqds, rls and properties, and the kernel's log";

/// Such as "1 wave" or "2 accesses".
fn counted(count: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}{}", if noun.ends_with('s') { "es" } else { "s" }),
    }
}

/// Such as "a, b and 3 more".
fn listed<'a>(items: impl Iterator<Item = &'a str>, most: usize) -> String {
    let items: Vec<&str> = items.collect();
    match items.split_at_checked(most).filter(|(_, rest)| !rest.is_empty()) {
        Some((shown, rest)) => format!("{} and {} more", shown.join(", "), rest.len()),
        None => items.join(", "),
    }
}
