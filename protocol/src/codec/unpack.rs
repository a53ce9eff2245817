use super::column::{Method, SECTIONS, Transform, restore, take_mask, take_varint};
use super::layout::{GROUP, group_bits};
use super::{CodecError, MAX_READINGS, MAX_SWEEPS, PackedSweeps, Shape};
use crate::description::MAX_COLUMNS;
use crate::sweep::{Readings, Sweep};

const CONSTANT: u8 = Method::CONSTANT.to_byte();

/// Where a column's values are.
#[derive(Clone, Copy, Default)]
struct Series {
    /// The next one. A constant has only that, and a step of 0.
    next: u32,
    step: u32,
    length: u32,
}

/// Room that serves block after block. A card has fifty columns for each that a glance reads, so only those are touched.
#[derive(Default)]
pub struct Unpacker {
    /// By column.
    series: Vec<Series>,
    /// A bit for each column that has values, and the same in rising order.
    groups: Vec<u64>,
    columns: Vec<u32>,
    values: Vec<u64>,
}

impl Unpacker {
    pub fn unpack(&mut self, block: &PackedSweeps) -> Result<Vec<Sweep>, CodecError> {
        self.measure_columns(block)?;
        self.decode_columns(block)?;
        let (mut number, mut start_ns) = (0u64, 0u64);
        let sweeps = block.timings.iter().map(|timing| {
            let shape = &block.shapes[timing.shape as usize];
            number = number.wrapping_add(timing.number_step);
            start_ns = start_ns.wrapping_add(timing.start_step);
            Sweep { number, start_ns, width_ns: timing.width_ns, depth: shape.depth, readings: self.next_row(shape) }
        });
        Ok(sweeps.collect())
    }

    fn measure_columns(&mut self, block: &PackedSweeps) -> Result<(), CodecError> {
        self.columns.drain(..).for_each(|column| self.series[column as usize].length = 0);
        let (uses, end) = block.check_sizes()?;
        self.series.resize(self.series.len().max(end), Series::default());
        self.groups.clear();
        self.groups.resize(end.div_ceil(GROUP), 0);
        for (shape, uses) in block.shapes.iter().zip(uses).filter(|(_, uses)| *uses > 0) {
            for columns in shape.valid_columns() {
                self.series[columns.clone()].iter_mut().for_each(|series| series.length += uses);
                group_bits(columns).for_each(|(group, bits)| self.groups[group] |= bits);
            }
        }
        for (mut left, first) in self.groups.iter().copied().zip((0..).step_by(GROUP)) {
            while left != 0 {
                self.columns.push(first + left.trailing_zeros());
                left &= left - 1;
            }
        }
        if block.methods.len() == self.columns.len() { Ok(()) } else { Err(CodecError::Short) }
    }

    fn split_sections<'a>(&self, block: &'a PackedSweeps) -> Result<[&'a [u8]; SECTIONS], CodecError> {
        let mut lengths = [0; SECTIONS];
        for (&column, &byte) in self.columns.iter().zip(&block.methods).filter(|(_, byte)| **byte != CONSTANT) {
            let method = Method::from_byte(byte)?;
            let count = method.residual_count(self.series[column as usize].length as usize);
            lengths[method.sections()].iter_mut().for_each(|length| *length += count);
        }
        let (mut sections, mut rest) = ([&[][..]; SECTIONS], &block.planes[..]);
        for (section, length) in sections.iter_mut().zip(lengths) {
            *section = rest.split_off(..length).ok_or(CodecError::Short)?;
        }
        Ok(sections)
    }

    fn decode_columns(&mut self, block: &PackedSweeps) -> Result<(), CodecError> {
        let (mut sections, mut parameters, mut table) =
            (self.split_sections(block)?, &block.parameters[..], Vec::new());
        self.values.clear();
        for (&column, &byte) in self.columns.iter().zip(&block.methods) {
            let (own, start) = (&mut self.series[column as usize], self.values.len());
            (own.next, own.step) = (start as u32, u32::from(byte != CONSTANT));
            if byte == CONSTANT {
                self.values.push(take_varint(&mut parameters)?);
                continue;
            }
            let (method, length) = (Method::from_byte(byte)?, own.length as usize);
            self.values.resize(start + length, 0);
            let (earlier, series) = self.values.split_at_mut(start);
            let earlier = &*earlier;
            let residuals = &mut series[length - method.residual_count(length)..];
            for (byte, section) in sections[method.sections()].iter_mut().enumerate() {
                let plane = section.split_off(..residuals.len()).ok_or(CodecError::Short)?;
                residuals
                    .iter_mut()
                    .zip(plane)
                    .for_each(|(residual, &part)| *residual |= u64::from(part) << (8 * byte));
            }
            let partner = |distance: u64| {
                let other = self.series[u64::from(column).checked_sub(distance).filter(|_| distance > 0)? as usize];
                let value = move |at: u32| earlier[(other.next + at * other.step) as usize];
                (other.length as usize == length).then(|| (0..other.length).map(value))
            };
            invert(method, series, &mut parameters, partner, &mut table)?;
        }
        Ok(())
    }

    fn next_row(&mut self, shape: &Shape) -> Readings {
        let mut readings = Readings::with_room(shape.runs.len(), shape.runs.iter().map(|run| run.count as usize).sum());
        for (first, run) in shape.spans() {
            if run.valid {
                let columns = &mut self.series[first..first + run.count as usize];
                let next = |series: &mut Series| {
                    series.next += series.step;
                    self.values[(series.next - series.step) as usize]
                };
                readings.push_values(first as u32, columns.iter_mut().map(next));
            } else {
                readings.push_failures(first as u32, run.count as usize);
            }
        }
        readings
    }
}

impl PackedSweeps {
    /// For one block alone. An [`Unpacker`] is quicker at many.
    pub fn unpack(&self) -> Result<Vec<Sweep>, CodecError> {
        Unpacker::default().unpack(self)
    }

    /// Gives how many sweeps have each shape, and the column after the last.
    fn check_sizes(&self) -> Result<(Vec<u32>, usize), CodecError> {
        if self.timings.len() > MAX_SWEEPS {
            return Err(CodecError::TooLarge);
        }
        let (mut uses, mut readings, mut end) = (vec![0; self.shapes.len()], 0, 0);
        for timing in &self.timings {
            *uses.get_mut(timing.shape as usize).ok_or(CodecError::Columns)? += 1;
            for (first, run) in self.shapes[timing.shape as usize].spans() {
                end = end.max(first.saturating_add(run.count as usize));
                if run.count == 0 || end > MAX_COLUMNS {
                    return Err(CodecError::Columns);
                }
                readings += run.count as usize;
            }
            if readings > MAX_READINGS {
                return Err(CodecError::TooLarge);
            }
        }
        Ok((uses, end))
    }
}

/// Turns the residuals of a column that moves into its values, in place. `table` is only room.
fn invert<P: Iterator<Item = u64>>(
    method: Method,
    series: &mut [u64],
    parameters: &mut &[u8],
    partner: impl FnOnce(u64) -> Option<P>,
    table: &mut Vec<u64>,
) -> Result<(), CodecError> {
    match method.transform {
        Transform::Plain => restore(series, method.width, parameters)?,
        Transform::Delta => {
            let mask = take_mask(parameters)?;
            series[0] = take_varint(parameters)?;
            restore(&mut series[1..], method.width, parameters)?;
            (1..series.len()).for_each(|at| series[at] = series[at].wrapping_add(series[at - 1]) & mask);
        }
        Transform::Paired => {
            let mask = take_mask(parameters)?;
            let partner = partner(take_varint(parameters)?);
            restore(series, method.width, parameters)?;
            let pairs = series.iter_mut().zip(partner.ok_or(CodecError::Method)?);
            pairs.for_each(|(value, other)| *value = value.wrapping_add(other) & mask);
        }
        Transform::Indexed => {
            let (count, least) = (take_varint(parameters)?, take_varint(parameters)?);
            table.clear();
            for _ in 0..count {
                table.push(take_varint(parameters)?.wrapping_add(least));
            }
            for value in series {
                *value = *usize::try_from(*value).ok().and_then(|index| table.get(index)).ok_or(CodecError::Method)?;
            }
        }
    }
    Ok(())
}
