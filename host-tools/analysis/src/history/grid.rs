//! A device as cells: tiles or compute units where it has them, and its queues and other units in lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Serialize, Serializer};
use stallscope_model::finding::{Confidence, Finding};
use stallscope_model::system::{Device, Queue, State, Unit, UnitState};
use stallscope_protocol::amdgpu::generation::Generation;
use stallscope_protocol::amdgpu::schema::{block, column, property};
use stallscope_protocol::tenstorrent::names;

use super::Chart;
use super::lane::{Lane, MOVING, OWING, Place};
use crate::timeline::Timeline;

/// A place that moved this recently is running.
pub(super) const RECENT_NS: u64 = 1_000_000_000;
/// The most rows, and the most columns.
const MAX_SIDE: usize = 64;
const MAX_LISTED: usize = 256;

/// Ordered from the least telling to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CellState {
    /// It was not read.
    #[default]
    Unknown,
    Idle,
    Running,
    /// It owes work, and nothing was seen to move. It may be computing.
    Busy,
    Stalled,
    /// It should have released the waiter.
    Suspect,
    /// It holds the waiter at the end of the chain, or the unit that faulted.
    Cause,
}

impl CellState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Busy => "busy",
            Self::Stalled => "stalled",
            Self::Suspect => "suspect",
            Self::Cause => "cause",
        }
    }

    /// The state that a value of [`Cell::activity`] stands for.
    pub fn of_activity(value: f64) -> Self {
        match value {
            MOVING => Self::Running,
            OWING => Self::Busy,
            _ => Self::Idle,
        }
    }
}

impl Serialize for CellState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Default, Serialize)]
pub struct Cell<'a> {
    /// Its path without the device's name, such as `1,2`.
    pub name: String,
    pub row: usize,
    pub column: usize,
    pub state: CellState,
    /// Of a compute unit: how many waves it holds.
    pub waves: Option<u64>,
    pub units: Vec<Unit>,
    pub queues: Vec<Queue>,
    /// The lengths of its queues, and its NOC requests.
    pub charts: Vec<Chart<'a>>,
    /// See [`CellState::of_activity`].
    #[serde(skip)]
    pub activity: Option<Chart<'a>>,
}

#[derive(Serialize)]
pub struct Grid<'a> {
    pub title: &'static str,
    /// The headings. A list has none, and a row for each cell.
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// Row by row.
    pub cells: Vec<Cell<'a>>,
    /// How many more there are than fit.
    pub omitted: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Tile,
    ComputeUnit,
    Queue,
    Unit,
}

struct Cells<'a, 'b> {
    device: &'b Device,
    by_name: BTreeMap<String, (Sort, Cell<'a>)>,
}

pub(super) fn grids<'a>(
    device: &Device,
    timeline: &Timeline,
    lane: Option<&'a Lane>,
    findings: &[Finding],
) -> Vec<Grid<'a>> {
    let mut cells = Cells { device, by_name: BTreeMap::new() };
    cells.add_described(timeline);
    cells.add_parts();
    if let Some(lane) = lane {
        cells.add_history(lane);
    }
    cells.add_findings(findings);
    let mut by_sort: BTreeMap<Sort, Vec<Cell>> = BTreeMap::new();
    for (sort, mut cell) in cells.by_name.into_values() {
        cell.units.sort_by_cached_key(|unit| natural(&unit.id));
        by_sort.entry(sort).or_default().push(cell);
    }
    let grid = |(sort, cells)| match sort {
        Sort::Tile => Grid::map("Tiles", cells, |name| name.split_once(',').map(|(x, y)| (y, x))),
        Sort::ComputeUnit => Grid::map("Compute units", cells, |name| {
            name.rsplit_once('/').map(|(array, unit)| (array, unit.trim_start_matches(char::is_alphabetic)))
        }),
        Sort::Queue => Grid::list("Queues", cells),
        Sort::Unit => Grid::list("Units", cells),
    };
    by_sort.into_iter().map(grid).collect()
}

impl<'a> Cells<'a, '_> {
    fn cell(&mut self, sort: Sort, name: &str) -> &mut Cell<'a> {
        let new = || (sort, Cell { name: name.to_owned(), ..Cell::default() });
        &mut self.by_name.entry(name.to_owned()).or_insert_with(new).1
    }

    /// The cell that is, or holds, what a path names.
    fn holder(&mut self, path: &str) -> Option<&mut Cell<'a>> {
        let name = Some(within(&self.device.name, path)).filter(|name| *name != path || path == self.device.name)?;
        let mut outward = [name].into_iter().chain(name.rmatch_indices('/').map(|(at, _)| &name[..at]));
        let found = outward.find(|name| self.by_name.contains_key(*name))?;
        self.by_name.get_mut(found).map(|(_, cell)| cell)
    }

    fn add_described(&mut self, timeline: &Timeline) {
        let description = &timeline.description;
        let shape = description.properties.get(property::SHAPE).into_iter().flat_map(|shape| shape.split('x'));
        if let [xccs, engines, arrays, units] =
            shape.map_while(|count| count.parse::<u8>().ok()).collect::<Vec<_>>()[..]
        {
            // From gfx10 on a wave's place names a workgroup processor, which is two compute units.
            let generation = description.properties.get(property::GENERATION).and_then(|name| Generation::named(name));
            let units = if generation.is_none_or(|known| known.major() >= 10) { units.div_ceil(2) } else { units };
            let rows =
                (0..xccs).flat_map(|xcc| (0..engines).flat_map(move |se| (0..arrays).map(move |sh| (xcc, se, sh))));
            for ((xcc, se, sh), cu) in rows.take(MAX_SIDE).flat_map(|row| (0..units).map(move |cu| (row, cu))) {
                // A scan that found any wave has looked everywhere.
                let state = if self.device.units.is_empty() { CellState::Unknown } else { CellState::Idle };
                self.cell(Sort::ComputeUnit, &format!("xcc{xcc}/se{se}/sh{sh}/cu{cu}")).state = state;
            }
        }
        for instance in description.instances().take(4 * MAX_SIDE * MAX_SIDE) {
            match instance.block.name.as_str() {
                names::TILE_BLOCK => drop(self.cell(Sort::Tile, instance.name)),
                block::SIMD if self.device.units.is_empty() => {
                    let index = instance.block.registers.iter().position(|register| register.name == column::WAVES);
                    let waves = index.and_then(|index| timeline.track(instance.first_column + index));
                    if let Some((unit, waves)) = compute_unit(instance.name).zip(waves) {
                        let cell = self.cell(Sort::ComputeUnit, unit);
                        cell.waves = Some(cell.waves.unwrap_or(0).saturating_add(waves.value));
                        cell.state = if cell.waves == Some(0) { CellState::Idle } else { CellState::Busy };
                    }
                }
                _ => {}
            }
        }
    }

    fn add_parts(&mut self) {
        let device = self.device;
        for queue in &device.queues {
            if self.holder(&queue.id).is_none() {
                let state = if queue.length == 0 { CellState::Idle } else { CellState::Busy };
                self.cell(Sort::Queue, within(&device.name, &queue.id)).state = state;
            }
            self.holder(&queue.id).into_iter().for_each(|cell| cell.queues.push(queue.clone()));
        }
        for unit in &device.units {
            let name = within(&device.name, &unit.id);
            if let Some(compute_unit) = compute_unit(name) {
                *self.cell(Sort::ComputeUnit, compute_unit).waves.get_or_insert(0) += 1;
            } else if self.holder(&unit.id).is_none() {
                self.cell(Sort::Unit, name);
            }
            let Some(cell) = self.holder(&unit.id) else { continue };
            cell.state = cell.state.max(match unit.state {
                UnitState::Busy if device.state == State::Stalled => CellState::Stalled,
                UnitState::Busy => CellState::Busy,
                UnitState::Idle | UnitState::Finished => CellState::Idle,
                UnitState::Unknown => CellState::Unknown,
            });
            cell.units.push(unit.clone());
        }
    }

    fn add_history(&mut self, lane: &'a Lane) {
        let (device, now_ns) = (self.device, lane.period.map_or(0, |period| period.to_ns));
        for (path, &index) in &lane.place_at {
            let place = &lane.places[index];
            let Some((sort, cell)) = self.by_name.get_mut(within(&device.name, path)) else { continue };
            let is_stalled = *sort == Sort::Tile && device.state == State::Stalled;
            cell.state = state_of(place, is_stalled, now_ns);
            cell.activity = Chart::new(&cell.name, &place.activity, false, now_ns);
            for (name, series) in &place.queues {
                let queue = cell.queues.iter().find(|queue| queue.id.ends_with(name));
                let chart = Chart::new(if *sort == Sort::Tile { name } else { "queued" }, series, false, now_ns);
                cell.charts.extend(chart.map(|mut chart| {
                    chart.capacity = queue.and_then(|queue| queue.capacity);
                    chart
                }));
            }
            cell.charts.extend(Chart::new("NOC requests", &place.requests, true, now_ns));
        }
    }

    /// Only the first finding names the cause. A guess colours nothing.
    fn add_findings(&mut self, findings: &[Finding]) {
        for (index, finding) in findings.iter().enumerate().filter(|(_, it)| it.confidence > Confidence::Possible) {
            let (blamed, suspect) = match index {
                0 => (CellState::Cause, CellState::Suspect),
                _ => (CellState::Stalled, CellState::Stalled),
            };
            // A wave speaks for all that stand where it does.
            let units = self.device.units.iter();
            let detail =
                units.clone().find(|unit| Some(&unit.id) == finding.unit.as_ref()).and_then(|it| it.detail.as_ref());
            let beside = units.filter(|unit| unit.detail.as_ref().zip(detail).is_some_and(|(a, b)| Arc::ptr_eq(a, b)));
            let places = finding.unit.iter().chain(&finding.resource).chain(&finding.also_on).chain(&finding.alike);
            let places = places.chain(beside.map(|unit| &unit.id)).map(|path| (path, blamed));
            for (path, state) in places.chain(finding.suspect.iter().filter(|_| index == 0).map(|path| (path, suspect)))
            {
                self.holder(path).into_iter().for_each(|cell| cell.state = cell.state.max(state));
            }
        }
    }
}

fn state_of(place: &Place, is_stalled: bool, now_ns: u64) -> CellState {
    match place.moved_ns {
        _ if place.activity.is_empty() => CellState::Unknown,
        _ if place.owes && is_stalled => CellState::Stalled,
        Some(moved_ns) if now_ns.saturating_sub(moved_ns) < RECENT_NS && !is_stalled => CellState::Running,
        _ if place.owes => CellState::Busy,
        _ => CellState::Idle,
    }
}

impl<'a> Grid<'a> {
    /// `position` gives the headings of a cell's row and column.
    fn map(title: &'static str, all: Vec<Cell<'a>>, position: fn(&str) -> Option<(&str, &str)>) -> Self {
        let headings = |pick: for<'b> fn((&'b str, &'b str)) -> &'b str| {
            let distinct: BTreeSet<_> = all.iter().filter_map(|cell| position(&cell.name)).map(pick).collect();
            let mut headings: Vec<String> = distinct.into_iter().map(str::to_owned).collect();
            headings.sort_by_cached_key(|heading| natural(heading));
            headings.truncate(MAX_SIDE);
            headings
        };
        let (rows, columns, count) = (headings(|at| at.0), headings(|at| at.1), all.len());
        let place = |cell: Cell<'a>| {
            let (row, column) = position(&cell.name)?;
            let row = rows.iter().position(|heading| heading == row)?;
            Some(Cell { row, column: columns.iter().position(|heading| heading == column)?, ..cell })
        };
        let mut cells: Vec<_> = all.into_iter().filter_map(place).collect();
        cells.sort_by_key(|cell| (cell.row, cell.column));
        Self { title, rows, columns, omitted: count - cells.len(), cells }
    }

    fn list(title: &'static str, mut cells: Vec<Cell<'a>>) -> Self {
        cells.sort_by_key(|cell| std::cmp::Reverse(cell.state));
        let omitted = cells.drain(cells.len().min(MAX_LISTED)..).count();
        cells.sort_by_cached_key(|cell| natural(&cell.name));
        cells.iter_mut().enumerate().for_each(|(row, cell)| cell.row = row);
        Self { title, rows: Vec::new(), columns: Vec::new(), cells, omitted }
    }

    pub fn at(&self, row: usize, column: usize) -> Option<&Cell<'a>> {
        self.cells.get(self.cells.binary_search_by_key(&(row, column), |cell| (cell.row, cell.column)).ok()?)
    }

    pub fn is_list(&self) -> bool {
        self.columns.is_empty()
    }
}

/// The start of a wave's or a SIMD's place, such as `se0/sh0/cu1`. umr calls the last step `wgp` from gfx10 on.
fn compute_unit(place: &str) -> Option<&str> {
    let (unit, _) = place.split_once("/simd")?;
    unit.contains('/').then_some(unit)
}

/// A path without its device's name. The device itself, and a path on another, stay whole.
pub(super) fn within<'a>(device: &str, path: &'a str) -> &'a str {
    path.strip_prefix(device).and_then(|rest| rest.strip_prefix('/')).unwrap_or(path)
}

/// A key by which `tt2` comes before `tt10`.
pub(super) fn natural(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())).collect()
}
