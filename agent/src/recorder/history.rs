//! The recent past, as numbered segments. One is only appended to, replaced whole by its compacted form, or unlinked.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stallscope_protocol::FILE_EXTENSION;
use stallscope_protocol::frame::Header;
use stallscope_protocol::writer::EncodedFrame;

use super::compactor::Compactor;
use super::source::Source;
use crate::clock::{millis, nanos};
use crate::config::Config;
use crate::files::{self, Numbered};

const MIN_SEGMENT_BYTES: u64 = 8 << 10;
const MAX_SEGMENT_BYTES: u64 = 4 << 20;
/// Compacted segments are small, and each costs the uplink and every reader a look. So their number has a limit too.
const BYTES_A_SEGMENT: u64 = 1 << 20;
const MIN_SEGMENTS: u64 = 1024;
/// Each start makes a segment. However often an agent restarts, their number leaves it this share of its limit.
const SAFE_SHARE: u64 = 16;
const REDESCRIBE_NS: u64 = millis(60_000);
const DRAFT: &str = ".compacted";

/// Where a recent frame lies, so that an incident can copy it.
pub struct Recent {
    pub source: Source,
    pub header: Header,
    pub length: u64,
    segment: u64,
    file: Arc<File>,
    offset: u64,
}

impl Recent {
    pub fn read(&self) -> io::Result<EncodedFrame> {
        let mut bytes = vec![0; self.length as usize];
        self.file.read_exact_at(&mut bytes, self.offset).map(|()| EncodedFrame {
            header: self.header,
            bytes,
            is_thin: false,
        })
    }
}

struct Open {
    file: Arc<File>,
    described: HashSet<u64>,
    described_ns: u64,
    dirty: bool,
    /// Those that compaction would shrink.
    thin_bytes: u64,
}

#[derive(Default)]
pub struct History {
    directory: PathBuf,
    limit: u64,
    recent_span_ns: u64,
    /// The last is the open one, if one is open. It goes only once it has a successor, so no number is used twice.
    segments: VecDeque<Numbered>,
    open: Option<Open>,
    /// In the order of their sequence numbers.
    recent: VecDeque<Recent>,
    compactor: Compactor,
    has_filled_disk: bool,
    /// Of a segment that was closed since the last call of `sync`.
    sync_error: Option<io::Error>,
}

impl History {
    /// A new start never appends to an old segment, so a torn end needs no repair.
    pub fn open(directory: &Path, config: &Config) -> io::Result<Self> {
        files::create_directory(directory)?;
        let _ = files::remove(&directory.join(DRAFT));
        let segments = files::list(directory)?.into();
        let mut history = Self { directory: directory.to_owned(), segments, ..Self::default() };
        history.configure(config);
        Ok(history)
    }

    pub fn configure(&mut self, config: &Config) {
        self.limit = config.storage.history_size;
        self.recent_span_ns = nanos(config.storage.lead_up.saturating_add(config.stall_after));
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// Those from a sequence number on.
    pub fn recent(&self, from: u64) -> impl DoubleEndedIterator<Item = &Recent> {
        self.recent.range(self.recent.partition_point(|frame| frame.header.sequence < from)..)
    }

    /// On a full disk the recent past is worth more than the distant.
    pub fn append(&mut self, source: &Source, frame: &EncodedFrame) -> io::Result<()> {
        self.forget(frame.header.end_ns);
        let most_bytes = (source.description_frames.len() + frame.bytes.len()) as u64;
        if most_bytes > self.limit {
            return Err(io::Error::other(format!("a frame of {most_bytes} bytes exceeds storage.history_size")));
        }
        match self.try_append(source, frame, most_bytes) {
            Err(error) if files::is_disk_full(&error) && self.make_way(most_bytes) => {
                self.try_append(source, frame, most_bytes)
            }
            Err(error)
                if error.kind() == io::ErrorKind::FileTooLarge
                    && self.segments.back().is_some_and(|last| last.bytes > 0) =>
            {
                self.close_segment();
                self.try_append(source, frame, most_bytes)
            }
            written => written,
        }
    }

    fn try_append(&mut self, source: &Source, frame: &EncodedFrame, most_bytes: u64) -> io::Result<()> {
        let (room, segment_bytes) = (self.limit - most_bytes, self.segment_bytes());
        if self.segments.back().is_some_and(|last| last.bytes >= segment_bytes || last.bytes > room) {
            self.close_segment();
        }
        let mut open = self.open.take().map_or_else(|| self.start_segment(), Ok)?;
        self.shrink_to(room);
        let end_ns = frame.header.end_ns;
        if end_ns.saturating_sub(open.described_ns) > REDESCRIBE_NS {
            (open.described, open.described_ns) = (HashSet::new(), end_ns);
        }
        let descriptions = source.preamble(&open.described);
        let segment = self.segments.back_mut().ok_or(io::ErrorKind::NotFound)?;
        let mut end = Some(segment.bytes);
        let written = files::append(&open.file, &mut end, &[descriptions, &frame.bytes].concat());
        open.dirty |= end != Some(segment.bytes);
        segment.bytes = end.unwrap_or(segment.bytes + most_bytes);
        if written.is_ok() {
            open.described.insert(source.origin.description_hash);
            open.thin_bytes += if frame.is_thin { frame.bytes.len() as u64 } else { 0 };
            let (source, file, length) = (source.clone(), open.file.clone(), frame.bytes.len() as u64);
            let offset = segment.bytes - length;
            self.recent.push_back(Recent {
                source,
                header: frame.header,
                length,
                segment: segment.number,
                file,
                offset,
            });
        }
        self.open = Some(open);
        if end.is_none() {
            self.close_segment();
        }
        written
    }

    /// An eighth of what there is room for, so that removing one costs little.
    fn segment_bytes(&self) -> u64 {
        let room = if self.has_filled_disk { self.bytes().min(self.limit) } else { self.limit };
        (room / 8).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES)
    }

    /// A failure may be of anything that was written since the last call. What follows goes to a new segment.
    pub fn sync(&mut self) -> io::Result<()> {
        self.sync_segment();
        self.sync_error.take().map_or(Ok(()), Err)
    }

    fn sync_segment(&mut self) {
        let Some(open) = self.open.as_mut().filter(|open| open.dirty) else { return };
        open.dirty = false;
        let synced = open.file.sync_data().and_then(|()| match open.file.metadata()?.nlink() {
            0 => Err(io::Error::other("somebody removed its newest segment")),
            _ => Ok(()),
        });
        if let Err(error) = synced {
            (self.open, self.sync_error) = (None, Some(error));
        }
    }

    fn close_segment(&mut self) {
        self.sync_segment();
        let closed = self.open.take().zip(self.segments.back());
        if let Some((_, segment)) = closed.filter(|(open, segment)| open.thin_bytes > segment.bytes / 4) {
            self.compactor.waiting = Some(segment.path.clone());
        }
    }

    /// For an agent that stops.
    pub fn close(&mut self) {
        self.close_segment();
        while !self.compactor.is_idle() {
            self.compact(true);
        }
    }

    /// Puts a segment whose compacted form is ready in its place.
    pub fn compact(&mut self, is_patient: bool) {
        let Some((path, bytes)) = self.compactor.poll(is_patient) else { return };
        // For a moment both forms are on the disk.
        self.shrink_to(self.limit.saturating_sub(bytes.len() as u64));
        let (has_room, draft) = (self.bytes() + bytes.len() as u64 <= self.limit, self.directory.join(DRAFT));
        let Some(segment) = self.segments.iter_mut().find(|it| it.path == path && has_room && path.exists()) else {
            return;
        };
        let replace = || {
            let mut file = files::create(&draft)?;
            file.write_all(&bytes).and_then(|()| file.sync_data())?;
            // Either form holds every frame, so the new name need not be durable.
            std::fs::rename(&draft, &path)
        };
        match replace() {
            Ok(()) => segment.bytes = bytes.len() as u64,
            Err(error) => log::debug!("{} stays as it is: {error}", path.display()),
        }
        let _ = files::remove(&draft);
    }

    fn start_segment(&mut self) -> io::Result<Open> {
        files::create_directory(&self.directory)?;
        let number = self.segments.back().map_or(1, |last| last.number.wrapping_add(1));
        let path = self.directory.join(format!("{number:08}.{FILE_EXTENSION}"));
        let created = files::create(&path);
        if created.is_ok() || path.exists() {
            // One that was created and never written to is not valid zstd.
            self.segments.retain(|segment| segment.bytes > 0 || files::remove(&segment.path).is_err());
            let (bytes, inode) = path.metadata().map_or((0, 0), |about| (about.len(), about.ino()));
            self.segments.push_back(Numbered { number, path, bytes, inode });
        }
        let file = Arc::new(created?);
        files::sync_directory(&self.directory)?;
        Ok(Open { file, described: HashSet::new(), described_ns: 0, dirty: false, thin_bytes: 0 })
    }

    /// For a full disk: removes the oldest segments until `bytes` are freed. The last goes only when no incident would
    /// want any of it. True when something was freed.
    pub fn make_way(&mut self, bytes: u64) -> bool {
        let before = self.bytes();
        if self.segments.len() == 1 && before > 0 && self.recent.is_empty() {
            self.close_segment();
            self.open = self.start_segment().ok();
        }
        self.shrink_to(before.saturating_sub(bytes));
        let has_freed = self.bytes() < before;
        // Smaller segments any sooner would give the only one a successor, and so let it go.
        self.has_filled_disk |= has_freed;
        has_freed
    }

    fn shrink_to(&mut self, limit: u64) {
        let mut total = self.bytes();
        let (most_segments, safe_bytes) = (MIN_SEGMENTS.max(self.limit / BYTES_A_SEGMENT), self.limit / SAFE_SHARE);
        let is_over = |total: u64, count: usize| total > limit || count as u64 > most_segments && total > safe_bytes;
        while is_over(total, self.segments.len()) && self.segments.len() > 1 {
            let oldest = &self.segments[0];
            match files::remove(&oldest.path) {
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => return,
                Err(error) => log::warn!("cannot remove {}: {error}", oldest.path.display()),
                Ok(()) => {}
            }
            total -= oldest.bytes;
            // Its space is freed only once it is closed.
            self.recent.retain(|frame| frame.segment != oldest.number);
            self.segments.pop_front();
        }
    }

    fn forget(&mut self, now_ns: u64) {
        while self.recent.front().is_some_and(|frame| frame.header.end_ns + self.recent_span_ns < now_ns) {
            self.recent.pop_front();
        }
    }
}
