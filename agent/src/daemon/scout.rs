//! A thread for each family looks for devices, and another for work on those that have none. A kernel file can block, and
//! must hold up neither the other threads nor the main loop.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::Fleet;
use crate::config::Config;
use crate::discovery::{Discovery, Family, Host};
use crate::inbox::Inbox;

const SCAN_PERIOD: Duration = Duration::from_millis(500);
/// While no device has work, a new one is not urgent, and looking for it is most of what the agent costs.
const QUIET_SURVEY_PERIOD: Duration = Duration::from_secs(3);
const FIRST_LOOK_PATIENCE: Duration = Duration::from_secs(5);

struct Search {
    family: Family,
    configs: Sender<Arc<Config>>,
    /// How many looks with a configuration of their own it has yet to finish.
    unfinished: Arc<AtomicUsize>,
}

/// The threads that look for devices end when this is dropped, and the other with the fleet.
pub struct Scout(Vec<Search>);

impl Search {
    fn start(family: Family, host: Host, fleet: Arc<Fleet>, looking: Sender<()>) -> io::Result<Self> {
        let (configs, inbox) = crossbeam_channel::unbounded();
        let search = Self { family, configs, unfinished: Arc::default() };
        let unfinished = search.unfinished.clone();
        thread::Builder::new().name("discovery".to_owned()).spawn(move || {
            let mut discovery = Discovery::new(host);
            fleet.apply(family, discovery.survey(&[family]), discovery.config());
            drop(looking);
            let mut inbox = Inbox::new(&inbox);
            loop {
                let config = match inbox.wait(Some(if fleet.is_asleep() { QUIET_SURVEY_PERIOD } else { SCAN_PERIOD })) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    received => received.ok(),
                };
                config.iter().for_each(|config: &Arc<Config>| fleet.retire(&discovery.reconfigure(config.clone())));
                fleet.retired().iter().for_each(|key| discovery.forget(key));
                fleet.apply(family, discovery.survey(&[family]), discovery.config());
                unfinished.fetch_sub(config.is_some().into(), Relaxed);
            }
        })?;
        Ok(search)
    }
}

impl Scout {
    /// Returns after the first look, so that the first status lists every device.
    pub fn start(host: &Host, fleet: &Arc<Fleet>) -> io::Result<Self> {
        let (looking, first_look) = crossbeam_channel::bounded::<()>(0);
        watch_alarms(Arc::downgrade(fleet))?;
        let start = |family| Search::start(family, host.clone(), fleet.clone(), looking.clone());
        let searches = Family::ALL.into_iter().map(start).collect::<io::Result<_>>()?;
        drop(looking);
        let _ = first_look.recv_timeout(FIRST_LOOK_PATIENCE);
        Ok(Self(searches))
    }

    /// Only the devices that the change concerns are let go and taken again.
    pub fn reconfigure(&self, config: &Arc<Config>) {
        for search in &self.0 {
            search.unfinished.fetch_add(1, Relaxed);
            let _ = search.configs.send(config.clone());
        }
    }

    /// A family whose search has not yet taken the last configuration.
    pub fn lagging(&self) -> Option<Family> {
        self.0.iter().find(|search| search.unfinished.load(Relaxed) > 0).map(|search| search.family)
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
