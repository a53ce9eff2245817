//! Cells coloured by state. Each state has a sign too, for those who cannot tell the colours apart.

use std::collections::BTreeSet;

use itertools::Itertools;
use maud::{Markup, html};
use stallscope_analysis::history::{Cell, CellState, DeviceView, Grid};

use super::{more, text};
use crate::figures;

const UNITS_IN_TITLE: usize = 5;
const MAX_LISTED: usize = 48;
/// A small grid with more cells than this is left out.
const MAX_SMALL_CELLS: usize = 512;

/// A `small` grid has no headings and no tooltips, so that many fit.
pub(super) fn device(device: &DeviceView, small: bool) -> Markup {
    let fits = |grid: &&Grid| !small || (!grid.is_list() && grid.rows.len() * grid.columns.len() <= MAX_SMALL_CELLS);
    html! {
        @for grid in device.grids.iter().filter(fits) {
            figure.small[small] {
                figcaption { code { (text(&device.name)) } @if !small { " " (grid.title.to_lowercase()) } }
                @if grid.is_list() { (list(grid)) } @else { (map(grid, small)) }
            }
        }
    }
}

fn map(grid: &Grid, small: bool) -> Markup {
    html! {
        div.scroll { table.map {
            @if !small { tr { th {} @for column in &grid.columns { th { (text(column)) } } } }
            @for (row, heading) in grid.rows.iter().enumerate() {
                tr {
                    @if !small { th { (text(heading)) } }
                    @for column in 0..grid.columns.len() {
                        @match grid.at(row, column) {
                            Some(cell) if small => td class=(cell.state.name()) {},
                            Some(cell) => td class=(cell.state.name()) title=(title(cell)) {
                                (cell.waves.map_or(figures::sign(cell.state).to_string(), |waves| waves.to_string()))
                            },
                            None => td {},
                        }
                    }
                }
            }
        } }
        (more(grid.omitted, "cells"))
    }
}

fn list(grid: &Grid) -> Markup {
    let telling: Vec<&Cell> = grid.cells.iter().sorted_by_key(|cell| std::cmp::Reverse(cell.state)).collect();
    html! {
        ul.cells {
            @for cell in telling.iter().take(MAX_LISTED) {
                li class=(cell.state.name()) title=(title(cell)) {
                    (figures::sign(cell.state)) " " (text(&cell.name))
                    @for queue in cell.queues.iter().take(1).filter(|queue| queue.length > 0) { " holds " (queue.length) }
                }
            }
        }
        (more(grid.omitted + telling.len().saturating_sub(MAX_LISTED), "of them"))
    }
}

fn title(cell: &Cell) -> String {
    let units = cell.units.iter().take(UNITS_IN_TITLE).map(|unit| {
        let at = unit.pc.map(|pc| format!(" at {pc}")).unwrap_or_default();
        format!("{} {}{at}", unit.id.seen_from(&unit.id.location), unit.state.name())
    });
    let lines = [format!("{}: {}", cell.name, cell.state.name())].into_iter().chain(units);
    lines.map(|line| text(&line).into_owned()).join("\n")
}

pub(super) fn legend(devices: &[&DeviceView]) -> Markup {
    let all = || devices.iter().flat_map(|device| device.cells());
    let states: BTreeSet<CellState> = all().map(|cell| cell.state).collect();
    html! {
        ul.legend {
            @for state in states.into_iter().rev() {
                li { span class=(state.name()) { (figures::sign(state)) } (state.name()) }
            }
            @if all().any(|cell| cell.waves.is_some()) { li { "A number counts waves." } }
        }
    }
}
