//! Sends the recordings to an analyzer as they are written.
//!
//! Its thread only reads the recorder's files, and shares no queue or lock with a sampler. So the disk is the spool, and
//! a slow or absent analyzer delays nothing but this.

mod chunk;
mod client;
mod spool;
mod uploader;
mod waiter;

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::Receiver;
use stallscope_protocol::control::Status;
use stallscope_protocol::uplink::UplinkStatus;

use self::uploader::Uploader;
use self::waiter::Waiter;
use crate::config::UplinkConfig;
use crate::error::AgentError;
use crate::sync::{locked, spawn};

const FINAL_FLUSH: Duration = Duration::from_secs(2);

pub type StatusSource = Arc<dyn Fn() -> Status + Send + Sync>;

/// Dropping it sends what is left, for two seconds at most.
pub struct Uplink {
    status: Arc<Mutex<UplinkStatus>>,
    stop: UnixStream,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

impl Uplink {
    /// `None` when no URL is configured.
    pub fn start(config: &UplinkConfig, directory: &Path, agent: StatusSource) -> Result<Option<Self>, AgentError> {
        let Some(url) = &config.url else { return Ok(None) };
        let (stop, stopped) = UnixStream::pair().map_err(AgentError::System)?;
        let uploader = Uploader::new(url, config.clone(), directory, agent);
        let status = uploader.status.clone();
        let (waiter, (alive, ended)) = (Waiter::new(directory, stopped), crossbeam_channel::bounded(0));
        let thread = spawn("uplink", || (uploader.run(waiter), drop(alive)));
        thread.map(|_| Some(Self { status, stop, ended })).map_err(AgentError::System)
    }

    pub fn status(&self) -> UplinkStatus {
        locked(&self.status).clone()
    }
}

impl Drop for Uplink {
    fn drop(&mut self) {
        let _ = self.stop.shutdown(Shutdown::Both);
        let _ = self.ended.recv_timeout(FINAL_FLUSH);
    }
}
