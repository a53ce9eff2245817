//! The code behind a verdict: where each unit stands in it, and what depends on what.

use std::collections::{BTreeMap, BTreeSet};

use stallscope_isa::amdgpu::{Checker, Decoder, Gpu, Profile};
use stallscope_isa::code_file::{CodeFile, Section};
use stallscope_isa::tensix;
use stallscope_model::Address;
use stallscope_model::detail::{CodeLine, Detail};
use stallscope_model::finding::Kind;
use stallscope_model::graph::Graph;
use stallscope_model::system::{Explanation, Group, UnitState};

use crate::Replay;
use crate::tenstorrent::{Card, Core, Tile, verdict};

/// How many instructions are shown on each side of one that matters.
const REACH: u32 = 6;
const MAX_ANCHORS: usize = 16;
const MAX_GROUPS: usize = 6;

#[derive(Debug, Default)]
pub struct Annotated {
    /// Whose code the graph is of.
    pub subject: String,
    pub graph: Graph,
    /// The blamed unit's first.
    pub listings: Vec<Listing>,
}

#[derive(Debug, Default)]
pub struct Listing {
    /// The unit, or the first of several.
    pub unit: String,
    pub count: usize,
    pub source: Option<String>,
    pub lines: Vec<AnnotatedLine>,
    /// Of waves: their registers, and remarks.
    pub detail: Option<Detail>,
}

#[derive(Debug, Default)]
pub struct AnnotatedLine {
    pub code: CodeLine,
    /// Code before it is left out.
    pub follows_gap: bool,
    /// The unit was seen here.
    pub is_current: bool,
    /// It should have released another unit, and has not.
    pub is_unmet: bool,
    pub notes: Vec<String>,
}

impl Annotated {
    /// Of the tile that is blamed, or of the largest groups of waves. Empty when no code was captured.
    pub fn of(replay: &Replay, explanation: &Explanation) -> Self {
        let blamed = explanation.findings.first().and_then(|finding| finding.unit.as_deref());
        let mut annotated = Self::of_waves(explanation);
        if annotated.listings.iter().all(|listing| Some(listing.unit.as_str()) != blamed) {
            let cards: Vec<Card> = replay.timelines().iter().filter_map(Card::decode).collect();
            annotated = Self::of_tile(&cards, explanation, blamed).unwrap_or(annotated);
        }
        annotated.listings.sort_by_key(|listing| Some(listing.unit.as_str()) != blamed);
        annotated
    }

    fn of_tile(cards: &[Card], explanation: &Explanation, blamed: Option<&str>) -> Option<Self> {
        let has_code = |tile: &Tile| tile.cores.iter().flat_map(|core| &core.kernel).any(|it| !it.code.is_empty());
        let tiles = cards.iter().flat_map(|card| card.tiles.iter().map(move |tile| (card, tile)));
        let (card, tile) = tiles
            .filter(|(_, tile)| has_code(tile))
            .min_by_key(|(_, tile)| (tile.cores.iter().all(|core| Some(core.id.as_str()) != blamed), !tile.owed))?;
        let graph = verdict::trace(cards, Some(&tile.id)).ok()?;
        let units = || explanation.devices.iter().flat_map(|device| &device.units);
        let listing = |core: &Core| Listing {
            unit: core.id.clone(),
            count: 1,
            source: units().find(|unit| unit.id == core.id).and_then(|unit| unit.source.clone()),
            lines: core_lines(card, tile, core, &graph),
            detail: None,
        };
        let listings = tile.cores.iter().map(listing).filter(|listing| !listing.lines.is_empty()).collect();
        Some(Self { subject: tile.id.clone(), graph, listings })
    }

    fn of_waves(explanation: &Explanation) -> Self {
        let blamed = explanation.findings.first().and_then(|finding| finding.unit.as_ref());
        let mut groups: Vec<&Group> = explanation.groups.iter().filter(|group| group.detail.is_some()).collect();
        groups.sort_by_key(|group| Some(&group.unit) != blamed);
        let graph = groups.first().and_then(|group| wave_graph(group, explanation)).unwrap_or_default();
        let listing = |group: &&Group| {
            let line = |code: &CodeLine| AnnotatedLine {
                code: code.clone(),
                is_current: code.pc == group.pc,
                notes: Vec::from_iter(
                    group
                        .detail
                        .iter()
                        .filter(|_| code.pc == group.pc)
                        .find_map(|detail| detail.waits_for.as_ref().map(|hold| format!("waiting for {hold}"))),
                ),
                ..AnnotatedLine::default()
            };
            Listing {
                unit: group.unit.clone(),
                count: group.count,
                source: group.source.clone(),
                lines: group.detail.iter().flat_map(|detail| &detail.code).map(line).collect(),
                detail: group.detail.clone(),
            }
        };
        let subject = groups.first().map(|group| format!("the code round {}", group.pc)).unwrap_or_default();
        Self { subject, graph, listings: groups.iter().take(MAX_GROUPS).map(listing).collect() }
    }
}

/// The instructions round where a core was seen, and round those of its own that another core waits for.
fn core_lines(card: &Card, tile: &Tile, core: &Core, graph: &Graph) -> Vec<AnnotatedLine> {
    let mut notes: BTreeMap<u32, BTreeSet<String>> = BTreeMap::new();
    let mut unmet = BTreeSet::new();
    let nodes = || graph.nodes.iter().filter(|node| node.unit == core.name);
    for (from, to, edge) in graph.links().into_iter().filter(|link| link.2.unmet) {
        let (from, to) = (&graph.nodes[from], &graph.nodes[to]);
        if from.unit == core.name {
            unmet.insert(from.pc.0 as u32);
            let note = format!("would release {} at {} ({})", to.unit, to.pc, edge.resource);
            notes.entry(from.pc.0 as u32).or_default().insert(note);
        }
    }
    let is_in_kernel = |pc: &u32| core.kernel.as_ref().is_some_and(|kernel| kernel.memory().word(*pc).is_some());
    // A core that has finished waits in firmware, which explains nothing.
    let is_busy = core.state == UnitState::Busy;
    let seen = core.pcs.iter().copied().filter(|pc| is_busy || is_in_kernel(pc));
    let current: BTreeSet<u32> = seen.chain(nodes().filter(|node| node.current).map(|node| node.pc.0 as u32)).collect();
    let anchors = current.iter().take(MAX_ANCHORS).chain(unmet.iter().take(MAX_ANCHORS));
    let shown: BTreeSet<u32> =
        anchors.flat_map(|pc| (pc.saturating_sub(4 * REACH)..=pc.saturating_add(4 * REACH)).step_by(4)).collect();
    let mut lines: Vec<AnnotatedLine> = Vec::new();
    for (pc, word) in shown.into_iter().filter_map(|pc| Some((pc, tile.code_word(core, pc)?))) {
        let mut code = CodeLine { pc: Address(pc.into()), words: format!("{word:08x}"), ..CodeLine::default() };
        let section = Section { address: pc.into(), bytes: word.to_le_bytes().to_vec(), ..Section::default() };
        tensix::disassemble(card.isa(), &section, &mut |line| line.text.clone_into(&mut code.text));
        let meaning = nodes().find(|node| node.pc == code.pc && node.text != code.text).map(|node| node.text.clone());
        lines.push(AnnotatedLine {
            follows_gap: lines.last().is_some_and(|last| last.code.pc.0 + 4 != code.pc.0),
            is_current: current.contains(&pc),
            is_unmet: unmet.contains(&pc),
            notes: meaning.into_iter().chain(notes.remove(&pc).into_iter().flatten()).collect(),
            code,
        });
    }
    lines
}

fn wave_graph(group: &Group, explanation: &Explanation) -> Option<Graph> {
    let has = |kind: Kind| explanation.findings.iter().any(|finding| finding.kind == kind);
    let detail = group.detail.as_ref().filter(|_| !has(Kind::ExecutingData))?;
    let device = explanation.devices.iter().find(|device| device.units.iter().any(|unit| unit.id == group.unit))?;
    let is_wave64 = detail.remarks.iter().any(|remark| remark.starts_with("wave64"));
    let decoder = Decoder::new(Gpu::from_name(&device.arch)?.with_wave64(is_wave64)).ok()?;
    let words = detail.code.iter().flat_map(|line| line.words.split(' '));
    let words: Vec<u32> = words.map(|word| u32::from_str_radix(word, 16).ok()).collect::<Option<_>>()?;
    let bytes = words.into_iter().flat_map(u32::to_le_bytes).collect();
    let section = Section { address: detail.code.first()?.pc.0, bytes, ..Section::default() };
    let mut graph = Checker::new(decoder, Profile::Common).trace(&CodeFile { sections: vec![section], elf: None });
    graph.nodes.iter_mut().for_each(|node| node.current = node.pc == group.pc);
    // The verdict has weighed every processor that the code may be for, and this only one.
    graph.edges.retain(|edge| !edge.unmet || has(Kind::Hazard));
    Some(graph)
}
