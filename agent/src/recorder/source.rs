use std::collections::HashSet;
use std::sync::Arc;

use stallscope_protocol::writer::Origin;

/// Whose a frame is, and the frames that describe that device.
#[derive(Clone)]
pub struct Source {
    pub origin: Origin,
    pub description_frames: Arc<[u8]>,
}

impl Source {
    pub fn host() -> Self {
        Self { origin: Origin::HOST, description_frames: [].into() }
    }

    /// What must precede a frame in a file that already holds the descriptions with these hashes.
    pub fn preamble(&self, described: &HashSet<u64>) -> &[u8] {
        if described.contains(&self.origin.description_hash) { &[] } else { &self.description_frames }
    }
}
