//! Consecutive sweeps that read the same columns.
//!
//! Most registers hold still, so a stretch keeps one value for each, and rows for only those that have moved. Rows
//! hold low halves, since moving them through the cache is most of the cost, so a change in a high half ends a stretch.

use super::Shape;
use crate::sweep::Reading;

const STILL: u32 = u32::MAX;
const HIGH_HALF: u64 = u64::MAX << 32;

/// A reading whose value has changed within the stretch. Its place among these is its place in the rows.
struct Mover {
    /// The first row that holds it.
    since: u32,
    /// Its value in every sweep before that.
    first: u64,
}

pub struct Stretch {
    /// Among the block's shapes.
    pub shape: usize,
    /// By position; 0 for a failed read.
    latest: Vec<u64>,
    movers: Vec<Mover>,
    /// Of the movers, among a sweep's readings.
    positions: Vec<u32>,
    /// By position: its place among the movers, or `STILL`. Empty while nothing has moved.
    places: Vec<u32>,
    /// Where the row of each sweep after the first begins, in the block's `rows`.
    row_starts: Vec<u32>,
}

impl Stretch {
    pub fn new(shape: usize, readings: &[Reading]) -> Self {
        let latest = readings.iter().map(|reading| reading.value.unwrap_or(0)).collect();
        Self { shape, latest, movers: Vec::new(), positions: Vec::new(), places: Vec::new(), row_starts: Vec::new() }
    }

    /// False, with nothing added, when the readings do not fit the stretch.
    pub fn extend(&mut self, shape: &Shape, readings: &[Reading], rows: &mut Vec<u32>) -> bool {
        if readings.len() != self.latest.len() {
            return false;
        }
        let (row_start, known) = (rows.len(), self.movers.len());
        let latest = &mut self.latest[..readings.len()];
        rows.extend(self.positions.iter().map(move |&position| {
            let (low, latest) = (low_half(&readings[position as usize]), &mut latest[position as usize]);
            *latest = *latest & HIGH_HALF | u64::from(low);
            low
        }));
        if !self.find_movers(shape, readings) {
            rows.truncate(row_start);
            self.movers.truncate(known);
            self.positions.truncate(known);
            return false;
        }
        for (place, &position) in self.positions.iter().enumerate().skip(known) {
            self.places.resize(readings.len(), STILL);
            self.places[position as usize] = place as u32;
            rows.push(low_half(&readings[position as usize]));
        }
        self.row_starts.push(row_start as u32);
        true
    }

    /// Adds those that differ from their latest value. False as soon as a reading does not fit.
    fn find_movers(&mut self, shape: &Shape, readings: &[Reading]) -> bool {
        let mut position = 0;
        for (first_column, run) in shape.spans() {
            let end = position + run.count as usize;
            let column_of = {
                let offset = first_column - position;
                move |position: usize| (offset + position) as u32
            };
            if !run.valid {
                if (position..end).any(|at| readings[at] != Reading { column: column_of(at), value: None }) {
                    return false;
                }
                position = end;
            }
            while position < end {
                position += count_unchanged(&readings[position..end], &self.latest[position..end], column_of(position));
                let Some(reading) = readings[..end].get(position) else { break };
                let (since, first) = (self.row_starts.len() as u32, self.latest[position]);
                let keeps_high_half = reading.value.is_some_and(|value| (value ^ first) & HIGH_HALF == 0);
                if reading.column != column_of(position) || !keeps_high_half {
                    return false;
                }
                self.movers.push(Mover { since, first });
                self.positions.push(position as u32);
                position += 1;
            }
        }
        true
    }

    /// The value of a reading that has not moved.
    pub fn constant(&self, position: usize) -> Option<u64> {
        self.places.get(position).is_none_or(|&place| place == STILL).then(|| self.latest[position])
    }

    /// Appends a reading's value in each sweep.
    pub fn series(&self, position: usize, rows: &[u32], out: &mut Vec<u64>) {
        if let Some(value) = self.constant(position) {
            return out.resize(out.len() + 1 + self.row_starts.len(), value);
        }
        let place = self.places[position] as usize;
        let Mover { since, first } = self.movers[place];
        out.resize(out.len() + 1 + since as usize, first);
        let (starts, rows) = (&self.row_starts[since as usize..], &rows[place..]);
        out.extend(starts.iter().map(move |&start| first & HIGH_HALF | u64::from(rows[start as usize])));
    }
}

fn low_half(reading: &Reading) -> u32 {
    reading.value.unwrap_or(0) as u32
}

/// How many readings at the start are of consecutive columns, and have these values. Every value of every sweep passes
/// through here, so it tests several at a time.
fn count_unchanged(readings: &[Reading], values: &[u64], first_column: u32) -> usize {
    const AT_ONCE: usize = 8;
    let is_same = |reading: &Reading, value: u64, at: usize| {
        (reading.column == first_column + at as u32) & (reading.value == Some(value))
    };
    let groups = readings.as_chunks::<AT_ONCE>().0.iter().zip(values.as_chunks::<AT_ONCE>().0).enumerate();
    let whole = groups.take_while(|(group, (readings, values))| {
        (0..AT_ONCE).all(|at| is_same(&readings[at], values[at], AT_ONCE * group + at))
    });
    let skipped = AT_ONCE * whole.count();
    skipped + (skipped..readings.len()).take_while(|&at| is_same(&readings[at], values[at], at)).count()
}
