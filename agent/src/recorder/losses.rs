//! Whatever is dropped is counted here: at once for `status`, and for the recording as soon as that can be written.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stallscope_protocol::record::{Loss, Record};

use crate::event::DeviceId;
use crate::sampler::status::Gauges;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Count {
    pub sweeps: u64,
    /// Other than sweeps.
    pub records: u64,
}

impl Count {
    pub fn sweeps(sweeps: u64) -> Self {
        Self { sweeps, records: 0 }
    }

    pub fn records(records: u64) -> Self {
        Self { sweeps: 0, records }
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, more: Self) {
        self.sweeps += more.sweeps;
        self.records += more.records;
    }
}

/// What goes if some frames do: their data, and their reports of earlier losses, which `status` has counted already.
#[derive(Default)]
struct Stake {
    data: Count,
    reports: Count,
}

impl Stake {
    fn add(&mut self, records: &[Record]) {
        for record in records {
            match record {
                Record::Sweeps(block) => self.data.sweeps += block.sweep_count() as u64,
                Record::Loss(loss) => self.reports += Count { sweeps: loss.sweeps, records: loss.records },
                _ => self.data.records += 1,
            }
        }
    }
}

#[derive(Default)]
struct Account {
    gauges: Arc<Gauges>,
    /// How many of the sampler's own drops have been taken over.
    dropped_seen: u64,
    /// By cause.
    unreported: BTreeMap<&'static str, Count>,
    unsynced: Stake,
}

impl Account {
    fn owe_report(&mut self, count: Count, cause: &'static str) {
        if count != Count::default() {
            *self.unreported.entry(cause).or_default() += count;
        }
    }
}

/// An account for each device, which outlasts its attachments, and one for the host.
#[derive(Default)]
pub struct Ledger {
    accounts: BTreeMap<DeviceId, Account>,
    pub lost_records: u64,
}

impl Ledger {
    pub fn open(&mut self, device: DeviceId, gauges: Arc<Gauges>) {
        self.accounts.entry(device).or_default().gauges = gauges;
    }

    pub fn devices(&self) -> Vec<DeviceId> {
        self.accounts.keys().copied().collect()
    }

    pub fn lose(&mut self, device: DeviceId, count: Count, cause: &'static str) {
        let account = self.accounts.entry(device).or_default();
        account.gauges.unwritten.fetch_add(count.sweeps, Relaxed);
        account.owe_report(count, cause);
        self.lost_records += count.records;
    }

    /// What the recording does not say yet. Pass the outcome of writing it to [`Self::note_write`].
    pub fn take_reports(&mut self, device: DeviceId, time_ns: u64) -> Vec<Record> {
        let Some(account) = self.accounts.get_mut(&device) else { return Vec::new() };
        let (dropped, unsent) = (account.gauges.dropped.load(Relaxed), account.gauges.unsent.swap(0, Relaxed));
        let newly_dropped = dropped - std::mem::replace(&mut account.dropped_seen, dropped);
        account.owe_report(Count::sweeps(newly_dropped), "the ring was full");
        account.owe_report(Count::records(unsent), "the recorder did not keep up");
        self.lost_records += unsent;
        let report = |(cause, Count { sweeps, records }): (&str, Count)| {
            Record::Loss(Loss { time_ns, sweeps, records, reason: cause.to_owned() })
        };
        std::mem::take(&mut account.unreported).into_iter().map(report).collect()
    }

    pub fn note_write(&mut self, device: DeviceId, records: &[Record], is_written: bool) {
        if is_written {
            return self.accounts.entry(device).or_default().unsynced.add(records);
        }
        let mut stake = Stake::default();
        stake.add(records);
        self.forfeit(device, stake, "a write failed");
    }

    /// After a failed sync nobody knows what reached the disk, so all of it counts as lost.
    pub fn note_sync(&mut self, is_synced: bool) {
        for device in self.devices() {
            let stake = self.accounts.get_mut(&device).map(|account| std::mem::take(&mut account.unsynced));
            if let Some(stake) = stake.filter(|_| !is_synced) {
                self.forfeit(device, stake, "a sync failed");
            }
        }
        // The account of a device whose sampler has ended goes once it is settled.
        self.accounts.retain(|_, account| {
            Arc::strong_count(&account.gauges) > 1
                || !account.unreported.is_empty()
                || account.dropped_seen < account.gauges.dropped.load(Relaxed)
        });
    }

    fn forfeit(&mut self, device: DeviceId, stake: Stake, cause: &'static str) {
        self.lose(device, stake.data, cause);
        self.accounts.entry(device).or_default().owe_report(stake.reports, cause);
    }

    pub fn unreported(&self) -> Count {
        let mut total = Count::default();
        self.accounts.values().flat_map(|account| account.unreported.values()).for_each(|&count| total += count);
        total
    }
}
