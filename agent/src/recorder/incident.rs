//! One incident's file, and the devices that it still waits for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crossbeam_channel::Sender;
use stallscope_protocol::FILE_EXTENSION;
use stallscope_protocol::control::Captured;
use stallscope_protocol::record::Mark;
use stallscope_protocol::writer::Moment;

use super::history::History;
use super::{Source, files};
use crate::event::{DeviceId, IncidentId};

pub struct Incident {
    pub id: IncidentId,
    pub path: PathBuf,
    pub opened_ns: u64,
    /// Devices that have not answered, by name. All their frames come here until they do.
    pub awaited: BTreeMap<DeviceId, String>,
    /// When to stop waiting for them.
    pub deadline_ns: u64,
    /// Devices whose standstill this incident is about. Only the marks that end it come here.
    pub standing: BTreeSet<DeviceId>,
    pub is_announced: bool,
    pub trigger: Option<(String, Mark)>,
    pub requester: Option<Sender<Result<Captured, String>>>,
    pub write_error: Option<String>,
    /// The file has this name until it holds the trigger, so that nobody sees it empty.
    draft: Option<PathBuf>,
    file: File,
    bytes: u64,
    dirty: bool,
    described: HashSet<u64>,
    last_sequence: HashMap<DeviceId, u64>,
}

impl Incident {
    pub fn create(directory: &Path, id: IncidentId, opened_ns: u64, now: Moment) -> io::Result<Self> {
        files::create_directory(directory)?;
        let number = files::list(directory)?.last().map_or(1, |last| last.number.wrapping_add(1));
        let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(now.wall_ns));
        let name = format!("{number:06}-{}.{FILE_EXTENSION}", time.to_string().replace([':', '-'], ""));
        let draft = directory.join(".draft");
        let _ = fs::remove_file(&draft);
        Ok(Self {
            id,
            path: directory.join(name),
            opened_ns,
            awaited: BTreeMap::new(),
            deadline_ns: 0,
            standing: BTreeSet::new(),
            is_announced: false,
            trigger: None,
            requester: None,
            write_error: None,
            file: files::create(&draft)?,
            draft: Some(draft),
            bytes: 0,
            dirty: true,
            described: HashSet::new(),
            last_sequence: HashMap::new(),
        })
    }

    /// Copies the recent frames that it lacks: of one device, or of all.
    pub fn catch_up(&mut self, history: &History, device: Option<DeviceId>) {
        for recent in history.recent() {
            let from = recent.source.origin.device;
            let is_missing = self.last_sequence.get(&from).is_none_or(|&last| recent.sequence > last);
            if is_missing && device.is_none_or(|device| device == from) {
                match recent.read() {
                    Ok(bytes) => self.append(&recent.source, Some(recent.sequence), &bytes),
                    Err(error) => self.write_error = Some(format!("cannot read the history: {error}")),
                }
            }
        }
    }

    /// `sequence` is given for a frame that the history has too. A failure is kept in `write_error`.
    pub fn append(&mut self, source: &Source, sequence: Option<u64>, frame: &[u8]) {
        let hash = source.origin.description_hash;
        let bytes = [if self.described.contains(&hash) { &[] } else { &source.description_frames[..] }, frame].concat();
        if let Err(error) = self.file.write_all(&bytes) {
            let _ = self.file.set_len(self.bytes);
            self.write_error = Some(format!("cannot write {}: {error}", self.path.display()));
            return;
        }
        self.bytes += bytes.len() as u64;
        self.dirty = true;
        self.described.insert(hash);
        self.last_sequence.extend(sequence.map(|sequence| (source.origin.device, sequence)));
    }

    pub fn sync(&mut self) {
        if let Err(error) = self.try_sync() {
            self.write_error = Some(format!("cannot sync {}: {error}", self.path.display()));
        }
    }

    fn try_sync(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.dirty) {
            self.file.sync_data()?;
        }
        if let Some(draft) = self.draft.take() {
            fs::rename(draft, &self.path)?;
            self.path.parent().map_or(Ok(()), files::sync_directory)?;
        }
        Ok(())
    }
}

/// Keeps the first incident, which explains a storm, and those still open; the rest go oldest first.
pub fn prune(directory: &Path, limit: u64, open: &[Incident]) {
    let files = files::list(directory).unwrap_or_default();
    let mut total: u64 = files.iter().map(|file| file.bytes).sum();
    let middle = files.get(1..files.len().saturating_sub(1)).unwrap_or_default();
    for file in middle.iter().filter(|file| open.iter().all(|incident| incident.path != file.path)) {
        if total > limit && fs::remove_file(&file.path).is_ok() {
            log::warn!("removed {} to stay within storage.incidents_size", file.path.display());
            total -= file.bytes;
        }
    }
}
