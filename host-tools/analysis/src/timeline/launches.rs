//! Each Tensix tile's launches, as far as the sweeps caught them.

use std::collections::{BTreeMap, VecDeque};

use stallscope_model::difference::LastGood;
use stallscope_model::id::Location;
use stallscope_protocol::description::{Description, Instance};
use stallscope_protocol::record::Mark;
use stallscope_protocol::sweep::Sweep;
use stallscope_protocol::tenstorrent::{column, names};

use super::Timeline;
use crate::time::seconds_between;

/// More than an incident's lead-up holds at the default rate.
const KEPT_A_TILE: usize = 512;
const MAX_TILES: usize = 256;
const FACTS: [&str; 4] = [column::OWED, column::RUN_ID, column::LAUNCH_INDEX, column::KERNELS];
/// Each with its name in words, its unit, how many counts make one, and the least change worth telling.
const SENSORS: [(&str, &str, &str, u64, u64); 3] = [
    (column::CLOCK, "clock", "MHz", 1, 1),
    (column::VOLTAGE, "voltage", "mV", 1, 20),
    (column::TEMPERATURE, "temperature", "C", 1000, 5),
];

type Sensors = [Option<u64>; SENSORS.len()];

#[derive(Default)]
struct Launch {
    run_id: Option<u64>,
    index: Option<u64>,
    /// A digest of its kernels' ids.
    kernels: Option<u64>,
    /// The sweeps before it, at its start, at its end and after it.
    before_ns: Option<u64>,
    first_ns: u64,
    last_ns: u64,
    after_ns: u64,
    /// By queue: how many pages it had pushed when last seen.
    pushed: BTreeMap<usize, u64>,
    sensors: Sensors,
}

impl Launch {
    /// A replayed trace repeats its run ids, which is all that a recording without digests has to go by.
    fn runs_the_same_as(&self, other: &Self) -> bool {
        match self.kernels.zip(other.kernels) {
            Some((own, others)) => own == others,
            None => self.run_id.is_some_and(|id| id != 0) && self.run_id == other.run_id,
        }
    }
}

#[derive(Default)]
struct Tile {
    seen_ns: Option<u64>,
    running: Option<Launch>,
    ended: VecDeque<Launch>,
}

/// What one sweep read of a tile.
#[derive(Default)]
struct TileReading {
    facts: [Option<u64>; FACTS.len()],
    /// Each a queue, and its produced count.
    pushed: Vec<(usize, u64)>,
}

impl Tile {
    /// Empties `reading`. Gives the launch's run id and its kernels' digest, if this sweep read that here.
    fn observe(&mut self, now: u64, reading: &mut TileReading, sensors: Sensors) -> Option<(Option<u64>, u64)> {
        let ([owed, run_id, index, kernels], pushed) = (std::mem::take(&mut reading.facts), reading.pushed.drain(..));
        let is_owed = owed? != 0;
        let differs = |new: Option<u64>, old: Option<u64>| new.zip(old).is_some_and(|(new, old)| new != old);
        let is_over = |launch: &mut Launch| !is_owed || differs(run_id, launch.run_id) || differs(index, launch.index);
        // A tile that owes nothing and still has a run id was put in reset, and did not finish.
        if let Some(launch) = self.running.take_if(is_over).filter(|_| is_owed || run_id.is_none()) {
            self.ended.drain(..(self.ended.len() + 1).saturating_sub(KEPT_A_TILE));
            self.ended.push_back(Launch { after_ns: now, ..launch });
        }
        let before_ns = self.seen_ns.replace(now);
        let begun = || Launch { run_id, index, before_ns, first_ns: now, ..Launch::default() };
        let launch = is_owed.then(|| self.running.get_or_insert_with(begun))?;
        (launch.last_ns, launch.sensors) = (now, sensors);
        launch.pushed.extend(pushed);
        kernels.filter(|&kernels| kernels != 0).map(|kernels| (run_id, kernels))
    }
}

#[derive(Clone, Copy)]
enum Meaning {
    /// Among [`FACTS`].
    Fact(usize),
    /// The produced count of this queue.
    Pushed(usize),
}

#[derive(Default)]
pub(crate) struct Launches {
    /// The first tile's first column.
    first_column: usize,
    /// By a tile's register.
    meanings: Vec<Option<Meaning>>,
    sensor_columns: [Option<usize>; SENSORS.len()],
    tiles: Vec<Tile>,
    sensors: Sensors,
}

impl Launches {
    pub fn new(description: &Description) -> Self {
        let Some(tile) = description.instances_of(names::TILE_BLOCK).next() else { return Self::default() };
        let card = description.instances_of(names::CARD_BLOCK).next();
        let fact = |name: &String| FACTS.iter().position(|fact| fact == name).map(Meaning::Fact);
        let mut meanings: Vec<_> = tile.block.registers.iter().map(|register| fact(&register.name)).collect();
        for (index, queue) in tile.block.queues.iter().enumerate() {
            meanings[queue.produced as usize].get_or_insert(Meaning::Pushed(index));
        }
        let sensor_columns = SENSORS.map(|(name, ..)| card?.column(name));
        let tiles = tile.block.instances.iter().take(MAX_TILES).map(|_| Tile::default()).collect();
        Self { first_column: tile.first_column, meanings, sensor_columns, tiles, ..Self::default() }
    }

    pub fn observe(&mut self, sweep: &Sweep) {
        let (first, now) = (self.first_column, sweep.start_ns);
        if self.meanings.is_empty() || self.tiles.is_empty() {
            return;
        }
        for (sensor, column) in self.sensors.iter_mut().zip(self.sensor_columns) {
            *sensor = column.and_then(|column| sweep.readings.value(column)).or(*sensor);
        }
        let (mut digest, mut reading, width) = (None, TileReading::default(), self.meanings.len());
        let (mut index, end) = (0, first + self.tiles.len() * width);
        for span in sweep.readings.spans().filter(|span| span.valid) {
            for column in (span.first_column as usize).max(first)..span.end_column().min(end) {
                if column - first >= (index + 1) * width {
                    digest = digest.or(self.tiles[index].observe(now, &mut reading, self.sensors));
                    index = (column - first) / width;
                }
                let value = || sweep.readings.value_at(span.positions.start + column - span.first_column as usize);
                match self.meanings[column - first - index * width] {
                    Some(Meaning::Fact(fact)) => reading.facts[fact] = Some(value()),
                    Some(Meaning::Pushed(queue)) => reading.pushed.push((queue, value())),
                    None => {}
                }
            }
        }
        digest = digest.or(self.tiles[index].observe(now, &mut reading, self.sensors));
        // The agent reads the digest on one tile of a launch.
        if let Some((run_id, kernels)) = digest {
            let running = self.tiles.iter_mut().filter_map(|tile| tile.running.as_mut());
            running
                .filter(|launch| (launch.run_id, launch.first_ns) == (run_id, now))
                .for_each(|launch| launch.kernels = Some(kernels));
        }
    }
}

impl Timeline {
    pub(crate) fn last_good(&self, location: &Location) -> Option<LastGood> {
        let mut tiles = self.description.instances_of(names::TILE_BLOCK).zip(&self.launches.tiles);
        let (instance, tile) = tiles.find(|(instance, _)| *instance.name == *location.name)?;
        let hung = tile.running.as_ref()?;
        let cleared = self.marks.iter().filter(|mark| mark.kind == Mark::CLEARED);
        let was_abandoned = |launch: &Launch| cleared.clone().any(|mark| mark.time_ns == launch.after_ns);
        let good: Vec<_> = tile.ended.iter().filter(|old| old.runs_the_same_as(hung) && !was_abandoned(old)).collect();
        let last = good.last()?;
        Some(LastGood {
            tile: location.clone(),
            run_id: last.run_id.filter(|&id| id != 0),
            seen: good.len(),
            seconds_before: seconds_between(last.last_ns, hung.first_ns),
            took_at_most_seconds: last.before_ns.map(|before_ns| seconds_between(before_ns, last.after_ns)),
            differences: differences(instance, last, hung),
        })
    }
}

fn differences(tile: Instance, good: &Launch, hung: &Launch) -> Vec<String> {
    let pushed = good.pushed.iter().filter_map(|(&queue, then)| {
        let (now, name) = (hung.pushed.get(&queue).filter(|&now| now < then)?, &tile.block.queues.get(queue)?.name);
        Some(format!("{name} got at least {then} pages then, and {now} now"))
    });
    let readings = SENSORS.iter().zip(good.sensors.iter().zip(hung.sensors));
    let sensors = readings.filter_map(|(&(_, name, unit, scale, least), (&then, now))| {
        let (then, now) = (then? / scale, now? / scale);
        (then.abs_diff(now) >= least).then(|| format!("the {name} was {then} {unit} then, and is {now} now"))
    });
    pushed.chain(sensors).collect()
}
