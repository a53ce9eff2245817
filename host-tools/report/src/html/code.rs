//! The dependency graph, and the code round each unit that matters.

use std::collections::HashSet;

use maud::{Markup, PreEscaped, html};
use stallscope_model::detail::{Annotated, Detail, Listing};
use stallscope_model::graph::Graph;

use super::{id, text};
use crate::graph::{Spacing, draw_svg};

const MAX_NODES: usize = 150;
const MAX_EDGES: usize = 600;
const LISTINGS_OPEN: usize = 2;
const MAX_REMARKS: usize = 16;
const MAX_REGISTERS: usize = 40;

pub(super) fn graph(annotated: &Annotated) -> Markup {
    let graph = reduced(&annotated.graph);
    let spacing = if graph.lanes().len() > 2 { Spacing::TIGHT } else { Spacing::ROOMY };
    let mut svg = Vec::new();
    html! {
        @if !graph.edges.is_empty() && draw_svg(&graph, spacing, &mut svg).is_ok() {
            section #graph {
                h2 { "Dependency graph" }
                p.quiet {
                    "The instructions of " code { (text(&annotated.subject)) } " that release one another. "
                    "An arrow runs to the one that waits."
                }
                div.scroll.picture { (PreEscaped(String::from_utf8_lossy(&svg))) }
            }
        }
    }
}

/// Of several lanes, only their handshakes. Of too many of those, only what is unmet or current, and its neighbours.
fn reduced(whole: &Graph) -> Graph {
    let mut graph = Graph { notes: Vec::new(), ..whole.clone() };
    if graph.lanes().len() > 1 {
        let configures: HashSet<_> =
            whole.nodes.iter().filter(|node| node.class == "config").map(|it| &it.id).collect();
        graph.edges.retain(|edge| edge.unmet || !configures.contains(&edge.from));
        graph = graph.sync_only();
    }
    if graph.nodes.len() > MAX_NODES || graph.edges.len() > MAX_EDGES {
        let current: HashSet<_> = whole.nodes.iter().filter(|node| node.current).map(|node| &node.id).collect();
        graph.edges.retain(|edge| edge.unmet || current.contains(&edge.from) || current.contains(&edge.to));
        graph.edges.sort_by_key(|edge| !edge.unmet);
        graph.edges.truncate(MAX_NODES / 2);
        graph = graph.sync_only();
    }
    graph
}

pub(super) fn listings(annotated: &Annotated) -> Markup {
    html! {
        @if !annotated.listings.is_empty() {
            section #code {
                h2 { "Code" }
                p.quiet { "▶ marks where a unit was seen, and ✕ what another waits for it to do." }
                @for (index, listing) in annotated.listings.iter().enumerate() {
                    details open[index < LISTINGS_OPEN] {
                        summary {
                            (id(&listing.unit))
                            @if listing.count > 1 { " and " (listing.count - 1) " more" }
                            @if let Some(source) = &listing.source { " in " (text(source)) }
                        }
                        (lines(listing))
                        @if let Some(detail) = &listing.detail { (waves(detail)) }
                    }
                }
            }
        }
    }
}

fn lines(listing: &Listing) -> Markup {
    html! {
        div.scroll { table.listing {
            @for line in &listing.lines {
                @if line.follows_gap { tr { td {} td.quiet colspan="4" { "⋮" } } }
                tr.current[line.is_current].unmet[line.is_unmet] {
                    td { @if line.is_current { "▶" } @else if line.is_unmet { "✕" } }
                    td.quiet { (line.code.pc) }
                    td.quiet { (text(&line.code.words)) }
                    td { (text(&line.code.text)) }
                    td.remark { (text(&line.notes.join("; "))) }
                }
            }
        } }
    }
}

fn waves(detail: &Detail) -> Markup {
    let states = detail.states.iter().map(|(state, count)| format!("{count} {state}"));
    let odd = detail.odd.iter().take(MAX_REMARKS).map(|odd| format!("odd one out: {odd}"));
    let remarks = states.take(MAX_REMARKS).chain(odd).chain(detail.remarks.iter().take(MAX_REMARKS).cloned());
    html! {
        ul { @for remark in remarks { li { (text(&remark)) } } }
        details {
            summary { "Registers, by their commonest value" }
            div.scroll { table {
                @for reading in detail.registers.iter().take(MAX_REGISTERS) {
                    tr {
                        td { code { (text(&reading.name)) } }
                        td { code { (reading.value) } }
                        td { (text(&reading.text)) }
                    }
                }
            } }
        }
    }
}
