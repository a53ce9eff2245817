//! Reading recordings while keeping count of what they hold and what they lack.

use serde::Serialize;
use stallscope_protocol::frame::{self, Damage, FORMAT_VERSION, Fault};
use stallscope_protocol::reader::{Contents, Reader};
use stallscope_protocol::record::Record;

use crate::wall_clock_text;

/// Damage beyond this is counted and not listed.
const MAX_PROBLEMS: usize = 1000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("it is empty")]
    Empty,
    #[error("it is not a Stallscope recording")]
    NotARecording,
    #[error(
        "it is in format version {0}, which is newer than this release reads ({FORMAT_VERSION}); upgrade Stallscope"
    )]
    Newer(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    pub offset: usize,
    pub bytes: usize,
    /// The cause, and what is missing because of it.
    pub message: String,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} bytes at offset {} are skipped: {}", self.file, self.bytes, self.offset, self.message)
    }
}

/// A frame that several files hold is counted once, except in `bytes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Integrity {
    pub files: u64,
    pub bytes: u64,
    pub frames: u64,
    pub sweeps: u64,
    pub values: u64,
    pub failed_reads: u64,
    /// Dropped by the agent, which said so in the recording.
    pub lost_sweeps: u64,
    pub lost_records: u64,
    /// Of a kind from a later release.
    pub unknown_records: u64,
    pub damaged_frames: u64,
    pub problems: Vec<Problem>,
}

/// Refuses bytes that have nothing to give, as opposed to a recording that is damaged.
pub fn check_readable(bytes: &[u8]) -> Result<(), ReadError> {
    if !frame::is_recording(bytes) {
        return Err(if bytes.is_empty() { ReadError::Empty } else { ReadError::NotARecording });
    }
    let mut newer = None;
    for item in frame::frames(bytes) {
        match item {
            Ok(_) => return Ok(()),
            Err(Damage { fault: Fault::Newer(version), .. }) => newer = Some(version),
            Err(_) => {}
        }
    }
    newer.map_or(Ok(()), |version| Err(ReadError::Newer(version)))
}

#[derive(Default)]
pub struct CountingReader {
    pub(crate) reader: Reader,
    pub integrity: Integrity,
}

impl CountingReader {
    /// Gives every readable frame that an earlier file did not hold.
    pub fn read<'a>(&'a mut self, file: &'a str, bytes: &'a [u8]) -> impl Iterator<Item = Contents> + 'a {
        let integrity = &mut self.integrity;
        integrity.count_file(bytes);
        self.reader.read(bytes).filter_map(move |item| {
            let contents = item.inspect_err(|damage| integrity.count_damage(file, damage)).ok()?;
            integrity.count(&contents);
            Some(contents)
        })
    }
}

impl Integrity {
    /// Adds a frame that was read.
    pub fn count(&mut self, contents: &Contents) {
        self.frames += 1;
        self.sweeps += contents.sweeps.len() as u64;
        self.unknown_records += contents.unknown_records;
        for sweep in &contents.sweeps {
            let valid =
                sweep.readings.spans().filter(|span| span.valid).map(|span| span.positions.len()).sum::<usize>();
            self.values += valid as u64;
            self.failed_reads += (sweep.readings.len() - valid) as u64;
        }
        for record in &contents.records {
            if let Record::Loss(loss) = record {
                self.lost_sweeps = self.lost_sweeps.saturating_add(loss.sweeps);
                self.lost_records = self.lost_records.saturating_add(loss.records);
            }
        }
    }

    pub(crate) fn count_file(&mut self, bytes: &[u8]) {
        self.files += 1;
        self.bytes += bytes.len() as u64;
    }

    /// Adds blocks of sweeps that were counted apart.
    pub(crate) fn count_blocks(&mut self, blocks: &Self) {
        self.frames += blocks.frames;
        self.sweeps += blocks.sweeps;
        self.values += blocks.values;
        self.failed_reads += blocks.failed_reads;
        self.unknown_records += blocks.unknown_records;
    }

    /// Adds a place of `file` that gave nothing.
    pub fn count_damage(&mut self, file: &str, damage: &Damage) {
        self.damaged_frames += 1;
        let held = damage.header.and_then(|header| {
            if header.holds(Record::DESCRIPTION_KIND) {
                return Some("; it was one copy of a device's description".to_owned());
            }
            let [start, end] = [header.start_ns, header.end_ns].map(|at| header.wall_time(at).map(wall_clock_text));
            Some(format!("; one device's records from {} to {} are missing", start?, end?))
        });
        if self.problems.len() < MAX_PROBLEMS {
            let message = format!("{}{}", damage.fault, held.unwrap_or_default());
            self.problems.push(Problem { file: file.to_owned(), offset: damage.offset, bytes: damage.length, message });
        }
    }

    /// Everything that is missing, a line each. Only the first few damaged places are spelt out.
    pub fn gaps(&self) -> Vec<String> {
        const LISTED: usize = 5;
        let unlisted = self.damaged_frames.saturating_sub(LISTED as u64);
        let counted = [
            (unlisted, "more frames are damaged; `stallscope verify` lists them"),
            (self.lost_sweeps, "sweeps were dropped while recording"),
            (self.lost_records, "other records were dropped while recording"),
            (self.unknown_records, "records are from a later release and were skipped"),
        ];
        let counted =
            counted.into_iter().filter(|&(count, _)| count > 0).map(|(count, what)| format!("{count} {what}"));
        self.problems.iter().take(LISTED).map(Problem::to_string).chain(counted).collect()
    }
}
