//! Recordings that are written here, so that their values and times are known.

use std::path::{Path, PathBuf};

use stallscope_protocol::codec::Packer;
use stallscope_protocol::description::{Block, Description, Kind, Queue, Register, Role};
use stallscope_protocol::frame::StreamId;
use stallscope_protocol::record::{Mark, Record};
use stallscope_protocol::sweep::{Depth, Reading, Sweep};
use stallscope_protocol::writer::{FrameWriter, Moment, Origin};
use stallscope_test_support::{repository, stallscope};

pub const SECOND: u64 = 1_000_000_000;
/// The wall clock at monotonic time 0: 2026-01-01T00:00:00Z.
pub const EPOCH_NS: u64 = 1_767_225_600 * SECOND;

pub fn starved_reader() -> PathBuf {
    repository("tests/golden/starved-reader-v1.stall")
}

pub fn every_record() -> PathBuf {
    repository("tests/golden/format-v1.stall")
}

/// Exports into a file of this name, whose extension is the format.
#[track_caller]
pub fn export(recording: &Path, output: PathBuf) -> PathBuf {
    stallscope!("export", recording, "-o", output).exits(0);
    output
}

/// A device with the registers `in` and `out`, which make a queue, and `level`. `stem` is in all their names.
pub fn device(name: &str, stem: &str) -> Description {
    let register = |name: &str, kind| Register {
        name: format!("{stem}{name}"),
        address: None,
        bits: 64,
        kind,
        role: Role::None,
        depth: Depth::Glance,
    };
    let block = Block {
        name: "window".to_owned(),
        instances: vec![String::new()],
        registers: vec![register("in", Kind::Counter), register("out", Kind::Counter), register("level", Kind::Level)],
        queues: vec![Queue { name: format!("{stem}queue"), produced: 0, consumed: 1, independent: true }],
    };
    Description { name: name.to_owned(), arch: "window".to_owned(), blocks: vec![block], ..Description::default() }
}

pub struct Recording {
    pub bytes: Vec<u8>,
    /// The wall clock at monotonic time 0.
    pub epoch_ns: u64,
    devices: Vec<Description>,
    writer: FrameWriter,
}

impl Recording {
    pub fn new(stream: u8, devices: &[Description]) -> Self {
        let writer = FrameWriter::new(StreamId([stream; 16])).unwrap();
        let mut recording = Self { bytes: Vec::new(), epoch_ns: EPOCH_NS, devices: devices.to_vec(), writer };
        recording.describe();
        recording
    }

    pub fn describe(&mut self) {
        for (number, device) in (0..).zip(&self.devices) {
            self.bytes.extend(
                self.writer.describe(Origin::of(number, device).unwrap(), at(self.epoch_ns, 0), device).unwrap(),
            );
        }
    }

    /// `device` is `None` for the host.
    pub fn write(&mut self, device: Option<usize>, record: Record) {
        let origin = device.map_or(Origin::HOST, |index| Origin::of(index as u32, &self.devices[index]).unwrap());
        let now = at(self.epoch_ns, record.time_range().unwrap().1);
        self.bytes.extend(self.writer.encode(origin, now, &[record]).unwrap().bytes);
    }

    pub fn mark(&mut self, device: Option<usize>, mark: Mark) {
        self.write(device, Record::Mark(mark));
    }

    /// One frame, with a sweep at each of these seconds, which is also its number.
    pub fn sweeps(&mut self, device: usize, seconds: std::ops::Range<u64>, values: impl Fn(u64) -> [Option<u64>; 3]) {
        let mut packer = Packer::default();
        for second in seconds {
            let readings = (0..).zip(values(second)).map(|(column, value)| Reading { column, value }).collect();
            packer.push(&Sweep { number: second, start_ns: second * SECOND, readings, ..Sweep::default() }).unwrap();
        }
        self.write(Some(device), Record::Sweeps(packer.finish(&self.devices[device])));
    }
}

fn at(epoch_ns: u64, monotonic_ns: u64) -> Moment {
    Moment { monotonic_ns, wall_ns: epoch_ns + monotonic_ns }
}

/// A queue that holds three items throughout, and whose consumer stops at second 20.
pub fn stalling(second: u64) -> [Option<u64>; 3] {
    [second.min(20) * 5 + 3, second.min(20) * 5, second % 4].map(Some)
}
