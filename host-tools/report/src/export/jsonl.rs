//! A line a sweep. A register that was not read is absent, and one whose read failed is null.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use stallscope_analysis::wall_clock_text;
use stallscope_model::Address;
use stallscope_protocol::description::Kind;
use stallscope_protocol::reader::Contents;
use stallscope_protocol::sweep::Readings;

use super::{Names, device_name};

#[derive(Serialize)]
struct Line<'a> {
    time: Option<String>,
    monotonic_ns: u64,
    width_ns: u64,
    device: &'a str,
    sweep: u64,
    values: Values<'a>,
}

/// Each reading's path and kind, and the readings.
struct Values<'a>(&'a [(String, Kind)], &'a Readings);

#[derive(Serialize)]
#[serde(untagged)]
enum Value {
    Pc(Address),
    Number(u64),
}

impl Serialize for Values<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1).map(|((path, kind), reading)| {
            let value = |number| if *kind == Kind::Pc { Value::Pc(Address(number)) } else { Value::Number(number) };
            (path, reading.value.map(value))
        }))
    }
}

pub struct JsonLinesWriter<W> {
    out: W,
    names: Names<(String, Kind)>,
    line: Vec<u8>,
}

impl<W: Write> JsonLinesWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, names: Names::default(), line: Vec::new() }
    }

    pub fn write(&mut self, contents: &Contents) -> io::Result<()> {
        for sweep in &contents.sweeps {
            let columns = self.names.of(contents, sweep, |path, register| (path, register.kind));
            let line = Line {
                time: contents.header.wall_time(sweep.start_ns).map(wall_clock_text),
                monotonic_ns: sweep.start_ns,
                width_ns: sweep.width_ns,
                device: device_name(contents),
                sweep: sweep.number,
                values: Values(columns, &sweep.readings),
            };
            self.line.clear();
            serde_json::to_writer(&mut self.line, &line)?;
            self.line.push(b'\n');
            self.out.write_all(&self.line)?;
        }
        Ok(())
    }
}
