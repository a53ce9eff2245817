//! Tenstorrent cards: records to the state of each tile, and that state to the model.

mod arguments;
mod state;
pub mod verdict;

use stallscope_isa::code_file::Section;
use stallscope_isa::tensix;
use stallscope_model::system::{Device, State, Unit};
use stallscope_protocol::stall::Activity;

pub use self::state::{Card, CircularBuffer, Core, Kernel, Memory, Registers, Tile};
use crate::Account;
use crate::timeline::Timeline;

pub(crate) fn account(timelines: &[&Timeline]) -> Account {
    let cards: Vec<Card> = timelines.iter().filter_map(|timeline| Card::decode(timeline)).collect();
    let verdict = verdict::judge(&cards);
    let devices = cards.iter().map(|card| device(card, verdict.states.get(&card.name).copied())).collect();
    Account { devices, findings: verdict.findings, notes: verdict.notes }
}

fn device(card: &Card, judged: Option<State>) -> Device {
    let mut device = card.timeline.outline();
    // A standstill alone may be long arithmetic, and a shorter one may already be a certain hang.
    if matches!(card.activity, Activity::Suspect | Activity::Standstill) {
        device.state = judged.unwrap_or(State::Running);
    }
    for tile in card.tiles.iter().filter(|tile| tile.owed) {
        device.units.extend(tile.cores.iter().map(|core| unit(card, tile, core)));
        device.queues.extend(tile.buffers.iter().map(|buffer| buffer.queue.clone()));
    }
    device
}

fn unit(card: &Card, tile: &Tile, core: &Core) -> Unit {
    let mut unit = Unit::seen_at(core.id.clone(), core.state, core.pcs.iter().map(|&pc| pc.into()));

    if let Some((pc, word)) = unit.pc.and_then(|pc| Some((pc.0, tile.code_word(core, pc.0 as u32)?))) {
        let section = Section { address: pc, bytes: word.to_le_bytes().to_vec(), ..Section::default() };
        tensix::disassemble(card.isa(), &section, &mut |line| unit.instruction = Some(line.text.to_owned()));
    }
    unit
}
