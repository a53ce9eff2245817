//! The lock-free ring from one sampler to the recorder. A sweep goes in whole or not at all.

use stallscope_protocol::sweep::{Reading, Sweep};

const HEADER_SLOTS: usize = 3;
const FAILED: u32 = 1 << 31;
const MAX_SLOTS: usize = 1 << 21;

/// A column and its value, or a part of a sweep's header, in 12 bytes.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Slot(u32, u64);

pub struct RingWriter(rtrb::Producer<Slot>);
pub struct RingReader(rtrb::Consumer<Slot>);

/// Holds `sweeps` sweeps of `typical` readings, or one of `largest` if that is more.
pub fn ring(sweeps: usize, typical: usize, largest: usize) -> (RingWriter, RingReader) {
    let slots = sweeps.saturating_mul(typical + HEADER_SLOTS).min(MAX_SLOTS).max(largest + HEADER_SLOTS);
    let (producer, consumer) = rtrb::RingBuffer::new(slots);
    (RingWriter(producer), RingReader(consumer))
}

impl RingWriter {
    pub fn has_room(&self, readings: usize) -> bool {
        self.0.slots() >= readings + HEADER_SLOTS
    }

    /// False when the ring is full.
    pub fn push(&mut self, sweep: &Sweep) -> bool {
        let header = [
            Slot(sweep.readings.len() as u32, sweep.number),
            Slot(u8::from(sweep.depth).into(), sweep.start_ns),
            Slot(0, sweep.width_ns),
        ];
        let readings = sweep.readings.iter().map(|reading| match reading.value {
            Some(value) => Slot(reading.column, value),
            None => Slot(reading.column | FAILED, 0),
        });
        let chunk = self.0.write_chunk_uninit(HEADER_SLOTS + sweep.readings.len());
        chunk.map(|chunk| chunk.fill_from_iter(header.into_iter().chain(readings))).is_ok()
    }
}

impl RingReader {
    /// Moves the oldest sweep into `sweep`; false when there is none.
    pub fn pop(&mut self, sweep: &mut Sweep) -> bool {
        let mut next = || self.0.pop().ok();
        let Some(Slot(count, number)) = next() else { return false };
        let (Some(Slot(depth, start_ns)), Some(Slot(_, width_ns))) = (next(), next()) else { return false };
        (sweep.number, sweep.start_ns, sweep.width_ns, sweep.depth) =
            (number, start_ns, width_ns, (depth as u8).into());
        sweep.readings.clear();
        let Ok(chunk) = self.0.read_chunk(count as usize) else { return false };
        for slots in <[_; 2]>::from(chunk.as_slices()) {
            sweep.readings.extend(slots.iter().map(|&Slot(column, value)| Reading {
                column: column & !FAILED,
                value: (column & FAILED == 0).then_some(value),
            }));
        }
        chunk.commit_all();
        true
    }
}
