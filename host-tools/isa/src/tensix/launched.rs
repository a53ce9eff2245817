//! A kernel with its launch: what each step touches, pushes and releases.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::address::TileAddress;
use super::bits::Bits;
use super::evaluate::{Assume, Evaluator, Launch, join};
use super::expand::{Issue, expand};
use super::kernel::{Direction, Kernel, Value};
use super::riscv::Op;
use super::signal::Signal;
use super::standing::KnownLoops;
use super::{Chip, Core};

/// In a command buffer, where the registers of the return address begin.
const RETURN: u32 = 0x0c;

pub struct Launched<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) launch: Launch,
    /// What each step may load or store. Empty for the others.
    places: Vec<Vec<TileAddress>>,
    pub(super) issues: BTreeMap<usize, Issue>,
    pub(super) releases: Vec<Release>,
    requests: Vec<Request>,
    pub(super) known_loops: KnownLoops,
}

/// An instruction in one chain of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub pc: u32,
    pub(super) step: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub site: Site,
    pub signal: Signal,
    /// The core's Tensix thread does it, when it gets there.
    pub by_thread: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Read,
    Write,
    Atomic,
}

/// A request that a core sends over the NOC. Parts that it computes as it goes are missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub site: Site,
    pub noc: u32,
    pub kind: RequestKind,
    pub is_multicast: bool,
    /// Opposite corners, as X and Y, of each set of tiles that it may go to.
    pub tiles: Option<Vec<[(u8, u8); 2]>>,
    pub addresses: Option<Vec<u32>>,
    pub bytes: Option<u32>,
}

/// Opposite corners of the tiles in a request's coordinates. Only a multicast has a second one, which is never 0,0.
pub fn corners(packed: u32) -> [(u8, u8); 2] {
    let corner = |bits: u32| (bits as u8 & 63, (bits >> 6) as u8 & 63);
    [corner(packed), corner(if packed >> 12 & 0xfff == 0 { packed } else { packed >> 12 })]
}

impl<'a> Launched<'a> {
    pub fn new(kernel: &'a Kernel, launch: Launch) -> Self {
        kernel.renew_budget();
        let places =
            |step: usize| kernel.steps[step].op.access().map_or_else(Vec::new, |_| kernel.places(&launch, step));
        let places: Vec<_> = (0..kernel.steps.len()).map(places).collect();
        let is_push = |step: &usize| match kernel.steps[*step].op {
            Op::Store { .. } => matches!(places[*step][0], TileAddress::InstructionBuffer(_)),
            op => matches!(op, Op::Tensix(_)),
        };
        let pushes = (0..places.len()).filter(is_push);
        let pushes = pushes.map(|step| (step, kernel.instructions(&launch, step).unwrap_or_default())).collect();
        let issues = expand(kernel, &launch, &pushes);
        let (releases, requests, known_loops) = Default::default();
        let mut launched = Self { kernel, launch, places, issues, releases, requests, known_loops };
        launched.releases = (0..kernel.steps.len()).flat_map(|step| launched.releases_of(step)).collect();
        launched.requests = (0..kernel.steps.len()).filter_map(|step| launched.request(step)).collect();
        launched
    }

    pub fn kernel(&self) -> &'a Kernel {
        self.kernel
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    /// Everything that the code may release on its own tile.
    pub fn releases(&self) -> &[Release] {
        &self.releases
    }

    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// What a kernel does to its tile and the NOC, and how many arguments it takes. No address, order or count of
    /// instructions enters it, so another build of the same source has the same.
    pub fn outline(kernel: &'a Kernel, first_stream: u32) -> BTreeSet<String> {
        // Any place will do for the arguments, if no kernel names it.
        const ARGUMENTS: Range<u32> = 0x1f_f000..0x1f_f800;
        let code = Self::new(kernel, Launch { first_stream, arguments: Some(ARGUMENTS.start), ..Launch::default() });
        let last_argument = code.places.iter().flatten().filter_map(|place| match place {
            TileAddress::L1(address) if ARGUMENTS.contains(address) => Some(address - ARGUMENTS.start),
            _ => None,
        });
        let instructions = code.issues.values().flat_map(|issue| &issue.pushed).map(|it| it.mnemonic().to_owned());
        let signals = code.releases.iter().filter(|release| !matches!(release.signal, Signal::Word(_)));
        let signals = signals.map(|release| format!("{:?}", release.signal));
        let requests = code.requests.iter().map(|request| format!("{:?}", request.kind));
        instructions.chain(signals).chain(requests).chain(last_argument.max().map(|at| at.to_string())).collect()
    }

    /// The words of the launch's config that it reads, each with the loads that may.
    pub fn constants_read(&self) -> BTreeMap<u32, Vec<Site>> {
        let mut read: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for step in (0..self.places.len()).filter(|&step| !self.is_store(step)) {
            for place in &self.places[step] {
                match *place {
                    TileAddress::L1(at) if self.launch.holds(at) => {
                        read.entry(at & !3).or_default().push(self.site(step))
                    }
                    _ => {}
                }
            }
        }
        read
    }

    /// The addresses of the runtime arguments that decide how often it loops, or which tiles it writes to.
    pub fn steering_arguments(&self) -> BTreeSet<u32> {
        let coordinates = self.chip().tensix().coordinates.0;
        let steering = |step: usize| match (self.kernel.steps[step].op, self.place(step)) {
            (Op::Branch { first, second, .. }, _) => [first, second].map(|reg| self.kernel.operand(step, reg)).into(),
            (Op::Store { .. }, Some(TileAddress::NocCommand { offset, .. })) if offset % RETURN == coordinates => {
                vec![self.kernel.result(step)]
            }
            _ => Vec::new(),
        };
        let mut found = BTreeSet::new();
        let see = |part: &Value| {
            let Value::Loaded(load) = *part else { return true };
            found.extend(self.places(load).iter().filter_map(|place| match *place {
                TileAddress::L1(address) if self.launch.holds(address) => Some(address & !3),
                _ => None,
            }));
            false
        };
        self.kernel.walk_all((0..self.kernel.steps.len()).flat_map(steering).collect(), |_| true, see);
        found
    }

    /// Whether [`Self::releases`] is all that the core can do to buffers and to the coprocessor.
    pub fn is_understood(&self) -> bool {
        self.kernel.is_complete() && self.issues.values().all(|issue| !issue.is_vague)
    }

    /// Whether a core that stands at one of `from` can still get to `to`.
    pub fn can_reach(&self, from: &[Site], to: impl IntoIterator<Item = Site>) -> bool {
        let targets: Vec<_> = to.into_iter().map(|site| site.step).collect();
        let reaches = |site: &Site| {
            targets.contains(&site.step)
                || !self.kernel.nearest(Direction::After, site.step, |step| targets.contains(&step)).steps.is_empty()
        };
        from.iter().any(reaches) || !self.kernel.is_complete()
    }

    /// The PCs of the calls that led to `site`, innermost first.
    pub fn callers(&self, site: Site) -> impl Iterator<Item = u32> + '_ {
        self.kernel
            .steps
            .get(site.step)
            .filter(|step| step.pc == site.pc)
            .into_iter()
            .flat_map(|step| step.calls.iter().rev().copied())
    }

    /// The first site with this PC.
    pub fn site_at(&self, pc: u32) -> Option<Site> {
        self.kernel.steps_at(pc).next().map(|step| self.site(step))
    }

    pub(super) fn chip(&self) -> Chip {
        self.kernel.chip()
    }

    pub(super) fn site(&self, step: usize) -> Site {
        Site { pc: self.kernel.steps[step].pc, step }
    }

    pub(super) fn place(&self, step: usize) -> Option<TileAddress> {
        self.places[step].iter().copied().reduce(TileAddress::join)
    }

    pub(super) fn places(&self, step: usize) -> &[TileAddress] {
        &self.places[step]
    }

    pub(super) fn is_store(&self, step: usize) -> bool {
        self.kernel.steps[step].op.stored_bytes().is_some()
    }

    /// The addresses that a value may be, if it is that of a semaphore.
    pub(super) fn semaphore_addresses(&self, value: &Value) -> Option<Vec<u32>> {
        let alternatives = Evaluator::new(self.kernel, &self.launch, Assume::Semaphore).alternatives(value);
        alternatives.into_iter().map(Bits::value).collect()
    }

    /// What an access to a FIFO between two cores gives, and what it needs.
    pub(super) fn fifo_signals(&self, step: usize) -> Option<(Signal, Signal)> {
        let (core, is_store) = (self.kernel.core, self.is_store(step));
        let (sent, taken) = match self.place(step)? {
            TileAddress::Mailbox { peer, tests: false } => {
                let (from, to) = if is_store { (core, peer) } else { (peer, core) };
                (Signal::MailSent { from, to }, Signal::MailTaken { from, to })
            }
            TileAddress::PcBuffer(index) if is_store == (core == Core::Brisc) => {
                let owner = if is_store { Core::TRISCS[index as usize] } else { core };
                (Signal::PcBufferPushed(owner), Signal::PcBufferPopped(owner))
            }
            _ => return None,
        };
        Some(if is_store { (sent, taken) } else { (taken, sent) })
    }

    fn releases_of(&self, step: usize) -> Vec<Release> {
        let issue = self.issues.get(&step);
        let mut signals: Vec<_> = match (issue, self.fifo_signals(step)) {
            (Some(issue), _) => {
                issue.instructions().flat_map(|run| run.gives(self.chip(), self.launch.first_stream)).collect()
            }
            (None, Some((gives, _))) => vec![gives],
            _ if self.is_store(step) => self.places[step].iter().flat_map(|&place| self.stored(step, place)).collect(),
            _ => Vec::new(),
        };
        signals.sort();
        signals.dedup();
        signals
            .into_iter()
            .map(|signal| Release { site: self.site(step), signal, by_thread: issue.is_some() })
            .collect()
    }

    fn stored(&self, step: usize, place: TileAddress) -> Vec<Signal> {
        match place {
            TileAddress::Semaphore(index) => {
                let ways = [(0, Signal::SemaphoreRaised(index)), (1, Signal::SemaphoreLowered(index))];
                let parity = self.kernel.steps[step].value.field(0, 1);
                ways.into_iter().filter(|way| parity.is_none_or(|parity| parity == way.0)).map(|way| way.1).collect()
            }
            TileAddress::L1(address) => vec![Signal::Word(Some(address & !3))],
            TileAddress::Unknown => match self.semaphore_addresses(&self.kernel.address(step)) {
                Some(addresses) => addresses.into_iter().map(|address| Signal::Word(Some(address & !3))).collect(),
                None => vec![Signal::Word(None)],
            },
            _ => Signal::of_counter(place).into_iter().collect(),
        }
    }

    fn request(&self, step: usize) -> Option<Request> {
        const CONTROL: u32 = 0x1c;
        const LENGTH: u32 = 0x20;
        let chip = self.chip();
        let TileAddress::NocCommand { noc, buffer, offset } = self.place(step).filter(|_| self.is_store(step))? else {
            return None;
        };
        if offset != chip.command_start() {
            return None;
        }
        let held = |offset: u32, assume: Assume| {
            let sets = |s| self.is_store(s) && self.place(s) == Some(TileAddress::NocCommand { noc, buffer, offset });
            let values =
                |s: usize| Evaluator::new(self.kernel, &self.launch, assume).alternatives(&self.kernel.result(s));
            self.kernel.nearest(Direction::Before, step, sets).steps.into_iter().flat_map(values).collect::<Vec<_>>()
        };
        let register = |offset, assume| {
            held(offset, assume).into_iter().map(Bits::value).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
        };
        let control = join(held(CONTROL, Assume::Nothing));
        // Firmware sets some buffers up once, for the use that tt-metal makes of each.
        let (kind, is_inline) = match control.field(0, 2).unwrap_or([2, 0, 2, 1][buffer as usize]) {
            0 => (RequestKind::Read, false),
            1 => (RequestKind::Atomic, true),
            _ => (RequestKind::Write, control.field(3, 1) == Some(1)),
        };
        let remote = if kind == RequestKind::Write && !is_inline { RETURN } else { 0 };
        let bytes = if is_inline { Some(4) } else { join(held(LENGTH, Assume::Nothing)).value() };
        let corners = |word: u32| corners(word >> chip.tensix().coordinates.1);
        let tiles: Option<Vec<_>> = register(remote + chip.tensix().coordinates.0, Assume::Nothing)
            .map(|all| all.into_iter().map(corners).collect());
        let addresses = register(remote, if bytes == Some(4) { Assume::Semaphore } else { Assume::Nothing });
        let has_two_corners = |all: &Vec<[(u8, u8); 2]>| all.iter().any(|[first, second]| first != second);
        let is_multicast = control.field(5, 1) == Some(1) || tiles.as_ref().is_some_and(has_two_corners);
        let noc = noc.unwrap_or(self.launch.noc);
        Some(Request { site: self.site(step), noc, kind, is_multicast, tiles, addresses, bytes })
    }
}
