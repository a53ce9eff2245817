//! Which devices of one family this host has now.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::Config;
use crate::driver::Host;
use crate::families::{self, Context, Family, Scan};
use crate::privileges::Privileges;

pub struct Discovery {
    /// The family's place in the list of them.
    order: usize,
    pub plural: &'static str,
    family: Box<dyn Family>,
    context: Context,
    known: BTreeSet<String>,
}

impl Discovery {
    /// One for each family.
    pub fn all(host: &Host, config: &Arc<Config>) -> impl Iterator<Item = Self> {
        families::all().into_iter().enumerate().map(|(order, (plural, family))| {
            let context = Context { host: host.clone(), config: config.clone(), privileges: Privileges::default() };
            Self { order, plural, family, context, known: BTreeSet::new() }
        })
    }

    pub fn config(&self) -> &Config {
        &self.context.config
    }

    /// Gives the keys of the devices whose settings have changed.
    pub fn reconfigure(&mut self, config: Arc<Config>) -> Vec<String> {
        let old = std::mem::replace(&mut self.context.config, config);
        self.known.iter().filter(|key| self.family.is_concerned(key, &old, self.config())).cloned().collect()
    }

    /// The next scan finds this device anew.
    pub fn forget(&mut self, key: &str) {
        self.known.remove(key);
    }

    /// Touches no device.
    pub fn scan(&mut self) -> Scan {
        let mut scan = Scan { family: self.order, known: std::mem::take(&mut self.known), ..Scan::default() };
        self.family.scan(&self.context, &mut scan);
        self.known = scan.present.keys().cloned().collect();
        scan
    }
}
