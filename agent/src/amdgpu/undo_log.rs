//! A halt and a GFXOFF hold outlive the process that set them. So each is written down before it is set, undone when
//! this is dropped, and undone at the next start if the agent was killed.
//!
//! The log is not synced: the kernel keeps a dead process's writes, and a crash of the host ends both anyway.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use super::identity::Identity;
use super::ioctl;
use super::paths::{Paths, Writable};
use super::registers::SQ_CMD;
use crate::driver::Host;
use crate::sysroot::read_line;

/// In an offset of `amdgpu_regs`: select every engine, array and instance.
const BROADCAST: u64 = 0x403F_FFFF_FF00_0000;
const ADD_HOLD: u32 = 0;
const DROP_HOLD: u32 = 1;
const GFXOFF_ALLOWED: u32 = 1;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Changes {
    hold: bool,
    halt: bool,
}

impl Changes {
    fn text(self) -> &'static str {
        ["hold=0 halt=0", "hold=1 halt=0", "hold=0 halt=1", "hold=1 halt=1"]
            [usize::from(self.hold) + 2 * usize::from(self.halt)]
    }
}

pub struct UndoLog {
    file: File,
    changes: Changes,
    identity: Arc<Identity>,
    paths: Paths,
    /// Absent under lockdown.
    gfxoff: Option<File>,
}

impl UndoLog {
    /// Undoes what an earlier agent left. With `read_only`, that is all: it gives `None`.
    pub fn open(host: &Host, paths: &Paths, identity: Arc<Identity>, read_only: bool) -> io::Result<Option<Self>> {
        let path = host.directory.join(format!("amdgpu-{}.journal", paths.pci_address));
        let mut file = OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o640).open(path)?;
        // A reboot or a reload of the driver has already undone everything, and makes the debugfs files anew.
        let boot = read_line(&host.sysroot.join("/proc/sys/kernel/random/boot_id")).unwrap_or_default();
        let owner = format!(" boot={boot} inode={}\n", paths.fences.metadata()?.ino());
        let mut old = Vec::new();
        (&mut file).take(4096).read_to_end(&mut old)?;
        let old = String::from_utf8_lossy(&old);
        let is_set = |flag| old.ends_with(&owner) && old.contains(flag);
        let changes = Changes { hold: is_set("hold=1"), halt: is_set("halt=1") };
        let text = format!("{}{owner}", changes.text());
        file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))?;

        let needs_gfxoff = changes.hold || (identity.has_gfxoff && !read_only);
        let gfxoff = needs_gfxoff.then(|| paths.open_to_write(Writable::Gfxoff).ok()).flatten();
        let mut undo_log = Self { file, changes, identity, paths: paths.clone(), gfxoff };
        if changes != Changes::default() {
            log::warn!("{}: undoing what an earlier agent left: {}", paths.name(), changes.text());
            // That agent may have died between the note and the hold, and a surplus drop would take the kernel's own.
            if changes.hold && undo_log.gfxoff_is_allowed() {
                undo_log.note(Changes { hold: false, ..changes })?;
            }
            undo_log.undo()?;
        }
        Ok((!read_only).then_some(undo_log))
    }

    fn gfxoff_is_allowed(&self) -> bool {
        let mut state = [0; 4];
        self.gfxoff.as_ref().is_some_and(|file| file.read_exact_at(&mut state, 0).is_ok())
            && u32::from_le_bytes(state) == GFXOFF_ALLOWED
    }

    fn note(&mut self, changes: Changes) -> io::Result<()> {
        self.file.write_all_at(changes.text().as_bytes(), 0).map(|()| self.changes = changes)
    }

    /// Even if the note fails, what was undone is not undone twice.
    fn note_undone(&mut self, changes: Changes) -> io::Result<()> {
        self.changes = changes;
        self.note(changes)
    }

    fn write_gfxoff(&self, value: u32) -> io::Result<()> {
        self.gfxoff.as_ref().ok_or(io::ErrorKind::PermissionDenied)?.write_all_at(&value.to_le_bytes(), 0)
    }

    pub fn can_hold(&self) -> bool {
        self.gfxoff.is_some()
    }

    pub fn is_holding(&self) -> bool {
        self.changes.hold
    }

    /// Keeps the graphics block powered. It allocates nothing.
    pub fn hold(&mut self) -> io::Result<()> {
        if self.changes.hold {
            return Ok(());
        }
        self.note(Changes { hold: true, ..self.changes })?;
        self.write_gfxoff(ADD_HOLD).inspect_err(|_| drop(self.note_undone(Changes { hold: false, ..self.changes })))
    }

    pub fn halt(&mut self) -> io::Result<()> {
        let commands = self.identity.generation.and_then(|generation| generation.halt);
        let commands = commands.ok_or_else(|| io::Error::other("no halt command is known for this generation"))?;
        let registers = self.open_registers()?;
        if self.identity.has_gfxoff {
            self.hold()?;
        }
        self.note(Changes { halt: true, ..self.changes })?;
        self.command(&registers, commands.halt).inspect_err(|_| drop(self.resume()))
    }

    pub fn resume(&mut self) -> io::Result<()> {
        let commands = self.identity.generation.and_then(|generation| generation.halt);
        let Some(commands) = commands.filter(|_| self.changes.halt) else { return Ok(()) };
        self.command(&self.open_registers()?, commands.resume)?;
        self.note_undone(Changes { halt: false, ..self.changes })
    }

    /// Resumes the waves, and only then drops the hold.
    pub fn undo(&mut self) -> io::Result<()> {
        self.resume()?;
        if self.changes.hold {
            self.write_gfxoff(DROP_HOLD)?;
            self.note_undone(Changes::default())?;
        }
        Ok(())
    }

    fn open_registers(&self) -> io::Result<Registers> {
        let by_offset = |_| self.paths.open_to_write(Writable::Regs).map(Registers::ByOffset);
        self.paths.open_to_write(Writable::Regs2).map(Registers::ByIoctl).or_else(by_offset)
    }

    /// Goes on to the other XCCs when one fails, so that a resume reaches as many as it can.
    fn command(&self, registers: &Registers, value: u32) -> io::Result<()> {
        let write = |xcc| {
            let Some(address) = self.identity.rebase(xcc, SQ_CMD) else { return Ok(()) };
            match registers {
                Registers::ByIoctl(file) => {
                    ioctl::broadcast(file, xcc).and_then(|()| file.write_all_at(&value.to_le_bytes(), address))
                }
                Registers::ByOffset(file) if xcc == 0 && address < 1 << 22 => {
                    file.write_all_at(&value.to_le_bytes(), BROADCAST | address)
                }
                Registers::ByOffset(_) => Ok(()),
            }
        };
        let mut outcome = Ok(());
        for xcc in 0..self.identity.xccs() {
            outcome = outcome.and(write(xcc));
        }
        outcome
    }
}

enum Registers {
    ByIoctl(File),
    ByOffset(File),
}

impl Drop for UndoLog {
    fn drop(&mut self) {
        if let Err(error) = self.undo() {
            log::error!(
                "{}: cannot undo {}: {error}. The next start tries again",
                self.paths.name(),
                self.changes.text()
            );
        }
    }
}
