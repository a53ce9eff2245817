//! What the driver's files and umr's other listings say of queues, status registers and the card itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use stallscope_model::device::{Queue, State};
use stallscope_model::finding::{Confidence, Finding, Kind};
use stallscope_model::id::{DeviceId, Location};
use stallscope_protocol::amdgpu::fences;
use stallscope_protocol::amdgpu::generation::target_name;
use stallscope_protocol::amdgpu::queues::{self, KfdQueue, QueueSlot};

use super::identify::Hint;
use super::scan::{Phrase, Phrases, Scanner};
use crate::wording::counted;

#[derive(Clone, Copy, PartialEq)]
enum Line {
    /// The shared parsers read these.
    QueueFile,
    HexRow,
    NoRunList,
    UmrQueue,
    UmrQueuePointers,
    UmrEngine,
    UmrQueueDetail,
    RingData,
    CoredumpRing,
    GcaConfig,
    Recorded,
    Property,
    Register,
    GcVersion,
    UmrBlock,
    Target,
    DriverFunction,
    Kernel,
}

static PHRASES: LazyLock<Phrases<Line>> = LazyLock::new(|| Phrases::new(LINES));

const LINES: &[(&str, Line)] = &[
    ("--- ring %d (%w)", Line::QueueFile),
    ("Last signaled%s0x%8", Line::QueueFile),
    ("Last emitted %8", Line::QueueFile),
    ("Last %i 0x%8", Line::HexRow),
    ("Node %d, gpu_id %x:", Line::QueueFile),
    ("Process %d PASID", Line::QueueFile),
    ("HIQ on MEC", Line::QueueFile),
    ("CP Pipe %n, Queue %n", Line::QueueFile),
    ("SDMA Engine %n, RLC %n", Line::QueueFile),
    ("queue on device %x", Line::QueueFile),
    ("DIQ on device", Line::QueueFile),
    ("%8: %8", Line::HexRow),
    ("No active runlist", Line::NoRunList),
    ("Pipe %n Queue %n VMID %n", Line::UmrQueue),
    ("PQ BASE %x RPTR %x WPTR %x RPTR_ADDR %x CNTL %x", Line::UmrQueuePointers),
    ("ME %n Pipe %n: INSTR_PTR", Line::UmrEngine),
    ("EOP BASE 0x", Line::UmrQueueDetail),
    ("DEQ_REQ 0x", Line::UmrQueueDetail),
    ("SAVE BASE 0x", Line::UmrQueueDetail),
    ("RINGDATA = { %x, %x, %x,", Line::RingData),
    ("ring name: %w%SRptr: %x Wptr: %x RB mask: %x", Line::CoredumpRing),
    ("GCACONFIG = { %i", Line::GcaConfig),
    ("MMIO@%x = {", Line::Recorded),
    ("VRAM@%x = {", Line::Recorded),
    ("SYSRAM@%x = {", Line::Recorded),
    ("HWIP: GC[%d][%d]: v%d.%d.%d", Line::GcVersion),
    ("gfx%d.mm", Line::UmrBlock),
    ("gfx%d.reg", Line::UmrBlock),
    ("AMD gfx%i", Line::Target),
    ("amdhsa--gfx%i", Line::Target),
    ("gfx_v%n_%d", Line::DriverFunction),
    ("gmc_v%n_%d", Line::DriverFunction),
    ("kernel: %n.%n.%d", Line::Kernel),
    ("mm%i => %8", Line::Register),
    ("reg%i => %8", Line::Register),
    ("mm%i 0x%8", Line::Register),
    ("reg%i 0x%8", Line::Register),
    ("simd_count %d", Line::Property),
    ("max_waves_per_simd %d", Line::Property),
    ("array_count %d", Line::Property),
    ("simd_arrays_per_engine %d", Line::Property),
    ("cu_per_simd_array %d", Line::Property),
    ("gfx_target_version %d", Line::Property),
    ("device_id %d", Line::Property),
    ("location_id %d", Line::Property),
    ("num_xcc %d", Line::Property),
];

const MAX_REGISTERS: usize = 1024;
const MAX_NOTES: usize = 64;

fn lines(text: &str) -> impl Iterator<Item = (Line, Phrase<'_>)> {
    let mut scanner = Scanner::new(text, &PHRASES);
    std::iter::from_fn(move || {
        loop {
            let (line, phrase) = scanner.next()?;
            match line {
                // The register's name begins inside the phrase.
                Line::UmrBlock => scanner.reject(&phrase),
                Line::Register if phrase.texts[0].contains(char::is_lowercase) || !phrase.texts[0].contains('_') => {
                    continue;
                }
                _ => {}
            }
            return Some((line, phrase));
        }
    })
}

/// Where such lines are. None, unless some of them can only have come from an AMD GPU.
pub(super) fn spans(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut is_sure) = (Vec::new(), false);
    for (line, Phrase { span, whole, texts, .. }) in lines(text) {
        is_sure |= match line {
            Line::Register => ["GRBM_", "CP_", "SDMA", "VM_L2", "GCVM_"].iter().any(|it| texts[0].starts_with(it)),
            Line::Property => whole.contains("simd"),
            Line::HexRow | Line::Kernel | Line::Target | Line::UmrBlock | Line::UmrQueueDetail => false,
            _ => true,
        };
        found.push((line, span));
    }
    let has_queue_file = found.iter().any(|(line, _)| *line == Line::QueueFile);
    let is_kept = |line: Line| match line {
        Line::HexRow => has_queue_file,
        // They name the generation of the waves beside them.
        Line::UmrBlock | Line::Target => is_sure || text.contains("SQ_WAVE_") || text.contains("wavefront(s)"),
        _ => is_sure,
    };
    found.into_iter().filter(|(line, _)| is_kept(*line)).map(|(_, span)| span).collect()
}

#[derive(Default)]
pub(super) struct DriverFiles {
    pub queues: Vec<Queue>,
    /// The first value of each.
    pub registers: Vec<(String, u32)>,
    pub hints: Vec<Hint>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// What the fences alone say.
    pub state: State,
}

impl DriverFiles {
    pub fn read(text: &str, device: &DeviceId) -> Self {
        let mut files = Self::default();
        files.add_fences(text, device);
        // grep's prefix, or a quote, may be joined to a line's first word.
        files.add_kfd_queues(&queues::parse(&text.replace(':', ": ").replace(['"', '`'], " ")), device);
        let (mut properties, mut umr_queues, mut gpu_id, mut recorded) = (BTreeMap::new(), Vec::new(), 0, 0);
        for (line, phrase) in lines(text) {
            let Phrase { texts, numbers, whole, .. } = &phrase;
            match line {
                Line::QueueFile if whole.starts_with("Node") => gpu_id = numbers[1],
                Line::NoRunList => {
                    files.note(format!("KFD has no run list on gpu_id {gpu_id:#x}: no user queue is scheduled"))
                }
                Line::UmrQueue | Line::UmrQueuePointers | Line::UmrEngine => umr_queues.push((line, *numbers)),
                Line::RingData => files.add_ring_data(numbers, text.get(phrase.span.end..).unwrap_or_default(), device),
                Line::CoredumpRing => {
                    files.queues.push(ring(device.at(texts[0]), numbers[2], numbers[3], numbers[4].saturating_add(1)));
                }
                Line::GcaConfig => files.add_gca_config(texts[0]),
                Line::Recorded => recorded += 1,
                Line::Property => {
                    let key = whole.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end();
                    if properties.contains_key(key) {
                        files.add_node(&std::mem::take(&mut properties));
                    }
                    properties.insert(key, numbers[0]);
                }
                Line::Register
                    if files.registers.len() < MAX_REGISTERS
                        && files.registers.iter().all(|(name, _)| name != texts[0]) =>
                {
                    files.registers.push((texts[0].to_owned(), numbers[1] as u32));
                }
                Line::GcVersion => files.hints.extend(Hint::gc_version(numbers[2], numbers[3], numbers[4])),
                // umr names a block after its version, which is not the target's number.
                Line::UmrBlock => {
                    files.hints.extend(Hint::gc_version(numbers[0] / 100, numbers[0] / 10 % 10, numbers[0] % 10))
                }
                Line::Target => files.hints.extend(Hint::target(&format!("gfx{}", texts[0]))),
                Line::DriverFunction => files.hints.extend(Hint::driver_function(whole, numbers[0])),
                _ => {}
            }
        }
        files.add_node(&properties);
        files.add_umr_queues(&umr_queues, device);
        if recorded > 0 {
            let reads = counted(recorded, "read");
            files.note(format!("umr recorded {reads} of registers and memory, which are not explained"));
        }
        files
    }

    fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// The file may have been printed more than once.
    fn add_fences(&mut self, text: &str, device: &DeviceId) {
        let mut rings: BTreeMap<&str, Vec<fences::RingFences>> = BTreeMap::new();
        fences::parse(text).for_each(|ring| rings.entry(ring.name).or_default().push(ring));
        let (mut busy, mut has_moved) = (0, false);
        for (name, readings) in &rings {
            let (first, last, id) = (readings[0], readings[readings.len() - 1], device.at(name).resource(""));
            let (produced, consumed, length) = (last.emitted.into(), last.signaled.into(), last.pending().into());
            let counts = format!("signaled {consumed:#x}, emitted {produced:#x}");
            has_moved |= first.signaled != last.signaled;
            if length > 0 && first.signaled == last.signaled {
                busy += 1;
                let summary = format!("ring {name} has {} unfinished", counted(length as usize, "job"));
                let readings = counted(readings.len(), "reading");
                self.findings.push(Finding {
                    unit: Some(id.location.unit("")),
                    resource: Some(id.clone()),
                    evidence: vec![format!("{counts}, in {readings}; a busy ring looks the same")],
                    advice: "It is stuck if `signaled` stays the same for seconds. Then take the waves.".to_owned(),
                    signature: "ring".to_owned(),
                    ..Finding::new(Kind::QueueStall, Confidence::Possible, summary)
                });
            }
            self.queues.push(Queue { id, produced, consumed, length, ..Queue::default() });
        }
        if !rings.is_empty() && busy == 0 {
            self.state = if has_moved { State::Running } else { State::Idle };
            let verdict = if has_moved { "none is stuck" } else { "all idle" };
            let rings = counted(rings.len(), "kernel ring");
            self.note(format!("{rings}, {verdict}; ROCm's user queues do not show in fences"));
        }
    }

    fn add_kfd_queues(&mut self, all: &[KfdQueue], device: &DeviceId) {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        let has_several = all.iter().any(|queue| queue.gpu_id != all[0].gpu_id);
        for (number, queue) in all.iter().enumerate() {
            let process = queue.pid.map(|pid| format!("pid{pid}/")).unwrap_or_default();
            let (kind, name) = match queue.place {
                QueueSlot::Pipe { xcc, pipe, queue } => ("CP slot", format!("xcc{xcc}/pipe{pipe}/queue{queue}")),
                QueueSlot::Hiq => ("HIQ", "hiq".to_owned()),
                QueueSlot::SdmaEngine { .. } => ("SDMA slot", String::new()),
                QueueSlot::Compute => ("compute queue", format!("{process}queue{number}")),
                QueueSlot::Sdma => ("SDMA queue", String::new()),
            };
            *counts.entry(kind).or_default() += 1;
            let node = queue.gpu_id.filter(|_| has_several).map(|id| format!("node{id:x}/")).unwrap_or_default();
            let is_descriptor = queue.place == QueueSlot::Compute;
            if let Some(registers) = queue.registers.filter(|registers| registers.active || is_descriptor) {
                let queue =
                    ring(device.at(&format!("{node}{name}")), registers.read, registers.write, registers.ring_dwords);
                self.add_queue(queue, (!is_descriptor).then_some(registers.vmid.into()), registers.pending_packets());
            } else if queue.registers.is_none() && !name.is_empty() {
                self.note(format!("the registers of {name} are cut off, or are not laid out as in gfx9 to gfx12"));
            }
        }
        if !all.is_empty() {
            let counts: Vec<String> = counts.iter().map(|(kind, &count)| counted(count, kind)).collect();
            let owner = all[0].pid.filter(|_| all.iter().all(|queue| queue.pid == all[0].pid));
            let owner = owner.map(|pid| format!(" of pid {pid}")).unwrap_or_default();
            self.note(format!("KFD lists {}{owner}; {}", counts.join(", "), self.pending_text()));
        }
    }

    /// umr names the engine after the queues of each pipe.
    fn add_umr_queues(&mut self, lines: &[(Line, [u64; 10])], device: &DeviceId) {
        let mut count = 0;
        for pipe in lines.split_inclusive(|(line, _)| *line == Line::UmrEngine) {
            let engine = pipe.last().filter(|(line, _)| *line == Line::UmrEngine);
            let engine = engine.map(|(_, numbers)| format!("me{}/", numbers[0])).unwrap_or_default();
            for pair in pipe.windows(2) {
                if let [
                    (Line::UmrQueue, [pipe, queue, vmid, ..]),
                    (Line::UmrQueuePointers, [_, read, write, _, control, ..]),
                ] = pair
                {
                    let id = device.at(&format!("{engine}pipe{pipe}/queue{queue}"));
                    self.add_queue(ring(id, *read, *write, 2 << (control & 0x3f).min(40)), Some(*vmid), None);
                    count += 1;
                }
            }
        }
        if count > 0 {
            self.note(format!("umr lists {}; {}", counted(count, "compute queue"), self.pending_text()));
        }
    }

    fn pending_text(&self) -> String {
        let pending = self.queues.iter().filter(|queue| queue.length > 0 && queue.capacity.is_some()).count();
        format!("{pending} with work pending")
    }

    fn add_queue(&mut self, queue: Queue, vmid: Option<u64>, packets: Option<u64>) {
        if queue.length > 0 {
            let amount =
                packets.map_or(counted(queue.length as usize, "dword"), |count| counted(count as usize, "packet"));
            let vmid = vmid.map(|vmid| format!(" (VMID {vmid})")).unwrap_or_default();
            let pointers = format!("read {:#x}, write {:#x}", queue.consumed, queue.produced);
            self.note(format!("{}{vmid} has {amount} pending: {pointers}", queue.id));
        }
        self.queues.push(queue);
    }

    fn add_ring_data(&mut self, pointers: &[u64], rest: &str, device: &DeviceId) {
        let contents = rest.split(['}', '{']).next().unwrap_or_default();
        let dwords = contents.matches("0x").count() as u64;
        let [read, write, driver] = [pointers[0], pointers[1], pointers[2]];
        self.note(format!(
            "a ring of {dwords} dwords: read {read:#x}, write {write:#x}, the driver's write {driver:#x}"
        ));
        if dwords.is_power_of_two() && dwords > read.max(write) {
            self.queues.push(ring(device.at("ring"), read, write, dwords));
        }
    }

    fn add_gca_config(&mut self, digits: &str) {
        let dword =
            |index: usize| Some(u32::from_str_radix(digits.get(8 * index..8 * index + 8)?, 16).ok()?.swap_bytes());
        let [Some(version), Some(engines), Some(units), Some(arrays)] = [0, 1, 3, 4].map(dword) else { return };
        let mut note = format!("config version {version}: {engines} SE x {arrays} x {units} CU");
        note.extend(dword(27).map(|family| format!(", family {family}")));
        note.extend(dword(29).map(|device| format!(", device {device:#06x}")));
        note.extend(dword(33).filter(|&is_apu| is_apu == 1).map(|_| ", APU"));
        self.hints.extend(dword(29).and_then(|device| Hint::pci_device(device.into())));
        self.hints.extend(dword(27).and_then(Hint::family));
        self.note(note);
    }

    /// A node of KFD's topology. That of a CPU has no SIMDs.
    fn add_node(&mut self, properties: &BTreeMap<&str, u64>) {
        let get = |key: &str| properties.get(key).copied();
        if properties.is_empty() || get("simd_count") == Some(0) {
            return;
        }
        let target = get("gfx_target_version").filter(|&version| version > 0).map(target_name);
        self.hints.extend(target.as_deref().and_then(Hint::target).or_else(|| Hint::pci_device(get("device_id")?)));
        let shape = || {
            let (xccs, arrays) = (get("num_xcc").unwrap_or(1), get("simd_arrays_per_engine")?);
            let engines = get("array_count")?.checked_div(arrays)?.checked_div(xccs)?;
            Some(format!("{xccs} XCC of {engines} SE x {arrays} x {} CU", get("cu_per_simd_array")?))
        };
        let is_partitioned =
            target.as_ref().is_some_and(|target| target.starts_with("gfx94") || target.starts_with("gfx95"));
        let place = get("location_id").map(|id| match is_partitioned {
            true => format!("device {:02x}:{:02x}.0, partition {}", id >> 8, id >> 3 & 0x1f, id & 7),
            false => format!("device {:02x}:{:02x}.{}", id >> 8, id >> 3 & 0x1f, id & 7),
        });
        let slots = get("max_waves_per_simd").map(|slots| format!("{slots} wave slots a SIMD"));
        let facts: Vec<String> = [target, shape(), slots, place].into_iter().flatten().collect();
        if !facts.is_empty() {
            self.note(format!("KFD node: {}", facts.join(", ")));
        }
    }
}

/// The read pointer wraps at the end of the ring, and the write pointer does not.
fn ring(at: Location, read: u64, write: u64, dwords: u64) -> Queue {
    let length = write.wrapping_sub(read) % dwords.max(1);
    Queue { id: at.resource(""), produced: write, consumed: read, length, capacity: Some(dwords), ..Queue::default() }
}
