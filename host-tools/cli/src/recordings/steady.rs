//! A clock that never steps, on which "a minute before the end" means the last minute that was recorded.
//!
//! The wall clock may be set back or forward while an agent runs. So each stream keeps its monotonic times, and is
//! placed by what the wall clock said at its last frame.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use stallscope_protocol::control::{HISTORY_DIRECTORY, INCIDENT_DIRECTORY};
use stallscope_protocol::frame::{Header, StreamId};

#[derive(Clone, Copy)]
struct Extent {
    start_ns: u64,
    end_ns: u64,
    /// The steady time at `end_ns`.
    steady_end_ns: u64,
}

impl Extent {
    fn steady(&self, time_ns: u64) -> u64 {
        self.steady_end_ns.saturating_add_signed(time_ns.wrapping_sub(self.end_ns) as i64)
    }
}

/// A stream that it does not know keeps its wall clock.
#[derive(Clone, Default)]
pub struct SteadyClock(HashMap<StreamId, Extent>);

impl SteadyClock {
    /// `headers` are some of each file, its first and last among them, with the files in the order of their names.
    pub fn of<'a>(headers: &[(&'a Path, Header)]) -> Self {
        let mut clock = Self::default();
        let mut runs: BTreeMap<&'a Path, Vec<(bool, StreamId)>> = BTreeMap::new();
        for (path, header) in headers {
            let Some(steady_end_ns) = header.wall_time(header.end_ns) else { continue };
            let own = Extent { start_ns: header.start_ns, end_ns: header.end_ns, steady_end_ns };
            let known = clock.0.entry(header.stream).or_insert(own);
            let latest = if own.end_ns > known.end_ns { own } else { *known };
            *known = Extent { start_ns: known.start_ns.min(own.start_ns), ..latest };
            if let Some((directory, is_segment)) = agent_file(path) {
                runs.entry(directory).or_default().push((is_segment, header.stream));
            }
        }
        for mut streams in runs.into_values().filter(|streams| streams.iter().any(|&(is_segment, _)| is_segment)) {
            // A stream that has only incidents left is older than the history.
            streams.sort_by_key(|&(is_segment, _)| is_segment);
            clock.keep_apart(streams.into_iter().rev().map(|(_, stream)| stream));
        }
        clock
    }

    /// A directory has one agent at a time, so each stream ended before the next began, whatever the clock said.
    fn keep_apart(&mut self, newest_first: impl Iterator<Item = StreamId>) {
        let (mut placed, mut limit_ns) = (std::collections::HashSet::new(), u64::MAX);
        for stream in newest_first.filter(|&stream| placed.insert(stream)) {
            let Some(extent) = self.0.get_mut(&stream) else { continue };
            extent.steady_end_ns = extent.steady_end_ns.min(limit_ns);
            limit_ns = extent.steady(extent.start_ns);
        }
    }

    /// The header, with this clock for its wall clock.
    pub fn date(&self, header: &Header) -> Header {
        let extent = self.0.get(&header.stream).filter(|_| header.wall_ns != 0);
        Header { wall_ns: extent.map_or(header.wall_ns, |extent| extent.steady(header.start_ns).max(1)), ..*header }
    }
}

/// The directory of the agent that may have written the file, and whether the file is a segment of its history.
fn agent_file(path: &Path) -> Option<(&Path, bool)> {
    let folder = path.parent()?;
    let is_numbered = path.file_stem()?.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    let is_segment = is_numbered && folder.ends_with(HISTORY_DIRECTORY);
    (is_segment || folder.ends_with(INCIDENT_DIRECTORY)).then_some((folder.parent()?, is_segment))
}
