//! KFD's `hqds` (queues on the hardware) and `mqds` (their descriptors in memory): headings, each with a hex dump.
//!
//! The text is read word by word, so line breaks and whatever stands before a line do not matter.

use std::collections::BTreeMap;

/// Where the queue's registers start in a compute descriptor, in dwords.
const REGISTERS_IN_DESCRIPTOR: u32 = 128;
const DWORDS_IN_A_ROW: u32 = 8;
const AQL_PACKET_DWORDS: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueSlot {
    /// In `hqds`: a slot of the compute front end.
    Pipe { xcc: u32, pipe: u32, queue: u32 },
    /// In `hqds`: the queue through which the driver talks to the scheduler.
    Hiq,
    /// In `hqds`.
    SdmaEngine { engine: u32, queue: u32 },
    /// In `mqds`.
    Compute,
    /// In `mqds`.
    Sdma,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KfdQueue {
    pub place: QueueSlot,
    pub gpu_id: Option<u32>,
    pub pid: Option<u32>,
    /// Absent for SDMA, whose layout is not known here, and when the dump is cut off.
    pub registers: Option<QueueRegisters>,
}

/// Of gfx9 to gfx12.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueRegisters {
    /// A slot that is not active keeps old values.
    pub active: bool,
    pub vmid: u8,
    pub ring_address: u64,
    pub ring_dwords: u64,
    /// In dwords. It wraps at the end of the ring.
    pub read: u64,
    /// In dwords. It does not wrap.
    pub write: u64,
    /// Where the two pointers are in the owning process.
    pub read_address: u64,
    pub write_address: u64,
    /// It holds AQL packets, and the pointers in the process count those. Otherwise they count PM4 dwords.
    pub is_aql: bool,
}

impl QueueRegisters {
    fn decode(dword: impl Fn(u32) -> Option<u32>) -> Option<Self> {
        let pair = |low: u32| Some(u64::from(dword(low + 1)?) << 32 | u64::from(dword(low)?));
        Some(Self {
            active: dword(2)? & 1 != 0,
            vmid: (dword(3)? & 0xF) as u8,
            ring_address: pair(8)? << 8,
            ring_dwords: 2 << (dword(17)? & 0x3F).min(40),
            read: dword(10)?.into(),
            write: pair(54)?,
            read_address: pair(11)?,
            write_address: pair(13)?,
            is_aql: dword(53)? & 1 != 0,
        })
    }

    pub fn pending_dwords(&self) -> u64 {
        self.write.wrapping_sub(self.read) & (self.ring_dwords - 1)
    }

    /// `None` for a PM4 queue, whose packets vary in length.
    pub fn pending_packets(&self) -> Option<u64> {
        self.is_aql.then(|| self.pending_dwords().div_ceil(AQL_PACKET_DWORDS))
    }
}

/// A heading, and the dwords under it by byte address.
struct Section {
    queue: KfdQueue,
    dwords: BTreeMap<u32, u32>,
}

impl Section {
    fn finish(self) -> KfdQueue {
        let start = match self.queue.place {
            QueueSlot::Compute => Some(4 * REGISTERS_IN_DESCRIPTOR),
            // The first register's address differs between generations, so only a whole dump shows where it starts.
            QueueSlot::Pipe { .. } | QueueSlot::Hiq => self.dwords.keys().next().copied(),
            QueueSlot::Sdma | QueueSlot::SdmaEngine { .. } => None,
        };
        let dword = |index: u32| self.dwords.get(&start?.checked_add(4 * index)?).copied();
        KfdQueue { registers: QueueRegisters::decode(dword), ..self.queue }
    }
}

/// Every queue of either file, or of both, in order. Of a descriptor that is dumped once for each XCC, the first counts.
pub fn parse(text: &str) -> Vec<KfdQueue> {
    let words: Vec<&str> = text.split(|c: char| c.is_whitespace() || c == ',').filter(|w| !w.is_empty()).collect();
    let (mut queues, mut section) = (Vec::new(), None::<Section>);
    let (mut gpu_id, mut pid, mut xcc) = (None, None, 0);
    let decimal = |word: &str| word.trim_end_matches(':').parse::<u32>().ok();
    let hex = |word: &str| u32::from_str_radix(word.trim_end_matches(':'), 16).ok();
    for at in 0..words.len() {
        let mut place = None;
        match words[at..] {
            ["Node", _, "gpu_id", id, ..] => (gpu_id, pid, xcc) = (hex(id), None, 0),
            ["Process", number, "PASID", ..] => pid = decimal(number),
            ["Inst", number, ..] => xcc = decimal(number).unwrap_or(0),
            ["HIQ", "on", ..] => place = Some(QueueSlot::Hiq),
            ["CP", "Pipe", pipe, "Queue", queue, ..] => {
                place = decimal(pipe).zip(decimal(queue)).map(|(pipe, queue)| QueueSlot::Pipe { xcc, pipe, queue });
            }
            ["SDMA", "Engine", engine, "RLC", queue, ..] => {
                place =
                    decimal(engine).zip(decimal(queue)).map(|(engine, queue)| QueueSlot::SdmaEngine { engine, queue });
            }
            [kind @ ("Compute" | "SDMA"), "queue", "on", "device", id, ..] => {
                (gpu_id, place) = (hex(id), Some(if kind == "SDMA" { QueueSlot::Sdma } else { QueueSlot::Compute }));
            }
            ["DIQ", "on", "device", ..] => queues.extend(section.take().map(Section::finish)),
            [address, ref row @ ..] => {
                if let Some((section, address)) = section.as_mut().zip(address.strip_suffix(':').and_then(dword)) {
                    for (index, value) in (0..DWORDS_IN_A_ROW).zip(row.iter().map_while(|word| dword(word))) {
                        section.dwords.entry(address.wrapping_add(4 * index)).or_insert(value);
                    }
                }
            }
            [] => {}
        }
        if let Some(place) = place {
            let queue = KfdQueue { place, gpu_id, pid, registers: None };
            queues.extend(section.replace(Section { queue, dwords: BTreeMap::new() }).map(Section::finish));
        }
    }
    queues.extend(section.map(Section::finish));
    queues
}

fn dword(word: &str) -> Option<u32> {
    u32::from_str_radix(word, 16).ok().filter(|_| word.len() == 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dump(heading: &str, address: usize, padding: usize) -> String {
        let mut dwords = vec![0u32; padding + 56];
        for (index, value) in [(2, 1), (3, 0x808), (10, 0x3F0), (11, 0x80), (12, 0x7F), (17, 9), (53, 1), (54, 0x1410)]
        {
            dwords[padding + index] = value;
        }
        let row = |(index, row): (usize, &[u32])| {
            format!(
                "    {:08x}:{}\n",
                address + 32 * index,
                row.iter().map(|d| format!(" {d:08x}")).collect::<String>()
            )
        };
        format!("{heading}\n{}", dwords.chunks(8).enumerate().map(row).collect::<String>())
    }

    #[test]
    fn reads_both_files_however_they_were_pasted() {
        let text = dump("Node 1, gpu_id 1f:\n Inst 2,  CP Pipe 1, Queue 3", 0xC824, 0)
            + &dump("Process 77 PASID 32769:\n  Compute queue on device 2a", 0, 128);
        for text in [text.clone(), text.replace('\n', " "), text.replace('\n', "\r\n> 12:00:01 ")] {
            let queues = parse(&text);
            let headings: Vec<_> = queues.iter().map(|queue| (queue.place, queue.gpu_id, queue.pid)).collect();
            let slot = QueueSlot::Pipe { xcc: 2, pipe: 1, queue: 3 };
            assert_eq!(headings, [(slot, Some(0x1F), None), (QueueSlot::Compute, Some(0x2A), Some(77))]);
            for registers in queues.iter().map(|queue| queue.registers.unwrap()) {
                assert_eq!((registers.vmid, registers.read_address), (8, 0x7F_0000_0080));
                assert_eq!(registers.pending_packets(), Some(2));
            }
        }
    }

    #[test]
    fn a_dump_that_lacks_its_first_or_last_row_gives_no_registers() {
        let text = dump("CP Pipe 0, Queue 0", 0xC824, 0);
        for lost in [1, 7] {
            let kept: Vec<_> = text.lines().enumerate().filter(|(row, _)| *row != lost).map(|(_, line)| line).collect();
            assert_eq!(parse(&kept.join("\n"))[0].registers, None);
        }
    }
}
