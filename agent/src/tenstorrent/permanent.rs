//! Dispatch and fabric kernels run for as long as the device is open, and owe nothing. The host launches them, as it
//! launches every kernel under slow dispatch, so what tells them apart is whether a dispatcher is at work.

use stallscope_protocol::tenstorrent::{Go, LAUNCHED_BY_DISPATCHER, LAUNCHED_BY_HOST, Layout};

use super::dispatch::Dispatching;
use super::tiles::TileState;

/// From this release on, a workload can start and stop fast dispatch by hand.
const BY_HAND_FROM: u32 = 67;

pub struct PermanentKernels {
    rule: Rule,
    /// The last column and the last row, where tt-metal puts them.
    edges: (u8, u8),
}

enum Rule {
    None,
    All,
    /// A worker has had a launch from a dispatcher, but that may have been stopped since.
    Plausible,
    /// No worker has had one yet.
    Typical,
}

impl PermanentKernels {
    pub fn judge(tiles: &[TileState], layout: &Layout, dispatching: Option<Dispatching>) -> Self {
        let edges =
            tiles.iter().map(|state| state.tile.coordinates()).fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let was_dispatched = tiles.iter().any(|TileState { mailbox, .. }| {
            mailbox.mode == Some(LAUNCHED_BY_DISPATCHER) && mailbox.go.is_some_and(|go| Go(go).is_valid())
        });
        let typical = Self { rule: Rule::Typical, edges };
        let rule = match dispatching {
            _ if !layout.is_from(BY_HAND_FROM) && was_dispatched => Rule::All,
            _ if !layout.is_from(BY_HAND_FROM) => Rule::None,
            Some(Dispatching::Fast) => Rule::All,
            Some(Dispatching::Slow) => Rule::None,
            None if was_dispatched => Rule::Plausible,
            // A prefetcher and a dispatcher.
            None if tiles.iter().filter(|state| typical.includes(state)).count() >= 2 => Rule::Typical,
            None => Rule::None,
        };
        Self { rule, edges }
    }

    pub fn includes(&self, TileState { tile, mailbox, .. }: &TileState) -> bool {
        let is_on_edge = tile.coordinates().0 == self.edges.0 || tile.coordinates().1 == self.edges.1;
        let is_no_operation = mailbox.run_id == Some(0);
        mailbox.mode == Some(LAUNCHED_BY_HOST)
            && match self.rule {
                Rule::None => false,
                Rule::All => true,
                Rule::Plausible => is_on_edge || is_no_operation,
                Rule::Typical => is_on_edge && is_no_operation,
            }
    }
}
