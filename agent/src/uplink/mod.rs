//! Sends the recordings to an analyzer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use stallscope_protocol::control::Status;
use stallscope_protocol::uplink::UplinkStatus;

use crate::error::AgentError;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UplinkConfig {
    url: Option<String>,
    token_file: Option<PathBuf>,
}

impl UplinkConfig {
    pub fn settle(&mut self, _directory: &Path) -> Result<(), String> {
        Ok(())
    }
}

pub type StatusSource = Arc<dyn Fn() -> Status + Send + Sync>;

/// Dropping it sends what is left, for two seconds at most.
pub struct Uplink;

impl Uplink {
    /// `None` when no URL is configured.
    pub fn start(_config: &UplinkConfig, _directory: &Path, _status: StatusSource) -> Result<Option<Self>, AgentError> {
        Ok(None)
    }

    pub fn status(&self) -> UplinkStatus {
        UplinkStatus::default()
    }
}
