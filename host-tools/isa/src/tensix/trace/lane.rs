//! One core's nodes, and the dependencies among them.

use std::collections::{BTreeMap, BTreeSet};

use super::names::Names;
use super::state::{ConfigWrite, Reader, gprs_read, halves_written};
use crate::tensix::address::TileAddress;
use crate::tensix::bits::Bits;
use crate::tensix::coprocessor::Tensix;
use crate::tensix::evaluate::join;
use crate::tensix::expand::{Issue, Run};
use crate::tensix::kernel::{Direction, Kernel};
use crate::tensix::launched::{Launched, RequestKind};
use crate::tensix::riscv::Op;
use crate::tensix::signal::Signal;
use crate::tensix::tables::{ConfigSpace, Engine};
use crate::tensix::wait::{Poll, Polled};

pub struct Lane<'a> {
    pub core: &'a Launched<'a>,
    pub kernel: &'a Kernel,
    /// The steps that are nodes.
    pub shown: BTreeSet<usize>,
    pub config_writes: BTreeMap<usize, Vec<ConfigWrite>>,
    polls: Vec<Poll>,
    names: Names,
}

impl<'a> Lane<'a> {
    pub fn new(core: &'a Launched<'a>) -> Self {
        let (kernel, polls) = (core.kernel, core.polls());
        let is_shown = |&step: &usize| {
            core.issues.contains_key(&step)
                || core.place(step).is_some_and(|p| !matches!(p, TileAddress::Stack | TileAddress::Unknown))
        };
        let mut shown: BTreeSet<_> = (0..kernel.steps.len()).filter(is_shown).collect();
        shown.extend(polls.iter().map(|poll| poll.site.step));
        shown.extend(core.releases.iter().filter(|r| r.signal != Signal::Word(None)).map(|r| r.site.step));
        let names = Names::infer(core, &polls);
        let mut lane = Self { core, kernel, shown, config_writes: BTreeMap::new(), polls, names };
        let writes = lane.shown.iter().map(|&step| (step, lane.config_written(step)));
        lane.config_writes = writes.filter(|(_, writes)| !writes.is_empty()).collect();
        lane
    }

    fn instructions(&self, step: usize) -> impl Iterator<Item = Tensix> + '_ {
        self.core.issues.get(&step).into_iter().flat_map(Issue::instructions)
    }

    fn stored(&self, step: usize) -> Bits {
        join(self.kernel.alternatives(&self.core.launch, &self.kernel.result(step)))
    }

    fn config_written(&self, step: usize) -> Vec<ConfigWrite> {
        if let Some(TileAddress::Config { word, .. }) = self.core.place(step).filter(|_| self.core.is_store(step)) {
            return vec![ConfigWrite::whole(ConfigSpace::Shared, word, self.stored(step))];
        }
        let gpr = |gpr: u32| {
            let [low, high] =
                [0, 1].map(|half| join(self.half_setters(step, 2 * gpr + half).into_iter().map(|set| set.1)));
            Bits::new(low.known & 0xffff | high.known << 16, low.ones & 0xffff | high.ones << 16)
        };
        self.instructions(step).flat_map(|instruction| ConfigWrite::by(instruction, gpr)).collect()
    }

    /// The steps that may have set a half of a Tensix register when `step` runs, and to what.
    fn half_setters(&self, step: usize, half: u32) -> Vec<(usize, Bits)> {
        let set = |step: usize| {
            if self.core.is_store(step) && self.core.place(step) == Some(TileAddress::Gpr(half / 2)) {
                let Bits { known, ones } = self.kernel.steps[step].value;
                return Some(Bits::new(known >> (16 * (half % 2)), ones >> (16 * (half % 2))));
            }
            let values = self.instructions(step).flat_map(halves_written).filter(|written| written.0 == half);
            values.map(|written| written.1).reduce(Bits::join)
        };
        let setters = self.kernel.nearest(Direction::Before, step, |earlier| set(earlier).is_some()).steps;
        setters.into_iter().filter_map(|setter| Some((setter, set(setter)?))).collect()
    }

    /// Each step that waits, with what for.
    pub fn waits(&self) -> Vec<(usize, Signal)> {
        let mut waits: Vec<_> = self.polls.iter().filter_map(|poll| Some((poll.site.step, poll.signal()?))).collect();
        for &step in &self.shown {
            let awaited = self.instructions(step).flat_map(|instruction| instruction.awaits(self.core.chip()));
            waits.extend(awaited.chain(self.core.fifo_signals(step).map(|fifo| fifo.1)).map(|signal| (step, signal)));
        }
        waits.sort();
        waits.dedup();
        waits
    }

    pub fn reads(&self, step: usize, reader: Reader) -> bool {
        self.instructions(step).any(|instruction| reader.is(instruction))
    }

    /// The first instructions after `step` that use a configuration, unless `is_replaced` comes first.
    pub fn first_readers(&self, step: usize, reader: Reader, is_replaced: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut found = self.kernel.nearest(Direction::After, step, |s| self.reads(s, reader) || is_replaced(s)).steps;
        found.retain(|&step| self.reads(step, reader));
        found
    }

    /// Edges on the core's private state, as the two steps and the resource.
    pub fn own_edges(&self) -> Vec<(usize, usize, String)> {
        let mut edges = Vec::new();
        for &step in &self.shown {
            let mut from = |earlier: usize, resource: String| edges.push((earlier, step, resource));
            let place = self.core.place(step).filter(|_| !self.core.is_store(step));
            if let (Some(place @ TileAddress::Local(address)), Op::Load { width, .. }) =
                (place, self.kernel.steps[step].op)
            {
                let stores = self.kernel.stores_before(step, address, width.bytes).steps;
                stores.into_iter().for_each(|store| from(store, self.names.of(self.core, step, place)));
            }
            let loaded_gpr = if let Some(TileAddress::Gpr(gpr)) = place { Some(gpr) } else { None };
            for gpr in self.instructions(step).flat_map(gprs_read).chain(loaded_gpr) {
                let setters = [0, 1].into_iter().flat_map(|half| self.half_setters(step, 2 * gpr + half));
                setters.for_each(|(setter, _)| from(setter, format!("regfile[{gpr}]")));
            }
            for &(earlier, resource) in self.core.issues.get(&step).into_iter().flat_map(|issue| &issue.prepared_by) {
                from(earlier, resource.to_owned());
            }
            let following = self.kernel.nearest(Direction::After, step, |next| self.shown.contains(&next)).steps;
            let is_poll = |next: usize| {
                self.polls.iter().any(|poll| poll.site.step == next) && self.core.idle_cycle(step).is_some()
            };
            edges.extend(
                following
                    .into_iter()
                    .filter(|&next| next < step && !is_poll(next))
                    .map(|next| (step, next, "loop".to_owned())),
            );
        }
        for (&step, writes) in &self.config_writes {
            for &write in writes {
                let is_replaced =
                    |later| self.config_writes.get(&later).is_some_and(|all| all.iter().any(|w| w.replaces(write)));
                let readers = write.readers(self.core.chip()).into_iter();
                let readers = readers.flat_map(|reader| self.first_readers(step, reader, is_replaced));
                edges.extend(readers.map(|reader| (step, reader, write.resource())));
            }
        }
        edges.extend(self.barrier_edges());
        edges
    }

    fn barrier_edges(&self) -> Vec<(usize, usize, String)> {
        let mut edges = Vec::new();
        for request in self.core.requests() {
            let (counters, name): (&[u32], _) = match request.kind {
                RequestKind::Read => (&[2], "reads"),
                RequestKind::Write => (&[1, 10, 11], "writes"),
                RequestKind::Atomic => (&[0], "atomics"),
            };
            // Counters from 16 up count by transaction, of any kind.
            let is_barrier = |poll: &&Poll| match poll.polled {
                Polled::NocCounter { noc, index } => noc == request.noc && (counters.contains(&index) || index >= 16),
                _ => false,
            };
            let barriers: BTreeSet<_> = self.polls.iter().filter(is_barrier).map(|poll| poll.site.step).collect();
            let reached = self.kernel.nearest(Direction::After, request.site.step, |step| barriers.contains(&step));
            edges.extend(
                reached.steps.into_iter().map(|to| (request.site.step, to, format!("noc{}_{name}", request.noc))),
            );
        }
        edges
    }

    /// The class and the text of a node.
    pub fn label(&self, step: usize) -> (&'static str, String) {
        if let Some(issue) = self.core.issues.get(&step) {
            return self.issue_label(step, issue);
        }
        let listed = self.kernel.code.text(self.kernel.steps[step].pc).unwrap_or_default();
        let Some(place) = self.core.place(step) else { return ("other", listed) };
        let guess = (place == TileAddress::Unknown).then(|| self.core.guessed_address(step)).flatten();
        let place = guess.map_or(place, TileAddress::L1);
        let name = self.names.of(self.core, step, place);
        let poll = self.polls.iter().find(|poll| poll.site.step == step);
        let class = match place {
            TileAddress::CbReceived(_) | TileAddress::CbAcked(_) => "cb",
            _ if name.starts_with("cb_interface") => "cb",
            _ if name.starts_with("GO_MSG") || name == "rta_l1_base" => "mailbox",
            TileAddress::Noc { .. }
            | TileAddress::NocCommand { .. }
            | TileAddress::NocCounter { .. }
            | TileAddress::Stream { .. } => "noc",
            TileAddress::Semaphore(_) => "semaphore",
            TileAddress::L1(_) if guess.is_some() => "semaphore",
            TileAddress::L1(_) | TileAddress::Unknown if poll.is_some() => "sync",
            TileAddress::Mailbox { .. } | TileAddress::PcBuffer(_) => "mailbox",
            TileAddress::MopConfig(_) => "mop",
            TileAddress::ThreadSync | TileAddress::MopSync => "sync",
            TileAddress::L1(_) | TileAddress::Local(_) | TileAddress::Stack | TileAddress::Unknown => "other",
            _ => "config",
        };
        let mnemonic = listed.split(' ').next().unwrap_or_default();
        let text = match (poll, place) {
            (Some(poll), _) => format!("poll {name}{}", wanted(poll)),
            _ if !self.core.is_store(step) => format!("{mnemonic} {name}"),
            (_, TileAddress::Config { .. }) => format!("{mnemonic} {}", self.config_text(step)),
            (_, TileAddress::Semaphore(_)) => {
                let action = ["post", "get", "post or get"][self.stored(step).field(0, 1).unwrap_or(2) as usize];
                format!("{mnemonic} {name}: {action}")
            }
            _ => {
                let is_instruction = matches!(place, TileAddress::MopConfig(2..));
                let words = is_instruction.then(|| self.kernel.instructions(&self.core.launch, step)).flatten();
                match (words.as_deref(), self.stored(step)) {
                    (Some([only]), _) => format!("{mnemonic} {name} = {only}"),
                    (_, value) if value.value().is_some() => format!("{mnemonic} {name} = {value}"),
                    _ => format!("{mnemonic} {name}"),
                }
            }
        };
        (class, text)
    }

    fn config_text(&self, step: usize) -> String {
        let writes = self.config_writes.get(&step).into_iter().flatten();
        let texts: BTreeSet<_> = writes.map(|write| write.describe(self.core.chip())).collect();
        texts.into_iter().collect::<Vec<_>>().join("; ")
    }

    fn issue_label(&self, step: usize, issue: &Issue) -> (&'static str, String) {
        let Some(&first) = issue.pushed.first() else {
            return ("other", "a Tensix instruction known only at run time".into());
        };
        let pushed = issue.pushed.iter().map(Tensix::to_string).collect::<Vec<_>>().join(" or ");
        let place = first.stored_place(self.core.chip(), self.core.launch.first_stream);
        let semaphores = || {
            let named = (0..8).filter(|index| first.bits.field(2 + index, 1) != Some(0));
            named.map(|index| TileAddress::Semaphore(index).name(self.core.chip())).collect::<Vec<_>>().join(", ")
        };
        let (class, meaning) = match (first.mnemonic(), first.opcode.engine) {
            ("REPLAY", _) if first.operand("load_mode") == Some(1) => ("mop", "record".into()),
            ("MOP" | "REPLAY", _) => ("mop", expansion(issue)),
            ("MOP_CFG", _) => ("mop", String::new()),
            ("SEMWAIT", _) => {
                let state = ["", "zero", "full", "zero or full"][first.bits.field(0, 2).unwrap_or(3) as usize];
                ("semaphore", format!("hold while {} is {state}", semaphores()))
            }
            ("SEMINIT" | "SEMPOST" | "SEMGET", _) => ("semaphore", semaphores()),
            ("STOREREG", _) => {
                let class = if place.and_then(Signal::of_counter).is_some() { "cb" } else { "config" };
                (class, place.map(|place| place.name(self.core.chip())).unwrap_or_default())
            }
            ("DMANOP", _) | (_, Engine::Sync | Engine::Frontend) => ("sync", String::new()),
            (_, Engine::Matrix | Engine::Sfpu) => ("math", String::new()),
            (_, Engine::Pack | Engine::Unpack | Engine::Mover | Engine::Misc) => ("pack_unpack", String::new()),
            (_, Engine::Config | Engine::Scalar) => ("config", self.config_text(step)),
        };
        match meaning.as_str() {
            _ if issue.is_recorded_only => (class, format!("{pushed} (recorded, not run)")),
            "" => (class, pushed),
            _ => (class, format!("{pushed} -> {meaning}")),
        }
    }
}

fn wanted(poll: &Poll) -> String {
    match (&poll.polled, poll.pages_wanted(None), poll.condition.wanted()) {
        (Polled::Buffer { wants_space, .. }, Some(pages), _) => {
            format!(" for {pages} {}page{}", if *wants_space { "free " } else { "" }, if pages == 1 { "" } else { "s" })
        }
        (_, _, Some(wanted)) => format!(" until it is {wanted}"),
        _ => String::new(),
    }
}

fn expansion(issue: &Issue) -> String {
    let describe = |run: &Run| {
        let counted = |(instruction, count): &(Tensix, Option<u32>)| {
            format!("{} x {instruction}", count.map_or("?".into(), |count| count.to_string()))
        };
        run.iter().map(counted).collect::<Vec<_>>().join("; ")
    };
    let mut runs: Vec<_> = issue.runs.iter().map(describe).filter(|run| !run.is_empty()).collect();
    runs.dedup();
    runs.extend(issue.is_vague.then(|| "instructions that were set up elsewhere".into()));
    runs.join(" | ")
}
