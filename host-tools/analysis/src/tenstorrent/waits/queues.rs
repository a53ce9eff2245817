//! What the counters alone say, when there is no code to show who waits for what.

use stallscope_model::device::Queue;
use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_protocol::tenstorrent::column;

use crate::tenstorrent::{CircularBuffer, Tile};

/// tt-metal numbers a tile's buffers from its inputs to its outputs. Back-pressure starts at the last full one, and
/// starvation at the first empty one.
pub fn standing_queue(tile: &Tile) -> Option<Finding> {
    let is_full = |queue: &Queue| queue.capacity.is_some_and(|pages| pages > 0 && queue.length >= pages);
    let full = tile.buffers.iter().rfind(|buffer| is_full(&buffer.queue));
    let CircularBuffer { index, queue } = full.or(tile.buffers.iter().find(|buffer| buffer.queue.length == 0))?;
    let (kind, how) = if full.is_some() { (Kind::QueueFull, "full") } else { (Kind::QueueEmpty, "empty") };
    let summary = format!("{} has stood {how} for {:.1} s", queue.id, queue.still_seconds);
    Some(Finding {
        resource: Some(queue.id.clone()),
        evidence: tile.buffers.iter().map(describe).collect(),
        advice: format!("Compare the page counts of the kernels at the two ends of CB {index}."),
        folds_at: Some(tile.id.clone()),
        signature: column::buffer(*index),
        ..Finding::new(kind, Confidence::Possible, summary)
    })
}

fn describe(CircularBuffer { index, queue }: &CircularBuffer) -> String {
    let capacity = queue.capacity.map(|pages| format!(" of {pages}")).unwrap_or_default();
    let Queue { produced, consumed, length, .. } = queue;
    format!("CB {index}: received {produced}, acked {consumed}, so it holds {length}{capacity} pages")
}
