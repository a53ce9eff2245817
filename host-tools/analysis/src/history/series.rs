//! Values over time, kept as the highest of each slot.

use std::collections::VecDeque;

use serde::Serialize;

use super::Period;

/// Readings further apart than this have a gap between them.
pub(super) const GAP_NS: u64 = 2_500_000_000;

#[derive(Clone, Copy, Debug)]
struct Point {
    /// The last reading of its slot.
    at_ns: u64,
    value: f64,
}

/// A slot is `1 << shift` nanoseconds long.
#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    points: VecDeque<Point>,
    shift: u32,
    last: f64,
}

impl Series {
    /// Times must not fall.
    pub fn push(&mut self, at_ns: u64, value: f64, shift: u32) {
        (self.shift, self.last) = (shift, value);
        match self.points.back_mut().filter(|last| last.at_ns >> shift == at_ns >> shift) {
            Some(last) => *last = Point { at_ns, value: value.max(last.value) },
            None => self.points.push_back(Point { at_ns, value }),
        }
    }

    /// Forgets what lies before `from_ns`, widens the slots, and gives the number of points that are left.
    pub fn compact(&mut self, from_ns: u64, shift: u32) -> usize {
        self.points.drain(..self.points.partition_point(|point| point.at_ns < from_ns));
        if shift != self.shift {
            let last = self.last;
            std::mem::take(&mut self.points).into_iter().for_each(|point| self.push(point.at_ns, point.value, shift));
            (self.shift, self.last) = (shift, last);
        }
        self.points.len()
    }

    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }
}

/// A named series, with its figures.
#[derive(Clone, Debug, Serialize)]
pub struct Chart<'a> {
    pub name: String,
    /// It is the change of a counter in a second, and not a level.
    pub is_rate: bool,
    /// `None` when it was not read lately.
    pub now: Option<f64>,
    pub peak: f64,
    /// Of a queue, when it is known.
    pub capacity: Option<u64>,
    #[serde(skip)]
    series: &'a Series,
}

impl<'a> Chart<'a> {
    /// `None` when nothing was read.
    pub(super) fn new(name: &str, series: &'a Series, is_rate: bool, now_ns: u64) -> Option<Self> {
        let is_fresh = now_ns.saturating_sub(series.points.back()?.at_ns) <= GAP_NS;
        let peak = series.points.iter().map(|point| point.value).fold(0.0, f64::max);
        let now = is_fresh.then_some(series.last);
        Some(Self { name: name.to_owned(), is_rate, now, peak, capacity: None, series })
    }

    /// The highest value in each of `count` equal parts of a period. `None` where nothing was read.
    pub fn columns(&self, period: Period, count: usize) -> Vec<Option<f64>> {
        let Series { points, shift, .. } = self.series;
        let reach_ns = GAP_NS.max(2u64.saturating_mul(1 << shift));
        let mut next = points.partition_point(|point| point.at_ns < period.from_ns);
        let column = |index: u128| {
            let end_ns = period.from_ns + (u128::from(period.length_ns()) * index / count as u128) as u64;
            let first = std::mem::replace(&mut next, points.partition_point(|point| point.at_ns <= end_ns));
            // A column between two readings shows the later, which speaks for the time up to it.
            let between = || {
                let (before, after) = (points.get(first.checked_sub(1)?)?, points.get(first)?);
                (after.at_ns - before.at_ns <= reach_ns).then_some(after.value)
            };
            points.range(first..next).map(|point| point.value).reduce(f64::max).or_else(between)
        };
        (1..=count as u128).map(column).collect()
    }
}

/// Turns the readings of a wrapping counter into rates.
#[derive(Clone, Debug, Default)]
pub(super) struct Meter {
    last: Option<(u64, u64)>,
    since_ns: u64,
    counted: f64,
    rate: Option<f64>,
}

impl Meter {
    /// Over less time than this, a count of one would be a spike. It is just short of the slowest default sweep.
    const SHORTEST_NS: u64 = 190_000_000;

    /// The rate over the last stretch that was long enough. A gap, or a counter that went back, starts anew.
    pub fn read(&mut self, at_ns: u64, value: u64, mask: u64) -> Option<f64> {
        let earlier = self.last.replace((at_ns, value)).filter(|(read_ns, _)| at_ns - read_ns <= GAP_NS);
        let step = earlier.map(|(_, before)| value.wrapping_sub(before) & mask);
        match step.filter(|&step| mask <= 0xFFFF || step <= mask / 2) {
            None => (self.since_ns, self.counted, self.rate) = (at_ns, 0.0, None),
            Some(step) if at_ns - self.since_ns < Self::SHORTEST_NS => self.counted += step as f64,
            Some(step) => {
                self.rate = Some((self.counted + step as f64) * 1e9 / (at_ns - self.since_ns) as f64);
                (self.since_ns, self.counted) = (at_ns, 0.0);
            }
        }
        self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn time_without_readings_is_a_gap_and_a_peak_survives_coarsening() {
        let mut series = Series::default();
        for (second, value) in [(1, 1.0), (3, 9.0), (4, 2.0), (9, 3.0)] {
            series.push(second * SECOND, value, 0);
        }
        let period = Period { from_ns: 0, to_ns: 10 * SECOND };
        let columns = Chart::new("", &series, false, 0).unwrap().columns(period, 10);
        assert_eq!(columns, [Some(1.0), Some(9.0), Some(9.0), Some(2.0), None, None, None, None, Some(3.0), None]);
        assert_eq!(series.compact(0, 40), 1);
        let chart = Chart::new("", &series, false, 9 * SECOND).unwrap();
        assert_eq!((chart.peak, chart.now), (9.0, Some(3.0)));
        assert_eq!(Chart::new("", &series, false, 20 * SECOND).unwrap().now, None);
    }

    #[test]
    fn a_rate_follows_a_wrap_and_not_a_reset_or_a_gap() {
        let mut meter = Meter::default();
        let readings = [(1, 0xFFFF_FFF0), (2, 4), (3, 1), (4, 11), (60, 900)];
        let rates = readings.map(|(second, value)| meter.read(second * SECOND, value, u32::MAX.into()));
        assert_eq!(rates, [None, Some(20.0), None, Some(10.0), None]);
    }
}
