//! The frames of a source, each once.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use stallscope_analysis::integrity::Integrity;
use stallscope_protocol::compaction::{Member, members};
use stallscope_protocol::frame::{Damage, Fault, Frame, Header, NO_DEVICE};
use stallscope_protocol::reader::{Contents, Reader};
use stallscope_protocol::record::Record;

use super::scan::Scan;
use super::source::{Part, Selection, Source};

const MAX_DEVICES_NAMED: usize = 64;

impl Source {
    /// Gives each readable frame once, trimmed to the selection.
    pub fn read(&self, selection: &Selection, visit: impl FnMut(Contents) -> Result<()>) -> Result<Integrity> {
        let mut reading = Reading::default();
        reading.read(self, selection, |_| {}, visit)?;
        Ok(reading.integrity)
    }
}

/// One pass over recordings. Given a source again, it goes on with what has been written since.
#[derive(Default)]
pub struct Reading {
    pub integrity: Integrity,
    /// The first of the devices that were met, chosen or not.
    devices: BTreeSet<String>,
    has_chosen: bool,
    expects_growth: bool,
    reader: Reader,
    bookmarks: HashMap<PathBuf, Bookmark>,
}

/// Where to go on in a file.
#[derive(Clone, Copy, Default, PartialEq)]
struct Bookmark {
    inode: u64,
    offset: u64,
    /// Of the last frame that was met, descriptions aside. It outlasts compaction.
    sequence: Option<u64>,
}

impl Reading {
    /// A frame that the end of a file cuts off is then no damage: it is tried again.
    pub fn of_growing_files() -> Self {
        Self { expects_growth: true, ..Self::default() }
    }

    /// `advance` is told of the bytes as they are read.
    pub fn read(
        &mut self,
        source: &Source,
        selection: &Selection,
        mut advance: impl FnMut(u64),
        mut visit: impl FnMut(Contents) -> Result<()>,
    ) -> Result<()> {
        let known = std::mem::take(&mut self.bookmarks);
        for part in &source.0 {
            let known = known.get(&part.path).copied();
            let at_end = Bookmark { inode: part.inode, offset: part.length, ..known.unwrap_or_default() };
            if known.map_or_else(|| part.is_outside(selection), |known| known == at_end) {
                self.bookmarks.insert(part.path.clone(), at_end);
                continue;
            }
            part.with_file(|part, file| self.read_part(part, file, known, selection, &mut advance, &mut visit))?;
        }
        Ok(())
    }

    /// Fails when there were devices, and the selection names none of them.
    pub fn check_devices(&self, selection: &Selection) -> Result<()> {
        let (wanted, known) = (selection.devices.0.join(" or "), self.devices.iter().join(", "));
        ensure!(self.has_chosen || known.is_empty(), "no device is called {wanted}; the recording has {known}");
        Ok(())
    }

    fn read_part(
        &mut self,
        part: &Part,
        file: &File,
        known: Option<Bookmark>,
        selection: &Selection,
        advance: &mut dyn FnMut(u64),
        visit: &mut dyn FnMut(Contents) -> Result<()>,
    ) -> Result<()> {
        let rest = known.map(|known| if known.inode == part.inode { known.offset } else { 0 }..part.length);
        let ranges = match rest {
            Some(rest) => Vec::from_iter((!rest.is_empty()).then_some(rest)),
            None => part.ranges(file, selection)?,
        };
        let passed = known.filter(|known| known.inode != part.inode).and_then(|known| known.sequence);
        let is_new = |header: &Header| Some(header.sequence) > passed || header.holds(Record::DESCRIPTION_KIND);
        let mut bookmark = Bookmark { inode: part.inode, offset: part.length, ..known.unwrap_or_default() };
        self.integrity.files += u64::from(!ranges.is_empty());
        let (mut search, cannot_read) = (Scan::new(file, 0..part.length), || part.cannot_read());
        for range in ranges {
            self.integrity.bytes += range.end - range.start;
            let (mut done, mut scan) = (range.start, Scan::new(file, range));
            while let Some(items) = scan.next_piece().with_context(cannot_read)? {
                for item in items {
                    let offset = item.as_ref().map_or_else(|damage| damage.offset, |frame| frame.offset) as u64;
                    advance(offset - std::mem::replace(&mut done, offset));
                    if let Ok(frame @ Frame { header, .. }) = &item {
                        self.reader.learn(frame);
                        if !header.holds(Record::DESCRIPTION_KIND) {
                            bookmark.sequence = Some(header.sequence);
                        }
                        if !is_new(header) || header.is_compacted() && !selection.overlaps(header) {
                            continue;
                        }
                    }
                    for member in members(item) {
                        let opened = match member {
                            Ok(member) if !is_new(&member.header) => None,
                            Ok(member) => self.open(member, selection, &mut search).with_context(cannot_read)?,
                            Err(damage) => Some(Err(damage)),
                        };
                        match opened {
                            Some(Ok(contents)) => visit(contents)?,
                            Some(Err(damage)) => self.count_damage(part, &damage, selection, &mut bookmark),
                            None => {}
                        }
                    }
                }
            }
            advance(scan.range.end - done);
        }
        self.bookmarks.insert(part.path.clone(), bookmark);
        Ok(())
    }

    /// `search` goes through the file once, as far as it takes to find the descriptions that are missing.
    fn open(
        &mut self,
        member: Member,
        selection: &Selection,
        search: &mut Scan,
    ) -> std::io::Result<Option<Result<Contents, Damage>>> {
        let header = &{ member.header };
        let mut is_wanted = selection.overlaps(header);
        let needs_description = is_wanted && header.device != NO_DEVICE && !header.holds(Record::DESCRIPTION_KIND);
        while needs_description && self.reader.description(header).is_none() {
            let Some(items) = search.next_piece()? else { break };
            items.iter().flatten().for_each(|frame| self.reader.learn(frame));
        }
        if let Some(description) = self.reader.description(header) {
            let is_chosen = selection.devices.matches(&description.name);
            (is_wanted, self.has_chosen) = (is_wanted && is_chosen, self.has_chosen || is_chosen);
            if self.devices.len() < MAX_DEVICES_NAMED && !self.devices.contains(&description.name) {
                self.devices.insert(description.name.clone());
            }
        }
        if !is_wanted {
            self.reader.skip(header);
            return Ok(None);
        }
        let mut opened = self.reader.open(member);
        if let Some(Ok(contents)) = &mut opened {
            selection.trim(contents);
            self.integrity.count(contents);
        }
        Ok(opened)
    }

    fn count_damage(&mut self, part: &Part, damage: &Damage, selection: &Selection, bookmark: &mut Bookmark) {
        if self.expects_growth && damage.fault == Fault::Cut {
            bookmark.offset = damage.offset as u64;
        } else if damage.header.is_none_or(|header| selection.overlaps(&header)) {
            self.integrity.count_damage(&part.name, damage);
        }
    }
}

#[cfg(test)]
mod tests {
    use stallscope_protocol::frame::frames;

    use super::*;

    #[test]
    fn a_segment_that_is_compacted_meanwhile_is_followed_from_where_it_was_left() {
        let compacted = std::fs::read(stallscope_test_support::repository("tests/golden/compacted-v1.stall")).unwrap();
        let frames =
            frames(&compacted).flat_map(members).map(|it| it.unwrap().encode(true).unwrap().bytes).collect_vec();
        let sweeps = |bytes: &[u8]| Vec::from_iter(Reader::default().read(bytes).flat_map(|it| it.unwrap().sweeps));
        for written in [3, 60, frames.len()] {
            let directory = tempfile::tempdir().unwrap();
            let (segment, draft) = ([directory.path().join("00000001.stall")], directory.path().join("draft"));
            std::fs::write(&segment[0], frames[..written].concat()).unwrap();
            std::fs::write(&draft, &compacted).unwrap();
            let (mut reading, mut read, stale) = (Reading::of_growing_files(), Vec::new(), Source::listed(&segment));
            let mut go_on = |source: &Source| {
                let visit = |contents: Contents| {
                    read.extend(contents.sweeps);
                    Ok(())
                };
                reading.read(source, &Selection::all(), |_| {}, visit).unwrap();
            };
            go_on(&stale);
            let with_successor = Source::listed(&[segment[0].clone(), directory.path().join("00000002.stall")]);
            std::fs::rename(draft, &segment[0]).unwrap();
            go_on(&Source::listed(&segment));
            assert!(read == sweeps(&compacted) && reading.integrity.damaged_frames == 0);
            let again = stale.read(&Selection::all(), |_| Ok(())).unwrap();
            assert_eq!(again.sweeps as usize, sweeps(&frames[..written].concat()).len());
            assert_eq!(with_successor.read(&Selection::all(), |_| Ok(())).unwrap().sweeps, 600);
        }
    }
}
