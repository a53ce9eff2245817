mod filters;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use stallscope_analysis::history::History;
use stallscope_analysis::integrity::Integrity;
use stallscope_analysis::{Replay, hexagon};
use stallscope_protocol::control::{HISTORY_DIRECTORY, INCIDENT_DIRECTORY};
use stallscope_protocol::reader::Contents;
use stallscope_report::export::{
    CsvColumns, CsvWriter, JsonLinesWriter, ParquetWriter, PerfettoWriter, RegisterFilter,
};
use stallscope_report::html;

use self::filters::Filters;
pub(super) use self::filters::Time;
use super::UsageError;
use crate::io;
use crate::recordings::{self, Dumps, Reading, Selection, Source};

/// A trace of more than this has no findings, which take memory for every register of every device.
const MAX_EXPLAINED_BYTES: u64 = 64 << 20;
/// Work that is over sooner shows no progress bar.
const PATIENCE: Duration = Duration::from_millis(500);

/// Write a recording as a page to read, as a trace, or as a table
///
/// Whatever is damaged or was dropped is left out, and named on standard error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope export hang.stall --format html -o hang.html
  stallscope export hang.stall --format perfetto -o hang.pftrace
  stallscope export /var/lib/stallscope --since 5m --device tt0 --register 'noc0.*' -o noc.parquet")]
pub struct Args {
    /// A recording, or a directory of them; for html also a dump or a log
    path: PathBuf,
    /// [default: by the extension of --output]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The file to write; - is standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    /// Print what was read as JSON, as verify does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// One page with the verdict, the grid, the history and the code
    #[value(alias = "htm")]
    Html,
    /// A trace for the Perfetto viewer
    #[value(alias = "pftrace", alias = "perfetto-trace")]
    Perfetto,
    /// A row a value
    Parquet,
    /// A row a sweep and a column a register
    Csv,
    /// A JSON object a sweep
    Jsonl,
    /// The core dump that was kept of a Hexagon crash
    Core,
}

pub fn run(args: Args) -> Result<()> {
    let is_to_stdout = args.output == Path::new("-");
    let by_extension = || clap::ValueEnum::from_str(args.output.extension()?.to_str()?, true).ok();
    let Some(format) = args.format.or_else(by_extension) else {
        bail!(UsageError("choose a format with --format: html, perfetto, parquet, csv, jsonl or core".to_owned()));
    };
    if args.json && is_to_stdout {
        bail!(UsageError("--json needs standard output for itself: name a file with -o".to_owned()));
    }
    let is_to_terminal = is_to_stdout && std::io::stdout().is_terminal();
    if is_to_terminal && matches!(format, Format::Perfetto | Format::Parquet | Format::Core) {
        bail!(UsageError("this format is binary: name a file with -o, or use a pipe".to_owned()));
    }
    io::check_distinct(&args.output, &recordings::files_at(&args.path)?)?;
    let is_one_incident = matches!(format, Format::Html | Format::Core);
    let path = if is_one_incident { incident_or_history(&args.path, &args.filters) } else { args.path.clone() };
    let source = Source::open(&path, if is_one_incident { Dumps::Imported } else { Dumps::Refused })?;
    let selection = args.filters.selection(&source)?;
    let (bytes, passes) = (source.bytes(&selection)?, if format == Format::Csv { 2 } else { 1 });
    let bar = ProgressBar::with_draw_target(Some(passes * bytes), ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template("exporting {wide_bar} {percent:>3}%, {eta} left")?)
        .with_finish(ProgressFinish::AndClear);
    let mut export = Export { source, selection, filters: &args.filters, bar, may_draw: !is_to_terminal, values: 0 };
    let integrity = match format {
        Format::Html => export.html(&path, &args.output),
        Format::Core => export.core(&args.output),
        Format::Csv => export.csv(&args.output),
        Format::Jsonl => streamed(&args.output, |out| export.jsonl(out)),
        Format::Parquet => streamed(&args.output, |out| export.parquet(out)),
        Format::Perfetto => streamed(&args.output, |out| export.perfetto(out, bytes <= MAX_EXPLAINED_BYTES)),
    }?;
    let is_empty = export.values == 0;
    drop(export);
    integrity.gaps().iter().for_each(|gap| io::warn(gap));
    if is_empty && !is_one_incident {
        io::warn("no register values were exported: the recording has none, or the filters leave none");
    }
    if args.json {
        io::print_json(&integrity)?;
    }
    Ok(())
}

/// An agent's directory stands for its newest incident, as for `explain`. With a time, or no incident, its history.
fn incident_or_history(path: &Path, filters: &Filters) -> PathBuf {
    if !path.join(INCIDENT_DIRECTORY).is_dir() {
        return path.to_owned();
    }
    let incident = recordings::newest_incident(path).ok().filter(|_| !filters.has_period());
    incident.unwrap_or_else(|| path.join(HISTORY_DIRECTORY))
}

/// A fault of the input comes back as it is, without the output's name before it.
fn streamed(output: &Path, write: impl FnOnce(&mut dyn Write) -> Result<Integrity>) -> Result<Integrity> {
    let mut outcome = Ok(Integrity::default());
    let written = io::write_output(output, |out| match write(out) {
        Err(error) if error.chain().take(1).any(|cause| cause.is::<std::io::Error>()) => Err(error),
        read => {
            outcome = read;
            outcome.as_ref().map(drop).map_err(|error| anyhow!("{error}"))
        }
    });
    outcome.and_then(|integrity| written.map(|()| integrity))
}

struct Export<'a> {
    source: Source,
    selection: Selection,
    filters: &'a Filters,
    bar: ProgressBar,
    /// The bar keeps off a terminal that the export itself goes to.
    may_draw: bool,
    /// How many readings passed the filters.
    values: usize,
}

impl Export<'_> {
    /// Goes through the chosen frames.
    fn pass(&mut self, mut visit: impl FnMut(Contents) -> std::io::Result<()>) -> Result<Integrity> {
        let advance = |bytes| {
            if self.bar.elapsed() > PATIENCE && std::mem::take(&mut self.may_draw) {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.bar.inc(bytes);
        };
        let mut reading = Reading::default();
        reading.read(&self.source, &self.selection, advance, |contents| Ok(visit(contents)?))?;
        reading.check_devices(&self.selection)?;
        Ok(reading.integrity)
    }

    /// One pass, with the chosen registers only.
    fn each(&mut self, mut write: impl FnMut(&Contents) -> std::io::Result<()>) -> Result<Integrity> {
        let (mut registers, mut values) = (RegisterFilter::new(self.filters.registers()), 0);
        let integrity = self.pass(|mut contents| {
            registers.trim(&mut contents);
            values += contents.sweeps.iter().map(|sweep| sweep.readings.len()).sum::<usize>();
            write(&contents)
        });
        self.values += values;
        integrity
    }

    fn csv(&mut self, output: &Path) -> Result<Integrity> {
        let mut columns = CsvColumns::default();
        self.each(|contents| {
            columns.add(contents);
            Ok(())
        })?;
        streamed(output, |out| {
            let mut writer = CsvWriter::new(out, &columns)?;
            self.each(|contents| writer.write(contents))
        })
    }

    fn jsonl(&mut self, out: &mut dyn Write) -> Result<Integrity> {
        let mut writer = JsonLinesWriter::new(out);
        self.each(|contents| writer.write(contents))
    }

    fn parquet(&mut self, out: &mut dyn Write) -> Result<Integrity> {
        let mut writer = ParquetWriter::new(out)?;
        let integrity = self.each(|contents| writer.write(contents))?;
        Ok(writer.finish().map(|()| integrity)?)
    }

    fn perfetto(&mut self, out: &mut dyn Write, is_explained: bool) -> Result<Integrity> {
        let (mut writer, mut replay) = (PerfettoWriter::new(out, self.filters.registers()), Replay::default());
        let integrity = self.pass(|contents| {
            writer.write(&contents)?;
            if is_explained {
                replay.add_frame(contents);
            }
            Ok(())
        })?;
        self.values = writer.values;
        Ok(writer.finish(&replay).map(|()| integrity)?)
    }

    fn html(&mut self, path: &Path, output: &Path) -> Result<Integrity> {
        let mut history = History::charting(self.filters.registers());
        let integrity = self.pass(|contents| {
            history.add_frame(contents);
            Ok(())
        })?;
        let gaps = integrity.gaps();
        let when = if self.filters.has_period() { ", in that time" } else { "" };
        recordings::check_devices_read(history.replay(), &gaps).with_context(|| format!("{}{when}", path.display()))?;
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        let page = html::page(&history.view(), &name, &gaps).into_string();
        io::write_output(output, |out| Ok(writeln!(out, "{page}")?))?;
        Ok(integrity)
    }

    fn core(&mut self, output: &Path) -> Result<Integrity> {
        let mut replay = Replay::default();
        let integrity = self.pass(|contents| {
            replay.add_frame(contents);
            Ok(())
        })?;
        let dump = replay.timelines().iter().find_map(hexagon::core_dump);
        let dump = dump.context("the recording holds no core dump; `core_dump = true` under [hexagon] keeps one")?;
        io::write_output(output, |out| Ok(out.write_all(&dump)?))?;
        Ok(integrity)
    }
}
