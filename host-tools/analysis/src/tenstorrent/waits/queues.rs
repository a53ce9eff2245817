//! What the counters alone say, when there is no code to show who waits for what.

use stallscope_model::device::Queue;
use stallscope_model::finding::{Confidence, Finding, Kind};

use crate::tenstorrent::{CircularBuffer, Tile};

/// tt-metal numbers a tile's buffers from its inputs to its outputs. Back-pressure starts at the last full one, and
/// starvation at the first empty one.
pub fn standing_queue(tile: &Tile) -> Option<Finding> {
    let is_full = |queue: &Queue| queue.capacity.is_some_and(|pages| pages > 0 && queue.length >= pages);
    let full =
        tile.buffers.iter().rev().find(|buffer| is_full(&buffer.queue)).map(|buffer| (buffer, Kind::QueueFull, "full"));
    let empty =
        tile.buffers.iter().find(|buffer| buffer.queue.length == 0).map(|buffer| (buffer, Kind::QueueEmpty, "empty"));
    let (CircularBuffer { index, queue }, kind, how) = full.or(empty)?;
    let summary = format!("{} has stood {how} for {:.1} s", queue.id, queue.still_seconds);
    Some(Finding {
        resource: Some(queue.id.clone()),
        evidence: tile.buffers.iter().map(describe).collect(),
        advice: format!("Compare the page counts of the kernels at the two ends of CB {index}."),
        folds_at: Some(tile.id.clone()),
        signature: format!("cb{index}"),
        ..Finding::new(kind, Confidence::Possible, summary)
    })
}

fn describe(CircularBuffer { index, queue }: &CircularBuffer) -> String {
    let capacity = queue.capacity.map(|pages| format!(" of {pages}")).unwrap_or_default();
    format!(
        "CB {index}: received {}, acked {}, so it holds {}{capacity} pages",
        queue.produced, queue.consumed, queue.length
    )
}
