//! A device's history: charts and strips that share one time axis.

use std::cmp::Reverse;
use std::fmt::Write;

use maud::{Markup, html};
use stallscope_analysis::history::{Cell, CellState, Chart, DeviceView, Event, Period};
use stallscope_protocol::phase::Phase;
use stallscope_protocol::record::Mark;

use super::text;
use crate::figures;

const COLUMNS: usize = 300;
const SPARKLINE_COLUMNS: usize = 60;
const HEIGHT: f64 = 40.0;
const MAX_STRIPS: usize = 8;
/// Of the cells that are blamed.
const MAX_CELL_CHARTS: usize = 8;
/// Of phases, and of other marks.
const MAX_MARKS: usize = 24;
const TICKS: u64 = 4;

pub(super) fn device(device: &DeviceView, events: &[Event]) -> Markup {
    let Some(period) = device.period else { return html! {} };
    let has_worked = |cell: &&Cell| cell.activity.as_ref().is_some_and(|activity| activity.peak > 0.0);
    let mut telling: Vec<&Cell> = device.cells().filter(has_worked).collect();
    telling.sort_by_key(|cell| Reverse(cell.state));
    let blamed = telling.iter().filter(|cell| cell.state >= CellState::Suspect).take(2);
    let of_cells = blamed.flat_map(|cell| cell.charts.iter().map(move |chart| (cell, chart)));
    let axis = Axis { period, standstill: device.standstill };
    // A device that is nothing but registers shows them at once.
    let (plain, folded) = device.registers.split_at(if device.charts.is_empty() { device.registers.len() } else { 0 });
    html! {
        h3 { code { (text(&device.name)) } span.quiet { " until " (figures::moment(period.to_ns)) " UTC" } }
        div.charts {
            (axis.phases(events))
            @for chart in device.charts.iter().chain(plain) { (axis.chart(&chart.name, chart)) }
            @for cell in telling.iter().take(MAX_STRIPS) { (axis.strip(cell)) }
            @if telling.len() > MAX_STRIPS {
                span {} span.quiet { "and " (telling.len() - MAX_STRIPS) " more that had work" } span {}
            }
            @for (cell, chart) in of_cells.take(MAX_CELL_CHARTS) {
                (axis.chart(&format!("{} {}", cell.name, chart.name), chart))
            }
            (axis.marks(events, &device.name))
            span {} (axis.ticks()) span {}
        }
        ul.legend {
            @if !telling.is_empty() {
                li { span.running {} "moved" }
                li { span.busy {} "owed work, and nothing moved" }
            }
            @if axis.standstill.is_some() { li { span.still {} "the standstill" } }
            li { "Blank: not sampled." }
        }
        @if !folded.is_empty() {
            details open[device.grids.iter().all(|grid| grid.is_list())] {
                summary { "Registers" }
                div.charts {
                    @for chart in folded { (axis.chart(&chart.name, chart)) }
                    span {} (axis.ticks()) span {}
                }
            }
        }
    }
}

/// The first of a device's charts, very small.
pub(super) fn sparkline(device: &DeviceView) -> Markup {
    html! {
        @if let Some((chart, period)) = device.charts.first().zip(device.period) {
            svg.sparkline viewBox={ "0 0 " (SPARKLINE_COLUMNS) " " (HEIGHT) } preserveAspectRatio="none" {
                path.area d=(outline(chart, period, SPARKLINE_COLUMNS)) {}
            }
        }
    }
}

struct Axis {
    period: Period,
    standstill: Option<Period>,
}

impl Axis {
    fn percent(&self, at_ns: u64) -> f64 {
        (at_ns.saturating_sub(self.period.from_ns) as f64 / self.period.length_ns().max(1) as f64).min(1.0) * 100.0
    }

    fn chart(&self, name: &str, chart: &Chart) -> Markup {
        html! {
            span.name { (text(name)) }
            svg.chart role="img" aria-label=(text(name)) viewBox={ "0 0 " (COLUMNS) " " (HEIGHT) } preserveAspectRatio="none" {
                @if let Some([start, end]) = self.standstill.map(|it| [it.from_ns, it.to_ns].map(|at| self.percent(at))) {
                    rect.still x=(format!("{start:.1}%")) width=(format!("{:.1}%", end - start)) height="100%" {}
                }
                path.area d=(outline(chart, self.period, COLUMNS)) {}
            }
            span.figure {
                (chart.now.map_or("-".to_owned(), |now| figures::reading(chart, now)))
                span.quiet { " peak " (figures::amount(chart.peak)) }
            }
        }
    }

    fn strip(&self, cell: &Cell) -> Markup {
        let columns = cell.activity.as_ref().map(|chart| chart.columns(self.period, COLUMNS)).unwrap_or_default();
        let path = |state: CellState| {
            let runs = runs(&columns).filter(|&(_, _, value)| CellState::of_activity(value) == state);
            runs.map(|(start, end, _)| format!("M{start} 0H{end}V1H{start}z")).collect::<String>()
        };
        html! {
            span.name { (text(&cell.name)) }
            svg.strip viewBox={ "0 0 " (COLUMNS) " 1" } preserveAspectRatio="none" {
                @for state in [CellState::Idle, CellState::Busy, CellState::Running] {
                    path class=(state.name()) d=(path(state)) {}
                }
            }
            span.figure.quiet { (cell.state.name()) }
        }
    }

    /// Each lasts until the next, whichever job named it.
    fn phases(&self, events: &[Event]) -> Markup {
        let phases = events.iter().filter(|event| event.mark.kind == Phase::MARK);
        let ends = phases.clone().skip(1).map(|next| next.at_ns).chain([u64::MAX]);
        let spans = phases.zip(ends).map(|(phase, end)| (self.percent(phase.at_ns), self.percent(end), &phase.mark));
        let spans: Vec<_> = spans.filter(|(start, end, mark)| start < end && !mark.label.is_empty()).collect();
        html! {
            @if !spans.is_empty() {
                span.name { "phase" }
                div.phases {
                    @for (start, end, mark) in spans.iter().rev().take(MAX_MARKS).rev() {
                        span style=(format!("left:{start:.1}%;width:{:.1}%", end - start)) title=(text(&mark.label)) {
                            (text(&mark.label))
                        }
                    }
                }
                span {}
            }
        }
    }

    /// Those that have room are named, the latest first.
    fn marks(&self, events: &[Event], device: &str) -> Markup {
        let is_own = |event: &&Event| event.device.as_deref() == Some(device) && event.at_ns >= self.period.from_ns;
        let is_routine = |event: &&Event| {
            [Mark::ATTACHED, Mark::DETACHED, Mark::CAPTURE, Mark::CAPTURE_END].contains(&event.mark.kind.as_str())
        };
        let shown = events.iter().rev().filter(is_own).filter(|event| !is_routine(event)).take(MAX_MARKS);
        let mut shown: Vec<_> = shown.map(|event| (self.percent(event.at_ns), event)).collect();
        shown.dedup_by(|earlier, later| later.0 - earlier.0 < 0.5);
        let starts = shown.iter().skip(1).map(|&(percent, _)| percent).chain([0.0]);
        html! {
            @if !shown.is_empty() {
                span {}
                div.marks {
                    @for (&(end, event), start) in shown.iter().zip(starts) {
                        span style=(format!("left:{start:.1}%;width:{:.1}%", end - start)) title=(text(&figures::event(event))) {
                            (text(&event.mark.kind))
                        }
                    }
                }
                span {}
            }
        }
    }

    fn ticks(&self) -> Markup {
        let before = |tick: u64| figures::duration(self.period.length_ns() as f64 / 1e9 * tick as f64 / TICKS as f64);
        html! { div.ticks { @for tick in (1..=TICKS).rev() { span { "−" (before(tick)) } } span { "0" } } }
    }
}

/// Each run of equal values: its first column, the one after its last, and the value.
fn runs(columns: &[Option<f64>]) -> impl Iterator<Item = (usize, usize, f64)> {
    let runs = columns.chunk_by(|a, b| a == b).scan(0, |end, run| {
        *end += run.len();
        Some(run[0].map(|value| (*end - run.len(), *end, value)))
    });
    runs.flatten()
}

/// Steps, closed at each gap. A zero keeps a little height, to tell it from a gap.
fn outline(chart: &Chart, period: Period, count: usize) -> String {
    let top = |value: f64| (HEIGHT - 1.0 - value / figures::ceiling(chart) * (HEIGHT - 4.0)).round();
    let tops: Vec<_> = chart.columns(period, count).into_iter().map(|value| value.map(top)).collect();
    let mut path = String::new();
    for (start, end, top) in runs(&tops) {
        if start == 0 || tops[start - 1].is_none() {
            let _ = write!(path, "M{start} {HEIGHT}");
        }
        let _ = write!(path, "V{top}H{end}");
        if tops.get(end).is_none_or(Option::is_none) {
            let _ = write!(path, "V{HEIGHT}z");
        }
    }
    path
}
