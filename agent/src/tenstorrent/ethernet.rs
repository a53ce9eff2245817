//! The state of the Ethernet links, which base firmware keeps in each Ethernet tile's L1.

use stallscope_protocol::description::{Block, Register, Role};
use stallscope_protocol::sweep::{Depth, Reading, Readings};
use stallscope_protocol::tenstorrent::{Chip, names};

use super::card::{Card, Tile};
use crate::columns::{block, level};
use crate::driver::Fault;

const MAX_TELEMETRY_ENTRIES: u32 = 256;

pub struct Ethernet(Vec<Tile>);

impl Ethernet {
    pub fn find(card: &mut Card) -> Result<Self, Fault> {
        let count = match card.chip.ethernet_mask_tag() {
            Some(tag) => {
                read_telemetry(card, tag)?.filter(|&mask| mask != u32::MAX).map_or(0, |mask| mask.count_ones() as usize)
            }
            None => usize::MAX,
        };
        card.ethernet_tiles(count).map(Self)
    }

    pub fn block(&self, chip: &Chip) -> Block {
        let registers = chip.ethernet_fields().map(|(name, address)| Register {
            address: Some(address.get().into()),
            ..level(name, Role::None, Depth::Glance)
        });
        block(names::ETHERNET_BLOCK, self.0.iter().map(|tile| format!("eth{tile}")), registers.collect())
    }

    pub fn read(&self, card: &mut Card, first_column: usize, readings: &mut Readings) -> Result<(), Fault> {
        let chip = card.chip;
        let places = self.0.iter().flat_map(|&tile| chip.ethernet_fields().map(move |(_, address)| (tile, address)));
        for (column, (tile, address)) in (first_column as u32..).zip(places) {
            readings.push(Reading { column, value: Some(card.read(tile, address)?.into()) });
        }
        Ok(())
    }
}

/// One value of the management firmware's table. `None` when it has no such tag, or its pointers are out of range.
pub fn read_telemetry(card: &mut Card, tag: u16) -> Result<Option<u32>, Fault> {
    let Some([table, data]) = card.chip.telemetry_pointers() else { return Ok(None) };
    let (table, data) = (card.read_arc(table)?, card.read_arc(data)?);
    let count = card.read_arc_memory(table.wrapping_add(4))?.unwrap_or(0);
    for index in 0..count.min(MAX_TELEMETRY_ENTRIES) {
        if let Some(entry) =
            card.read_arc_memory(table.wrapping_add(8 + 4 * index))?.filter(|&entry| entry as u16 == tag)
        {
            return card.read_arc_memory(data.wrapping_add(4 * (entry >> 16)));
        }
    }
    Ok(None)
}
