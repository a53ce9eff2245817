//! Sends the recordings to an analyzer as they are written.
//!
//! Its thread only reads the recorder's files, and shares no queue or lock with a sampler. So the disk is the spool, and
//! a slow or absent analyzer delays nothing but this.

mod alarm;
mod chunk;
mod client;
mod config;
mod courier;
mod spool;

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Receiver;
use stallscope_protocol::control::Status;
use stallscope_protocol::uplink::UplinkStatus;

use self::alarm::Alarm;
use self::client::Client;
pub use self::config::UplinkConfig;
use self::courier::Courier;
use self::spool::Spool;
use crate::error::AgentError;

const FAREWELL: Duration = Duration::from_secs(2);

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
        let status = Arc::new(Mutex::new(UplinkStatus { url: url.clone(), ..UplinkStatus::default() }));
        let (client, spool) = (Client::new(url, config), Spool::open(directory, config.send_user_data));
        let courier = Courier::new(client, spool, config.clone(), agent, status.clone());
        let (alarm, (alive, ended)) = (Alarm::new(directory, stopped), crossbeam_channel::bounded(0));
        let thread = thread::Builder::new().name("uplink".to_owned()).spawn(|| (courier.run(alarm), drop(alive)));
        thread.map(|_| Some(Self { status, stop, ended })).map_err(AgentError::System)
    }

    pub fn status(&self) -> UplinkStatus {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Uplink {
    fn drop(&mut self) {
        let _ = self.stop.shutdown(Shutdown::Both);
        let _ = self.ended.recv_timeout(FAREWELL);
    }
}
