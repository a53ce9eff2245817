//! How long to stay away from a card after a reset was announced. Any local user can send the notice and it names no
//! card, so beyond tt-umd's own wait only the card's state keeps the agent away.

use std::time::Duration;

use super::discovery::CardInfo;
use crate::clock::{millis, nanos};
use crate::driver::RESET_HOLD_OFF;

/// tt-umd resets two seconds after its notice.
const RESET_BEGINS_NS: u64 = millis(4000);
const DEAD_LINK: u64 = u32::MAX as u64;

struct Pending {
    at_ns: u64,
    words_read: Option<u64>,
    workloads: Vec<u32>,
    is_done: bool,
}

pub struct AnnouncedReset {
    pending: Option<Pending>,
    /// After a notice that no reset followed, so that a stream of them cannot keep a hang from being seen.
    deaf_until_ns: u64,
    deaf_for_ns: u64,
}

impl AnnouncedReset {
    pub fn new(stall_after: Duration) -> Self {
        Self { pending: None, deaf_until_ns: 0, deaf_for_ns: nanos(stall_after.saturating_mul(3).max(RESET_HOLD_OFF)) }
    }

    /// False when the notice is to be ignored.
    pub fn begin(&mut self, now_ns: u64, card: &CardInfo, noc: u8, workloads: &[u32]) -> bool {
        // A card that has had no workload since an earlier notice has never been asked whether that one still holds.
        self.pending.take_if(|pending| pending.is_done || now_ns > pending.at_ns + nanos(RESET_HOLD_OFF));
        let is_heeded = now_ns >= self.deaf_until_ns && self.pending.is_none();
        if is_heeded {
            let words_read = card.words_read(noc);
            self.pending = Some(Pending { at_ns: now_ns, words_read, workloads: workloads.to_vec(), is_done: false });
        }
        is_heeded
    }

    pub fn finish(&mut self) {
        self.pending.iter_mut().for_each(|pending| pending.is_done = true);
    }

    /// Whether the card must still be left alone. `workloads` are those that have it now.
    pub fn holds(&mut self, now_ns: u64, card: &CardInfo, noc: u8, workloads: &[u32]) -> bool {
        let Some(pending) = &self.pending else { return false };
        let waited_ns = now_ns.saturating_sub(pending.at_ns);
        if !pending.is_done && waited_ns < RESET_BEGINS_NS {
            return true;
        }
        let words_read = card.words_read(noc);
        let is_resetting = words_read < pending.words_read || words_read == Some(DEAD_LINK);
        if !pending.is_done && is_resetting && waited_ns < nanos(RESET_HOLD_OFF) {
            return true;
        }
        if !is_resetting && workloads.iter().any(|pid| pending.workloads.contains(pid)) {
            self.deaf_until_ns = now_ns.saturating_add(self.deaf_for_ns);
        }
        self.pending = None;
        false
    }
}
