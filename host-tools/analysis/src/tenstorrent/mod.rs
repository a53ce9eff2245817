//! Tenstorrent cards.
//!
//! `state` decodes each tile's records. `waits` finds what each core waits for and who could release it, and `system`
//! gives that to the judge.

mod arguments;
mod health;
mod inspect;
mod mesh;
mod names;
mod state;
mod system;
mod waits;

use stallscope_model::cores;
use stallscope_model::system::System;
use stallscope_protocol::description::Description;
use stallscope_protocol::tenstorrent::Chip;

pub use self::inspect::{Inspection, NoSuchTile, WholeCore};
pub use self::names::Symbols;
pub use self::state::{Card, CircularBuffer, Core, Kernel, Memory, Registers, Tile};
pub use self::system::Cards;
pub use self::waits::TraceError;
use crate::family::{Facts, Family};
use crate::timeline::Timeline;

pub struct Tenstorrent;

impl Family for Tenstorrent {
    fn owns(&self, description: &Description) -> bool {
        Chip::named(&description.arch).is_some()
    }

    fn read<'a>(&self, timelines: &[&'a Timeline]) -> (System, Box<dyn Facts + 'a>) {
        let cards = cores::map(timelines.iter(), |timeline| Card::decode(timeline));
        let cards = Cards::analyse(cards.into_iter().flatten().collect());
        (cards.system(), Box::new(cards))
    }
}
