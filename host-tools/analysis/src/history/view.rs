//! The verdict and the series joined, device by device.

use serde::Serialize;
use stallscope_model::device::{Device, State};
use stallscope_model::explanation::Explanation;
use stallscope_protocol::record::Mark;

use super::device::{DeviceHistory, TOTALS};
use super::grid::{self, Cell, Grid, RECENT_NS};
use super::{Chart, Event, History, Period};
use crate::Analysis;
use crate::replay::is_same_device;
use crate::timeline::Timeline;

pub struct View<'a> {
    pub analysis: Analysis<'a>,
    /// The newest marks and losses, oldest first.
    pub events: &'a [Event],
    /// In the order of their names, with numbers by their value.
    pub devices: Vec<DeviceView<'a>>,
}

#[derive(Serialize)]
pub struct DeviceView<'a> {
    pub name: String,
    pub arch: String,
    pub host: Option<String>,
    pub state: State,
    pub still_seconds: Option<f64>,
    /// Why the agent let the device go. The rest is then as it last stood.
    pub detached: Option<&'a str>,
    pub grids: Vec<Grid<'a>>,
    /// Sums over the device.
    pub charts: Vec<Chart<'a>>,
    pub registers: Vec<Chart<'a>>,
    /// What its charts cover. `None` for a dump, which has no sweeps.
    #[serde(skip)]
    pub period: Option<Period>,
    /// The time in which its work did not move.
    #[serde(skip)]
    pub standstill: Option<Period>,
    #[serde(skip)]
    pub timeline: &'a Timeline,
}

impl History {
    pub fn view(&self) -> View<'_> {
        self.view_of(Analysis::of(&self.replay))
    }

    /// `analysis` is of [`Self::replay`].
    pub fn view_of<'a>(&'a self, mut analysis: Analysis<'a>) -> View<'a> {
        let explanation = &mut analysis.explanation;
        if self.replay.is_unfinished() {
            explanation.notes.push("the incident has no end here: it is cut off, or still being written".to_owned());
        }
        let view = |device: &Device| {
            let timeline = self.replay.timeline(&device.id())?;
            let history = self.devices.iter().find(|it| is_same_device(&it.description, &timeline.description));
            Some(DeviceView::new(device, timeline, history, explanation))
        };
        let mut devices: Vec<_> = explanation.devices.iter().filter_map(view).collect();
        devices.sort_by_cached_key(|device| (device.host.clone(), grid::natural(&device.name)));
        View { analysis, events: &self.events, devices }
    }
}

impl<'a> DeviceView<'a> {
    pub fn cells(&self) -> impl Iterator<Item = &Cell<'a>> {
        self.grids.iter().flat_map(|grid| &grid.cells)
    }

    fn new(
        device: &Device,
        timeline: &'a Timeline,
        history: Option<&'a DeviceHistory>,
        explanation: &Explanation,
    ) -> Self {
        let period = history.and_then(|history| history.period);
        let now_ns = period.map_or(0, |period| period.to_ns);
        let totals = history.iter().flat_map(|history| TOTALS.iter().zip(&history.totals));
        let charts = totals.filter_map(|(&(name, is_rate), series)| Chart::new(name, series, is_rate, now_ns));
        let registers = history.iter().flat_map(|history| &history.registers);
        let registers = registers.filter_map(|(path, it)| Chart::new(path, &it.series, it.is_rate, now_ns));
        let detached = timeline.mark(Mark::DETACHED).map(|mark| mark.label.as_str());
        let standstill = device.still_since_wall_ns.zip(device.still_seconds);
        let standstill = standstill
            .map(|(from_ns, seconds)| Period { from_ns, to_ns: from_ns.saturating_add((seconds * 1e9) as u64) });
        Self {
            name: device.name.clone(),
            arch: device.arch.clone(),
            host: device.host.clone(),
            state: device.state,
            still_seconds: device.still_seconds,
            detached: detached.filter(|why| *why != Mark::AGENT_STOPPED),
            grids: grid::grids(device, history, &explanation.findings),
            charts: charts.collect(),
            registers: registers.collect(),
            period,
            standstill: standstill.filter(|period| device.state >= State::Stalled || period.length_ns() >= RECENT_NS),
            timeline,
        }
    }
}
