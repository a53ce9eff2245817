//! A GPU's compute units, in a row for each shader array.

use std::collections::BTreeMap;

use stallscope_model::device::{Cell, Device, UnitState};
use stallscope_protocol::amdgpu::generation::Generation;
use stallscope_protocol::amdgpu::schema::{block, column, property};

use super::wave::compute_unit;
use crate::timeline::Timeline;

const MAX_ARRAYS: usize = 64;
const MAX_SIMDS: usize = 1 << 14;

pub(super) fn cells(timeline: &Timeline, device: &Device) -> Vec<Cell> {
    let (properties, has_waves) = (&timeline.description.properties, !device.units.is_empty());
    let mut occupancy: BTreeMap<String, Option<u64>> = BTreeMap::new();
    let shape = properties.get(property::SHAPE).into_iter().flat_map(|shape| shape.split('x'));
    if let [xccs, engines, arrays, units] = shape.map_while(|count| count.parse::<u8>().ok()).collect::<Vec<_>>()[..] {
        // From gfx10 on a wave's place names a workgroup processor, which is two compute units.
        let generation = properties.get(property::GENERATION).and_then(|name| Generation::named(name));
        let units = if generation.is_none_or(|known| known.major() >= 10) { units.div_ceil(2) } else { units };
        let rows = (0..xccs).flat_map(|xcc| (0..engines).flat_map(move |se| (0..arrays).map(move |sh| (xcc, se, sh))));
        for (xcc, se, sh) in rows.take(MAX_ARRAYS) {
            occupancy.extend((0..units).map(|cu| (format!("xcc{xcc}/se{se}/sh{sh}/cu{cu}"), None)));
        }
    }
    let simds = timeline.description.instances_of(block::SIMD).take(if has_waves { 0 } else { MAX_SIMDS });
    let sampled =
        simds.filter_map(|it| Some((compute_unit(it.name)?, timeline.track(it.column(column::WAVES)?)?.value)));
    let captured = device.units.iter().map(|wave| (&*wave.id.location.name, 1)).filter(|(unit, _)| !unit.is_empty());
    for (unit, waves) in sampled.chain(captured) {
        let count = occupancy.entry(unit.to_owned()).or_default();
        *count = Some(count.unwrap_or(0).saturating_add(waves));
    }
    let cell = |(name, occupancy): (String, Option<u64>)| {
        let (array, unit) = name.rsplit_once('/')?;
        let state = match occupancy {
            // A scan that found any wave has looked everywhere.
            _ if has_waves => UnitState::Idle,
            Some(0) => UnitState::Idle,
            Some(_) => UnitState::Busy,
            None => UnitState::Unknown,
        };
        let (row, column) = (array.to_owned(), unit.trim_start_matches(char::is_alphabetic).to_owned());
        Some(Cell { location: timeline.id.at(&name), row, column, state, occupancy })
    };
    occupancy.into_iter().filter_map(cell).collect()
}
