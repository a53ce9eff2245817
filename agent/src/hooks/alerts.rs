//! Capture early, alert late: which incidents wake anybody, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use stallscope_protocol::control::{DeviceState, Status};
use stallscope_protocol::record::Mark;

use super::verdict::Outlook;
use crate::event::{Announcement, Cause, IncidentId};

const MAX_ALERTED: usize = 4096;
/// The status and the clock here are not read at one moment.
const SLACK: Duration = Duration::from_secs(1);

pub struct Alert {
    pub hang_id: IncidentId,
    pub incident: PathBuf,
    pub cause: Cause,
}

struct Waiting {
    incident: PathBuf,
    causes: Vec<Cause>,
    since: Instant,
}

#[derive(Default)]
pub struct Alerts {
    /// Those that may resolve themselves.
    waiting: BTreeMap<IncidentId, Waiting>,
    alerted: BTreeSet<IncidentId>,
}

/// A fault is final. So is a window's stalled queue, since its owner chose `stall_after`.
fn is_final(cause: &Cause) -> bool {
    cause.mark.kind != Mark::STANDSTILL || !cause.runs_code
}

impl Alerts {
    pub fn is_alerted(&self, hang_id: IncidentId) -> bool {
        self.alerted.contains(&hang_id)
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// `outlooks` is called only if a verdict is needed. A device that it does not name is taken as one that may
    /// resolve.
    pub fn judge(
        &mut self,
        Announcement { hang_id, path, mut causes, .. }: Announcement,
        outlooks: impl FnOnce() -> BTreeMap<String, Option<Outlook>>,
    ) -> Option<Alert> {
        self.waiting.remove(&hang_id);
        let mut stuck = causes.iter().position(is_final);
        if stuck.is_none() && !causes.is_empty() {
            let outlooks = outlooks();
            causes.retain(|cause| outlooks.get(&cause.device) != Some(&None));
            stuck = causes.iter().position(|cause| outlooks.get(&cause.device) == Some(&Some(Outlook::Stuck)));
        }
        if let Some(index) = stuck {
            return Some(self.raise(hang_id, path, causes.swap_remove(index)));
        }
        if !causes.is_empty() {
            self.waiting.insert(hang_id, Waiting { incident: path, causes, since: Instant::now() });
        }
        None
    }

    /// Forgets those whose devices have moved, and gives one that has stood for `alert_after`.
    pub fn take_overdue(&mut self, status: &Status, alert_after: Duration) -> Option<Alert> {
        let still_seconds = |cause: &Cause| {
            let device = status.devices.iter().find(|device| device.name == cause.device)?;
            device.still_seconds.filter(|_| device.state != DeviceState::Running)
        };
        self.waiting.retain(|_, Waiting { causes, since, .. }| {
            let waited = since.elapsed().saturating_sub(SLACK).as_secs_f64();
            causes.retain(|cause| still_seconds(cause).is_some_and(|seconds| seconds >= waited));
            !causes.is_empty()
        });
        let is_overdue = |cause: &Cause| still_seconds(cause) >= Some(alert_after.as_secs_f64());
        let mut hangs = self.waiting.iter();
        let (hang_id, index) =
            hangs.find_map(|(&hang_id, it)| Some((hang_id, it.causes.iter().position(is_overdue)?)))?;
        let Waiting { incident, mut causes, .. } = self.waiting.remove(&hang_id)?;
        Some(self.raise(hang_id, incident, causes.swap_remove(index)))
    }

    fn raise(&mut self, hang_id: IncidentId, incident: PathBuf, cause: Cause) -> Alert {
        if self.alerted.len() == MAX_ALERTED {
            self.alerted.pop_first();
        }
        self.alerted.insert(hang_id);
        Alert { hang_id, incident, cause }
    }
}
