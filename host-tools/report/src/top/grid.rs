//! A device's grids, one under another, scrolled to the chosen cell.

use std::collections::BTreeSet;

use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use stallscope_analysis::history::{Cell, CellState, DeviceView, Grid};

use super::Move;
use super::lines::{cell_style, fitted, plain, window};
use crate::figures::sign;

const CELL_COLUMNS: usize = 3;
const LIST_COLUMNS: usize = 36;
const MAX_HEADING_COLUMNS: usize = 14;

/// With the legend.
pub(super) fn height(device: &DeviceView) -> usize {
    let rows = |grid: &Grid| 1 + if grid.is_list() { grid.cells.len() } else { grid.rows.len() };
    device.grids.iter().map(rows).sum::<usize>() + 1
}

pub(super) fn width(device: &DeviceView) -> u16 {
    let columns = |grid: &Grid| heading_width(grid) + CELL_COLUMNS * grid.columns.len();
    device.grids.iter().map(columns).fold(LIST_COLUMNS, usize::max) as u16
}

fn heading_width(grid: &Grid) -> usize {
    grid.rows.iter().map(|heading| plain(heading).width() + 1).max().unwrap_or(0).min(MAX_HEADING_COLUMNS)
}

/// The cell that a key leads to. Up and down go on into the next grid.
pub(super) fn neighbour<'a>(device: &'a DeviceView, from: &'a Cell<'a>, step: Move) -> &'a Cell<'a> {
    let all = || device.grids.iter().enumerate().flat_map(|(at, grid)| grid.cells.iter().map(move |cell| (at, cell)));
    let here = all().find(|(_, cell)| cell.name == from.name).map_or(0, |(grid, _)| grid);
    let lies_that_way = |&(grid, cell): &(usize, &Cell)| match (step, (grid, cell.row).cmp(&(here, from.row))) {
        (Move::Up, order) => order.is_lt(),
        (Move::Down, order) => order.is_gt(),
        (Move::Left, order) => order.is_eq() && cell.column < from.column,
        (_, order) => order.is_eq() && cell.column > from.column,
    };
    let distance = |&(grid, cell): &(usize, &Cell)| {
        let rows = if step == Move::Up { usize::MAX - cell.row } else { cell.row };
        (grid.abs_diff(here), rows, cell.column.abs_diff(from.column))
    };
    all().filter(lies_that_way).min_by_key(distance).map_or(from, |(_, cell)| cell)
}

pub(super) fn lines(device: &DeviceView, chosen: &Cell, area: Rect) -> Vec<Line<'static>> {
    let (mut lines, mut chosen_line) = (Vec::new(), 0);
    for grid in &device.grids {
        let is_here = grid.cells.iter().any(|cell| cell.name == chosen.name);
        if is_here {
            chosen_line = lines.len() + 1 + chosen.row;
        }
        if grid.is_list() {
            let omitted = if grid.omitted > 0 { format!(", and {} more", grid.omitted) } else { String::new() };
            lines.push(Line::from(format!("{}{omitted}", grid.title.to_lowercase())).dim());
            lines.extend(grid.cells.iter().map(|cell| list_line(cell, cell.name == chosen.name)));
        } else {
            lines.extend(map_lines(grid, is_here.then_some(chosen), area.width.into()));
        }
    }
    let room = usize::from(area.height).saturating_sub(usize::from(area.height > 3));
    let mut shown: Vec<_> = lines.split_off(window(chosen_line, lines.len(), room)).into_iter().take(room).collect();
    shown.push(legend(device));
    shown
}

fn map_lines(grid: &Grid, chosen: Option<&Cell>, width: usize) -> Vec<Line<'static>> {
    let margin = heading_width(grid);
    let room = (width.saturating_sub(margin) / CELL_COLUMNS).max(1);
    let first = window(chosen.map_or(0, |cell| cell.column), grid.columns.len(), room);
    let columns = first..grid.columns.len().min(first + room);
    let headings = grid.columns[columns.clone()].iter().map(|heading| format!("{:>2} ", fitted(heading, 2).trim_end()));
    let mut lines = vec![Line::from(" ".repeat(margin) + &headings.collect::<String>()).dim()];
    for (row, heading) in grid.rows.iter().enumerate() {
        let mut line = Line::from(Span::from(fitted(heading, margin - 1) + " ").dim());
        line.extend(columns.clone().map(|column| {
            let cell = grid.at(row, column);
            cell.map_or(Span::from("   "), |cell| square(cell, chosen.is_some_and(|chosen| chosen.name == cell.name)))
        }));
        lines.push(line);
    }
    lines
}

fn square(cell: &Cell, is_chosen: bool) -> Span<'static> {
    let [open, close] = if is_chosen { ['[', ']'] } else { [' ', ' '] };
    let square = Span::styled(format!("{open}{}{close}", sign(cell.state)), cell_style(cell.state));
    if is_chosen { square.not_dim().bold() } else { square }
}

fn list_line(cell: &Cell, is_chosen: bool) -> Line<'static> {
    let held = cell.queues.first().map(|queue| format!("holds {}", queue.length)).unwrap_or_default();
    let name = fitted(&cell.name, LIST_COLUMNS - 5 - if held.is_empty() { 0 } else { 10 });
    Line::from(vec![square(cell, is_chosen), format!(" {name} {held}").into()])
}

fn legend(device: &DeviceView) -> Line<'static> {
    let states: BTreeSet<CellState> = device.cells().map(|cell| cell.state).collect();
    let entry = |state: CellState| {
        [Span::styled(sign(state).to_string(), cell_style(state)), Span::from(format!(" {}  ", state.name())).dim()]
    };
    states.into_iter().rev().flat_map(entry).collect()
}
