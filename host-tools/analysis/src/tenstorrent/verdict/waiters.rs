//! What each captured core is doing and whom it waits for, for a picture of the whole chain.

use super::chain::{Chain, core_unit, thread_unit};
use super::scene::{Kernels, Scene};
use super::tell;
use crate::tenstorrent::Card;

pub(crate) struct Wait {
    pub unit: String,
    pub doing: String,
    /// Those that could release it, each with the PC at which it would. Empty unless it is stuck.
    pub awaited: Vec<(String, Option<u32>)>,
}

pub(crate) fn waiters(cards: &[Card]) -> Vec<Wait> {
    let kernels = Kernels::of(cards);
    let scene = Scene::new(cards, &kernels);
    let chain = Chain::new(&scene);
    let wait = |index: usize| {
        let stuck = [core_unit(index), thread_unit(index)].into_iter().filter(|&unit| chain.is_stuck(unit));
        let releasers = stuck.flat_map(|unit| &chain.links[unit]).flat_map(|link| &link.releasers);
        Wait {
            unit: scene.actors[index].core.id.clone(),
            doing: tell::doing(&chain, index),
            awaited: releasers.map(|releaser| (releaser.name.to_string(), releaser.site.map(|site| site.pc))).collect(),
        }
    };
    (0..scene.actors.len()).map(wait).collect()
}
