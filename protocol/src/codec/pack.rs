use super::column::SECTIONS;
use super::encoder::ColumnEncoder;
use super::stretch::Stretch;
use super::{CodecError, MAX_READINGS, MAX_SWEEPS, PackedSweeps, Run, Shape, Timing, Transposed};
use crate::description::{Description, MAX_COLUMNS};
use crate::sweep::Sweep;

/// How many of the newest shapes a sweep is compared with.
const SHAPES_REMEMBERED: usize = 16;

/// Gathers sweeps into one block.
#[derive(Default)]
pub struct Packer {
    timings: Vec<Timing>,
    shapes: Vec<Shape>,
    stretches: Vec<Stretch>,
    /// The values that move, sweep after sweep.
    rows: Vec<u32>,
    /// Only room, between two blocks.
    sections: [Vec<u8>; SECTIONS],
    readings: usize,
    last_number: u64,
    last_start: u64,
}

impl Packer {
    pub fn is_empty(&self) -> bool {
        self.timings.is_empty()
    }

    /// Whether another sweep might not fit.
    pub fn is_full(&self) -> bool {
        self.timings.len() == MAX_SWEEPS || self.readings + MAX_COLUMNS > MAX_READINGS
    }

    /// A sweep that is refused leaves the block as it was.
    pub fn push(&mut self, sweep: &Sweep) -> Result<(), CodecError> {
        if self.timings.len() == MAX_SWEEPS || self.readings + sweep.readings.len() > MAX_READINGS {
            return Err(CodecError::TooLarge);
        }
        let shape = self.store(sweep)? as u32;
        self.timings.push(Timing {
            number_step: sweep.number.wrapping_sub(self.last_number),
            start_step: sweep.start_ns.wrapping_sub(self.last_start),
            width_ns: sweep.width_ns,
            shape,
        });
        (self.last_number, self.last_start) = (sweep.number, sweep.start_ns);
        self.readings += sweep.readings.len();
        Ok(())
    }

    /// Keeps the sweep's values, and gives its shape.
    fn store(&mut self, sweep: &Sweep) -> Result<usize, CodecError> {
        if let Some(stretch) = self.stretches.last_mut() {
            let shape = &self.shapes[stretch.shape];
            if shape.depth == sweep.depth && stretch.extend(shape, &sweep.readings, &mut self.rows) {
                return Ok(stretch.shape);
            }
        }
        let shape = shape_of(sweep)?;
        let age = self.shapes.iter().rev().take(SHAPES_REMEMBERED).position(|known| *known == shape);
        if age.is_none() {
            self.shapes.push(shape);
        }
        let shape = self.shapes.len() - 1 - age.unwrap_or(0);
        self.stretches.push(Stretch::new(shape, &sweep.readings));
        Ok(shape)
    }

    /// Closes the block and starts an empty one.
    pub fn finish(&mut self, description: &Description) -> PackedSweeps {
        let Self { timings, shapes, stretches, rows, sections, .. } = std::mem::take(self);
        let (layout, pieces) = pieces_by_column(&stretches, &shapes);
        let mut encoder = ColumnEncoder::new(description, sections);
        for column in layout.columns() {
            let pieces = pieces[layout.range(column)].iter();
            let pieces = pieces.map(|&(stretch, position)| (&stretches[stretch as usize], position as usize));
            let mut constants = pieces.clone().map(|(stretch, position)| stretch.constant(position));
            match constants.next().flatten().filter(|&first| constants.all(|value| value == Some(first))) {
                Some(value) => encoder.add_constant(value),
                None => encoder.add(column, |out| pieces.for_each(|(stretch, at)| stretch.series(at, &rows, out))),
            }
        }
        let ColumnEncoder { methods, parameters, sections, .. } = encoder;
        let planes = sections.concat();
        (self.rows, self.sections) = (recycled(rows), sections.map(recycled));
        PackedSweeps { timings, shapes, methods, parameters, planes }
    }
}

/// Fresh pages cost more than filling them does, so room is kept for a block like the last.
fn recycled<T>(mut buffer: Vec<T>) -> Vec<T> {
    if buffer.capacity() > 4 * buffer.len() {
        return Vec::new();
    }
    buffer.clear();
    buffer
}

/// For each column, the stretches that read it and its position in each.
fn pieces_by_column(stretches: &[Stretch], shapes: &[Shape]) -> (Transposed, Vec<(u32, u32)>) {
    let layout = Transposed::new(stretches.iter().map(|stretch| stretch.shape), shapes);
    let (mut pieces, mut cursors) = (vec![(0, 0); layout.entry_count()], layout.starts.clone());
    for (index, stretch) in (0..).zip(stretches) {
        let mut position = 0;
        for (first, run) in shapes[stretch.shape].spans() {
            if run.valid {
                for (cursor, position) in
                    cursors[first - layout.first..][..run.count as usize].iter_mut().zip(position..)
                {
                    pieces[*cursor as usize] = (index, position);
                    *cursor += 1;
                }
            }
            position += run.count;
        }
    }
    (layout, pieces)
}

fn shape_of(sweep: &Sweep) -> Result<Shape, CodecError> {
    let mut runs: Vec<Run> = Vec::new();
    let mut end = 0;
    for reading in &sweep.readings {
        if reading.column < end || reading.column as usize >= MAX_COLUMNS {
            return Err(CodecError::Columns);
        }
        let valid = reading.value.is_some();
        match runs.last_mut() {
            Some(run) if reading.column == end && run.valid == valid => run.count += 1,
            _ => runs.push(Run { skip: reading.column - end, count: 1, valid }),
        }
        end = reading.column + 1;
    }
    Ok(Shape { depth: sweep.depth, runs })
}
