//! Whatever is dropped is counted here: at once for `status`, and for the recording as soon as that can be written.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stallscope_protocol::record::{Loss, Record};

use crate::event::DeviceId;
use crate::gauges::Gauges;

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
struct AtRisk {
    data: Count,
    reports: Count,
}

impl AtRisk {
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
struct DeviceLosses {
    gauges: Arc<Gauges>,
    /// How many of the sampler's own drops have been taken over.
    dropped_seen: u64,
    /// By cause.
    unreported: BTreeMap<&'static str, Count>,
    unsynced: AtRisk,
}

impl DeviceLosses {
    fn owe_report(&mut self, count: Count, cause: &'static str) {
        if count != Count::default() {
            *self.unreported.entry(cause).or_default() += count;
        }
    }
}

/// Those of each device, which outlast its attachments, and the host's.
#[derive(Default)]
pub struct Losses {
    by_device: BTreeMap<DeviceId, DeviceLosses>,
    pub lost_records: u64,
}

impl Losses {
    pub fn open(&mut self, device: DeviceId, gauges: Arc<Gauges>) {
        self.by_device.entry(device).or_default().gauges = gauges;
    }

    pub fn devices(&self) -> Vec<DeviceId> {
        self.by_device.keys().copied().collect()
    }

    pub fn lose(&mut self, device: DeviceId, count: Count, cause: &'static str) {
        let losses = self.by_device.entry(device).or_default();
        losses.gauges.unwritten.fetch_add(count.sweeps, Relaxed);
        losses.owe_report(count, cause);
        self.lost_records += count.records;
    }

    /// What the recording does not say yet. Pass the outcome of writing it to [`Self::note_write`].
    pub fn take_reports(&mut self, device: DeviceId, time_ns: u64) -> Vec<Record> {
        let Some(losses) = self.by_device.get_mut(&device) else { return Vec::new() };
        let (dropped, unsent) = (losses.gauges.dropped.load(Relaxed), losses.gauges.unsent.swap(0, Relaxed));
        let newly_dropped = dropped - std::mem::replace(&mut losses.dropped_seen, dropped);
        losses.owe_report(Count::sweeps(newly_dropped), "the ring was full");
        losses.owe_report(Count::records(unsent), "the recorder did not keep up");
        self.lost_records += unsent;
        let report = |(cause, Count { sweeps, records }): (&str, Count)| {
            Record::Loss(Loss { time_ns, sweeps, records, reason: cause.to_owned() })
        };
        std::mem::take(&mut losses.unreported).into_iter().map(report).collect()
    }

    pub fn note_write(&mut self, device: DeviceId, records: &[Record], is_written: bool) {
        if is_written {
            return self.by_device.entry(device).or_default().unsynced.add(records);
        }
        let mut at_risk = AtRisk::default();
        at_risk.add(records);
        self.lose_all(device, at_risk, "a write failed");
    }

    /// After a failed sync nobody knows what reached the disk, so all of it counts as lost.
    pub fn note_sync(&mut self, is_synced: bool) {
        for device in self.devices() {
            let at_risk = self.by_device.get_mut(&device).map(|losses| std::mem::take(&mut losses.unsynced));
            if let Some(at_risk) = at_risk.filter(|_| !is_synced) {
                self.lose_all(device, at_risk, "a sync failed");
            }
        }
        // A device whose sampler has ended is forgotten once all its losses are reported.
        self.by_device.retain(|_, losses| {
            Arc::strong_count(&losses.gauges) > 1
                || !losses.unreported.is_empty()
                || losses.dropped_seen < losses.gauges.dropped.load(Relaxed)
        });
    }

    fn lose_all(&mut self, device: DeviceId, at_risk: AtRisk, cause: &'static str) {
        self.lose(device, at_risk.data, cause);
        self.by_device.entry(device).or_default().owe_report(at_risk.reports, cause);
    }

    pub fn unreported(&self) -> Count {
        let mut total = Count::default();
        self.by_device.values().flat_map(|losses| losses.unreported.values()).for_each(|&count| total += count);
        total
    }
}
