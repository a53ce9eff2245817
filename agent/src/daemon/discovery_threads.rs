//! A thread for each family looks for devices, and another for work on those that have none. A kernel file can block, and
//! must hold up neither the other threads nor the main loop.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use crate::config::Config;
use crate::discovery::Discovery;
use crate::driver::Host;
use crate::inbox::Inbox;
use crate::samplers::Samplers;
use crate::sync::spawn;

const SCAN_PERIOD: Duration = Duration::from_millis(500);
/// While no device has work, a new one is not urgent, and looking for it is most of what the agent costs.
const QUIET_SCAN_PERIOD: Duration = Duration::from_secs(3);
const FIRST_LOOK_PATIENCE: Duration = Duration::from_secs(5);

struct FamilyThread {
    family: &'static str,
    configs: Sender<Arc<Config>>,
    /// How many looks with a configuration of their own it has yet to finish.
    unfinished: Arc<AtomicUsize>,
}

/// The threads that look for devices end when this is dropped, and the other with the samplers.
pub struct DiscoveryThreads(Vec<FamilyThread>);

impl FamilyThread {
    fn start(mut discovery: Discovery, samplers: Arc<Samplers>, looking: Sender<()>) -> io::Result<Self> {
        let (configs, inbox) = crossbeam_channel::unbounded();
        let family = Self { family: discovery.plural, configs, unfinished: Arc::default() };
        let unfinished = family.unfinished.clone();
        spawn("discovery", move || {
            samplers.apply(discovery.scan(), discovery.config());
            drop(looking);
            let mut inbox = Inbox::new(&inbox);
            loop {
                let config = match inbox.wait(Some(if samplers.is_asleep() { QUIET_SCAN_PERIOD } else { SCAN_PERIOD }))
                {
                    Err(RecvTimeoutError::Disconnected) => return,
                    received => received.ok(),
                };
                config.iter().for_each(|config: &Arc<Config>| samplers.retire(&discovery.reconfigure(config.clone())));
                samplers.retired().iter().for_each(|key| discovery.forget(key));
                samplers.apply(discovery.scan(), discovery.config());
                unfinished.fetch_sub(config.is_some().into(), Relaxed);
            }
        })?;
        Ok(family)
    }
}

impl DiscoveryThreads {
    /// Returns after the first look, so that the first status lists every device.
    pub fn start(host: &Host, config: &Arc<Config>, samplers: &Arc<Samplers>) -> io::Result<Self> {
        let (looking, first_look) = crossbeam_channel::bounded::<()>(0);
        watch_files(Arc::downgrade(samplers))?;
        let start = |discovery| FamilyThread::start(discovery, samplers.clone(), looking.clone());
        let families = Discovery::all(host, config).map(start).collect::<io::Result<_>>()?;
        drop(looking);
        let _ = first_look.recv_timeout(FIRST_LOOK_PATIENCE);
        Ok(Self(families))
    }

    /// Only the devices that the change concerns are let go and taken again.
    pub fn reconfigure(&self, config: &Arc<Config>) {
        for family in &self.0 {
            family.unfinished.fetch_add(1, Relaxed);
            let _ = family.configs.send(config.clone());
        }
    }

    /// A family whose thread has not yet taken the last configuration.
    pub fn lagging(&self) -> Option<&'static str> {
        self.0.iter().find(|family| family.unfinished.load(Relaxed) > 0).map(|family| family.family)
    }
}

fn watch_files(samplers: Weak<Samplers>) -> io::Result<()> {
    let watch = move || {
        while let Some(pause) = samplers.upgrade().map(|samplers| samplers.read_watched_files()) {
            thread::sleep(pause);
        }
    };
    spawn("file watch", watch).map(drop)
}
