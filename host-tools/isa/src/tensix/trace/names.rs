//! Names for memory whose layout depends on the firmware. They come from the file's symbols, or else from how the
//! kernel uses it, never from a table of one release.

use std::collections::{BTreeMap, BTreeSet};

use crate::tensix::Wanted;
use crate::tensix::address::TileAddress;
use crate::tensix::kernel::Value;
use crate::tensix::launched::Launched;
use crate::tensix::signal::Signal;
use crate::tensix::wait::{Poll, Polled};

const CB_FIELDS: [(u32, &str); 9] = [
    (0, "fifo_size"),
    (4, "fifo_limit"),
    (8, "fifo_page_size"),
    (12, "fifo_num_pages"),
    (16, "fifo_rd_ptr"),
    (20, "fifo_wr_ptr"),
    (24, "tiles_acked"),
    (26, "tiles_received"),
    (28, "fifo_wr_tile_ptr"),
];
const CB_INTERFACE_BYTES: u32 = 32;
const RUN_GO: u32 = 0x80;

#[derive(Default)]
pub struct Names {
    by_address: BTreeMap<u32, String>,
    by_step: BTreeMap<usize, &'static str>,
}

impl Names {
    pub fn infer(core: &Launched, polls: &[Poll]) -> Self {
        let mut names = Self::default();
        names.by_address.extend(core.kernel.argument_pointer().map(|pointer| (pointer, "rta_l1_base".to_owned())));
        let symbol = core.kernel.code.variables.iter().find(|variable| variable.name == "cb_interface");
        if let Some(base) = symbol.map(|symbol| symbol.address).or_else(|| cb_interface(core)) {
            let used = core.releases.iter().map(|release| release.signal).chain(polls.iter().filter_map(Poll::signal));
            for signal in used {
                let (Signal::CbFilled(Some(cb)) | Signal::CbFreed(Some(cb))) = signal else { continue };
                let start = base.wrapping_add(CB_INTERFACE_BYTES * cb);
                let field = |(offset, name)| (start.wrapping_add(offset), format!("cb_interface[{cb}].{name}"));
                names.by_address.extend(CB_FIELDS.map(field));
            }
        }
        // A kernel starts by polling a byte of the go message, which a word of L1 selects.
        let waits_for_go = |poll: &&Poll| {
            matches!(poll.polled, Polled::Word { .. }) && poll.condition.wanted() == Some(Wanted::Exactly(RUN_GO))
        };
        if let Some(go) = polls.first().filter(waits_for_go) {
            core.kernel.walk(
                core.kernel.address(go.site.step),
                |_| false,
                |part| {
                    if let Value::Loaded(index) = *part {
                        names.by_step.extend([(go.site.step, "GO_MSG.signal"), (index, "GO_MSG_INDEX")]);
                    }
                    true
                },
            );
        }
        names
    }

    pub fn of(&self, core: &Launched, step: usize, place: TileAddress) -> String {
        let by_address = |address: u32| {
            let variables = &core.kernel.code.variables;
            let symbol = variables[..variables.partition_point(|variable| variable.address <= address)].last();
            let symbol = symbol.filter(|symbol| address - symbol.address < symbol.bytes);
            let inferred = self.by_address.get(&address).filter(|_| symbol.is_none_or(|s| s.name == "cb_interface"));
            inferred.cloned().or(symbol.map(|symbol| match address - symbol.address {
                0 => symbol.name.clone(),
                offset => format!("{}+{offset:#x}", symbol.name),
            }))
        };
        let named = match place {
            _ if self.by_step.contains_key(&step) => Some(self.by_step[&step].to_owned()),
            TileAddress::Local(address) | TileAddress::L1(address) => by_address(address),
            _ => None,
        };
        named.unwrap_or_else(|| place.name(core.chip()))
    }
}

/// Finds the array of buffer records by the pointer that advances by the page size of its record.
fn cb_interface(core: &Launched) -> Option<u32> {
    let lowest = |is_producer: bool| {
        let cb = |signal| match signal {
            Signal::CbFilled(cb) if is_producer => cb,
            Signal::CbFreed(cb) if !is_producer => cb,
            _ => None,
        };
        core.releases.iter().filter_map(|release| cb(release.signal)).min()
    };
    let (cb, pointer_offset) = lowest(false).map(|cb| (cb, 16)).or(lowest(true).map(|cb| (cb, 20)))?;
    let record = |step: usize| {
        let TileAddress::Local(pointer) = core.place(step).filter(|_| core.is_store(step))? else { return None };
        let mut presets = BTreeSet::new();
        core.kernel.walk(
            core.kernel.result(step),
            |_| true,
            |part| {
                if let Value::Preset(address) = *part {
                    presets.insert(address);
                }
                true
            },
        );
        let record = pointer - pointer_offset;
        (presets.contains(&pointer) && presets.contains(&(record + 8))).then_some(record)
    };
    Some((0..core.kernel.steps.len()).filter_map(record).min()? - CB_INTERFACE_BYTES * cb)
}
