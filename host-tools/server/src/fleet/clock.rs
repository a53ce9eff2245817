//! How far a host's clock is off.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_protocol::uplink::Pulse;

use crate::time::Time;

/// A pulse that seems later than any before it was delayed, unless it is by more than this.
const LONGEST_DELAY_MS: i64 = 5000;
/// Or unless no pulse has agreed with the known offset for this long, which is how drift shows.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// The analyzer's clock is ahead of the host's by `offset_ms`, give or take about `error_ms`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    pub offset_ms: i64,
    pub error_ms: i64,
    #[serde(skip)]
    confirmed: Time,
}

impl Clock {
    /// What is known after a pulse, which was on its way for a time between nothing and a round trip.
    pub fn after(known: Option<Self>, pulse: &Pulse, at: Time) -> Option<Self> {
        if pulse.sent_ns == 0 || pulse.round_trip_ns == 0 {
            return known;
        }
        let most = at.0 - Time::from_nanos(pulse.sent_ns).0;
        let least = most - pulse.round_trip_ns.div_ceil(1_000_000) as i64;
        let between = |least: i64, most: i64| {
            let error_ms = ((most - least + 1) / 2).max(1);
            Some(Self { offset_ms: most - error_ms, error_ms, confirmed: at })
        };
        let Some(known) = known else { return between(least, most) };
        let (known_least, known_most) = (known.offset_ms - known.error_ms, known.offset_ms + known.error_ms);
        match least - known_most {
            ..=0 if most >= known_least => between(least.max(known_least), most.min(known_most)),
            1..=LONGEST_DELAY_MS if at.since(known.confirmed) < TRUSTED_FOR => Some(known),
            _ => between(least, most),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pulse is how late it seemed, and the round trip that it reported.
    fn offset_after(pulses: &[(i64, u64)]) -> (i64, i64) {
        let at = Time(1 << 40);
        let clock = pulses.iter().fold(None, |known, &(late_ms, round_trip_ms)| {
            let (sent_ns, round_trip_ns) = ((at.0 - late_ms) as u64 * 1_000_000, round_trip_ms * 1_000_000);
            Clock::after(known, &Pulse { sent_ns, round_trip_ns, ..Pulse::default() }, at)
        });
        clock.map(|clock| (clock.offset_ms, clock.error_ms)).unwrap()
    }

    #[test]
    fn a_slow_or_delayed_request_spoils_nothing_and_a_step_is_followed_at_once() {
        assert_eq!(offset_after(&[(502, 4)]), (500, 2));
        assert_eq!(offset_after(&[(502, 4), (502, 14_000), (3000, 4)]), (500, 2));
        assert_eq!(offset_after(&[(3000, 4), (502, 4)]), (500, 2));
        assert_eq!(offset_after(&[(502, 4), (3_600_502, 4)]), (3_600_500, 2));
    }
}
