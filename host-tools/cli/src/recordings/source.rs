//! Recordings read in bounded memory, and only where they may hold what is asked for.

use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stallscope_analysis::history::{Patterns, Period};
use stallscope_analysis::import;
use stallscope_analysis::integrity::check_readable;
use stallscope_protocol::compaction::MAX_CLOCK_DRIFT_NS;
use stallscope_protocol::frame::Header;
use stallscope_protocol::reader::Contents;

use super::SteadyClock;
use super::scan::read_range;
use super::seek::{SeekIndex, wall_ranges};

/// Enough to know a sound recording by.
const HEAD_BYTES: u64 = 64 << 10;
/// An analyzer's directory has a folder for each host, and a process may open only so many files.
const MAX_HELD_FILES: usize = 64;

pub struct Selection {
    /// On `clock`.
    pub period: Period,
    pub clock: SteadyClock,
    /// On the wall clock, as each frame has it. A sweep must lie in both periods.
    pub wall_period: Period,
    /// Frames about the host are always given.
    pub devices: Patterns,
}

impl Selection {
    pub fn all() -> Self {
        Self::during(Period::ALWAYS, SteadyClock::default())
    }

    pub fn during(period: Period, clock: SteadyClock) -> Self {
        Self { period, clock, wall_period: Period::ALWAYS, devices: Patterns::default() }
    }

    pub(super) fn overlaps(&self, header: &Header) -> bool {
        let drift_ns = if header.is_compacted() { MAX_CLOCK_DRIFT_NS } else { 0 };
        Period::of(header).overlaps(self.wall_period.widen(drift_ns))
            && Period::of(&self.clock.date(header)).overlaps(self.period.widen(drift_ns))
    }

    pub(super) fn trim(&self, contents: &mut Contents) {
        let header = contents.header;
        self.wall_period.trim(contents, &header);
        self.period.trim(contents, &self.clock.date(&header));
    }
}

/// What becomes of a file that is a foreign dump.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dumps {
    Imported,
    Refused,
}

pub(super) struct Part {
    pub name: String,
    pub path: PathBuf,
    /// One of a directory is opened when it is needed, if retention has not removed it by then.
    file: Option<File>,
    /// As it was at first, so that two passes over a growing file see the same.
    pub length: u64,
    /// Compaction puts another file in its place.
    pub inode: u64,
    index: OnceCell<SeekIndex>,
}

impl Part {
    fn new(path: &Path, file: Option<File>, about: Option<Metadata>) -> Self {
        Self {
            name: crate::io::name_of(path).into_owned(),
            path: path.to_owned(),
            file,
            length: about.as_ref().map_or(0, Metadata::len),
            inode: about.as_ref().map_or(0, Metadata::ino),
            index: OnceCell::new(),
        }
    }

    /// `work` gets the part as it is now.
    pub fn with_file<T>(&self, work: impl FnOnce(&Self, &File) -> Result<T>) -> Result<Option<T>> {
        if let Some(file) = &self.file {
            return work(self, file).map(Some);
        }
        let file = match File::open(&self.path) {
            Err(_) if self.path.symlink_metadata().is_err() => return Ok(None),
            file => file.with_context(|| self.cannot_read())?,
        };
        let about = file.metadata().with_context(|| self.cannot_read())?;
        let successor = (about.ino() != self.inode).then(|| Self::new(&self.path, None, Some(about)));
        work(successor.as_ref().unwrap_or(self), &file).map(Some)
    }

    pub fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name)
    }

    fn index_of(&self, file: &File) -> Result<&SeekIndex> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let index = SeekIndex::of(file, self.length).with_context(|| self.cannot_read())?;
        Ok(self.index.get_or_init(|| index))
    }

    /// A history has a thousand files, so none is opened again for what its index knows.
    fn with_index<T>(&self, work: impl FnOnce(&SeekIndex) -> T) -> Result<Option<T>> {
        match self.index.get() {
            Some(index) => Ok(Some(work(index))),
            None => self.with_file(|part, file| part.index_of(file).map(work)),
        }
    }

    /// Whether it is known to hold nothing of the selection.
    pub fn is_outside(&self, selection: &Selection) -> bool {
        let index = self.index.get().filter(|_| selection.period != Period::ALWAYS);
        index.is_some_and(|index| index.ranges(selection.period, &selection.clock).is_empty())
    }

    pub fn ranges(&self, file: &File, selection: &Selection) -> Result<Vec<Range<u64>>> {
        match (selection.period, selection.wall_period) {
            (Period::ALWAYS, Period::ALWAYS) => Ok(std::iter::once(0..self.length).collect()),
            (period, Period::ALWAYS) => Ok(self.index_of(file)?.ranges(period, &selection.clock)),
            (_, period) => {
                wall_ranges(file, self.length, period.widen(MAX_CLOCK_DRIFT_NS)).with_context(|| self.cannot_read())
            }
        }
    }
}

pub struct Source(pub(super) Vec<Part>);

impl Source {
    /// A directory, a file, a pipe, or `-` for standard input.
    pub fn open(path: &Path, dumps: Dumps) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::listed(&super::files_at(path)?));
        }
        let name = crate::io::name_of(path).into_owned();
        let cannot_read = || format!("cannot read {name}");
        let mut file = crate::io::open_input(path)?;
        let mut bytes = Vec::new();
        read_range(&file, 0..HEAD_BYTES, &mut bytes).with_context(cannot_read)?;
        if check_readable(&bytes).is_err() {
            bytes.clear();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).with_context(cannot_read)?;
            if dumps == Dumps::Refused {
                check_readable(&bytes).with_context(|| name.clone())?;
            } else {
                let recording = import::as_recording(&name, &bytes, None).with_context(|| name.clone())?;
                file = tempfile::tempfile().context("cannot make a temporary file")?;
                file.write_all(&recording).context("cannot write a temporary file")?;
            }
        }
        let about = file.metadata().with_context(cannot_read)?;
        Ok(Self(vec![Part::new(path, Some(file), Some(about))]))
    }

    /// The files of a directory. One that is no recording counts as damage.
    pub fn listed(files: &[PathBuf]) -> Self {
        let mut held = 0;
        let part = |(index, path): (usize, &PathBuf)| {
            // The last may be growing. Held open, it reads the same in every pass, even once it has been compacted.
            let is_last = files.get(index + 1).is_none_or(|next| next.parent() != path.parent());
            let file = (is_last && held < MAX_HELD_FILES && path.is_file()).then(|| File::open(path).ok()).flatten();
            held += usize::from(file.is_some());
            let about = file.as_ref().map_or_else(|| path.metadata(), File::metadata).ok();
            Part::new(path, file, about)
        };
        Self(files.iter().enumerate().map(part).collect())
    }

    /// How much has to be read for a selection.
    pub fn bytes(&self, selection: &Selection) -> Result<u64> {
        let of_part = |part: &Part| {
            let ranges = part.with_file(|part, file| part.ranges(file, selection))?.unwrap_or_default();
            Ok(ranges.iter().map(|range| range.end - range.start).sum::<u64>())
        };
        self.0.iter().filter(|part| !part.is_outside(selection)).map(of_part).sum()
    }

    pub fn clock(&self) -> Result<SteadyClock> {
        let mut headers = Vec::new();
        for part in &self.0 {
            headers.extend(
                part.with_index(|index| Vec::from_iter(index.headers()))?
                    .into_iter()
                    .flatten()
                    .map(|it| (&*part.path, it)),
            );
        }
        Ok(SteadyClock::of(&headers))
    }

    /// From the first frame to the last sweep. Without sweeps, to the last frame.
    pub fn period(&self, clock: &SteadyClock) -> Result<Option<Period>> {
        let mut dated = Vec::new();
        for part in &self.0 {
            let period = part.with_index(|index| index.period(clock))?;
            dated.extend(period.flatten().map(|period| (period, part)));
        }
        dated.sort_by_key(|(period, ..)| std::cmp::Reverse(period.to_ns));
        let mut last_sweep_ns = None;
        for (period, part) in &dated {
            if last_sweep_ns < Some(period.to_ns) {
                let found = part.with_file(|part, file| {
                    part.index_of(file)?.last_sweep_ns(file, clock).with_context(|| part.cannot_read())
                })?;
                last_sweep_ns = last_sweep_ns.max(found.flatten());
            }
        }
        let whole = dated.iter().map(|(period, ..)| *period).reduce(Period::join);
        Ok(whole.map(|whole| Period { to_ns: last_sweep_ns.unwrap_or(whole.to_ns).max(whole.from_ns), ..whole }))
    }
}
