//! A card's records, decoded tile by tile. A value that was not read is absent, never zero.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use stallscope_isa::code_file::Section;
use stallscope_isa::tensix;
use stallscope_model::device::{Queue, UnitState};
use stallscope_model::id::{Location, UnitId};
use stallscope_protocol::description::Instance;
use stallscope_protocol::record::Mark;
use stallscope_protocol::stall::{Activity, ClockId, WHOLE_DEVICE};
use stallscope_protocol::tenstorrent::{
    CORES, Channel, Chip, Go, LAUNCHED_BY_DISPATCHER, Launch, Layout, Layouts, TileName, Turn, column, names,
    subordinate_is_busy,
};

use crate::timeline::{Capture, Timeline, Track};

pub struct Card<'a> {
    pub name: String,
    pub chip: &'static Chip,
    /// `None` when the agent found no mailbox layout that fits.
    pub layout: Option<Layout>,
    pub activity: Activity,
    pub has_watcher: bool,
    /// A sub-device has made progress beside the one that stands still.
    pub works_elsewhere: bool,
    pub timeline: &'a Timeline,
    /// Every live Tensix tile. Only those that owe work, or have finished the same launch, are captured.
    pub tiles: Vec<Tile<'a>>,
    /// From dispatch telemetry.
    pub dispatchers: Vec<Registers<'a>>,
    /// Each named like `eth20,25`.
    pub ethernet: Vec<Registers<'a>>,
    /// Clock, temperature and the like.
    pub sensors: Option<Registers<'a>>,
    pub health: Option<Registers<'a>>,
}

pub struct Tile<'a> {
    pub id: Location,
    pub coordinates: (u8, u8),
    /// As tt-metal's programs give them.
    pub logical: (u8, u8),
    /// It is in a launch that is not a permanent kernel, and not of a sub-device that works beside a standstill.
    pub owed: bool,
    /// It owes work, and has not had the go for it.
    pub lacks_go: bool,
    /// It has finished the launch that other tiles are in. Only its BRISC and NCRISC kernels are captured.
    pub finished: bool,
    pub registers: Registers<'a>,
    /// In the order of [`CORES`].
    pub cores: Vec<Core>,
    /// Those that the launch uses.
    pub buffers: Vec<CircularBuffer>,
    /// The launch message; read it with [`Card::launch`].
    pub launch: Option<&'a [u8]>,
    /// That of the last launch in which it finished the same kernels.
    pub earlier_launch: Option<&'a [u8]>,
    /// The launch message, the kernel's config, the watcher's fields and polled words.
    pub memory: Vec<Memory<'a>>,
    /// Code round the PCs that are outside the kernels.
    pub code_windows: Vec<Memory<'a>>,
}

/// Captured bytes of L1.
#[derive(Clone, Copy, Debug)]
pub struct Memory<'a> {
    pub address: u32,
    pub bytes: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct Core {
    pub id: UnitId,
    pub name: &'static str,
    pub state: UnitState,
    /// As sampled, in order.
    pub pcs: Vec<u32>,
    pub kernel: Option<Kernel>,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// The id under which Inspector lists it.
    pub id: u16,
    /// Where it runs from, which for Wormhole's NCRISC is not where it lies in L1.
    pub entry: u32,
    /// Empty when the capture ended before it was read.
    pub code: Arc<[u8]>,
}

#[derive(Clone, Debug)]
pub struct CircularBuffer {
    pub index: u32,
    pub queue: Queue,
}

/// One instance's columns, by the names in [`column`].
#[derive(Clone)]
pub struct Registers<'a> {
    pub instance: Instance<'a>,
    timeline: &'a Timeline,
    indexes: Arc<HashMap<&'a str, usize>>,
}

impl<'a> Registers<'a> {
    fn of_block(timeline: &'a Timeline, block: &str) -> Vec<Self> {
        let mut indexes = None;
        let instances = timeline.description.instances_of(block);
        let registers = instances.map(|instance| {
            let names = instance.block.registers.iter().map(|register| register.name.as_str());
            let indexes = indexes.get_or_insert_with(|| Arc::new(names.zip(0..).collect()));
            Self { instance, timeline, indexes: Arc::clone(indexes) }
        });
        registers.collect()
    }

    fn column(&self, name: &str) -> Option<usize> {
        Some(self.instance.first_column + self.indexes.get(name)?)
    }

    /// The last reading, however old.
    pub fn track(&self, name: &str) -> Option<Track> {
        self.timeline.track(self.column(name)?)
    }

    /// The value of that reading.
    pub fn last(&self, name: &str) -> Option<u32> {
        self.track(name).map(|track| track.value as u32)
    }

    pub fn owes(&self) -> bool {
        self.track(column::OWED).is_some_and(|track| track.value != 0)
    }

    /// Each sub-device is one, and has its own order of launches.
    fn partition(&self) -> usize {
        self.last(column::OWED).unwrap_or(0) as usize
    }

    /// Of a tile that owes work which a dispatcher launched.
    fn turn(&self) -> Option<Turn> {
        let has_go = self.last(column::GO).map(Go).filter(|go| go.is_running() || go.is_done())?.is_running();
        let turn = Turn { has_go, launch_index: self.last(column::LAUNCH_INDEX)?, run_id: self.last(column::RUN_ID) };
        (self.owes() && self.last(column::MODE)? == u32::from(LAUNCHED_BY_DISPATCHER)).then_some(turn)
    }

    /// The last value, if it was read during the present standstill. An older one may be another launch's.
    pub fn value(&self, name: &str) -> Option<u32> {
        let since = self.timeline.rule.still_since_ns().unwrap_or(0);
        self.track(name).filter(|track| track.read_ns >= since).map(|track| track.value as u32)
    }

    /// Every value that the capture read, or else the last one of the history.
    pub fn samples(&self, name: &str) -> Vec<u32> {
        let captured = self.timeline.current_capture().zip(self.column(name));
        let samples: Vec<u32> =
            captured.iter().flat_map(|&(capture, column)| capture.samples(column)).map(|v| v as u32).collect();
        if samples.is_empty() { self.value(name).into_iter().collect() } else { samples }
    }
}

impl Memory<'_> {
    pub fn word(&self, address: u32) -> Option<u32> {
        let bytes = self.bytes.get(address.checked_sub(self.address)? as usize..)?;
        bytes.first_chunk().copied().map(u32::from_le_bytes)
    }
}

impl Kernel {
    pub fn memory(&self) -> Memory<'_> {
        Memory { address: self.entry, bytes: &self.code }
    }
}

impl Core {
    /// Its kernel, if the captured code holds `pc`.
    pub fn kernel_at(&self, pc: u32) -> Option<&Kernel> {
        self.kernel.as_ref().filter(|kernel| kernel.memory().word(pc).is_some())
    }
}

impl Tile<'_> {
    /// A word of L1 data, if the capture holds it.
    pub fn word(&self, address: u32) -> Option<u32> {
        self.memory.iter().rev().find_map(|memory| memory.word(address))
    }

    /// The instruction word that a core would fetch.
    pub fn code_word(&self, core: &Core, pc: u32) -> Option<u32> {
        let kernels = [core].into_iter().chain(&self.cores).filter_map(|core| core.kernel.as_ref().map(Kernel::memory));
        kernels.chain(self.code_windows.iter().copied()).find_map(|memory| memory.word(pc))
    }
}

/// A capture's parts by tile.
#[derive(Default)]
struct Parts<'a> {
    finished: bool,
    launch: Option<&'a [u8]>,
    earlier_launch: Option<&'a [u8]>,
    memory: Vec<Memory<'a>>,
    code: Vec<(&'a str, Memory<'a>)>,
}

fn parts_by_tile(capture: Option<&Capture>) -> HashMap<&str, Parts<'_>> {
    let mut tiles: HashMap<&str, Parts> = HashMap::new();
    for snapshot in capture.iter().flat_map(|capture| &capture.snapshots) {
        let parts = tiles.entry(&snapshot.subject).or_default();
        parts.memory.push(Memory { address: snapshot.address as u32, bytes: &snapshot.bytes });
        parts.finished |= snapshot.name == names::FINISHED_LAUNCH;
        if [names::LAUNCH, names::FINISHED_LAUNCH].contains(&snapshot.name.as_str()) {
            parts.launch = Some(&snapshot.bytes);
        } else if snapshot.name == names::EARLIER_LAUNCH {
            parts.earlier_launch = Some(&snapshot.bytes);
        }
    }
    for code in capture.iter().flat_map(|capture| &capture.code) {
        let memory = Memory { address: code.address as u32, bytes: &code.bytes };
        tiles.entry(&code.subject).or_default().code.push((&code.unit, memory));
    }
    tiles
}

impl<'a> Card<'a> {
    /// `None` when the device is not a Tenstorrent card.
    pub fn decode(timeline: &'a Timeline) -> Option<Self> {
        Self::with(timeline, timeline.current_capture())
    }

    /// With the launches of its last capture, though it has moved on since. Only those are to be trusted.
    pub fn with_last_capture(&self) -> Option<Self> {
        Self::with(self.timeline, Some(&self.timeline.capture))
    }

    fn with(timeline: &'a Timeline, capture: Option<&'a Capture>) -> Option<Self> {
        let description = &timeline.description;
        let layouts = description.properties.get(names::LAYOUT_DEFINITION).and_then(|text| Layouts::parse(text).ok());
        let (rule, activity) = (&timeline.rule, timeline.activity());
        let is_after_standstill =
            |time_ns: u64| activity != Activity::Running && rule.still_since_ns().is_some_and(|since| time_ns > since);
        let mut card = Self {
            name: description.name.clone(),
            chip: Chip::named(&description.arch)?,
            layout: layouts.and_then(|layouts| layouts.all().first().cloned()),
            activity,
            works_elsewhere: rule.moved_ns(ClockId::Partition(WHOLE_DEVICE)).is_some_and(is_after_standstill),
            has_watcher: timeline.capture.snapshots.iter().any(|snapshot| snapshot.name == names::WATCHER),
            timeline,
            tiles: Vec::new(),
            dispatchers: Registers::of_block(timeline, names::DISPATCH_BLOCK),
            ethernet: Registers::of_block(timeline, names::ETHERNET_BLOCK),
            sensors: Registers::of_block(timeline, names::CARD_BLOCK).pop(),
            health: Registers::of_block(timeline, names::HEALTH_BLOCK).pop(),
        };
        let (mut parts, has_moved_on) = (parts_by_tile(capture), timeline.current_capture().is_none());
        let tiles = Registers::of_block(timeline, names::TILE_BLOCK);
        let turns: Vec<_> = tiles.iter().filter_map(|tile| Some((tile.partition(), tile.turn()?))).collect();
        let running = rule.owed().filter(|owed| owed.activity == Activity::Running && card.works_elsewhere);
        let running: Vec<_> = running.map(|owed| owed.clock).collect();
        let tile = |registers: Registers<'a>| {
            // Earlier agents counted such a tile as owing, and captured the next launch from it.
            let others =
                turns.iter().filter(|(partition, _)| *partition == registers.partition()).map(|&(_, turn)| turn);
            let is_early = registers.turn().is_some_and(|turn| turn.is_early(others));
            let is_running = running.contains(&ClockId::Partition(registers.partition()));
            let parts = parts
                .remove(registers.instance.name)
                .filter(|_| has_moved_on || !is_early && !is_running)
                .unwrap_or_default();
            card.tile(parts, registers.owes() && !is_early && !is_running, registers)
        };
        card.tiles = tiles.into_iter().filter_map(tile).collect();
        // Harvested rows and columns come last, so the live ones count up from 0.
        let (columns, rows): (BTreeSet<u8>, BTreeSet<u8>) = card.tiles.iter().map(|tile| tile.coordinates).unzip();
        for Tile { coordinates: (x, y), logical, .. } in &mut card.tiles {
            *logical = (columns.range(..*x).count() as u8, rows.range(..*y).count() as u8);
        }
        Some(card)
    }

    /// Whether a register that is read once a second has changed since those were first read.
    pub fn has_changed(&self, registers: &Registers, name: &str) -> bool {
        let first = self.ethernet.iter().filter_map(|port| port.track(column::PORT_STATUS)).map(|it| it.since_ns).min();
        registers.track(name).zip(first).is_some_and(|(track, first)| track.since_ns > first)
    }

    /// Why its recording ended, if that was not the agent's own doing.
    pub fn departure(&self) -> Option<&str> {
        let mark = self.timeline.mark(Mark::LOST).or(self.timeline.mark(Mark::DETACHED))?;
        // A workload that gives up on a hang leaves the card as it stood.
        (!mark.is_agents_absence() && self.activity == Activity::Running && !self.owes_nothing()).then_some(&mark.label)
    }

    /// The stall rule calls a card running for a while after that.
    pub fn owes_nothing(&self) -> bool {
        self.timeline.rule.still_since_ns().is_none()
    }

    /// Of the launch that it is in, or else of the last that it finished. Slow dispatch gives none.
    pub fn run_id(&self) -> Option<u32> {
        let owed =
            self.tiles.iter().filter(|tile| tile.owed).filter_map(|tile| tile.registers.last(column::RUN_ID)).min();
        let last = || self.tiles.iter().filter_map(|tile| Some(self.launch(tile)?.run_id())).max();
        owed.or_else(last).filter(|&run| run != 0)
    }

    pub fn disassemble(&self, pc: u32, word: u32) -> String {
        let section = Section { address: pc.into(), bytes: word.to_le_bytes().to_vec(), ..Section::default() };
        let mut text = String::new();
        tensix::disassemble(self.chip, &section, &mut |line| line.text.clone_into(&mut text));
        text
    }

    pub fn launch<'b>(&'b self, tile: &Tile<'b>) -> Option<Launch<'b>> {
        Some(Launch { layout: self.layout.as_ref()?, bytes: tile.launch? })
    }

    /// Its ends of global circular buffers and dataflow buffers, one for each peer.
    pub fn channels(&self, tile: &Tile) -> Vec<Channel> {
        let read = &mut |address| tile.word(address);
        let listed = self.launch(tile).map_or_else(Vec::new, |launch| Channel::listed(self.chip, launch, read));
        listed
            .into_iter()
            .filter_map(|(kind, record)| Channel::of_buffer(self.chip, kind, record, read))
            .flatten()
            .collect()
    }

    fn tile(&self, parts: Parts<'a>, owed: bool, registers: Registers<'a>) -> Option<Tile<'a>> {
        let id = self.timeline.id.at(registers.instance.name);
        Some(Tile {
            coordinates: TileName::parse(registers.instance.name)?.0,
            logical: (0, 0),
            owed,
            lacks_go: owed && registers.turn().is_some_and(|turn| !turn.has_go),
            finished: parts.finished,
            cores: (0..CORES.len()).map(|index| self.core(&id, index, &registers, &parts)).collect(),
            id,
            buffers: if owed { self.buffers(&registers) } else { Vec::new() },
            launch: parts.launch,
            earlier_launch: parts.earlier_launch,
            code_windows: parts.code.iter().filter(|(unit, _)| unit.is_empty()).map(|&(_, memory)| memory).collect(),
            memory: parts.memory,
            registers,
        })
    }

    fn core(&self, tile: &Location, index: usize, registers: &Registers, parts: &Parts) -> Core {
        let name = CORES[index];
        let launch = self.layout.as_ref().zip(parts.launch).map(|(layout, bytes)| Launch { layout, bytes });
        let runs_here = |launch: &Launch| match parts.finished {
            true => launch.finished_cores().any(|core| core == index),
            false => launch.enabled_cores().any(|core| core == index),
        };
        let code = parts.code.iter().find(|(unit, _)| *unit == name);
        let kernel = launch.filter(runs_here).map(|launch| Kernel {
            id: launch.kernel_id(index),
            entry: self.chip.entry_point(index, launch.text_address(index)),
            code: code.map(|(_, code)| code.bytes.into()).unwrap_or_default(),
        });
        let pcs = registers.samples(&column::of(name, column::PC));
        let in_kernel = match index.checked_sub(1) {
            // Its sync bytes may be those of the next launch.
            _ if parts.finished => Some(false),
            _ if registers.turn().is_some_and(|turn| !turn.has_go) => Some(true),
            Some(subordinate) => registers.last(column::SYNC).map(|sync| subordinate_is_busy(sync, subordinate)),
            None if registers.last(column::GO).is_some_and(|go| !Go(go).is_running()) => Some(false),
            // BRISC has no sync byte. When its kernel is done it waits in firmware, which lies below the config base.
            None => launch.filter(|_| !pcs.is_empty()).map(|launch| pcs.iter().any(|&pc| pc >= launch.config_base())),
        };
        let state = match (in_kernel, launch.is_some(), kernel.is_some()) {
            (_, true, false) => UnitState::Idle,
            (Some(true), ..) => UnitState::Busy,
            (Some(false), _, true) => UnitState::Finished,
            (Some(false), ..) => UnitState::Idle,
            (None, ..) => UnitState::Unknown,
        };
        Core { id: tile.unit(name), name, state, pcs, kernel }
    }

    fn buffers(&self, registers: &Registers) -> Vec<CircularBuffer> {
        let since = self.timeline.rule.still_since_ns().unwrap_or(0);
        let buffers = registers.instance.block.queues.iter().zip(0..).filter_map(|(described, index)| {
            let mut queue = self.timeline.queue(registers.instance, described, since)?;
            queue.capacity = registers.value(&column::of(&described.name, column::PAGES)).map(u64::from);
            // The counters are first read some time into a standstill, and any move of theirs would have ended it.
            queue.still_seconds = self.timeline.still_seconds().unwrap_or(queue.still_seconds);
            (described.name == column::buffer(index)).then_some(CircularBuffer { index, queue })
        });
        buffers.collect()
    }
}
