use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// Why the agent cannot start, or cannot take a new configuration.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    #[error("{}: {cause}", .path.display())]
    Config { path: PathBuf, cause: String },
    #[error("another agent is already recording into {}; stop it, or give this one its own --dir", .0.display())]
    DirectoryInUse(PathBuf),
    #[error("cannot use {}: {cause}", .path.display())]
    Path { path: PathBuf, cause: io::Error },
    #[error("cannot serve metrics at {address}: {cause}")]
    Metrics { address: SocketAddr, cause: io::Error },
    #[error("cannot start: {0}")]
    System(io::Error),
}

impl AgentError {
    pub(crate) fn config(path: &Path, cause: impl ToString) -> Self {
        Self::Config { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        |cause| Self::Path { path, cause }
    }
}
