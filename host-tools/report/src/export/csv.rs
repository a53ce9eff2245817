//! A row a sweep and a column a register. A cell is empty when the register was not read, or the read failed.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use stallscope_analysis::wall_clock_text;
use stallscope_protocol::description::Description;
use stallscope_protocol::reader::Contents;
use stallscope_protocol::sweep::Reading;

use super::{column, device_name, slot};
use crate::printable;

/// The header must list every register, so a first pass over the recording finds those that were ever read.
#[derive(Default)]
pub struct CsvColumns {
    /// In the order met.
    devices: Vec<Vec<u64>>,
    device_at: HashMap<String, usize>,
    /// By hash: each description, and which of its columns were read.
    read: HashMap<u64, (Arc<Description>, Vec<bool>)>,
}

impl CsvColumns {
    pub fn add(&mut self, contents: &Contents) {
        let Some(description) = &contents.description else { return };
        let hash = contents.header.description_hash;
        let (_, read) = self.read.entry(hash).or_insert_with(|| {
            let device = *self.device_at.entry(description.name.clone()).or_insert(self.devices.len());
            self.devices.resize(self.devices.len().max(device + 1), Vec::new());
            self.devices[device].push(hash);
            (description.clone(), Vec::new())
        });
        contents.sweeps.iter().flat_map(|sweep| &sweep.readings).for_each(|reading| *slot(read, reading) = true);
    }
}

/// Rows are written by hand: with many cards nearly every cell is empty, and a run of them is one copy.
pub struct CsvWriter<W: Write> {
    out: W,
    /// By description: each column's cell, counted from 1 after the four fixed ones. 0 for none.
    cell_of: HashMap<u64, Vec<u32>>,
    commas: Vec<u8>,
}

impl<W: Write> CsvWriter<W> {
    pub fn new(mut out: W, columns: &CsvColumns) -> io::Result<Self> {
        out.write_all(b"time,monotonic_ns,device,sweep")?;
        let (mut cell_of, mut count) = (HashMap::new(), 0);
        for hashes in &columns.devices {
            // A register keeps its cell when the device's description changes.
            let mut by_path = HashMap::new();
            for hash in hashes {
                let (description, read) = &columns.read[hash];
                let mut cells = vec![0; read.len()];
                for index in (0..read.len()).filter(|&index| read[index]) {
                    let Some((path, _)) = column(description, index as u32) else { continue };
                    if !by_path.contains_key(&path) {
                        write!(out, ",{}", field(&path))?;
                        count += 1;
                    }
                    cells[index] = *by_path.entry(path).or_insert(count);
                }
                cell_of.insert(*hash, cells);
            }
        }
        writeln!(out)?;
        Ok(Self { out, cell_of, commas: vec![b','; count as usize] })
    }

    pub fn write(&mut self, contents: &Contents) -> io::Result<()> {
        let cell_of = self.cell_of.get(&contents.header.description_hash).map_or(&[][..], Vec::as_slice);
        let filled = |reading: Reading| {
            Some((*cell_of.get(reading.column as usize).filter(|&&cell| cell > 0)? as usize, reading.value?))
        };
        let (device, mut cells, mut row) = (field(device_name(contents)), Vec::new(), Vec::new());
        for sweep in &contents.sweeps {
            let time = contents.header.wall_time(sweep.start_ns).map(wall_clock_text).unwrap_or_default();
            write!(row, "{time},{},{device},{}", sweep.start_ns, sweep.number)?;
            cells.extend(sweep.readings.iter().filter_map(filled));
            cells.sort_by_key(|&(cell, _)| cell);
            cells.dedup_by_key(|&mut (cell, _)| cell);
            let mut done = 0;
            for (cell, value) in cells.drain(..) {
                row.extend_from_slice(&self.commas[std::mem::replace(&mut done, cell)..cell]);
                row.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
            }
            row.extend_from_slice(&self.commas[done..]);
            row.push(b'\n');
            self.out.write_all(&row)?;
            row.clear();
        }
        Ok(())
    }
}

/// Quoted as RFC 4180 has it. A spreadsheet would run a cell that starts like a formula.
fn field(name: &str) -> String {
    let name = printable(name);
    let guard = if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if name.contains([',', '"']) {
        format!("\"{guard}{}\"", name.replace('"', "\"\""))
    } else {
        format!("{guard}{name}")
    }
}
