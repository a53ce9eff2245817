//! What an agent and an analyzer say to each other over HTTP. `docs/analyzer-api.md` specifies it.

use serde::{Deserialize, Serialize};

/// How the agent's link to its analyzer is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UplinkStatus {
    pub url: String,
    /// On disk, and not yet acknowledged.
    pub pending_bytes: u64,
    /// Acknowledged since the agent started.
    pub sent_bytes: u64,
    /// Files that retention removed before they were acknowledged whole.
    pub lost_files: u64,
    /// Why the last request failed, until one succeeds.
    pub error: Option<String>,
}
