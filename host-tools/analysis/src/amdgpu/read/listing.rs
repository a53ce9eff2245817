//! What the readers find in a dump, and which lines they found it in.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use stallscope_protocol::amdgpu::schema::{address_space, snapshot};
use stallscope_protocol::record::{Code, Record, Snapshot};

/// Several times what the largest GPU holds.
const MAX_WAVES: usize = 100_000;
/// Vector registers and LDS make up most of a large dump, and explain little.
const MAX_BULK_WORDS: usize = 4 << 20;
const MAX_REGISTERS: usize = 64;
const MAX_REMARKS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bank {
    Scalar,
    Trap,
    TrapAddresses,
    Vector,
    Accumulator,
    Local,
}

impl Bank {
    fn snapshot_name(self) -> &'static str {
        match self {
            Self::Scalar => snapshot::SGPRS,
            Self::Trap => snapshot::TTMPS,
            Self::TrapAddresses => snapshot::TRAP_ADDRESSES,
            Self::Vector => snapshot::VGPR,
            Self::Accumulator => snapshot::AGPR,
            Self::Local => snapshot::LDS,
        }
    }

    fn has_lanes(self) -> bool {
        matches!(self, Self::Vector | Self::Accumulator)
    }

    fn is_bulk(self) -> bool {
        self >= Self::Vector
    }
}

#[derive(Default)]
pub(super) struct ListedWave {
    /// Empty when the dump does not say.
    pub place: String,
    pub function: String,
    pub stop_reasons: String,
    registers: Vec<(String, u64)>,
    /// By the number of the first register: its lanes, or a run of registers.
    banks: BTreeMap<(Bank, u64), Vec<u32>>,
    keeps_bulk: bool,
}

impl ListedWave {
    pub fn set(&mut self, name: &str, value: u64) {
        if self.get(name).is_none() && self.registers.len() < MAX_REGISTERS {
            self.registers.push((name.to_owned(), value));
        }
    }

    pub fn set_pair(&mut self, name: &str, value: u64) {
        self.set(&format!("{name}_LO"), value & 0xffff_ffff);
        self.set(&format!("{name}_HI"), value >> 32);
    }

    pub fn add_words(&mut self, bank: Bank, first: u64, words: &[u32]) {
        if words.is_empty() || (bank.is_bulk() && !self.keeps_bulk) {
            return;
        }
        let before = self.banks.range_mut((bank, 0)..(bank, first)).next_back();
        match before.filter(|((_, start), run)| !bank.has_lanes() && start + run.len() as u64 == first) {
            Some((_, run)) => run.extend(words),
            None => drop(self.banks.entry((bank, first)).or_insert_with(|| words.to_vec())),
        }
    }

    /// Lanes are kept from 0 up to the first that is missing.
    pub fn add_lane(&mut self, register: u64, lane: usize, value: u32) {
        let lanes = self.banks.entry((Bank::Vector, register)).or_default();
        if lanes.len() == lane {
            lanes.push(value);
        }
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.registers.iter().find(|(known, _)| known == name).map(|&(_, value)| value)
    }

    fn has_pc(&self) -> bool {
        self.get("PC_LO").and(self.get("PC_HI")).is_some()
    }

    fn add_records(self, subject: &str, pass: u64, records: &mut Vec<Record>) {
        let part = |name: &str, address, bytes| Snapshot {
            subject: subject.to_owned(),
            name: name.to_owned(),
            address,
            bytes,
            ..Snapshot::default()
        };
        let mut parts = vec![Snapshot { registers: self.registers, ..part(snapshot::WAVE, pass, Vec::new()) }];
        for ((bank, first), words) in self.banks {
            parts.push(part(bank.snapshot_name(), first, words.into_iter().flat_map(u32::to_le_bytes).collect()));
        }
        let texts = [(snapshot::FUNCTION, self.function), (snapshot::STOP_REASONS, self.stop_reasons)];
        parts.extend(
            texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| part(name, 0, text.into())),
        );
        records.extend(parts.into_iter().map(Record::Snapshot));
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub has_umr_header: bool,
    /// What was skipped, or is worth knowing.
    pub remarks: Vec<String>,
    /// The parts of the text that were read.
    pub spans: Vec<Range<usize>>,
    pub waves: Vec<ListedWave>,
    is_full: bool,
    bulk_words: usize,
    /// By VMID and address.
    pub code: BTreeMap<(u8, u64), u32>,
    pub instructions: BTreeMap<u64, String>,
}

impl Listing {
    pub fn open_wave(&mut self, place: String) {
        self.bulk_words += self.waves.last().map_or(0, |wave| wave.banks.values().map(Vec::len).sum());
        let keeps_bulk = self.bulk_words < MAX_BULK_WORDS;
        if !keeps_bulk {
            self.remark("the dump is large, so the vector registers and LDS of its later waves are left out");
        }
        self.is_full = self.waves.len() >= MAX_WAVES;
        if self.is_full {
            self.remark(format!("only the first {MAX_WAVES} waves are read"));
        } else {
            self.waves.push(ListedWave { place, keeps_bulk, ..ListedWave::default() });
        }
    }

    /// The one opened last.
    pub fn wave(&mut self) -> Option<&mut ListedWave> {
        self.waves.last_mut().filter(|_| !self.is_full)
    }

    pub fn has_waves(&self) -> bool {
        self.waves.iter().any(ListedWave::has_pc)
    }

    pub fn add_code(&mut self, vmid: u64, address: u64, word: u32) {
        self.code.entry((vmid as u8, address)).or_insert(word);
    }

    pub fn remark(&mut self, text: impl Into<String>) {
        let text = text.into();
        if self.remarks.len() < MAX_REMARKS && !self.remarks.contains(&text) {
            self.remarks.push(text);
        }
    }

    /// A slot that is listed again is a later pass over the same wave, unless another wave has taken it.
    pub fn take_records(&mut self) -> Vec<Record> {
        let (waves, without_pc): (Vec<_>, Vec<_>) = self.waves.drain(..).partition(ListedWave::has_pc);
        if !without_pc.is_empty() {
            self.remark(format!("waves left out because their PC is missing: {}", without_pc.len()));
        }
        let (mut records, mut occupants, mut passes) = (Vec::new(), HashMap::new(), HashMap::new());
        for (number, wave) in waves.into_iter().enumerate() {
            let place = if wave.place.is_empty() { format!("wave{number}") } else { wave.place.clone() };
            let identity = ["HW_ID", "HW_ID1", "HW_ID2", "GPR_ALLOC", "PC_HI"].map(|name| wave.get(name));
            let (subject, pass) = passes.entry((place.clone(), identity)).or_insert_with(|| {
                let occupant = *occupants.entry(place.clone()).and_modify(|count| *count += 1).or_insert(1);
                (if occupant == 1 { place } else { format!("{place}#{occupant}") }, 0)
            });
            wave.add_records(subject, *pass, &mut records);
            *pass += 1;
        }
        records.extend(join_code(&self.code).into_iter().map(Record::Code));
        records.extend(self.instructions.iter().map(|(&address, text)| {
            let name = snapshot::INSTRUCTION.to_owned();
            Record::Snapshot(Snapshot { name, address, bytes: text.clone().into(), ..Snapshot::default() })
        }));
        records
    }
}

fn join_code(words: &BTreeMap<(u8, u64), u32>) -> Vec<Code> {
    let mut runs: Vec<Code> = Vec::new();
    for (&(vmid, address), word) in words {
        let subject = address_space(None, vmid);
        let ends_here = |run: &&mut Code| run.subject == subject && address - run.address == run.bytes.len() as u64;
        match runs.last_mut().filter(ends_here) {
            Some(run) => run.bytes.extend(word.to_le_bytes()),
            None => runs.push(Code { subject, address, bytes: word.to_le_bytes().to_vec(), ..Code::default() }),
        }
    }
    runs
}
