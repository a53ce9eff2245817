//! Going through the chosen frames, with a progress bar once that takes long.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use stallscope_analysis::integrity::Integrity;
use stallscope_protocol::reader::Contents;

use crate::recordings::{Reading, Selection, Source};

/// Work that is over sooner shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Passes<'a> {
    source: &'a Source,
    selection: &'a Selection,
    bar: ProgressBar,
    may_draw: bool,
}

impl<'a> Passes<'a> {
    /// The bar keeps off a terminal that the export itself goes to.
    pub fn new(source: &'a Source, selection: &'a Selection, count: u64, is_to_stdout: bool) -> Result<Self> {
        let bar = ProgressBar::with_draw_target(Some(count * source.bytes(selection)?), ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template("exporting {wide_bar} {percent:>3}%, {eta} left")?)
            .with_finish(ProgressFinish::AndClear);
        Ok(Self { source, selection, bar, may_draw: !(is_to_stdout && std::io::stdout().is_terminal()) })
    }

    pub fn run(&mut self, visit: impl FnMut(Contents) -> Result<()>) -> Result<Integrity> {
        let advance = |bytes| {
            if self.bar.elapsed() > PATIENCE && std::mem::take(&mut self.may_draw) {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.bar.inc(bytes);
        };
        let mut reading = Reading::default();
        reading.read(self.source, self.selection, advance, visit)?;
        reading.check_devices(self.selection)?;
        Ok(reading.integrity)
    }
}
