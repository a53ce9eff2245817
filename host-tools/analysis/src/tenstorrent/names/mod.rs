//! Operations, kernels, functions and lines, from the workload's own files. They change no culprit.

mod symbols;

use std::collections::{BTreeSet, HashMap};

use stallscope_model::device::{Frame, Unit};
use stallscope_protocol::record::Text;
use stallscope_protocol::tenstorrent::names;

use self::symbols::Symbols;
use super::{Card, Core, Tile};

/// A kernel by its id, or a core's firmware.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Program {
    Kernel(u16),
    Firmware(&'static str),
}

pub struct Names<'a> {
    texts: HashMap<&'a str, &'a str>,
    /// By the snapshot's subject.
    files: HashMap<&'a str, Symbols<'a>>,
    mismatched: BTreeSet<Program>,
}

fn texts<'a>(card: &Card<'a>) -> impl Iterator<Item = &'a Text> {
    let began = card.timeline.capture.begin.as_ref().map_or(0, |begin| begin.time_ns);
    card.timeline.texts.iter().filter(move |text| text.time_ns >= began)
}

impl<'a> Names<'a> {
    pub fn of(card: &Card<'a>) -> Self {
        let snapshots = card.timeline.capture.snapshots.iter();
        let files = snapshots.filter(|file| [names::KERNEL_ELF, names::FIRMWARE_ELF].contains(&file.name.as_str()));
        Self {
            texts: texts(card).map(|text| (text.source.as_str(), text.text.as_str())).collect(),
            files: files.filter_map(|file| Some((file.subject.as_str(), Symbols::parse(&file.bytes)?))).collect(),
            mismatched: BTreeSet::new(),
        }
    }

    pub fn notes(self, card: &Card) -> Vec<String> {
        let missing = texts(card).filter(|text| text.source == names::NAMES_NOTE);
        let mismatched = self.mismatched.into_iter().map(|program| {
            let what = match program {
                Program::Kernel(id) => format!("kernel {id}"),
                Program::Firmware(core) => format!("{core}'s firmware"),
            };
            format!("the ELF file of {what} is not the code that was running, so its names are not used")
        });
        let all = missing.map(|note| format!("names are missing: {}", note.text)).chain(mismatched);
        all.map(|note| format!("{}: {note}", card.name)).collect()
    }

    pub fn name(&mut self, unit: &mut Unit, tile: &Tile, core: &Core, run_id: Option<u32>) {
        let text =
            |prefix: &str, id: u32| self.texts.get(format!("{prefix}{id}").as_str()).map(|&text| text.to_owned());
        unit.operation = run_id.and_then(|id| text(names::OPERATION_NAME, id));
        unit.kernel = core.kernel.as_ref().and_then(|kernel| text(names::KERNEL_NAME, kernel.id.into()));
        unit.frames = unit.pc.and_then(|pc| self.frames(tile, core, pc.0 as u32)).unwrap_or_default();
        // Inspector's logs may be an earlier run's, whose ids mean other kernels.
        if core.kernel.as_ref().is_some_and(|kernel| self.mismatched.contains(&Program::Kernel(kernel.id))) {
            (unit.operation, unit.kernel) = (None, None);
        }
        unit.source = unit.frames.first().map(Frame::to_string).or(unit.kernel.clone());
    }

    fn frames(&mut self, tile: &Tile, core: &Core, pc: u32) -> Option<Vec<Frame>> {
        let (what, symbols, code, linked_at) = match core.kernel_at(pc) {
            Some(kernel) => {
                let symbols = self.files.get(format!("{}/{}", kernel.id, core.name).as_str())?;
                (Program::Kernel(kernel.id), symbols, kernel.memory(), symbols.text_address)
            }
            None => {
                let window = *tile.code_windows.iter().find(|window| window.word(pc).is_some())?;
                (Program::Firmware(core.name), self.files.get(core.name)?, window, window.address.into())
            }
        };
        if !symbols.matches(linked_at, code.bytes) {
            self.mismatched.insert(what);
            return None;
        }
        Some(symbols.frames(linked_at.wrapping_add((pc - code.address).into())))
    }
}
