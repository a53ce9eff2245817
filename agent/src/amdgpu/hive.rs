//! A reset takes every card of an XGMI hive, and only the card that began it logs its start. A card in no hive is a hive
//! of one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::paths::Paths;
use crate::clock::millis;

/// Longer than a sweep, so that a warning does not lapse between two.
const WARNING_NS: u64 = millis(250);
/// In case the last lines of a reset are lost.
const MAX_RESET_NS: u64 = millis(600_000);
const BEGINNINGS: [&str; 2] = ["GPU reset begin", "GPU jobs stop begin"];

/// Until when some member is close to its timeout, or is being recovered. The members' threads share it.
#[derive(Clone, Default)]
pub struct ResetWarning(Arc<AtomicU64>);

impl ResetWarning {
    pub fn raise(&self, now_ns: u64) {
        self.0.fetch_max(now_ns + WARNING_NS, Relaxed);
    }

    pub fn holds(&self, now_ns: u64) -> bool {
        now_ns < self.0.load(Relaxed)
    }
}

/// Follows the kernel's log from the first line of a reset to the last member's last.
pub struct HiveReset {
    pub paths: Paths,
    /// By PCI address.
    unfinished: BTreeSet<String>,
    began_ns: u64,
}

impl HiveReset {
    pub fn new(paths: &Paths) -> Self {
        Self { paths: paths.clone(), unfinished: BTreeSet::new(), began_ns: 0 }
    }

    pub fn is_under_way(&self, now_ns: u64) -> bool {
        !self.unfinished.is_empty() && now_ns < self.began_ns + MAX_RESET_NS
    }

    /// `address` is that of the card which logged the line.
    pub fn follow(&mut self, address: &str, line: &str, now_ns: u64) {
        if BEGINNINGS.iter().any(|sign| line.contains(sign)) {
            let members = self.members();
            if members.contains(address) {
                (self.unfinished, self.began_ns) = (members, now_ns);
            }
        } else if is_end(line) {
            self.unfinished.remove(address);
        }
    }

    /// Asked anew each time, since the members are probed one after another.
    fn members(&self) -> BTreeSet<String> {
        let (id, all) = (self.paths.hive_id(), Paths::all(&self.paths.sysroot));
        let siblings = all.into_iter().filter(|other| id.is_some() && other.hive_id() == id);
        siblings.map(|other| other.pci_address).chain([self.paths.pci_address.clone()]).collect()
    }
}

/// "GPU reset succeeded, trying to resume" has no count, and is not the end.
fn is_end(line: &str) -> bool {
    let outcome = line.split_once("GPU reset(").and_then(|(_, rest)| rest.split_once(") "));
    outcome.is_some_and(|(_, word)| word.starts_with("succeeded") || word.starts_with("failed"))
        || line.contains("GPU reset end with ret")
}
