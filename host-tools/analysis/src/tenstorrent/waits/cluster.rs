//! Every captured core, with its code analysed.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use stallscope_isa::tensix::{self, Chip, Code, Kernel, Launch, Launched, Request, Site};
use stallscope_model::device::UnitState;
use stallscope_model::finding;
use stallscope_model::id::UnitId;
use stallscope_protocol::stall::Activity;
use stallscope_protocol::tenstorrent::{CONFIG_SLOT_BYTES, column};
use xxhash_rust::xxh64::xxh64;

use super::observe::{self, CoreState, Stop, Thread};
use super::peers::{self, Oddity};
use crate::tenstorrent::arguments::may_be_another_cores;
use crate::tenstorrent::mesh::Mesh;
use crate::tenstorrent::names::Names;
use crate::tenstorrent::{Card, Core, Tile};

/// Tiles that run the same code share its analysis.
pub struct Kernels(BTreeMap<Key, (Kernel, u64)>);

type Key = (Chip, tensix::Core, u32, Arc<[u8]>);

pub struct Risc<'a> {
    /// Among the cluster's cards.
    pub card: usize,
    pub tile: &'a Tile<'a>,
    pub core: &'a Core,
    pub which: tensix::Core,
    pub code: Option<Rc<Launched<'a>>>,
    /// A digest of what its kernel does, which no build, address or argument changes.
    pub outline: u64,
    /// Its own runtime arguments.
    pub arguments: Vec<u32>,
    /// Those of them that do not fit in with its peers', or with its own last good launch.
    pub oddities: Vec<Oddity>,
    /// How its code differs from its ELF file, if it has been overwritten.
    pub damage: Option<String>,
    pub state: CoreState,
    /// Whether the sites of the state are the kernel's, and not those of firmware or of a path that was not followed.
    pub is_on_known_path: bool,
    pub thread: Thread,
}

pub struct Cluster<'a> {
    pub cards: &'a [Card<'a>],
    /// The five cores of each tile stand together.
    pub riscs: Vec<Risc<'a>>,
    /// The first two run ids among the busy tiles, each with the first tile that has it.
    pub runs: Vec<(u32, &'a Tile<'a>)>,
    pub mesh: Mesh<'a>,
    /// By card: its run id, and the name of that operation.
    pub operations: Vec<(Option<u32>, Option<String>)>,
}

/// The samples of a capture describe one state only if nothing moved while they were taken.
pub fn stands_still(card: &Card) -> bool {
    let began = card.timeline.capture.begin.as_ref().map(|mark| mark.time_ns);
    match card.activity {
        Activity::Standstill => true,
        Activity::Suspect => card.timeline.still_since_ns().zip(began).is_some_and(|(still, began)| still <= began),
        Activity::Idle | Activity::Running => false,
    }
}

fn launched_tiles<'a>(card: &'a Card<'a>) -> impl Iterator<Item = &'a Tile<'a>> {
    card.tiles.iter().filter(|tile| tile.owed || tile.launch.is_some())
}

fn cores<'a>(tile: &'a Tile) -> impl Iterator<Item = (tensix::Core, &'a Core)> {
    tensix::Core::ALL.into_iter().zip(&tile.cores)
}

fn key(card: &Card, which: tensix::Core, core: &Core) -> Option<Key> {
    let kernel = core.kernel.as_ref().filter(|kernel| !kernel.code.is_empty())?;
    Some((card.chip, which, kernel.entry, kernel.code.clone()))
}

fn first_stream(card: &Card) -> u32 {
    card.layout.as_ref().map_or(0, |layout| layout.cb_first_stream)
}

impl Kernels {
    pub fn of(cards: &[Card]) -> Self {
        let mut kernels = BTreeMap::new();
        for card in cards {
            for key in card.tiles.iter().flat_map(cores).filter_map(|(which, core)| key(card, which, core)) {
                kernels.entry(key).or_insert_with_key(|&(chip, which, entry, ref code)| {
                    let kernel = Kernel::follow(which, Code::from_memory(chip, entry, [(entry, &code[..])]));
                    let outline = Launched::outline(&kernel, first_stream(card));
                    (kernel, outline.iter().fold(1, |digest, part| xxh64(part.as_bytes(), digest)))
                });
            }
        }
        Self(kernels)
    }
}

/// The addresses of the program's semaphores, by their ids.
pub fn semaphores(card: &Card, tile: &Tile) -> Vec<u32> {
    card.launch(tile).map_or_else(Vec::new, |launch| (0..).map_while(|id| launch.semaphore_address(id)).collect())
}

/// The kernel config without its semaphores, which are all that kernels change in it, and the fabric's connections.
fn constants(card: &Card, connections: Option<(u32, &[u8])>, tile: &Tile) -> Rc<[(u32, Vec<u8>)]> {
    let base = card.launch(tile).map(|launch| launch.config_base());
    let Some(config) = tile.memory.iter().find(|memory| Some(memory.address) == base) else { return Rc::default() };
    let semaphores = semaphores(card, tile);
    let offset = |address: u32| (address.wrapping_sub(config.address) as usize).min(config.bytes.len());
    let start = semaphores.first().map_or(0, |&first| offset(first));
    let end = semaphores.last().map_or(0, |&last| offset(last.wrapping_add(CONFIG_SLOT_BYTES))).max(start);
    let after = (config.address.wrapping_add(end as u32), config.bytes[end..].to_vec());
    let connections = connections.map(|(at, bytes)| (at, bytes.to_vec()));
    [(config.address, config.bytes[..start].to_vec()), after].into_iter().chain(connections).collect()
}

impl<'a> Cluster<'a> {
    pub fn new(cards: &'a [Card<'a>], kernels: &'a Kernels, names: &[Names]) -> Self {
        let mut riscs = Vec::with_capacity(cards.iter().flat_map(launched_tiles).count() * tensix::Core::ALL.len());
        // Cores that run the same code on the same arguments, as on every card of a data-parallel job, share that too.
        let mut shared = BTreeMap::new();
        for (index, card) in cards.iter().enumerate() {
            let connections = card.connections();
            for tile in launched_tiles(card) {
                let (message, constants, semaphores) =
                    (card.launch(tile), constants(card, connections, tile), semaphores(card, tile));
                for (which, core) in cores(tile) {
                    let kernel = key(card, which, core).and_then(|key| kernels.0.get(&key));
                    let is_shared = message.is_some_and(|message| may_be_another_cores(message, which as usize));
                    let common = message.and_then(|message| card.common_arguments(tile, message, which as usize));
                    let has_own =
                        !is_shared || common.is_none() || kernel.is_some_and(|it| it.0.reads_both_argument_lists());
                    let own = message.filter(|_| has_own).and_then(|it| card.arguments(tile, it, which as usize));
                    let launch = Launch {
                        first_stream: first_stream(card),
                        arguments: own.as_ref().map(|list| list.start),
                        common_arguments: common.map(|list| list.start),
                        semaphores: semaphores.clone(),
                        noc: message
                            .map_or(0, |it| u32::from(it.brisc_noc() & 1) ^ u32::from(which == tensix::Core::Ncrisc)),
                        constants: constants.clone(),
                    };
                    let code = kernel.map(|(kernel, _)| {
                        kernel.renew_budget();
                        let alike = shared.entry((std::ptr::from_ref(kernel), launch.clone()));
                        Rc::clone(alike.or_insert_with(|| Rc::new(Launched::new(kernel, launch.clone()))))
                    });
                    let is_read = |list: &Range<u32>| {
                        code.as_ref().is_some_and(|code| code.constants_read().range(list.clone()).next().is_some())
                    };
                    let arguments = tile.words(own.filter(|list| !is_shared || is_read(list)));
                    let mut risc = Risc {
                        card: index,
                        tile,
                        core,
                        which,
                        code,
                        arguments,
                        oddities: Vec::new(),
                        damage: tile.owed.then(|| names[index].damage(card, core)).flatten(),
                        outline: kernel.map_or(0, |&(_, outline)| outline),
                        state: CoreState::Idle,
                        is_on_known_path: false,
                        thread: Thread::Idle,
                    };
                    match core.state {
                        UnitState::Idle => {}
                        _ if !tile.owed => risc.state = CoreState::Finished,
                        _ if !stands_still(card) => risc.state = CoreState::Working,
                        _ if tile.lacks_go => risc.state = CoreState::Stopped(Stop::NoGo),
                        _ => observe::observe(card, &mut risc, launch),
                    }
                    riscs.push(risc);
                }
            }
        }
        peers::mark_oddities(cards, &mut riscs);
        let busy = cards.iter().flat_map(|card| &card.tiles).filter(|tile| tile.owed);
        let mut runs =
            busy.filter_map(|tile| Some((tile.registers.value(column::RUN_ID).filter(|&run| run != 0)?, tile)));
        let first = runs.next();
        let second = first.and_then(|(first, _)| runs.find(|&(run, _)| run != first));
        let mut operations =
            Vec::from_iter(cards.iter().zip(names).map(|(card, names)| (card.run_id(), names.operation(card))));
        // A program that launches on each card by itself gives each launch an id of its own.
        if cards.len() > 2 && operations.iter().map(|(run, _)| run).all_unique() {
            operations.iter_mut().for_each(|(run, _)| *run = None);
        }
        Self { cards, riscs, runs: first.into_iter().chain(second).collect(), mesh: Mesh::of(cards), operations }
    }

    /// How the launch on one card stands to that on another, where their run ids tell. Each host counts its own.
    pub fn compare_runs(&self, card: usize, other: usize) -> Option<Ordering> {
        let is_one_host = self.cards[card].timeline.id.host == self.cards[other].timeline.id.host;
        Some(self.operations[card].0?.cmp(&self.operations[other].0?)).filter(|_| is_one_host)
    }

    pub fn card_of(&self, risc: &Risc) -> &'a Card<'a> {
        &self.cards[risc.card]
    }

    /// The indexes of a card's riscs.
    pub fn riscs_of(&self, card: usize) -> Range<usize> {
        self.riscs.partition_point(|risc| risc.card < card)..self.riscs.partition_point(|risc| risc.card <= card)
    }

    pub fn find(&self, unit: &UnitId) -> Option<usize> {
        let card = self.cards.iter().position(|card| card.timeline.id == *unit.device())?;
        self.riscs_of(card).find(|&risc| self.riscs[risc].core.id == *unit)
    }

    /// The indexes of the five cores of a RISC's tile.
    pub fn tile_mates(&self, risc: usize) -> Range<usize> {
        let first = risc - self.riscs[risc].which as usize;
        first..first + tensix::Core::ALL.len()
    }
}

impl Risc<'_> {
    /// Where the core stands in its kernel. Empty if that is not known.
    pub fn sites(&self) -> Vec<Site> {
        match &self.state {
            _ if !self.is_on_known_path => Vec::new(),
            CoreState::Polling(polls) => polls.iter().map(|poll| poll.site).collect(),
            CoreState::HeldByThread(sites) | CoreState::HeldByFifo(sites, _) => sites.clone(),
            _ => Vec::new(),
        }
    }

    /// The instruction, with the calls that led to it.
    pub fn stack(&self, site: Site) -> finding::Site {
        let callers =
            self.code.iter().filter(|_| self.core.kernel_at(site.pc).is_some()).flat_map(|code| code.callers(site));
        finding::Site {
            unit: self.core.id.clone(),
            stack: [site.pc].into_iter().chain(callers).map(u64::from).collect(),
        }
    }

    /// Whether an argument that decides how often it loops, or where it sends, is odd.
    pub fn is_odd(&self) -> bool {
        self.oddities.iter().any(|oddity| oddity.steers)
    }

    /// The arguments that decide how often it loops, or where it sends, each with its index.
    pub fn steering_arguments(&self) -> Vec<(usize, u32)> {
        let Some((code, first)) = self.code.as_ref().and_then(|code| Some((code, code.launch().arguments?))) else {
            return Vec::new();
        };
        let (steering, all) = (code.steering_arguments(), self.arguments.iter().copied().enumerate());
        all.filter(|&(index, _)| steering.contains(&first.wrapping_add(4 * index as u32))).collect()
    }

    /// The NOC requests in its code.
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.code.iter().flat_map(|code| code.requests())
    }

    pub fn register(&self, name: &str) -> Option<u32> {
        self.tile.registers.value(name)
    }

    /// Whether a register changed while the capture read it.
    pub fn saw_move(&self, name: &str) -> bool {
        self.tile.registers.samples(name).windows(2).any(|pair| pair[0] != pair[1])
    }
}
