use super::column::{Method, SECTIONS, Transform, restore, take_mask, take_varint};
use super::layout::Transposed;
use super::{CodecError, MAX_READINGS, MAX_SWEEPS, PackedSweeps};
use crate::description::MAX_COLUMNS;
use crate::sweep::{Readings, Sweep};

impl PackedSweeps {
    pub fn unpack(&self) -> Result<Vec<Sweep>, CodecError> {
        self.check_sizes()?;
        let layout = Transposed::new(self.timings.iter().map(|timing| timing.shape as usize), &self.shapes);
        let values = self.decode_columns(&layout)?;
        let mut cursors = layout.starts.clone();
        let (mut number, mut start_ns) = (0u64, 0u64);
        let sweeps = self.timings.iter().map(|timing| {
            let shape = &self.shapes[timing.shape as usize];
            let length = shape.runs.iter().map(|run| run.count as usize).sum();
            let mut readings = Readings::with_room(shape.runs.len(), length);
            for (first, run) in shape.spans() {
                let count = run.count as usize;
                if run.valid {
                    let cursors = &mut cursors[layout.places(first..first + count)];
                    readings.push_values(first as u32, cursors.iter().map(|&cursor| values[cursor as usize]));
                    cursors.iter_mut().for_each(|cursor| *cursor += 1);
                } else {
                    readings.push_failures(first as u32, count);
                }
            }
            number = number.wrapping_add(timing.number_step);
            start_ns = start_ns.wrapping_add(timing.start_step);
            Sweep { number, start_ns, width_ns: timing.width_ns, depth: shape.depth, readings }
        });
        Ok(sweeps.collect())
    }

    fn check_sizes(&self) -> Result<(), CodecError> {
        if self.timings.len() > MAX_SWEEPS {
            return Err(CodecError::TooLarge);
        }
        let mut readings = 0;
        for timing in &self.timings {
            for (first, run) in self.shapes.get(timing.shape as usize).ok_or(CodecError::Columns)?.spans() {
                if run.count == 0 || first.saturating_add(run.count as usize) > MAX_COLUMNS {
                    return Err(CodecError::Columns);
                }
                readings += run.count as usize;
            }
            if readings > MAX_READINGS {
                return Err(CodecError::TooLarge);
            }
        }
        Ok(())
    }

    fn decode_columns(&self, layout: &Transposed) -> Result<Vec<u64>, CodecError> {
        if self.methods.len() != layout.columns.len() {
            return Err(CodecError::Short);
        }
        let methods = self.methods.iter().map(|&byte| Method::from_byte(byte)).collect::<Result<Vec<_>, _>>()?;
        let mut sections = self.split_sections(layout, &methods)?;
        let mut parameters = &self.parameters[..];
        let (mut values, mut table) = (vec![0u64; layout.entry_count()], Vec::new());
        for ((column, range), &method) in layout.iter().zip(&methods) {
            let (earlier, series) = values[..range.end].split_at_mut(range.start);
            if method == Method::CONSTANT {
                series.fill(take_varint(&mut parameters)?);
                continue;
            }
            let residuals = &mut series[range.len() - method.residual_count(range.len())..];
            for (byte, section) in sections[method.sections()].iter_mut().enumerate() {
                let plane = section.split_off(..residuals.len()).ok_or(CodecError::Short)?;
                residuals
                    .iter_mut()
                    .zip(plane)
                    .for_each(|(residual, &part)| *residual |= u64::from(part) << (8 * byte));
            }
            let partner = |distance: u64| {
                let partner = column.checked_sub(usize::try_from(distance).ok()?)?;
                earlier.get(layout.entries(layout.place(partner)?))
            };
            invert(method, series, &mut parameters, partner, &mut table)?;
        }
        Ok(values)
    }

    fn split_sections(&self, layout: &Transposed, methods: &[Method]) -> Result<[&[u8]; SECTIONS], CodecError> {
        let mut lengths = [0; SECTIONS];
        for ((_, entries), method) in layout.iter().zip(methods).filter(|(_, method)| method.width > 0) {
            let count = method.residual_count(entries.len());
            lengths[method.sections()].iter_mut().for_each(|length| *length += count);
        }
        let (mut sections, mut rest) = ([&[][..]; SECTIONS], &self.planes[..]);
        for (section, length) in sections.iter_mut().zip(lengths) {
            *section = rest.split_off(..length).ok_or(CodecError::Short)?;
        }
        Ok(sections)
    }
}

/// Turns the residuals of a column that moves into its values, in place. `table` is only room.
fn invert<'a>(
    method: Method,
    series: &mut [u64],
    parameters: &mut &[u8],
    partner: impl Fn(u64) -> Option<&'a [u64]>,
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
            let partner = partner(take_varint(parameters)?).filter(|partner| partner.len() == series.len());
            restore(series, method.width, parameters)?;
            let pairs = series.iter_mut().zip(partner.ok_or(CodecError::Method)?);
            pairs.for_each(|(value, other)| *value = value.wrapping_add(*other) & mask);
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
