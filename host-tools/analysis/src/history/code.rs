//! The code behind a verdict: where each unit stands in it, and what depends on what.

use std::collections::BTreeSet;

use stallscope_isa::amdgpu::{Checker, Decoder, Gpu, Profile};
use stallscope_isa::code_file::{CodeFile, Section};
use stallscope_isa::tensix;
use stallscope_model::Address;
use stallscope_model::detail::{CodeLine, Detail};
use stallscope_model::finding::Kind;
use stallscope_model::graph::{Graph, Node};
use stallscope_model::system::{Explanation, Group, UnitState};

use super::waits::{self, Waiter};
use crate::Replay;
use crate::tenstorrent::verdict::{self, Wait};
use crate::tenstorrent::{Card, Core, Tile};

/// How many instructions are shown on each side of one that matters.
const REACH: u32 = 6;
const MAX_ANCHORS: usize = 16;
const MAX_GROUPS: usize = 6;

#[derive(Debug, Default)]
pub struct Annotated {
    /// Whose code the graph is of.
    pub subject: String,
    pub graph: Graph,
    /// The blamed unit's first, and then the suspect's.
    pub listings: Vec<Listing>,
    pub chain: Option<Waiter>,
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
        let finding = explanation.findings.first();
        let [blamed, suspect] = [finding.and_then(|it| it.unit.as_ref()), finding.and_then(|it| it.suspect.as_ref())];
        let cards: Vec<Card> = replay.timelines().iter().filter_map(Card::decode).collect();
        let waits = verdict::waiters(&cards);
        let mut annotated = Self::of_waves(explanation);
        if annotated.listings.iter().all(|listing| Some(&listing.unit) != blamed) {
            let wait = waits.iter().find(|wait| Some(&wait.unit) == blamed);
            annotated = Self::of_tile(&cards, explanation, wait, suspect).unwrap_or(annotated);
        }
        annotated.listings.sort_by_key(|listing| (Some(&listing.unit) != blamed, Some(&listing.unit) != suspect));
        Self { chain: waits::chain(&waits, explanation), ..annotated }
    }

    /// With the suspect's code, wherever that runs.
    fn of_tile(
        cards: &[Card],
        explanation: &Explanation,
        wait: Option<&Wait>,
        suspect: Option<&String>,
    ) -> Option<Self> {
        let tiles = cards.iter().flat_map(|card| card.tiles.iter().map(move |tile| (card, tile)));
        let cores = || tiles.clone().flat_map(|(card, tile)| tile.cores.iter().map(move |core| (card, tile, core)));
        let with_code = cores().filter(|(.., core)| core.kernel.as_ref().is_some_and(|it| !it.code.is_empty()));
        let (_, home, _) =
            with_code.min_by_key(|(_, tile, core)| (wait.is_none_or(|wait| wait.unit != core.id), !tile.owed))?;
        let graph = verdict::trace(cards, Some(&home.id)).ok()?;
        let units = || explanation.devices.iter().flat_map(|device| &device.units);
        let listing = |(card, tile, core): (&Card, &Tile, &Core)| {
            let lines = if tile.id == home.id {
                let nodes: Vec<_> = graph.nodes.iter().filter(|node| node.unit == core.name).collect();
                core_lines(card, tile, core, &nodes, unmet_in(&graph, core.name))
            } else {
                let wait = wait.filter(|_| Some(&core.id) == suspect)?;
                let sites = wait.awaited.iter().filter(|(unit, _)| *unit == core.id).filter_map(|&(_, pc)| pc);
                core_lines(
                    card,
                    tile,
                    core,
                    &[],
                    sites.map(|pc| (pc, format!("would release {}", wait.unit))).collect(),
                )
            };
            let source = units().find(|unit| unit.id == core.id).and_then(|unit| unit.source.clone());
            (!lines.is_empty()).then(|| Listing { unit: core.id.clone(), count: 1, source, lines, detail: None })
        };
        let listings = cores().filter_map(listing).collect();
        Some(Self { subject: home.id.clone(), graph, listings, chain: None })
    }

    fn of_waves(explanation: &Explanation) -> Self {
        let blamed = explanation.findings.first().and_then(|finding| finding.unit.as_ref());
        let mut groups: Vec<&Group> = explanation.groups.iter().filter(|group| group.detail.is_some()).collect();
        groups.sort_by_key(|group| Some(&group.unit) != blamed);
        let graph = groups.first().and_then(|group| wave_graph(group, explanation)).unwrap_or_default();
        let listing = |group: &&Group| {
            let hold = group.detail.as_ref().and_then(|detail| detail.waits_for.as_ref());
            let line = |code: &CodeLine| AnnotatedLine {
                code: code.clone(),
                is_current: code.pc == group.pc,
                notes: hold
                    .filter(|_| code.pc == group.pc)
                    .map(|hold| format!("waiting for {hold}"))
                    .into_iter()
                    .collect(),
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
        let subject = groups.first().map(|group| group.unit.clone()).unwrap_or_default();
        Self { subject, graph, listings: groups.iter().take(MAX_GROUPS).map(listing).collect(), chain: None }
    }
}

/// The PCs of a core's instructions that another core waits for, each with a note that says so.
fn unmet_in(graph: &Graph, core: &str) -> BTreeSet<(u32, String)> {
    let unmet = graph.links().into_iter().filter(|&(from, _, edge)| edge.unmet && graph.nodes[from].unit == core);
    let noted = unmet.map(|(from, to, edge)| {
        let Node { unit, pc, .. } = &graph.nodes[to];
        (graph.nodes[from].pc.0 as u32, format!("would release {unit} at {pc} ({})", edge.resource))
    });
    noted.collect()
}

/// The instructions round where a core was seen, and round those that are `unmet`. `nodes` say what they mean.
fn core_lines(
    card: &Card,
    tile: &Tile,
    core: &Core,
    nodes: &[&Node],
    unmet: BTreeSet<(u32, String)>,
) -> Vec<AnnotatedLine> {
    let is_in_kernel = |pc: &u32| core.kernel.as_ref().is_some_and(|kernel| kernel.memory().word(*pc).is_some());
    // A core that has finished waits in firmware, which explains nothing.
    let is_busy = core.state == UnitState::Busy;
    let seen = core.pcs.iter().copied().filter(|pc| is_busy || is_in_kernel(pc));
    let current: BTreeSet<u32> =
        seen.chain(nodes.iter().filter(|node| node.current).map(|node| node.pc.0 as u32)).collect();
    let anchors = current.iter().take(MAX_ANCHORS).chain(unmet.iter().map(|(pc, _)| pc).take(MAX_ANCHORS));
    let shown: BTreeSet<u32> =
        anchors.flat_map(|pc| (pc.saturating_sub(4 * REACH)..=pc.saturating_add(4 * REACH)).step_by(4)).collect();
    let mut lines: Vec<AnnotatedLine> = Vec::new();
    for (pc, word) in shown.into_iter().filter_map(|pc| Some((pc, tile.code_word(core, pc)?))) {
        let mut code = CodeLine { pc: Address(pc.into()), words: format!("{word:08x}"), ..CodeLine::default() };
        let section = Section { address: pc.into(), bytes: word.to_le_bytes().to_vec(), ..Section::default() };
        tensix::disassemble(card.isa(), &section, &mut |line| line.text.clone_into(&mut code.text));
        let releases: Vec<_> = unmet.iter().filter(|(at, _)| *at == pc).map(|(_, note)| note.clone()).collect();
        let meaning =
            nodes.iter().find(|node| node.pc == code.pc && node.text != code.text).map(|node| node.text.clone());
        lines.push(AnnotatedLine {
            follows_gap: lines.last().is_some_and(|last| last.code.pc.0 + 4 != code.pc.0),
            is_current: current.contains(&pc),
            is_unmet: !releases.is_empty(),
            notes: meaning.into_iter().chain(releases).collect(),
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
