//! Windows, which only the configuration names.

use stallscope_protocol::control::DeviceStatus;
use stallscope_protocol::description::WINDOW;

use super::{Context, Diagnose, Family, Found, Scan};
use crate::check::{Check, Outcome, REGISTERS};
use crate::config::{Config, WindowConfig};
use crate::privileges::{DropIn, is_denied};
use crate::window::WindowDriver;

pub struct Windows;

/// Each window's key, its position and its table.
fn keyed(config: &Config) -> impl Iterator<Item = (String, usize, &WindowConfig)> {
    config.window.iter().enumerate().map(|(at, window)| (format!("window {}", window.name(at)), at, window))
}

impl Family for Windows {
    fn scan(&mut self, Context { host, config, .. }: &Context, scan: &mut Scan) {
        for (key, position, window) in keyed(config) {
            let gap = || DropIn::DeviceFiles.lacking(REGISTERS, "the window's file may not be read");
            scan.present(key, &[is_denied(&host.sysroot.resolve(&window.path)).then(gap)], || {
                let driver = Box::new(WindowDriver::new(window.settings(position), &host.sysroot));
                Found { name: window.name(position), arch: WINDOW.to_owned(), driver, heeds_resets: false }
            });
        }
    }

    fn is_concerned(&self, key: &str, old: &Config, new: &Config) -> bool {
        let table = |config| keyed(config).find(|(own, ..)| own == key).map(|(.., window)| window);
        old.stall_after != new.stall_after || table(old) != table(new)
    }
}

impl Diagnose for WindowDriver {
    fn checks(&mut self, attach: &DeviceStatus) -> Vec<Check> {
        let mut check = Check::registers(attach);
        if check.outcome == Outcome::Failed {
            check.fix = Some("check the window's path and offsets, and that this user may read the file".to_owned());
        }
        vec![check]
    }
}
