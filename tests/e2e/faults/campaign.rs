//! What the campaigns share: their size and seed, and reading back what an agent left.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::StdRng;
use stallscope_protocol::frame::{Damage, StreamId};
use stallscope_protocol::reader::Reader;
use stallscope_protocol::record::{Loss, Mark, Record};
use stallscope_protocol::sweep::Sweep;

/// The column of an `Fpga` in which the campaigns put their own clock.
const STAMP: usize = 4;

/// The choices of one run of a campaign.
pub fn dice(run: u64) -> StdRng {
    let seed = std::env::var("STALLSCOPE_SEED").map_or(1, |seed| seed.parse::<u64>().expect("a number"));
    StdRng::seed_from_u64(seed << 32 | run)
}

/// A time with a check in its low byte, so that a value that the device never had can be told.
pub fn stamp(time: u32) -> u32 {
    time << 8 | time.wrapping_mul(0x9E37_79B9).rotate_left(time % 32) & 0xFF
}

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Every regular file, by its path within `directory`.
pub fn files_under(directory: &Path) -> Files {
    let mut files = Files::new();
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        let name = Path::new(&entry.file_name()).to_owned();
        if entry.path().is_dir() {
            files.extend(files_under(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else if entry.path().is_file() {
            files.extend(std::fs::read(entry.path()).map(|bytes| (name, bytes)));
        }
    }
    files
}

pub fn is_recording(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "stall")
}

/// Fails if a start changed what an earlier agent left. Only retention may take a file, and then whole.
pub fn assert_unrepaired(before: &Files, after: &Files) {
    for (path, bytes) in before.iter().filter(|(path, _)| is_recording(path)) {
        assert!(after.get(path).is_none_or(|later| later.starts_with(bytes)), "{} was changed", path.display());
    }
}

#[derive(Default)]
pub struct ReadBack {
    pub frames: HashSet<(StreamId, u64)>,
    /// By the device's name, oldest first.
    pub sweeps: BTreeMap<String, Vec<Sweep>>,
    pub marks: Vec<Mark>,
    pub losses: Vec<Loss>,
    /// Each with the length of its file.
    pub damage: Vec<(Damage, usize)>,
}

impl ReadBack {
    pub fn at(directory: &Path) -> Self {
        Self::of(&files_under(directory))
    }

    pub fn of<'a>(files: impl IntoIterator<Item = (&'a PathBuf, &'a Vec<u8>)>) -> Self {
        let (mut read, mut reader) = (Self::default(), Reader::default());
        for (_, bytes) in files.into_iter().filter(|(path, _)| is_recording(path)) {
            for item in reader.read(bytes) {
                let Ok(contents) = item.map_err(|damage| read.damage.push((damage, bytes.len()))) else { continue };
                read.frames.insert((contents.header.stream, contents.header.sequence));
                if let Some(description) = contents.description {
                    read.sweeps.entry(description.name.clone()).or_default().extend(contents.sweeps);
                }
                for record in contents.records {
                    match record {
                        Record::Mark(mark) => read.marks.push(mark),
                        Record::Loss(loss) => read.losses.push(loss),
                        _ => {}
                    }
                }
            }
        }
        read.sweeps.values_mut().for_each(|sweeps| sweeps.sort_by_key(|sweep| (sweep.start_ns, sweep.number)));
        read
    }

    pub fn sweeps_of(&self, device: &str) -> &[Sweep] {
        self.sweeps.get(device).map_or(&[], Vec::as_slice)
    }

    /// The times that a device showed. It fails on a wrong value.
    pub fn stamps(&self, device: &str) -> Vec<u32> {
        let values = self.sweeps_of(device).iter().filter_map(|sweep| sweep.readings.value(STAMP));
        values
            .map(|value| value as u32)
            .inspect(|&value| assert_eq!(value, stamp(value >> 8)))
            .map(|it| it >> 8)
            .collect()
    }

    pub fn marked(&self, kind: &str) -> usize {
        self.marks.iter().filter(|mark| mark.kind == kind).count()
    }

    /// Sweeps, and other records.
    pub fn lost(&self) -> (u64, u64) {
        self.losses.iter().fold((0, 0), |(sweeps, records), loss| (sweeps + loss.sweeps, records + loss.records))
    }

    /// A crash may tear the last write to a file, and nothing before it.
    pub fn assert_only_ends_are_torn(&self) {
        for (damage, file_bytes) in &self.damage {
            assert_eq!(damage.offset + damage.length, *file_bytes, "{damage:?}");
        }
    }
}
