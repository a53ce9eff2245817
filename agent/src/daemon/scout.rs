//! One thread looks for devices, and another for work on those that have none. A kernel file can block, and must hold up
//! neither the other thread nor the main loop.

use std::io;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::Fleet;
use crate::config::Config;
use crate::discovery::{Discovery, Host};
use crate::inbox::Inbox;

const SCAN_PERIOD: Duration = Duration::from_millis(500);
/// While no device has work, a new one is not urgent, and looking for it is most of what the agent costs.
const QUIET_SURVEY_PERIOD: Duration = Duration::from_secs(3);
const FIRST_LOOK_PATIENCE: Duration = Duration::from_secs(5);

/// The thread that looks for devices ends when this is dropped, and the other with the fleet.
pub struct Scout(Sender<Arc<Config>>);

impl Scout {
    /// Returns after the first look, so that the first status lists every device.
    pub fn start(host: Host, fleet: Arc<Fleet>) -> io::Result<Self> {
        let (configs, inbox) = crossbeam_channel::unbounded();
        let (looking, first_look) = crossbeam_channel::bounded::<()>(0);
        watch_alarms(Arc::downgrade(&fleet))?;
        thread::Builder::new().name("discovery".to_owned()).spawn(move || {
            let mut discovery = Discovery::new(host);
            fleet.apply(discovery.survey(), discovery.config());
            drop(looking);
            let mut inbox = Inbox::new(&inbox);
            loop {
                match inbox.wait(Some(if fleet.is_asleep() { QUIET_SURVEY_PERIOD } else { SCAN_PERIOD })) {
                    Ok(config) => fleet.retire(&discovery.reconfigure(config)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                fleet.retired().iter().for_each(|key| discovery.forget(key));
                fleet.apply(discovery.survey(), discovery.config());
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

fn watch_alarms(fleet: Weak<Fleet>) -> io::Result<()> {
    let watch = move || {
        while let Some(pause) = fleet.upgrade().map(|fleet| fleet.read_alarms()) {
            thread::sleep(pause);
        }
    };
    thread::Builder::new().name("alarms".to_owned()).spawn(watch).map(drop)
}
