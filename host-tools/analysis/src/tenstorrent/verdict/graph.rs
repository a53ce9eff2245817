//! The dependency graph of one captured tile, marked with where its cores stand.

use stallscope_isa::tensix::{self, Mark};
use stallscope_model::graph::Graph;

use super::chain::{Chain, core_unit, thread_unit};
use super::scene::{Actor, Kernels, Scene, stands_still};
use super::stance::Stance;
use super::{judge_chain, tell};
use crate::tenstorrent::Card;

const TILES_LISTED: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("the recording holds no Tensix code; only a capture of a busy card does")]
    NoCode,
    #[error("the capture has no code of tile {asked}; it has {}", .available.join(", "))]
    NoSuchTile { asked: String, available: Vec<String> },
}

/// `tile` is such as `1,2` or `tt0/1,2`. Without it, the tile is that of the first finding.
pub fn trace(cards: &[Card], tile: Option<&str>) -> Result<Graph, TraceError> {
    let kernels = Kernels::of(cards);
    let scene = Scene::new(cards, &kernels);
    let chain = Chain::new(&scene);
    let findings = judge_chain(&chain).findings;
    let with_code = || scene.actors.iter().enumerate().filter(|(_, actor)| actor.code.is_some());
    let (any, _) = with_code().next().ok_or(TraceError::NoCode)?;
    let chosen = match tile {
        Some(asked) => {
            let is_asked = |actor: &Actor| actor.tile.id == asked || actor.tile.id.ends_with(&format!("/{asked}"));
            with_code().find(|(_, actor)| is_asked(actor)).map(|(index, _)| index).ok_or_else(|| {
                let mut available: Vec<_> = with_code().map(|(_, actor)| actor.tile.id.clone()).collect();
                available.dedup();
                if available.len() > TILES_LISTED {
                    let more = available.split_off(TILES_LISTED).len();
                    available.push(format!("{more} more"));
                }
                TraceError::NoSuchTile { asked: asked.to_owned(), available }
            })?
        }
        None => {
            let first = findings.first().and_then(|finding| finding.unit.as_ref());
            with_code().find(|(_, actor)| Some(&actor.core.id) == first).map_or(any, |(index, _)| index)
        }
    };
    let (mut marks, mut notes) = (Vec::new(), Vec::new());
    for index in scene.tile_mates(chosen) {
        let actor = &scene.actors[index];
        for unit in [core_unit(index), thread_unit(index)] {
            let is_in_kernel = actor.is_on_known_path || unit == thread_unit(index);
            let marked = chain.links[unit].iter().filter(|_| is_in_kernel).filter_map(|link| {
                let missing = link.wait.need.signal().filter(|_| chain.is_stuck(unit));
                Some(Mark { core: actor.which, site: link.wait.site?, missing })
            });
            marks.extend(marked);
        }
        let is_marked = marks.iter().any(|mark| mark.core == actor.which);
        let sampled = actor.code.as_ref().zip(actor.core.pcs.last()).and_then(|(code, &pc)| code.site_at(pc));
        marks.extend(sampled.filter(|_| !is_marked).map(|site| Mark { core: actor.which, site, missing: None }));
        if stands_still(scene.card_of(actor)) && !matches!(actor.stance, Stance::Idle) {
            notes.push(format!("{} {}", actor.core.id, tell::doing(&chain, index)));
        }
    }
    let cores: Vec<_> =
        scene.actors[scene.tile_mates(chosen)].iter().filter_map(|actor| actor.code.as_deref()).collect();
    let mut graph = tensix::trace(&cores, &marks);
    if notes.is_empty() {
        notes.push(format!("{} was not standing still", scene.actors[chosen].tile.id));
    }
    let is_here = |unit: &String| scene.actors[scene.tile_mates(chosen)].iter().any(|actor| actor.core.id == *unit);
    let cause = findings.iter().find(|finding| finding.unit.as_ref().is_some_and(is_here));
    notes.extend(cause.map(|finding| format!("cause ({}): {}", finding.confidence.name(), finding.summary)));
    graph.notes.splice(0..0, notes);
    Ok(graph)
}
