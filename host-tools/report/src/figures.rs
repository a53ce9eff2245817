//! Numbers and times in a few characters.

use stallscope_analysis::history::{CellState, Chart, Event};
use stallscope_analysis::wall_clock_text;
use stallscope_protocol::phase::Phase;

/// Such as `7`, `0.4`, `1234` or `56.7k`.
pub(crate) fn amount(value: f64) -> String {
    let scales = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match scales.into_iter().find(|&(scale, _)| value >= f64::max(scale, 1e4)) {
        Some((scale, letter)) => format!("{:.1}{letter}", value / scale),
        None if value < 10.0 && value.fract() != 0.0 => format!("{value:.1}"),
        None => format!("{value:.0}"),
    }
}

/// A value of a chart, with its unit.
pub(crate) fn reading(chart: &Chart, value: f64) -> String {
    let capacity = chart.capacity.map(|capacity| format!(" of {capacity}")).unwrap_or_default();
    format!("{}{}{capacity}", amount(value), if chart.is_rate { "/s" } else { "" })
}

/// The value that fills a chart.
pub(crate) fn ceiling(chart: &Chart) -> f64 {
    chart.peak.max(chart.capacity.unwrap_or(0) as f64).max(f64::MIN_POSITIVE)
}

pub(crate) fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// Such as `2026-12-25 11:59:52.000`, in UTC.
pub(crate) fn moment(at_ns: u64) -> String {
    wall_clock_text(at_ns).chars().take(23).collect::<String>().replace('T', " ")
}

/// Such as `attached`, or `phase: warm-up (long)`.
pub(crate) fn event(event: &Event) -> String {
    let mark = &event.mark;
    match Phase::from_mark(mark) {
        Some(phase) if phase.label.is_empty() => "phase ends".to_owned(),
        Some(phase) if phase.long => format!("phase: {} (long)", phase.label),
        _ if mark.label.is_empty() => mark.kind.clone(),
        _ => format!("{}: {}", mark.kind, mark.label),
    }
}

/// What stands for a state where colour cannot.
pub(crate) fn sign(state: CellState) -> char {
    match state {
        CellState::Unknown => '-',
        CellState::Idle => '·',
        CellState::Running => '>',
        CellState::Busy => 'o',
        CellState::Stalled => '#',
        CellState::Suspect => '?',
        CellState::Cause => '!',
    }
}
