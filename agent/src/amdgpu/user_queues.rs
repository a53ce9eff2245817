//! ROCm's queues have no kernel fence and no timeout. Their pointers are in the owning process, where they can be
//! sampled without touching the GPU. KFD's `mqds` says where; it takes each process's lock, so it is read only when
//! sysfs shows that the queues have changed. `hqds` reads live registers of every GPU, and is never opened.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags, RawDir, fstat, openat};
use rustix::path::Arg;
use stallscope_protocol::amdgpu::queues::{self, Place, QueueRegisters};

use super::timeouts::Engine;
use super::work::Lane;
use crate::sysroot::{Sysroot, number_in};

/// A description has this many places for them, so that a new queue needs no new description.
pub const PLACES: usize = 128;
const MAX_DESCRIPTOR_BYTES: u64 = 64 << 20;

pub struct UserQueue {
    pub pid: u32,
    pub lane: Lane,
    pointers: Pointers,
    /// It has gone, and its place is free once a sweep has said so.
    pub is_gone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Pointers {
    read_address: u64,
    write_address: u64,
    /// A PM4 queue's read pointer wraps with the ring; an AQL queue's two count packets, and never wrap.
    mask: u64,
}

impl Pointers {
    fn of(registers: QueueRegisters) -> Self {
        let mask = if registers.is_aql { u64::MAX } else { registers.ring_dwords - 1 };
        Self { read_address: registers.read_address, write_address: registers.write_address, mask }
    }
}

/// The queues in sysfs.
#[derive(Default, PartialEq, Eq)]
struct Listing {
    count: usize,
    /// Of the process, number and inode of each, in any order.
    digest: u64,
}

/// Opens each folder of a directory whose name is a number.
fn each_numbered(parent: BorrowedFd, directory: impl Arg, visit: &mut dyn FnMut(u32, BorrowedFd)) {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(directory) = openat(parent, directory, flags, Mode::empty()) else { return };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&directory, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let number = entry.file_name().to_str().ok().and_then(|name| name.parse().ok());
        if let Some(number) = number
            && let Ok(folder) = openat(&directory, entry.file_name(), flags, Mode::empty())
        {
            visit(number, folder.as_fd());
        }
    }
}

pub struct UserQueues {
    sysroot: Sysroot,
    gpu_ids: Vec<u32>,
    processes: PathBuf,
    /// When the descriptors were last read.
    listed: Listing,
    /// Some queue found no place, so the next look tries again.
    is_incomplete: bool,
    memories: BTreeMap<u32, File>,
    pub places: Vec<Option<UserQueue>>,
}

impl UserQueues {
    pub fn new(sysroot: &Sysroot, gpu_ids: Vec<u32>) -> Self {
        let places = std::iter::repeat_with(|| None).take(if gpu_ids.is_empty() { 0 } else { PLACES }).collect();
        let (listed, memories) = Default::default();
        let processes = sysroot.join("/sys/class/kfd/kfd/proc");
        Self { sysroot: sysroot.clone(), gpu_ids, processes, listed, is_incomplete: false, memories, places }
    }

    pub fn open_descriptors(&self) -> io::Result<File> {
        File::open(self.sysroot.join("/sys/kernel/debug/kfd/mqds"))
    }

    /// Allocates nothing.
    fn list(&self) -> Listing {
        let is_mine = |id: u64| self.gpu_ids.iter().any(|&mine| u64::from(mine) == id);
        let mut listing = Listing::default();
        each_numbered(CWD, &self.processes, &mut |pid, process| {
            each_numbered(process, "queues", &mut |number, queue| {
                let gpu_id = openat(queue, "gpuid", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok();
                if gpu_id.and_then(|file| number_in(file.into())).is_some_and(is_mine) {
                    let mut hasher = DefaultHasher::new();
                    (pid, number, fstat(queue).map_or(0, |about| about.st_ino)).hash(&mut hasher);
                    listing = Listing { count: listing.count + 1, digest: listing.digest ^ hasher.finish() };
                }
            });
        });
        listing
    }

    fn describe(&self) -> Vec<(u32, Pointers)> {
        let mut bytes = Vec::new();
        let _ = self.open_descriptors().and_then(|file| file.take(MAX_DESCRIPTOR_BYTES).read_to_end(&mut bytes));
        let all = queues::parse(&String::from_utf8_lossy(&bytes)).into_iter();
        let mine = all.filter(|q| q.place == Place::Compute && q.gpu_id.is_some_and(|id| self.gpu_ids.contains(&id)));
        mine.filter_map(|queue| Some((queue.pid?, Pointers::of(queue.registers?)))).collect()
    }

    /// Follows queues as they come and go. One that stays keeps its place.
    pub fn refresh(&mut self) {
        if self.places.is_empty() {
            return;
        }
        let listed = self.list();
        let has_room = self.places.iter().any(Option::is_none);
        if listed == self.listed && !(self.is_incomplete && has_room) {
            return;
        }
        let mut new = if listed.count == 0 { Vec::new() } else { self.describe() };
        self.listed = listed;
        self.memories.clear();
        for &(pid, _) in &new {
            match File::open(self.sysroot.join(format!("/proc/{pid}/mem"))) {
                Ok(memory) => drop(self.memories.insert(pid, memory)),
                Err(error) => log::warn!("a queue of process {pid} is not watched: cannot open its memory: {error}"),
            }
        }
        for queue in self.places.iter_mut().flatten().filter(|queue| !queue.is_gone) {
            match new.iter().position(|&found| found == (queue.pid, queue.pointers)) {
                Some(index) => drop(new.remove(index)),
                None => queue.is_gone = true,
            }
        }
        let mut new = new.into_iter();
        for (place, (pid, pointers)) in self.places.iter_mut().filter(|place| place.is_none()).zip(&mut new) {
            *place = Some(UserQueue { pid, lane: Lane::new(Some(Engine::Compute), None), pointers, is_gone: false });
        }
        self.is_incomplete = new.next().is_some();
        if self.is_incomplete {
            log::warn!("a GPU has more than {PLACES} user queues, and the rest are not watched");
        }
    }

    /// Allocates nothing.
    pub fn sample(&mut self, now_ns: u64) {
        for queue in self.places.iter_mut().flatten() {
            let memory = self.memories.get(&queue.pid).filter(|_| !queue.is_gone);
            let pointer = |address| {
                let mut bytes = [0; 8];
                memory?.read_exact_at(&mut bytes, address).ok()?;
                Some(u64::from_le_bytes(bytes) & queue.pointers.mask)
            };
            // The consumed count comes first, so that a queue's length cannot read as negative.
            let counts = pointer(queue.pointers.read_address).zip(pointer(queue.pointers.write_address));
            queue.lane.observe(now_ns, counts);
        }
    }

    /// A wave does not say whose it is, so this answers only if every process that has the address agrees.
    pub fn read_agreed(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut answers = self.memories.values().filter_map(|memory| {
            let mut bytes = vec![0; length];
            memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
        });
        let first = answers.next()?;
        answers.all(|other| other == first).then_some(first)
    }
}
