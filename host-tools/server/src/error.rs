use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// Why the analyzer cannot start, or cannot take a new configuration.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: String },
    #[error("{0}")]
    Settings(String),
    #[error("{0} is not a loopback address, so it needs --token-file, --tls-cert and --tls-key")]
    Exposed(SocketAddr),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("another analyzer is already using {}; give each its own --dir", .0.display())]
    DirectoryInUse(PathBuf),
    #[error("cannot use NATS: {0}")]
    Nats(String),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

impl ServerError {
    pub(crate) fn in_file<E: ToString>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}
