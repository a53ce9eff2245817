//! The driver for Wormhole and Blackhole cards. `docs/reference/tenstorrent.md` lists every access that it makes.
//!
//! This file decides when a card may be held at all: only while a workload has it, by one agent, and never once it has
//! stopped answering.

mod announced_reset;
mod attached;
mod bus;
mod capture;
mod card;
mod clients;
mod detect;
mod discovery;
mod dispatch;
mod doctor;
mod ethernet;
mod first_contact;
mod kernel_extent;
mod lost;
mod mailbox;
mod permanent;
mod probes;
mod reset_notice;
mod sensors;
mod tiles;
mod workload;

use std::hash::Hasher;
use std::sync::Arc;

use stallscope_protocol::lock::FileLock;
use stallscope_protocol::record::Mark;
use stallscope_protocol::stall::StallRule;
use stallscope_protocol::sweep::{Depth, Readings};

use self::announced_reset::AnnouncedReset;
use self::attached::Attached;
use self::clients::{Clients, HIDDEN_CLIENT};
use self::discovery::CardInfo;
pub use self::discovery::Surveyor;
pub use self::first_contact::{FirstContact, Step as FirstContactStep};
use self::lost::LostMemory;
pub use self::reset_notice::ResetListener;
use self::workload::Workloads;
use crate::config::Config;
use crate::discovery::{Host, lock_device};
use crate::doctor::{Check, Trial};
use crate::driver::{Advice, Attachment, CapturePart, Driver, Fault, Notice, Progress};
use crate::sampler::alarm::Alarm;

struct TenstorrentDriver {
    info: CardInfo,
    config: Arc<Config>,
    clients: Clients,
    lost: LostMemory,
    reset: AnnouncedReset,
    /// On the card's sysfs directory, so that it is no handle on the device.
    lock: Option<FileLock>,
    attached: Option<Attached>,
    /// Those that the card was attached for.
    workloads: Vec<u32>,
}

impl TenstorrentDriver {
    fn new(info: CardInfo, Host { config, directory, .. }: &Host) -> Self {
        let (clients, lost) = (Clients::new(&info, config.tenstorrent.monitors()), LostMemory::load(&info, directory));
        Self {
            info,
            config: config.clone(),
            clients,
            lost,
            reset: AnnouncedReset::new(config.stall_after),
            lock: None,
            attached: None,
            workloads: Vec::new(),
        }
    }

    fn take_lock(&mut self) -> Result<(), Fault> {
        if self.lock.is_none() {
            self.lock = Some(lock_device(&self.info.attributes, "card")?);
        }
        Ok(())
    }

    fn refresh_clients(&mut self) -> Result<(), Fault> {
        self.clients.refresh().map_err(|error| match self.info.attributes.exists() {
            true => Fault::Failed(format!("cannot read {}: {error}", self.clients.list_path().display())),
            false => Fault::Unavailable("the card has left the host".to_owned()),
        })
    }

    /// Everything that must hold before the card's node is opened.
    fn check_may_open(&mut self) -> Result<(), Fault> {
        self.take_lock()?;
        self.lost.reason().map(Fault::LeftAlone).map_or(Ok(()), Err)?;
        self.lost.forget();
        self.refresh_clients()?;
        self.workloads = self.clients.workloads().collect();
        match self.workloads[..] {
            [] if self.clients.has_hidden() => Err(Fault::Unavailable(HIDDEN_CLIENT.to_owned())),
            [] => Err(Fault::NoWorkload),
            _ => Ok(()),
        }
    }

    fn open(&mut self, now_ns: u64) -> Result<Attached, Fault> {
        let may_open = self.check_may_open();
        if self.reset.holds(now_ns, &self.info, self.config.tenstorrent.noc(), &self.workloads) {
            return may_open.and(Err(Fault::Unavailable(Mark::RESET_ANNOUNCED.to_owned())));
        }
        may_open?;
        let opened = Attached::open(&self.info, self.config.clone(), now_ns);
        let mut attached = self.noting_loss(opened)?;
        if self.config.tenstorrent.names {
            attached.workloads = Workloads::observe(&self.info.sysroot, &self.workloads);
        }
        Ok(attached)
    }

    /// Lets go before it writes the note, since the disk may be slow.
    fn noting_loss<T>(&mut self, result: Result<T, Fault>) -> Result<T, Fault> {
        if let Err(Fault::Lost(why)) = &result {
            self.attached = None;
            self.lost.remember(why, self.config.tenstorrent.noc());
        }
        result
    }

    fn with_card<T>(&mut self, access: impl FnOnce(&mut Attached) -> Result<T, Fault>) -> Result<T, Fault> {
        let result = self.attached.as_mut().map_or(Err(Fault::Changed), access);
        self.noting_loss(result)
    }
}

impl Driver for TenstorrentDriver {
    fn runs_code(&self) -> bool {
        true
    }

    fn identify_work(&self, hasher: &mut dyn Hasher) {
        // The oldest, so that a job which opens a hung card does not make the hang its own.
        hasher.write_u32(self.clients.workloads().min().unwrap_or(0));
    }

    fn attach(&mut self, now_ns: u64) -> Result<Attachment, Fault> {
        let attached = self.attached.take().map_or_else(|| self.open(now_ns), Ok)?;
        Ok(self.attached.insert(attached).describe(self.info.name()))
    }

    fn alarm(&self) -> Option<Alarm> {
        Some(self.clients.list.clone())
    }

    /// A workload that follows another without a pause still ends it: the old one's hang is not the new one's.
    fn check(&mut self) -> Result<(), Fault> {
        self.refresh_clients()?;
        let remains = self.clients.workloads().any(|pid| self.workloads.contains(&pid));
        self.workloads.clear();
        self.workloads.extend(self.clients.workloads());
        if remains { Ok(()) } else { Err(Fault::NoWorkload) }
    }

    fn sweep(&mut self, now_ns: u64, wanted: Depth, readings: &mut Readings) -> Result<Depth, Fault> {
        self.with_card(|card| card.sweep(now_ns, wanted, readings))
    }

    fn capture(&mut self, step: usize, now_ns: u64, part: &mut CapturePart) -> Result<Progress, Fault> {
        self.with_card(|card| card.capture(step, now_ns, part))
    }

    fn advise(&mut self, _: u64, rule: &StallRule) -> Option<Advice> {
        self.attached.as_mut()?.stands_still = rule.wanted_depth() == Depth::Deep;
        None
    }

    fn diagnose(&mut self, trial: &Trial) -> Vec<Check> {
        doctor::checks(self, trial)
    }

    fn detach(&mut self) {
        self.attached = None;
    }

    fn expect_reset(&mut self, now_ns: u64) -> bool {
        self.reset.begin(now_ns, &self.info, self.config.tenstorrent.noc(), &self.workloads)
    }

    fn notify(&mut self, notice: Notice) {
        match notice {
            Notice::Paused => self.lock = None,
            Notice::Resumed => self.lost.forget(),
            Notice::ResetDone => {
                self.reset.finish();
                self.lost.note_reset();
            }
            Notice::ResetComing => {}
        }
    }
}
