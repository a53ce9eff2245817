//! One incident's file, and the devices that it still waits for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use crossbeam_channel::Sender;
use stallscope_protocol::FILE_EXTENSION;
use stallscope_protocol::control::Captured;
use stallscope_protocol::record::Record;
use stallscope_protocol::writer::EncodedFrame;

use super::history::{History, Recent};
use super::shelf::{DRAFT_PREFIX, Shelf};
use super::spare::{Refused, Spare};
use super::{Source, files, storms};
use crate::event::{Cause, DeviceId, IncidentId};

/// Only marks and reports of losses may use the last of the budget, so that an incident can say how it ends.
const RESERVED_BYTES: u64 = 4 << 10;
const BRIEF_KINDS: u16 = 1 << Record::MARK_KIND | 1 << Record::LOSS_KIND;
const ROUTINE_KINDS: u16 = BRIEF_KINDS | 1 << Record::SWEEPS_KIND;

pub struct Incident {
    /// The number that its name starts with.
    pub id: IncidentId,
    /// See [`crate::event::Announcement::case`].
    pub case: IncidentId,
    pub path: PathBuf,
    pub opened_ns: u64,
    /// Devices that have not answered, by name. All their frames come here until they do.
    pub awaited: BTreeMap<DeviceId, String>,
    /// When to stop waiting for them.
    pub deadline_ns: u64,
    /// Devices whose standstill this incident is about. Only the marks that end it come here.
    pub standing: BTreeSet<DeviceId>,
    /// Of the standstills that have triggered, until their captures are in.
    pub digests: BTreeMap<DeviceId, u64>,
    pub bytes: u64,
    /// Its size when it was announced.
    pub announced_bytes: Option<u64>,
    /// It has been given another capture since then.
    pub has_changed: bool,
    /// One for each device that has triggered, in their order. A fault replaces a standstill.
    pub causes: Vec<(DeviceId, Cause)>,
    pub requester: Option<Sender<Result<Captured, String>>>,
    pub write_error: Option<String>,
    /// Frames that it should hold and does not, until they are reported.
    pub missing: u64,
    /// The file has this name until it holds the trigger, so that nobody sees it empty.
    draft: Option<PathBuf>,
    /// `None` when the disk took none of it.
    file: Option<File>,
    /// Has every frame, from the first that the disk refuses on, and those before it.
    pub spare: Option<Spare>,
    /// Somebody waits for its verdict, and no spare copy has been tried yet.
    pub wants_spare: bool,
    is_torn: bool,
    unsynced_frames: u64,
    described: HashSet<u64>,
    last_sequence: HashMap<DeviceId, u64>,
}

/// Where an incident finds room: among the older incidents within the budget, and in the history on a full disk.
pub struct Space<'a> {
    pub shelf: &'a mut Shelf,
    pub history: &'a mut History,
}

impl Incident {
    pub fn create(space: &mut Space, opened_ns: u64, now: SystemTime) -> io::Result<Self> {
        let mut incident = Self::without_file(space.shelf, opened_ns, now);
        let draft = space.shelf.directory.join(format!("{DRAFT_PREFIX}-{}", incident.id));
        files::remove(&draft)?;
        incident.file = Some(match files::create(&draft) {
            Err(error) if files::is_disk_full(&error) && space.history.make_way(1) => files::create(&draft),
            created => created,
        }?);
        incident.draft = Some(draft);
        Ok(incident)
    }

    pub fn without_file(shelf: &Shelf, opened_ns: u64, now: SystemTime) -> Self {
        let id = shelf.next_number;
        Self {
            id,
            case: id,
            path: shelf.directory.join(format!("{id:06}-{}.{FILE_EXTENSION}", storms::stamp(now))),
            opened_ns,
            awaited: BTreeMap::new(),
            deadline_ns: 0,
            standing: BTreeSet::new(),
            digests: BTreeMap::new(),
            bytes: 0,
            announced_bytes: None,
            has_changed: false,
            causes: Vec::new(),
            requester: None,
            write_error: None,
            missing: 0,
            draft: None,
            file: None,
            spare: None,
            wants_spare: false,
            is_torn: false,
            unsynced_frames: 0,
            described: HashSet::new(),
            last_sequence: HashMap::new(),
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.file.is_some()
    }

    /// Whether it is about this device's own standstill, and does not just show it.
    pub fn is_about(&self, device: DeviceId) -> bool {
        self.standing.contains(&device) && self.causes.iter().any(|(own, _)| *own == device)
    }

    /// Copies the recent frames that it lacks, of one device or of all, as far back as `most_bytes` reach.
    pub fn catch_up(&mut self, space: &mut Space, device: Option<DeviceId>, most_bytes: u64) {
        let is_wanted = |recent: &&Recent| {
            let from = recent.header.device;
            device.is_none_or(|device| device == from)
                && self.last_sequence.get(&from).is_none_or(|&last| recent.header.sequence > last)
        };
        let wanted: Vec<_> = space.history.recent(0).filter(is_wanted).map(|it| (it.header, it.length)).collect();
        let mut bytes_left: u64 = wanted.iter().map(|&(_, length)| length).sum();
        for (header, length) in wanted {
            self.last_sequence.insert(header.device, header.sequence);
            // Making way for one frame may have taken the next.
            let recent = space.history.recent(header.sequence).next().filter(|recent| recent.header == header);
            let recent = recent.filter(|_| bytes_left <= most_bytes);
            bytes_left -= length;
            match recent.map(|recent| (recent.source.clone(), recent.read())) {
                Some((source, Ok(frame))) if self.append(space, &source, &frame) => {}
                // A draft that fails is made again with less.
                Some((_, Ok(_))) if self.draft.is_some() => return,
                Some((_, Ok(_))) => {}
                Some((_, Err(error))) => {
                    log::warn!("{} lacks a frame: cannot read the history: {error}", self.path.display());
                    self.missing += 1;
                }
                // A shorter lead-up is no loss, but part of a capture is.
                None => self.missing += u64::from(header.kinds & !ROUTINE_KINDS != 0),
            }
        }
    }

    /// As [`Self::append`], for a frame that the history has too.
    pub fn share(&mut self, space: &mut Space, source: &Source, frame: &EncodedFrame) -> bool {
        self.last_sequence.insert(frame.header.device, frame.header.sequence);
        self.append(space, source, frame)
    }

    /// True when it was written. A failure is kept in `write_error` and `missing`.
    pub fn append(&mut self, space: &mut Space, source: &Source, frame: &EncodedFrame) -> bool {
        let before = self.bytes;
        let is_written = self.is_on_disk() && self.append_to_disk(space, source, frame);
        // A draft that fails is made again.
        if self.spare.is_some() || (!is_written && self.draft.is_none()) {
            self.append_to_spare(source, frame, before);
        }
        is_written
    }

    /// As [`Self::catch_up`], for frames that only a spare copy takes.
    pub fn take_refused(&mut self, refused: &Refused, device: Option<DeviceId>) {
        for (source, frame) in refused.iter() {
            let (from, sequence) = (frame.header.device, frame.header.sequence);
            if device.is_none_or(|device| device == from) && self.last_sequence.get(&from) < Some(&sequence) {
                self.last_sequence.insert(from, sequence);
                self.append_to_spare(source, frame, self.bytes);
            }
        }
    }

    /// A new copy begins with the file's first `whole_bytes`.
    fn append_to_spare(&mut self, source: &Source, frame: &EncodedFrame, whole_bytes: u64) {
        if std::mem::take(&mut self.wants_spare) {
            let spare = Spare::create(&self.path, self.draft.as_ref().unwrap_or(&self.path), whole_bytes);
            self.spare = spare.inspect_err(|error| log::error!("cannot keep an incident in memory: {error}")).ok();
        }
        if let Some(Err(error)) = self.spare.as_mut().map(|spare| spare.append(source, frame)) {
            log::debug!("the copy of {} lacks a frame: {error}", self.path.display());
        }
    }

    fn append_to_disk(&mut self, space: &mut Space, source: &Source, frame: &EncodedFrame) -> bool {
        let reserved = if frame.header.kinds & !BRIEF_KINDS == 0 { 0 } else { RESERVED_BYTES };
        let is_written = self.describe(space, source) && self.write(space, &frame.bytes, reserved);
        *if is_written { &mut self.unsynced_frames } else { &mut self.missing } += 1;
        is_written
    }

    pub fn describe(&mut self, space: &mut Space, source: &Source) -> bool {
        let (hash, frames) = (source.origin.description_hash, &source.description_frames);
        frames.is_empty()
            || self.described.contains(&hash)
            || (self.write(space, frames, RESERVED_BYTES) && self.described.insert(hash))
    }

    fn write(&mut self, space: &mut Space, frames: &[u8], reserved: u64) -> bool {
        let (length, Some(file)) = (frames.len() as u64, &self.file) else { return false };
        let mut end = (!self.is_torn).then_some(self.bytes);
        let mut attempt = |space: &mut Space| {
            space.shelf.make_room(length + reserved)?;
            let written = files::append(file, &mut end, frames);
            let grown = if self.is_torn { 0 } else { end.map_or(length, |end| end - self.bytes) };
            (self.bytes, self.is_torn) = (self.bytes + grown, end.is_none());
            space.shelf.note_growth(grown);
            written
        };
        let written = match attempt(space) {
            Err(error) if files::is_disk_full(&error) && space.history.make_way(length) => attempt(space),
            written => written,
        };
        // A draft's lasting name holds the time, which would make each try a new line in the log.
        let path = self.draft.as_ref().unwrap_or(&self.path).display();
        written.inspect_err(|error| self.write_error = Some(format!("cannot write {path}: {error}"))).is_ok()
    }

    pub fn sync(&mut self) {
        if let Err(error) = self.try_sync() {
            self.write_error = Some(format!("cannot sync {}: {error}", self.path.display()));
        }
    }

    fn try_sync(&mut self) -> io::Result<()> {
        let frames = std::mem::take(&mut self.unsynced_frames);
        let file = self.file.as_ref().filter(|_| frames > 0);
        let synced = file.map_or(Ok(()), File::sync_data).inspect_err(|_| self.missing += frames);
        if let Some(draft) = &self.draft {
            fs::rename(draft, &self.path)?;
            self.draft = None;
            self.path.parent().map_or(Ok(()), files::sync_directory)?;
        }
        synced
    }
}

impl Drop for Incident {
    fn drop(&mut self) {
        let _ = self.draft.as_deref().map(files::remove);
    }
}
