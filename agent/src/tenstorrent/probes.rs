//! A Tensix tile's columns. This one table gives both the description and the reads, so they cannot drift apart.

use stallscope_protocol::description::{Block, Kind, Queue, Register, Role};
use stallscope_protocol::sweep::Depth;
use stallscope_protocol::tenstorrent::{Address, CORES, Chip, Layout, Selector, names};

use super::card::Tile;
use super::settings::Group;

/// By NIU counter index. Reads are not progress in themselves, or polling a remote word would be: for them it is the
/// address being read that must move.
const NIU_COUNTERS: [(u32, &str, Role); 8] = [
    (0, "atomic_resp_received", Role::Progress),
    (1, "wr_ack_received", Role::Progress),
    (2, "rd_resp_received", Role::None),
    (4, "cmd_accepted", Role::None),
    (5, "rd_req_sent", Role::None),
    (6, "nonposted_atomic_sent", Role::Progress),
    (10, "nonposted_wr_req_sent", Role::Progress),
    (11, "posted_wr_req_sent", Role::Progress),
];
/// The command buffer that tt-metal uses for reads.
const READ_BUFFER: u32 = 1;
const SEMAPHORES: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Owed,
    Sync,
    LaunchIndex,
    Go,
    RunId,
    Kernels,
    Mode,
    SoftReset,
    Register(Address),
    /// Read only for a buffer that the launch uses.
    CbCounter(u32, Address),
    CbPages(u32),
    Semaphore(u32),
    /// An L1 word that means something only while the watcher is on.
    Watcher(u32),
    Signal(Selector),
    PcSignal(Selector),
}

pub struct Probe {
    pub register: Register,
    pub source: Source,
    pub group: Option<Group>,
}

impl Probe {
    pub fn uses_debug_bus(&self) -> bool {
        matches!(self.source, Source::Signal(_) | Source::PcSignal(_))
    }
}

pub fn register(name: impl Into<String>, kind: Kind, role: Role, depth: Depth) -> Register {
    Register { name: name.into(), address: None, bits: 32, kind, role, depth }
}

#[derive(Default)]
pub struct Probes {
    pub list: Vec<Probe>,
    queues: Vec<Queue>,
}

impl Probes {
    pub fn new(chip: &Chip, layout: Option<&Layout>) -> Self {
        let mut probes = Self::default();
        probes.add_mailbox();
        probes.add_noc(chip);
        probes.add_cores(chip);
        if let Some(layout) = layout {
            probes.add_launch_state(chip, layout);
        }
        probes
    }

    pub fn block(&self, tiles: impl Iterator<Item = Tile>) -> Block {
        Block {
            name: names::TILE_BLOCK.to_owned(),
            instances: tiles.map(|tile| tile.to_string()).collect(),
            registers: self.list.iter().map(|probe| probe.register.clone()).collect(),
            queues: self.queues.clone(),
        }
    }

    fn add(&mut self, group: Option<Group>, source: Source, mut register: Register) {
        register.address = match source {
            Source::Register(address) | Source::CbCounter(_, address) => Some(address.get().into()),
            Source::Watcher(address) => Some(address.into()),
            _ => None,
        };
        self.list.push(Probe { register, source, group });
    }

    fn add_mailbox(&mut self) {
        for (name, source, role, depth) in [
            ("owed", Source::Owed, Role::Owed, Depth::Glance),
            ("sync", Source::Sync, Role::Progress, Depth::Glance),
            ("launch_index", Source::LaunchIndex, Role::Progress, Depth::Glance),
            ("go", Source::Go, Role::Progress, Depth::Glance),
            ("run_id", Source::RunId, Role::Progress, Depth::Glance),
            ("kernels", Source::Kernels, Role::None, Depth::Glance),
            ("mode", Source::Mode, Role::None, Depth::Glance),
            ("soft_reset", Source::SoftReset, Role::None, Depth::Closer),
        ] {
            self.add(None, source, register(name, Kind::Level, role, depth));
        }
    }

    fn add_noc(&mut self, chip: &Chip) {
        for (noc, (index, name, role)) in (0..2).flat_map(|noc| NIU_COUNTERS.map(|counter| (noc, counter))) {
            if let Some(address) = chip.niu_counter(noc, index) {
                let register = register(format!("noc{noc}.{name}"), Kind::Counter, role, Depth::Closer);
                self.add(Some(Group::Noc), Source::Register(address), register);
            }
        }
        for (noc, buffer, field, address) in chip.command_registers() {
            let (role, depth) = match field {
                "target_lo" if buffer == READ_BUFFER => (Role::Progress, Depth::Closer),
                "target_lo" | "target_mid" | "target_hi" => (Role::Progress, Depth::Deep),
                "busy" => (Role::None, Depth::Deep),
                _ => (Role::None, Depth::Capture),
            };
            let register = register(format!("noc{noc}.cmd{buffer}.{field}"), Kind::Level, role, depth);
            self.add(Some(Group::CommandBuffers), Source::Register(address), register);
        }
    }

    fn add_cores(&mut self, chip: &Chip) {
        for (index, core) in CORES.iter().enumerate() {
            let (source, depth) = match chip.pc_registers() {
                Some(registers) => (Source::Register(registers[index]), Depth::Closer),
                None => (Source::PcSignal(chip.pc_signals()[index]), Depth::Capture),
            };
            self.add(Some(Group::Pc), source, register(format!("{core}.pc"), Kind::Pc, Role::None, depth));
        }
        let accesses = CORES.iter().zip(chip.access_signals()).map(|(core, signal)| (format!("{core}.access"), signal));
        let pc_bufs = (0..).zip(chip.pc_buf_signals()).map(|(trisc, signal)| (format!("trisc{trisc}.pc_buf"), signal));
        let gates = (0..).zip(chip.gate_signals()).flat_map(|(thread, words)| {
            (0..).zip(words).map(move |(word, signal)| (format!("thread{thread}.gate{word}"), signal))
        });
        for (name, signal) in accesses.chain(pc_bufs).chain(gates).chain([("sources".into(), chip.sources_signal())]) {
            self.add(
                Some(Group::PcBuf),
                Source::Signal(signal),
                register(name, Kind::Level, Role::None, Depth::Capture),
            );
        }
    }

    fn add_launch_state(&mut self, chip: &Chip, layout: &Layout) {
        let level = |name: String, role: Role| register(name, Kind::Level, role, Depth::Deep);
        for cb in 0..layout.cb_count(chip) {
            let Some(addresses) = chip.cb_counters(layout.cb_first_stream + cb) else { break };
            let consumed = self.list.len() as u32;
            self.queues.push(Queue { name: format!("cb{cb}"), produced: consumed + 1, consumed, independent: false });
            for (name, address) in ["acked", "received"].into_iter().zip(addresses) {
                // Kernels compare these modulo 65536, whatever the register's width.
                let counter =
                    Register { bits: 16, kind: Kind::Counter, ..level(format!("cb{cb}.{name}"), Role::Progress) };
                self.add(Some(Group::Cb), Source::CbCounter(cb, address), counter);
            }
            self.add(Some(Group::Cb), Source::CbPages(cb), level(format!("cb{cb}.pages"), Role::None));
        }
        for index in 0..SEMAPHORES {
            self.add(Some(Group::Semaphores), Source::Semaphore(index), level(format!("sem{index}"), Role::Progress));
        }
        let waypoints = (1..).zip(CORES).map(|(word, core)| (format!("{core}.waypoint"), layout.watcher + 4 * word));
        for (name, offset) in waypoints.chain([("assert".to_owned(), layout.assert)]) {
            self.add(Some(Group::Watcher), Source::Watcher(chip.mailbox_base() + offset), level(name, Role::None));
        }
    }
}
