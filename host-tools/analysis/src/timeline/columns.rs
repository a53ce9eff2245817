//! What is remembered of each column. Most columns of a card are never read, so the tables are in pages, which are made
//! when first needed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use stallscope_protocol::sweep::Sweep;

const TRACKS_A_PAGE: usize = 8;
const SAMPLES_A_PAGE: usize = 32;
const MAX_SWEEPS_A_PAGE: usize = 256;

/// A column's last valid reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Track {
    pub value: u64,
    /// The first and the last time that it was read with this value.
    pub since_ns: u64,
    pub read_ns: u64,
}

#[derive(Clone, Default)]
struct Page {
    is_read: [bool; TRACKS_A_PAGE],
    tracks: [Track; TRACKS_A_PAGE],
}

pub struct Tracks {
    /// For each page of columns, its place in `pages` plus one, or 0.
    places: Vec<u32>,
    pages: Vec<Page>,
}

impl Tracks {
    pub fn new(columns: usize) -> Self {
        Self { places: vec![0; columns.div_ceil(TRACKS_A_PAGE)], pages: Vec::new() }
    }

    pub fn observe(&mut self, sweep: &Sweep) {
        let now = sweep.start_ns;
        for span in sweep.readings.spans().filter(|span| span.valid) {
            for (column, position) in (span.first_column as usize..).zip(span.positions) {
                let Some(place) = self.places.get_mut(column / TRACKS_A_PAGE) else { continue };
                if *place == 0 {
                    self.pages.push(Page::default());
                    *place = self.pages.len() as u32;
                }
                let (page, at) = (&mut self.pages[*place as usize - 1], column % TRACKS_A_PAGE);
                let (track, value) = (&mut page.tracks[at], sweep.readings.value_at(position));
                let stands = std::mem::replace(&mut page.is_read[at], true) & (track.value == value);
                let since_ns = std::hint::select_unpredictable(stands, track.since_ns, now);
                *track = Track { value, since_ns, read_ns: now };
            }
        }
    }

    pub fn get(&self, column: usize) -> Option<Track> {
        let page = &self.pages[self.places.get(column / TRACKS_A_PAGE)?.checked_sub(1)? as usize];
        page.is_read[column % TRACKS_A_PAGE].then_some(page.tracks[column % TRACKS_A_PAGE])
    }
}

/// The sweeps of a capture. Each covers a few instances, so each page of columns lists the newest that read it.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<VecDeque<Arc<Sweep>>>);

fn pages_of(columns: Range<usize>) -> Range<usize> {
    columns.start / SAMPLES_A_PAGE..columns.end.div_ceil(SAMPLES_A_PAGE)
}

impl Samples {
    pub fn add(&mut self, sweep: Sweep) {
        let sweep = Arc::new(sweep);
        let valid = sweep.readings.spans().filter(|span| span.valid);
        for page in valid.flat_map(|span| pages_of(span.first_column as usize..span.end_column())) {
            self.0.resize(self.0.len().max(page + 1), VecDeque::new());
            let sweeps = &mut self.0[page];
            if sweeps.back().is_none_or(|last| !Arc::ptr_eq(last, &sweep)) {
                sweeps.drain(..(sweeps.len() + 1).saturating_sub(MAX_SWEEPS_A_PAGE));
                sweeps.push_back(sweep.clone());
            }
        }
    }

    pub fn since(&self, time_ns: u64) -> Self {
        let later =
            |sweeps: &VecDeque<Arc<Sweep>>| sweeps.iter().filter(|it| it.start_ns >= time_ns).cloned().collect();
        Self(self.0.iter().map(later).collect())
    }

    /// In the order that they were read.
    pub fn of(&self, column: usize) -> impl Iterator<Item = u64> + '_ {
        self.0.get(column / SAMPLES_A_PAGE).into_iter().flatten().filter_map(move |sweep| sweep.readings.value(column))
    }
}
