//! How analyzers divide the work: one explains an incident for all, and one at a time sends webhooks.
//!
//! These block, so they are for threads outside the runtime.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Bus, Error};
use crate::verdict::Verdict;

pub const LIFE: Duration = Duration::from_secs(15);
const LEASE: &str = "webhook";
/// After this, the analyzer that claimed an incident is taken for dead.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(25);

impl Bus {
    /// Whoever asks first explains, so a busy analyzer does less. Also says whether the verdict is another's.
    pub fn share(&self, case: &str, explain: impl FnOnce() -> Option<Verdict>) -> (Option<Verdict>, bool) {
        // Releases may differ in what they find.
        let key = format!("verdict.{}.{case}", env!("CARGO_PKG_VERSION"));
        let Ok(store) = self.store() else { return (explain(), false) };
        let borrowed = async {
            if store.claims.update(&key, Bytes::new(), 0).await.is_ok() {
                return None;
            }
            let began = Instant::now();
            while began.elapsed() < PATIENCE {
                if let Some(json) = store.claims.get(&key).await.ok()?.filter(|json| !json.is_empty()) {
                    return serde_json::from_slice(&json).ok();
                }
                tokio::time::sleep(POLL_PERIOD).await;
            }
            None
        };
        if let Ok(Some(verdict)) = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, borrowed).await }) {
            return (verdict, true);
        }
        let verdict = explain();
        let json = serde_json::to_vec(&verdict).unwrap_or_default();
        self.runtime.spawn(async move { store.claims.put(key, json.into()).await });
        (verdict, false)
    }

    /// Takes or renews the right to send webhooks, for [`LIFE`].
    pub fn take_lease(&self) -> bool {
        let Ok(store) = self.store() else { return false };
        let revision = self.runtime.block_on(async {
            let held = self.lease_revision.load(Relaxed);
            match store.claims.update(LEASE, Bytes::new(), held).await {
                Err(_) if held != 0 => store.claims.update(LEASE, Bytes::new(), 0).await,
                renewed => renewed,
            }
        });
        self.lease_revision.store(*revision.as_ref().unwrap_or(&0), Relaxed);
        revision.is_ok()
    }

    /// By incident, since two analyzers may name a hang after different ones.
    pub fn is_any_alerted(&self, incidents: &[String]) -> Result<bool, Error> {
        for incident in incidents {
            if self.runtime.block_on(self.store()?.alerts.get(incident))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn set_alerted(&self, incident: &str) -> Result<(), Error> {
        Ok(self.runtime.block_on(self.store()?.alerts.put(incident, Bytes::from_static(b"sent"))).map(drop)?)
    }
}
