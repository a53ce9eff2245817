//! Sweeps for other tools. A register is named by its path, such as `tt0/1,2/cb0.received`.
//!
//! Each writer takes a frame at a time. None keeps a name for every column, of which 32 cards have a million.

mod csv;
mod jsonl;
mod parquet;
mod perfetto;

use std::borrow::Cow;
use std::collections::HashMap;

use smart_default::SmartDefault;
use stallscope_analysis::history::Patterns;
use stallscope_protocol::description::{Description, Register};
use stallscope_protocol::reader::Contents;
use stallscope_protocol::sweep::{Reading, Readings, Sweep};

pub use self::csv::{CsvColumns, CsvWriter};
pub use self::jsonl::JsonLinesWriter;
pub use self::parquet::ParquetWriter;
pub use self::perfetto::PerfettoWriter;

/// Keeps the registers whose paths match.
pub struct RegisterFilter {
    patterns: Patterns,
    /// By description and column, as far as any was asked about.
    verdicts: HashMap<u64, Vec<Option<bool>>>,
}

impl RegisterFilter {
    pub fn new(patterns: Patterns) -> Self {
        Self { patterns, verdicts: HashMap::new() }
    }

    /// A sweep that read none of them goes too.
    pub fn trim(&mut self, contents: &mut Contents) {
        if !self.patterns.0.is_empty() {
            let kept = contents.sweeps.iter().filter_map(|sweep| self.of(contents, sweep).map(Cow::into_owned));
            contents.sweeps = kept.collect();
        }
    }

    fn of<'a>(&mut self, contents: &Contents, sweep: &'a Sweep) -> Option<Cow<'a, Sweep>> {
        if self.patterns.0.is_empty() {
            return Some(Cow::Borrowed(sweep));
        }
        let description = contents.description.as_deref()?;
        let verdicts = self.verdicts.entry(contents.header.description_hash).or_default();
        let is_kept = |reading: &Reading| {
            let matches = || column(description, reading.column).is_some_and(|(path, _)| self.patterns.matches(&path));
            *slot(verdicts, *reading).get_or_insert_with(matches)
        };
        let readings: Readings = sweep.readings.iter().filter(is_kept).collect();
        (!readings.is_empty()).then_some(Cow::Owned(Sweep { readings, ..*sweep }))
    }
}

/// A name for each reading of a sweep. Only the columns that the last sweep lacked are named anew.
#[derive(SmartDefault)]
struct Names<T> {
    description_hash: u64,
    columns: Vec<u32>,
    names: Vec<T>,
}

impl<T> Names<T> {
    fn of(&mut self, contents: &Contents, sweep: &Sweep, name: impl Fn(String, &Register) -> T) -> &[T] {
        let description_hash = contents.header.description_hash;
        if self.description_hash != description_hash {
            *self = Self { description_hash, ..Self::default() };
        }
        let columns = sweep.readings.iter().map(|reading| reading.column);
        if !columns.clone().eq(self.columns.iter().copied()) {
            let Self { columns: known, names, .. } = std::mem::take(self);
            let mut known = known.into_iter().zip(names).peekable();
            let named = columns.map_while(|number| {
                while known.next_if(|&(earlier, _)| earlier < number).is_some() {}
                known.next_if(|&(same, _)| same == number).or_else(|| {
                    let (path, register) = column(contents.description.as_deref()?, number)?;
                    Some((number, name(path, register)))
                })
            });
            let (columns, names) = named.unzip();
            *self = Self { description_hash, columns, names };
        }
        &self.names
    }
}

/// A column's path and its register.
fn column(description: &Description, column: u32) -> Option<(String, &Register)> {
    let (instance, index) = description.locate(column as usize)?;
    let register = &instance.block.registers[index];
    Some((description.path(instance.name, &register.name), register))
}

/// A reading's place in a table by column, which grows to hold it.
fn slot<T: Clone + Default>(table: &mut Vec<T>, reading: Reading) -> &mut T {
    if table.len() <= reading.column as usize {
        table.resize(reading.column as usize + 1, T::default());
    }
    &mut table[reading.column as usize]
}

fn device_name(contents: &Contents) -> &str {
    contents.description.as_ref().map_or("", |description| &description.name)
}
