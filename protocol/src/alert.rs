//! When a standstill that may resolve itself wakes somebody.

use std::time::Duration;

const THRESHOLDS: u32 = 60;
const SHORTEST: Duration = Duration::from_secs(60);

/// Ten minutes by default, which is also how long PyTorch lets a collective wait.
pub fn default_after(stall_after: Duration) -> Duration {
    stall_after.saturating_mul(THRESHOLDS).max(SHORTEST)
}
