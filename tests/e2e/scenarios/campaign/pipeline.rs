//! Random pipelines, each with one planted fault and a twin without it.

use std::fmt::Write;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Unused L1.
const SPARE: &str = "0x100000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Single,
    Parallel,
    Chain,
    Multicast,
    TwoCards,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ShortReader,
    ShortOperand,
    ShortWriter,
    ShortSender,
    ShortReceiver,
    ShortCompute,
    ShortThread,
    KeptDestination,
    KeptSource,
    PcBuffer,
    Mailbox,
    Assert,
    EndlessLoop,
    BarrierOvershoot,
    BlockedNoc,
    OverwrittenCode,
}

use {Fault::*, Topology::*};

const TOPOLOGIES: [Topology; 5] = [Single, Parallel, Chain, Multicast, TwoCards];
/// Seeds take these in turn. Disagreements about a count are the commonest hang, so they come more often.
const FAULTS: [Fault; 20] = [
    ShortReader,
    ShortReader,
    ShortOperand,
    ShortWriter,
    ShortWriter,
    ShortSender,
    ShortSender,
    ShortReceiver,
    ShortReceiver,
    ShortCompute,
    ShortThread,
    KeptDestination,
    KeptSource,
    PcBuffer,
    Mailbox,
    Assert,
    EndlessLoop,
    BarrierOvershoot,
    BlockedNoc,
    OverwrittenCode,
];

#[derive(Clone)]
struct Kernel {
    name: &'static str,
    args: Vec<String>,
}

macro_rules! kernel {
    ($name:expr $(, $arg:expr)*) => { Kernel { name: $name, args: vec![$($arg.to_string()),*] } };
}

#[derive(Clone)]
struct Stage {
    card: usize,
    /// Along the card's one line of workers.
    position: u32,
    buffers: Vec<u32>,
    pages_per_block: u32,
    source: Kernel,
    compute: Kernel,
    sink: Kernel,
}

impl Stage {
    fn reads_dram(&self) -> bool {
        self.source.name == "reader"
    }

    fn writes_dram(&self) -> bool {
        self.sink.name == "writer"
    }
}

pub struct Pipeline {
    pub topology: Topology,
    pub fault: Fault,
    pub build: &'static str,
    pub chip: &'static str,
    /// The cores in which the fault was planted: one, or the three of a compute kernel.
    pub culprits: Vec<String>,
    pub faulty: String,
    pub twin: String,
}

struct Generator {
    random: StdRng,
    chip: &'static str,
    blocks: u32,
}

impl Pipeline {
    pub fn generate(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let fault = FAULTS[seed as usize % FAULTS.len()];
        let topologies = if matches!(fault, ShortSender | ShortReceiver) { &TOPOLOGIES[2..] } else { &TOPOLOGIES };
        let topology = *topologies.choose(&mut random).unwrap();
        let chip = *["blackhole", "wormhole"].choose(&mut random).unwrap();
        let build = *["O0", "O1", "O2", "O3", "Os", "watcher"].choose(&mut random).unwrap();
        let mut generator = Generator { blocks: random.random_range(12..=20), random, chip };

        let mut sound = generator.stages(topology);
        let target = generator.target(fault, &sound);
        for (index, stage) in sound.iter_mut().enumerate() {
            let keeps_its_kernels =
                matches!(fault, ShortReader | ShortWriter | ShortSender | ShortReceiver | ShortCompute);
            if index != target || keeps_its_kernels {
                generator.vary(stage);
            }
        }
        let (broken, cores) = generator.plant(fault, &mut sound[target]);
        let culprits = cores.iter().map(|core| generator.unit(&broken, core)).collect();

        let head = generator.head(topology, build);
        let depth = generator.random.random_range(1..=3);
        let tiles: String = sound.iter().map(|stage| generator.table(stage, depth)).collect();
        // The fabric's counts are never reset, so its pipelines run once.
        let (warm_up, repeat) = match generator.random.random_range(0..3) {
            _ if topology == TwoCards => (String::new(), "1"),
            passes => (format!("\n[[launch]]\nrepeat = {passes}\n{tiles}"), "\"forever\""),
        };
        // The host runs ahead, so the tiles that finish hold the next launch.
        let faulty =
            format!("{head}{warm_up}\n[[launch]]\n{tiles}{}\n[[launch]]\n{tiles}", generator.table(&broken, depth));
        let twin = format!("{head}\n[[launch]]\nrepeat = {repeat}\n{tiles}\n[[launch]]\npause = \"1h\"\n");
        Self { topology, fault, build, chip, culprits, faulty, twin }
    }
}

impl Generator {
    fn head(&mut self, topology: Topology, build: &str) -> String {
        // The smallest card, because the idle tiles of a whole one add only time.
        let harvested = if self.chip == "blackhole" { 12 } else { 8 };
        let release = self.random.random_range(62..=81);
        let dispatch = if self.random.random_ratio(1, 4) { "slow" } else { "fast" };
        let cards = if topology == TwoCards { 2 } else { 1 };
        let build =
            if build == "watcher" { "watcher = true".to_owned() } else { format!("optimisation = \"{build}\"") };
        format!(
            "chip = \"{}\"\nlayout = \"0.{release}\"\nharvested = {harvested}\ncards = {cards}\n\
             dispatch = \"{dispatch}\"\nillegal_instruction = \"hang\"\n{build}\n",
            self.chip
        )
    }

    fn at(&self, position: u32) -> String {
        if self.chip == "blackhole" { format!("0,{position}") } else { format!("{position},0") }
    }

    fn tile(&self, position: u32) -> String {
        format!("\"tile {}\"", self.at(position))
    }

    fn unit(&self, stage: &Stage, core: &str) -> String {
        let (x, y) = if self.chip == "blackhole" { (1, 2 + stage.position) } else { (18 + stage.position, 18) };
        format!("tt{}/{x},{y}/{core}", stage.card)
    }

    fn table(&self, stage: &Stage, depth: u32) -> String {
        let buffers: Vec<_> =
            stage.buffers.iter().map(|id| format!("{id} = {}", depth * stage.pages_per_block)).collect();
        let mut text = format!("\n[[launch.tiles]]\ncard = {}\nat = \"{}\"\n", stage.card, self.at(stage.position));
        writeln!(text, "buffers = {{ {} }}\nsemaphores = [0, 0, 0]", buffers.join(", ")).unwrap();
        for (core, kernel) in [("ncrisc", &stage.source), ("compute", &stage.compute), ("brisc", &stage.sink)] {
            writeln!(text, "{core} = {{ kernel = \"{}\", args = [{}] }}", kernel.name, kernel.args.join(", ")).unwrap();
        }
        text
    }

    fn stages(&mut self, topology: Topology) -> Vec<Stage> {
        let (blocks, first, landing) = (self.blocks, self.random.random_range(0..=4), "\"buffer 0\"");
        let count = match topology {
            Single => 1,
            TwoCards => 2,
            Multicast => self.random.random_range(3..=4),
            Parallel | Chain => self.random.random_range(2..=4),
        };
        let last = first + count - 1;
        let stage = |position: u32| {
            let source = match topology {
                Chain if position > first => kernel!("receiver", blocks, self.tile(position - 1)),
                Multicast if position > first => kernel!("receiver", blocks, self.tile(first)),
                TwoCards if position > first => kernel!("fabric_receiver", blocks, SPARE),
                _ => kernel!("reader", blocks, 1),
            };
            let (next, peers) = (self.tile(position + 1), count - 1);
            let sink = match topology {
                Chain if position < last => kernel!("sender", blocks, next, landing),
                Multicast if position == first => {
                    kernel!("multicaster", blocks, next, self.tile(last), landing, peers, peers)
                }
                TwoCards if position == first => kernel!("fabric_sender", blocks, "\"ethernet\"", 1, next, SPARE),
                _ => kernel!("writer", blocks, 1),
            };
            let (card, compute) = (usize::from(topology == TwoCards && position > first), kernel!("unary", blocks, 1));
            Stage { card, position, buffers: vec![0, 16], pages_per_block: 1, source, compute, sink }
        };
        (first..=last).map(stage).collect()
    }

    fn target(&mut self, fault: Fault, stages: &[Stage]) -> usize {
        let suits = |stage: &Stage| match fault {
            ShortReader | ShortOperand | Assert | EndlessLoop | BarrierOvershoot => stage.reads_dram(),
            ShortWriter | PcBuffer | BlockedNoc | OverwrittenCode => stage.writes_dram(),
            ShortSender => !stage.writes_dram(),
            ShortReceiver => !stage.reads_dram(),
            ShortCompute | ShortThread | KeptDestination | KeptSource | Mailbox => true,
        };
        let suitable: Vec<usize> = (0..stages.len()).filter(|&index| suits(&stages[index])).collect();
        *suitable.choose(&mut self.random).unwrap()
    }

    /// Gives a plain stage other kernels that move as many blocks.
    fn vary(&mut self, stage: &mut Stage) {
        let (blocks, alone) = (self.blocks, stage.reads_dram() && stage.writes_dram());
        match self.random.random_range(0..5) {
            0 => {
                stage.buffers.push(24);
                stage.compute = kernel!("fused", blocks);
            }
            1 if alone => {
                let (input, output) = (self.random.random_range(0..16), self.random.random_range(16..32));
                let pages = self.random.random_range(1..=2);
                (stage.buffers, stage.pages_per_block) = (vec![input, output], pages);
                stage.source = kernel!("reader_any", blocks, pages, input);
                stage.compute = kernel!("unary_any", blocks, pages, input, output);
                stage.sink = kernel!("writer_any", blocks, pages, output);
            }
            2 if alone => {
                stage.pages_per_block = 4;
                (stage.source, stage.sink) = (kernel!("reader", blocks, 4), kernel!("writer", blocks, 4));
                stage.compute = kernel!("unary_by_four", blocks);
            }
            _ => {}
        }
    }

    /// Gives `stage` the kernels that the fault needs, and returns it with one argument wrong.
    fn plant(&mut self, fault: Fault, stage: &mut Stage) -> (Stage, Vec<&'static str>) {
        let blocks = self.blocks;
        match fault {
            ShortOperand => {
                stage.buffers.push(1);
                (stage.source, stage.compute) = (kernel!("reader_pair", blocks, blocks, 1), kernel!("binary", blocks));
            }
            ShortThread => stage.compute = kernel!("unary_uneven", blocks, blocks, blocks),
            KeptDestination => stage.compute = kernel!("hoarding", blocks, blocks),
            KeptSource => stage.compute = kernel!("clinging", blocks, blocks),
            Mailbox => stage.compute = kernel!("mailed", blocks, blocks),
            PcBuffer => (stage.compute, stage.sink) = (kernel!("gated", blocks), kernel!("gating_writer", blocks)),
            Assert => stage.source = kernel!("checked_reader", blocks, blocks),
            EndlessLoop => stage.source = kernel!("spinning_reader", blocks, blocks),
            BarrierOvershoot => stage.source = kernel!("uncounted_reader", blocks, blocks),
            BlockedNoc => stage.sink = kernel!("remote_writer", blocks, self.tile(0), "0x140000"),
            OverwrittenCode => stage.sink = kernel!("stray_writer", blocks, 2, "0x140000, 256"),
            ShortReader | ShortWriter | ShortSender | ShortReceiver | ShortCompute => {}
        }
        // Early enough that the deepest buffers cannot swallow the difference.
        let early = self.random.random_range(1..=blocks / 2).to_string();
        let mut broken = stage.clone();
        let Stage { source, compute, sink, .. } = &mut broken;
        let thread = self.random.random_range(0..3);
        let triscs = ["trisc0", "trisc1", "trisc2"];
        let (argument, wrong, cores) = match fault {
            ShortReader | ShortReceiver => (&mut source.args[0], early, vec!["ncrisc"]),
            ShortOperand => (&mut source.args[thread % 2], early, vec!["ncrisc"]),
            Assert | EndlessLoop | BarrierOvershoot => (&mut source.args[1], early, vec!["ncrisc"]),
            ShortWriter | ShortSender | PcBuffer => (&mut sink.args[0], early, vec!["brisc"]),
            ShortCompute => (&mut compute.args[0], early, triscs.to_vec()),
            ShortThread => (&mut compute.args[thread], early, vec![triscs[thread]]),
            KeptDestination => (&mut compute.args[1], early, vec!["trisc2"]),
            KeptSource => (&mut compute.args[1], early, vec!["trisc1"]),
            Mailbox => (&mut compute.args[1], early, vec!["trisc0"]),
            BlockedNoc => (&mut sink.args[1], "\"harvested\"".to_owned(), vec!["brisc"]),
            // Nothing on a card shows who wrote it, so the answer is the core whose code it was.
            OverwrittenCode => (&mut sink.args[2], "\"text trisc2\"".to_owned(), vec!["trisc2"]),
        };
        *argument = wrong;
        (broken, cores)
    }
}
