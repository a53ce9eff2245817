//! The cards as a system, and what else reports show of them.

use stallscope_model::detail::Annotated;
use stallscope_model::device::{Cell, Device, Unit};
use stallscope_model::difference::Topic;
use stallscope_model::explanation::Explanation;
use stallscope_model::graph::Graph;
use stallscope_model::id::UnitId;
use stallscope_model::system::System;
use xxhash_rust::xxh64::xxh64;

use super::names::Names;
use super::waits::{self, Chain, Cluster, Kernels, TraceError};
use super::{Card, Tile};
use crate::family::Facts;

self_cell::self_cell!(
    /// Cards with the code of every captured core analysed.
    pub struct Cards<'a> {
        owner: (Vec<Card<'a>>, Kernels),
        #[covariant]
        dependent: Chain,
    }
);

impl<'a> Cards<'a> {
    pub fn analyse(cards: Vec<Card<'a>>) -> Self {
        let kernels = Kernels::of(&cards);
        Self::new((cards, kernels), |(cards, kernels)| Chain::new(Cluster::new(cards, kernels)))
    }

    pub fn system(&self) -> System {
        let (chain, mut notes) = (self.borrow_dependent(), Vec::new());
        let devices: Vec<_> = chain.cluster.cards.iter().map(|card| device(card, &mut notes)).collect();
        let (nodes, findings) = waits::facts(chain, &devices);
        System { devices, nodes, findings, notes }
    }

    /// The dependency graph of a tile, such as `1,2` or `tt0/1,2`, or else of that of the first finding.
    pub fn trace(&self, tile: Option<&str>) -> Result<Graph, TraceError> {
        waits::trace(self.borrow_dependent(), &stallscope_model::judge(self.system()), tile)
    }
}

fn device(card: &Card, notes: &mut Vec<String>) -> Device {
    let (mut device, mut names) = (card.timeline.outline(), Names::of(card));
    for tile in card.tiles.iter().filter(|tile| tile.owed) {
        for core in &tile.cores {
            let mut unit = Unit::seen_at(core.id.clone(), core.state, core.pcs.iter().map(|&pc| pc.into()));
            unit.instruction =
                unit.pc.and_then(|pc| Some(card.disassemble(pc.0 as u32, tile.code_word(core, pc.0 as u32)?)));
            names.name(&mut unit, tile, core, card.launch(tile).map(|launch| launch.run_id()));
            device.units.push(unit);
        }
        device.queues.extend(tile.buffers.iter().map(|buffer| buffer.queue.clone()));
    }
    notes.extend(names.notes(card));
    let cell = |tile: &Tile| {
        let (x, y) = tile.coordinates;
        Cell { location: tile.id.clone(), row: y.to_string(), column: x.to_string(), ..Cell::default() }
    };
    let remedy = Some("it can with the debug bus, which `read_only` forbids");
    Device { map: ("Tiles", card.tiles.iter().map(cell).collect()), remedy, ..device }
}

impl Facts for Cards<'_> {
    fn code(&self, explanation: &Explanation) -> Option<Annotated> {
        waits::listings(self.borrow_dependent(), explanation)
    }

    fn values(&self, add: &mut dyn FnMut(Topic, &UnitId, &str, String)) {
        let cluster = &self.borrow_dependent().cluster;
        for risc in &cluster.riscs {
            let Some(kernel) = &risc.core.kernel else { continue };
            if !kernel.code.is_empty() {
                let code = format!("{} bytes, hash {:08x}", kernel.code.len(), xxh64(&kernel.code, 0) as u32);
                add(Topic::Kernels, &risc.core.id, " code", code);
            }
            let arguments = cluster.card_of(risc).arguments(risc.tile, risc.which as usize).unwrap_or_default();
            for (number, word) in arguments.step_by(4).map_while(|address| risc.tile.word(address)).enumerate() {
                let value = if word > 0xFFFF { format!("{word:#x}") } else { word.to_string() };
                add(Topic::Arguments, &risc.core.id, &format!(" argument {number}"), value);
            }
        }
    }
}
