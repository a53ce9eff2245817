//! `/sys/class/devcoredump`. A dump stays for five minutes however often it is read, and only a write discards it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;

use nix::dir::Dir;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use stallscope_protocol::hexagon::{NOTE, core_dump_records};
use stallscope_protocol::record::{Record, Text};

use super::files::{Remoteproc, link_name};
use crate::driver::DeferredRead;
use crate::sysroot::Sysroot;

const CLASS: &str = "/sys/class/devcoredump";
const READ_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dump {
    /// Such as `devcd1`.
    name: String,
    inode: u64,
    data: PathBuf,
}

#[derive(Default)]
pub struct Dumps {
    class: PathBuf,
    /// The names by which a dump can point to this processor.
    owners: Vec<String>,
    /// Of the entries, when each could last be told from the others.
    digest: Option<u64>,
    /// This processor's. The kernel makes no other while it exists.
    pub current: Option<Dump>,
}

impl Dumps {
    pub fn new(sysroot: &Sysroot, dsp: &Remoteproc) -> Self {
        let owners = [dsp.instance.clone()].into_iter().chain(dsp.parent.clone()).collect();
        Self { class: sysroot.join(CLASS), owners, digest: None, current: None }
    }

    /// True when this processor has a dump that it did not have before. It allocates only when the entries change.
    pub fn has_new(&mut self) -> bool {
        let class = Dir::open(&self.class, OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        let digest = class.map_or(0, |mut class| {
            let mix = |sum: u64, byte: &u8| sum.wrapping_mul(31).wrapping_add((*byte).into());
            let each = class.iter().flatten().map(|entry| entry.file_name().to_bytes().iter().fold(entry.ino(), mix));
            each.fold(0, u64::wrapping_add)
        });
        if self.digest.replace(digest) == Some(digest) {
            return false;
        }
        let mut own = Vec::new();
        for entry in fs::read_dir(&self.class).into_iter().flatten().flatten() {
            let (name, data) = (entry.file_name().to_string_lossy().into_owned(), entry.path().join("data"));
            match link_name(&entry.path().join("failing_device")).filter(|_| data.exists()) {
                Some(owner) if self.owners.contains(&owner) => own.push(Dump { name, inode: entry.ino(), data }),
                // The kernel adds the link after the entry.
                None if name.starts_with("devcd") => self.digest = None,
                _ => {}
            }
        }
        let newest = own.into_iter().max_by_key(|dump| (dump.name.len(), dump.name.clone()));
        let is_new = newest.is_some() && newest != self.current;
        self.current = newest;
        is_new
    }
}

pub fn note(time_ns: u64, text: String) -> Record {
    Record::Text(Text { time_ns, source: NOTE.to_owned(), text })
}

impl Dump {
    /// Where the user finds it.
    pub fn place(&self) -> String {
        format!("{CLASS}/{}/data", self.name)
    }

    pub fn copy(self, time_ns: u64, limit: u64) -> DeferredRead {
        Box::new(move || {
            let (mut records, place) = (Vec::new(), self.place());
            let remark = match self.read(time_ns, limit, &mut records) {
                Ok(true) => None,
                Ok(false) => Some(format!("only the first {limit} bytes of {place} are kept, by core_dump_size")),
                Err(error) => Some(format!("cannot read {place}: {error}")),
            };
            records.extend(remark.map(|text| note(time_ns, text)));
            records
        })
    }

    /// In pieces, so that the dump is in memory once. True when it was read to its end.
    fn read(&self, time_ns: u64, limit: u64, records: &mut Vec<Record>) -> std::io::Result<bool> {
        let (mut file, mut piece, mut offset) = (File::open(&self.data)?, Vec::new(), 0);
        loop {
            piece.clear();
            let result = file.by_ref().take(READ_BYTES.min(limit - offset)).read_to_end(&mut piece);
            records.extend(core_dump_records(time_ns, offset, &piece));
            offset += result? as u64;
            if piece.is_empty() {
                return Ok(file.read(&mut [0])? == 0);
            }
        }
    }
}
