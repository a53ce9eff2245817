//! What is remembered of each column. Most columns of a card are never read, so the tables are in pages, which are made
//! when first needed.

use std::collections::VecDeque;
use std::sync::Arc;

use stallscope_protocol::sweep::Sweep;

const TRACKS_A_PAGE: usize = 8;
const SAMPLES_A_PAGE: usize = 32;
const MAX_SWEEPS_A_PAGE: usize = 256;
/// Of all a device's samples. A page holds whole sweeps, which a file can make as wide as it likes.
const MAX_SAMPLED_READINGS: usize = 1 << 22;
/// What an empty sweep weighs, in readings.
const SWEEP_OVERHEAD: usize = 32;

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
pub struct Samples {
    pages: Vec<VecDeque<Arc<Sweep>>>,
    /// Oldest first.
    sweeps: VecDeque<Arc<Sweep>>,
    weight: usize,
}

fn pages_read(sweep: &Sweep) -> impl Iterator<Item = usize> + '_ {
    let valid = sweep.readings.spans().filter(|span| span.valid);
    valid.flat_map(|span| span.first_column as usize / SAMPLES_A_PAGE..span.end_column().div_ceil(SAMPLES_A_PAGE))
}

impl Samples {
    pub fn add(&mut self, sweep: impl Into<Arc<Sweep>>) {
        let sweep = sweep.into();
        self.weight += sweep.readings.len() + SWEEP_OVERHEAD;
        while self.weight > MAX_SAMPLED_READINGS
            && let Some(oldest) = self.sweeps.pop_front()
        {
            self.forget(&oldest);
        }
        for page in pages_read(&sweep) {
            self.pages.resize(self.pages.len().max(page + 1), VecDeque::new());
            let sweeps = &mut self.pages[page];
            if sweeps.back().is_none_or(|last| !Arc::ptr_eq(last, &sweep)) {
                sweeps.drain(..(sweeps.len() + 1).saturating_sub(MAX_SWEEPS_A_PAGE));
                sweeps.push_back(sweep.clone());
            }
        }
        self.sweeps.push_back(sweep);
    }

    fn forget(&mut self, oldest: &Arc<Sweep>) {
        self.weight -= oldest.readings.len() + SWEEP_OVERHEAD;
        for page in pages_read(oldest) {
            if self.pages[page].front().is_some_and(|first| Arc::ptr_eq(first, oldest)) {
                self.pages[page].pop_front();
            }
        }
    }

    pub fn since(&self, time_ns: u64) -> Self {
        let mut later = Self::default();
        self.sweeps.iter().filter(|sweep| sweep.start_ns >= time_ns).for_each(|sweep| later.add(sweep.clone()));
        later
    }

    /// In the order that they were read.
    pub fn of(&self, column: usize) -> impl Iterator<Item = u64> + '_ {
        let sweeps = self.pages.get(column / SAMPLES_A_PAGE).into_iter().flatten();
        sweeps.filter_map(move |sweep| sweep.readings.value(column))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_sweeps_are_let_go_although_a_page_of_their_own_would_keep_them() {
        let (mut samples, width) = (Samples::default(), MAX_SAMPLED_READINGS / 4);
        for number in 0..6 {
            let mut sweep = Sweep::default();
            sweep.readings.push_words(number * SAMPLES_A_PAGE as u32, &[number]);
            sweep.readings.push_words(1000, &vec![number; width]);
            samples.add(sweep);
        }
        assert_eq!(samples.of(1000).collect::<Vec<_>>(), [3, 4, 5]);
        assert_eq!([2, 3].map(|page| samples.of(page * SAMPLES_A_PAGE).count()), [0, 1]);
    }
}
