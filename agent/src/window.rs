//! The driver for a window: registers at fixed offsets of a PCI BAR, a UIO device or a file.

use std::collections::BTreeSet;
use std::fs::{File, Metadata, OpenOptions};
use std::hash::Hasher;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use stallscope_protocol::description::{self, Block, Description, Kind, Queue, Role, WINDOW, low_bits};
use stallscope_protocol::record::LostBy;
use stallscope_protocol::sweep::{Depth, Readings};

use crate::driver::{Attachment, CapturePart, Driver, Fault, Progress};
use crate::mmio::{Access, Mapping, Run};
use crate::sysroot::Sysroot;

const DEFAULT_PERIOD: Duration = Duration::from_millis(10);
const GRACE_NS: u64 = crate::clock::millis(500);

#[derive(Default)]
pub struct Settings {
    pub name: String,
    pub path: PathBuf,
    /// Where in the file the registers' offsets count from.
    pub offset: u64,
    pub period: Option<Duration>,
    pub registers: Vec<Register>,
    pub queues: Vec<Queue>,
}

pub struct Register {
    pub name: String,
    pub offset: u32,
    pub bits: u8,
    pub kind: Kind,
}

pub struct WindowDriver {
    settings: Settings,
    path: PathBuf,
    runs: Vec<Run>,
    /// By column: what the sweep has read.
    words: Vec<u32>,
    last_offset: u32,
    mapping: Option<Mapped>,
    /// A file that never was there is a mistake in the configuration, and no lost device.
    was_mapped: bool,
    trouble_since_ns: Option<u64>,
}

struct Mapped {
    mapping: Mapping,
    /// The device and inode numbers of the file behind it.
    identity: (u64, u64),
    /// That file, unless it is a device, which has no length.
    file: Option<File>,
}

/// Consumed counters come first, so that a queue's length cannot read as negative.
fn runs(settings: &Settings) -> Vec<Run> {
    let consumed: BTreeSet<u32> = settings.queues.iter().map(|queue| queue.consumed).collect();
    let run =
        |(place, it): (u32, &Register)| Run { offset: it.offset, place, count: 1, mask: low_bits(it.bits) as u32 };
    let mut runs: Vec<Run> = (0..).zip(&settings.registers).map(run).collect();
    runs.sort_by_key(|run| !consumed.contains(&run.place));
    runs.dedup_by(|next, run| {
        let follows = next.offset.checked_sub(run.offset) == Some(4 * run.count)
            && (next.place, next.mask) == (run.place + run.count, run.mask);
        run.count += u32::from(follows);
        follows
    });
    runs
}

impl WindowDriver {
    pub fn new(settings: Settings, sysroot: &Sysroot) -> Self {
        Self {
            path: sysroot.resolve(&settings.path),
            runs: runs(&settings),
            words: vec![0; settings.registers.len()],
            last_offset: settings.registers.iter().map(|register| register.offset).max().unwrap_or(0),
            mapping: None,
            was_mapped: false,
            trouble_since_ns: None,
            settings,
        }
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Fault {
        Fault::Failed(format!("{}: {cause}", self.path.display()))
    }

    fn not_opened(&self, error: io::Error) -> Fault {
        let is_gone = matches!(error.raw_os_error(), Some(nix::libc::ENOENT | nix::libc::ENODEV | nix::libc::ENXIO));
        match is_gone && self.was_mapped {
            true => Fault::Lost(LostBy::Removal, self.path.display().to_string()),
            false => self.failed(error),
        }
    }

    /// A PCI read that nothing answers gives all ones, also in the bits that a narrow register leaves unused.
    fn check_answers(&self, mapping: &mut Mapping) -> Result<(), Fault> {
        let mut registers = self.settings.registers.iter();
        match registers.all(|register| mapping.load(register.offset as usize).is_ok_and(|word| word == u32::MAX)) {
            true => Err(Fault::Lost(LostBy::AllOnes, self.path.display().to_string())),
            false => Ok(()),
        }
    }

    fn check_length(&self, metadata: &Metadata) -> Result<(), Fault> {
        let fits = |offset: u32| self.settings.offset.saturating_add(u64::from(offset) + 4) <= metadata.len();
        let is_cut = metadata.is_file() && !fits(self.last_offset);
        match self.settings.registers.iter().take_while(|_| is_cut).find(|register| !fits(register.offset)) {
            Some(register) => Err(self.failed(format_args!(
                "too short: it has {} bytes, and register {:?} is at offset {:#x}",
                metadata.len(),
                register.name,
                self.settings.offset.saturating_add(register.offset.into())
            ))),
            None => Ok(()),
        }
    }

    fn map(&self) -> Result<Mapped, Fault> {
        let registers = &self.settings.registers;
        if registers.is_empty() {
            return Err(self.failed("the window lists no registers"));
        }
        if let Some(register) =
            registers.iter().find(|r| !(self.settings.offset | u64::from(r.offset)).is_multiple_of(4))
        {
            let (name, offset) = (&register.name, self.settings.offset.wrapping_add(register.offset.into()));
            return Err(
                self.failed(format_args!("register {name:?} is misaligned: {offset:#x} is not a multiple of 4"))
            );
        }
        let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&self.path);
        let (metadata, file) = file.and_then(|file| Ok((file.metadata()?, file))).map_err(|e| self.not_opened(e))?;
        if !metadata.is_file() && !metadata.file_type().is_char_device() {
            return Err(self.failed("it is neither a file nor a character device"));
        }
        self.check_length(&metadata)?;
        let mapping = Mapping::new(&file, self.settings.offset, self.last_offset as usize + 4, Access::Read);
        let mapping = mapping.map_err(|e| self.failed(format_args!("cannot map it: {e}")))?;
        let file = metadata.is_file().then_some(file);
        Ok(Mapped { mapping, identity: (metadata.dev(), metadata.ino()), file })
    }

    fn read(&mut self, readings: &mut Readings) -> Result<(), Fault> {
        let mut mapped = self.mapping.take().map_or_else(|| self.map(), Ok)?;
        let loaded = mapped.mapping.load_runs(&self.runs, &mut self.words);
        loaded.map_err(|error| self.failed(format_args!("{error}: it shrank or was removed")))?;
        if self.runs.iter().all(|run| self.words[run.place as usize] == run.mask) {
            self.check_answers(&mut mapped.mapping)?;
        }
        readings.push_words(0, &self.words);
        // A file that is cut within a page gives zeros from there on, and no fault.
        if let Some(file) = &mapped.file {
            self.check_length(&file.metadata().map_err(|e| self.failed(e))?)?;
        }
        self.mapping = Some(mapped);
        Ok(())
    }

    fn describe(&self) -> Description {
        let registers = self.settings.registers.iter().map(|&Register { ref name, offset, bits, kind }| {
            let (name, address) = (name.clone(), Some(offset.into()));
            description::Register { name, address, bits, kind, role: Role::None, depth: Depth::Glance }
        });
        let (registers, queues) = (registers.collect(), self.settings.queues.clone());
        Description {
            name: self.settings.name.clone(),
            arch: WINDOW.to_owned(),
            properties: [("path".to_owned(), self.settings.path.display().to_string())].into(),
            blocks: vec![Block { name: WINDOW.to_owned(), instances: vec![String::new()], registers, queues }],
        }
    }
}

impl Driver for WindowDriver {
    fn attach(&mut self, _: u64) -> Result<Attachment, Fault> {
        let mut mapped = self.map()?;
        self.was_mapped = true;
        self.check_answers(&mut mapped.mapping)?;
        self.mapping = Some(mapped);
        let limits = if self.settings.queues.is_empty() { "no queues are configured, so no stall is seen" } else { "" };
        Ok(Attachment {
            description: self.describe(),
            period: self.settings.period.unwrap_or(DEFAULT_PERIOD),
            typical_words: self.words.len() + 2,
            limits: limits.to_owned(),
        })
    }

    fn identify_work(&self, hasher: &mut dyn Hasher) {
        let (device, inode) = self.mapping.as_ref().map(|mapped| mapped.identity).unwrap_or_default();
        [device, inode, self.settings.offset].into_iter().for_each(|number| hasher.write_u64(number));
    }

    /// A file that was replaced would go on giving old values, with no fault.
    fn check(&mut self) -> Result<(), Fault> {
        let metadata = std::fs::metadata(&self.path).ok();
        let now = metadata.map(|metadata| (metadata.dev(), metadata.ino()));
        self.mapping.take_if(|mapped| Some(mapped.identity) != now);
        Ok(())
    }

    /// A file that is being rewritten is short for a moment. That gives an empty sweep, and the queues' clocks go on.
    fn sweep(&mut self, now_ns: u64, _: Depth, readings: &mut Readings) -> Result<Depth, Fault> {
        match self.read(readings) {
            Ok(()) => self.trouble_since_ns = None,
            Err(fault) if now_ns - *self.trouble_since_ns.get_or_insert(now_ns) > GRACE_NS => return Err(fault),
            Err(_) => readings.clear(),
        }
        Ok(Depth::Deep)
    }

    fn capture(&mut self, _: usize, now_ns: u64, part: &mut CapturePart) -> Result<Progress, Fault> {
        self.sweep(now_ns, Depth::Capture, &mut part.readings).map(|_| Progress::Done)
    }

    fn detach(&mut self) {
        (self.mapping, self.trouble_since_ns) = (None, None);
    }
}
