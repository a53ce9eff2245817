//! The thread that looks for devices, and for work on those that have none. A kernel file can block, and the main loop must not.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::Fleet;
use crate::config::Config;
use crate::discovery::{Discovery, Host};
use crate::inbox::Inbox;

const SCAN_PERIOD: Duration = Duration::from_millis(500);
/// While no device has work, a new one is not urgent, and looking for it is most of what the agent costs.
const QUIET_SURVEY_PERIOD: Duration = Duration::from_secs(3);
const FIRST_LOOK_PATIENCE: Duration = Duration::from_secs(5);

/// The thread ends when this is dropped.
pub struct Scout(Sender<Arc<Config>>);

impl Scout {
    /// Returns after the first look, so that the first status lists every device.
    pub fn start(host: Host, fleet: Arc<Fleet>) -> io::Result<Self> {
        let (configs, inbox) = crossbeam_channel::unbounded();
        let (looking, first_look) = crossbeam_channel::bounded::<()>(0);
        thread::Builder::new().name("discovery".to_owned()).spawn(move || {
            let mut discovery = Discovery::new(host);
            fleet.apply(discovery.survey(), discovery.config());
            drop(looking);
            let (mut inbox, mut surveyed) = (Inbox::new(&inbox), Instant::now());
            loop {
                let is_reconfigured = match inbox.wait(Some(SCAN_PERIOD)) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    config => config.map(|config| fleet.retire(&discovery.reconfigure(config))).is_ok(),
                };
                let is_quiet = fleet.read_alarms();
                if is_quiet && !is_reconfigured && surveyed.elapsed() < QUIET_SURVEY_PERIOD {
                    continue;
                }
                fleet.retired().iter().for_each(|key| discovery.forget(key));
                fleet.apply(discovery.survey(), discovery.config());
                surveyed = Instant::now();
            }
        })?;
        let _ = first_look.recv_timeout(FIRST_LOOK_PATIENCE);
        Ok(Self(configs))
    }

    /// Only the devices that the change concerns are let go and taken again.
    pub fn reconfigure(&self, config: Arc<Config>) {
        let _ = self.0.send(config);
    }
}
