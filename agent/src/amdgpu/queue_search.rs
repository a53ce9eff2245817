//! Finds a process's AQL queues in its own memory. KFD's `mqds` would list them, but reading it can crash the kernel.
//!
//! ROCr keeps each queue's `amd_queue_t` at the start of a page of its own, in memory that a fork does not copy. The
//! offsets are those of `amd_hsa_queue.h` and `amd_hsa_signal.h`.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PAGE: u64 = 4096;
const DOORBELL_SIGNAL: usize = 16;
const PACKETS: usize = 24;
const ID: usize = 32;
const WRITE_INDEX: usize = 56;
const READ_INDEX: usize = 128;
/// This field holds the read index's own offset.
const READ_INDEX_OFFSET: usize = 136;
const SIGNAL_KIND: usize = 0;
const SIGNAL_DOORBELL: usize = 8;
const SIGNAL_QUEUE: usize = 48;
/// Neighbouring allocations merge into one mapping.
const MAX_HOST_BYTES: u64 = 64 << 20;
/// A larger mapping of a render node is likely to be VRAM, and a read of it touches the card.
const MAX_RENDER_NODE_BYTES: u64 = 64 << 10;
const MAX_PAGES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuePage {
    address: u64,
    /// With the signal, it tells a queue from the next one to use the page.
    id: u64,
    doorbell_signal: u64,
}

fn read<const N: usize>(memory: &File, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
}

fn quad(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|byte| bytes[offset + byte]))
}

impl QueuePage {
    /// With its read and write indexes.
    fn at(memory: &File, address: u64) -> Option<(Self, (u64, u64))> {
        let bytes: [u8; 256] = read(memory, address)?;
        let is_queue = quad(&bytes, READ_INDEX_OFFSET) as u32 == READ_INDEX as u32
            && (quad(&bytes, PACKETS) as u32).is_power_of_two();
        let page = Self { address, id: quad(&bytes, ID), doorbell_signal: quad(&bytes, DOORBELL_SIGNAL) };
        // The write index is copied first, so the read index may have passed it.
        let read = quad(&bytes, READ_INDEX);
        is_queue.then_some((page, (read, quad(&bytes, WRITE_INDEX).max(read))))
    }

    /// Packets consumed and submitted; `None` once the page is no longer this queue's.
    pub fn indexes(self, memory: &File) -> Option<(u64, u64)> {
        Self::at(memory, self.address).filter(|(page, _)| *page == self).map(|(_, indexes)| indexes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Backing {
    Host,
    RenderNode,
    /// The doorbells of the GPU with this id. They are registers, and are never read.
    Doorbells(u32),
    Other,
}

struct Mapping {
    range: Range<u64>,
    backing: Backing,
    is_unforked: bool,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let (range, offset) = (hex(start)?..hex(end)?, hex(fields.nth(1)?)?);
        let backing = match fields.nth(2).unwrap_or_default() {
            "/dev/kfd" if offset >> 62 == 3 => Backing::Doorbells((offset >> 46) as u16 as u32),
            path if path.starts_with("/dev/dri/renderD") => Backing::RenderNode,
            path if !path.starts_with('/') || path == "/dev/zero" => Backing::Host,
            _ => Backing::Other,
        };
        Some(Self { range, backing, is_unforked: false })
    }

    fn bytes(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }
}

fn mappings(smaps: &str) -> Vec<Mapping> {
    let mut all: Vec<Mapping> = Vec::new();
    for line in smaps.lines() {
        match line.strip_prefix("VmFlags:").zip(all.last_mut()) {
            Some((flags, last)) => last.is_unforked = flags.split_whitespace().any(|flag| flag == "dc"),
            None => all.extend(Mapping::parse(line)),
        }
    }
    all
}

/// What to look for.
#[derive(Clone)]
pub struct Search {
    /// KFD's ids of the GPU.
    pub gpu_ids: Vec<u32>,
    /// From gfx11 on, the page is mapped from the render node.
    pub tries_render_nodes: bool,
}

impl Search {
    /// Looks at the smallest mappings first, and stops once it has `expected` queues.
    pub fn find(&self, smaps: &str, memory: &File, expected: usize) -> Vec<QueuePage> {
        let all = mappings(smaps);
        let backing = |address: u64| all.iter().find(|it| it.range.contains(&address)).map(|it| it.backing);
        let may_hold_a_queue = |mapping: &&Mapping| match mapping.backing {
            Backing::Host => mapping.bytes() <= MAX_HOST_BYTES,
            Backing::RenderNode => self.tries_render_nodes && mapping.bytes() <= MAX_RENDER_NODE_BYTES,
            Backing::Doorbells(_) | Backing::Other => false,
        };
        // A profiler's proxy queue has no doorbell of the GPU's.
        let gpu_of = |page: &QueuePage| {
            backing(page.doorbell_signal).filter(|backing| matches!(backing, Backing::Host | Backing::RenderNode))?;
            let signal: [u8; 64] =
                read(memory, page.doorbell_signal).filter(|_| page.doorbell_signal.is_multiple_of(64))?;
            let is_its_own = (quad(&signal, SIGNAL_KIND) as i64) < 0 && quad(&signal, SIGNAL_QUEUE) == page.address;
            match backing(quad(&signal, SIGNAL_DOORBELL))? {
                Backing::Doorbells(gpu_id) if is_its_own => Some(gpu_id),
                _ => None,
            }
        };
        let mut candidates: Vec<&Mapping> = all.iter().filter(|it| it.is_unforked).filter(may_hold_a_queue).collect();
        candidates.sort_by_key(|mapping| mapping.bytes());
        let addresses = candidates.into_iter().flat_map(|mapping| mapping.range.clone().step_by(PAGE as usize));
        let pages = addresses.take(MAX_PAGES).filter_map(|address| Some(QueuePage::at(memory, address)?.0));
        pages.filter(|page| gpu_of(page).is_some_and(|id| self.gpu_ids.contains(&id))).take(expected).collect()
    }
}
