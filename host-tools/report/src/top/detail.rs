//! One cell: its units with their PCs, its queues, and its charts.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use stallscope_analysis::history::{Cell, CellState, DeviceView, Period};
use stallscope_model::device::{Queue, Unit, UnitState};
use stallscope_model::id::Part;

use super::lines::{cell_style, chart_line, fitted, plain, wrapped};
use crate::figures;

/// The number of its lines on a wide screen.
pub(super) fn length(device: &DeviceView, cell: &Cell) -> usize {
    lines(device, cell, Period::ALWAYS, 200).len()
}

pub(super) fn lines(device: &DeviceView, cell: &Cell, period: Period, width: u16) -> Vec<Line<'static>> {
    let path = if cell.name == device.name { cell.name.clone() } else { format!("{}/{}", device.name, cell.name) };
    let waves = cell.waves.map(|waves| format!(", {waves} waves")).unwrap_or_default();
    let state = Span::styled(cell.state.name(), cell_style(cell.state));
    let mut lines = vec![Line::from(vec![plain(&path).bold(), " ".into(), state, waves.into()])];
    lines.extend(cell.activity.iter().map(|activity| {
        let states = activity.columns(period, usize::from(width)).into_iter().map(|it| it.map(CellState::of_activity));
        let span = |state| Span::styled(figures::sign(state).to_string(), cell_style(state));
        states.map(|state| state.map_or(Span::from(" "), span)).collect::<Line>()
    }));
    lines.extend(cell.charts.iter().map(|chart| chart_line(chart, period, width)));
    let name = |part: &Part| if *part.location.name == cell.name { part.name.clone() } else { String::new() };
    let name_width = cell.units.iter().map(|unit| plain(&name(&unit.id)).width()).max().unwrap_or(0).min(20);
    for unit in &cell.units {
        lines.extend(unit_lines(&fitted(&name(&unit.id), name_width), unit));
    }
    lines.extend(cell.queues.iter().flat_map(|queue| wrapped(&queue_text(&name(&queue.id), queue), width)));
    let hold = cell.units.iter().find_map(|unit| unit.detail.as_ref()?.waits_for.as_ref());
    lines.extend(hold.iter().flat_map(|hold| wrapped(&format!("waiting for {hold}"), width)));
    lines
}

fn unit_lines(name: &str, unit: &Unit) -> Vec<Line<'static>> {
    let doing = match unit.pc.filter(|_| matches!(unit.state, UnitState::Busy | UnitState::Unknown)) {
        Some(pc) => format!("{pc} {}", unit.instruction.as_deref().unwrap_or_default()),
        None => unit.state.name().to_owned(),
    };
    let source = unit.source.iter().map(|source| Line::from(plain(&format!("  in {source}")).dim()));
    [Line::from(plain(format!("{name} {doing}").trim_start()))].into_iter().chain(source).collect()
}

fn queue_text(name: &str, queue: &Queue) -> String {
    let text = format!("{name} produced {}, consumed {}", queue.produced, queue.consumed);
    text.trim_start().to_owned()
}
