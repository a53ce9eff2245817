//! The records that may hold a workload's data. Recording them is one opt-in, and letting them leave the host another.

use std::io;

use crate::frame::{Frame, Header};
use crate::record::{Record, Snapshot, Text};
use crate::{amdgpu, hexagon};

/// The source of the text that stands in for what was withheld.
pub const WITHHELD: &str = "withheld";

/// The command buffers follow this line of a devcoredump.
pub const RING_CONTENTS: &str = "Ring buffer information";
/// The last three are how an imported dump holds vector registers, accumulators and LDS.
const SNAPSHOTS: [&str; 5] = [amdgpu::schema::snapshot::VGPRS, hexagon::CORE_DUMP, "vgpr", "agpr", "lds"];

pub fn is_user_data(record: &Record) -> bool {
    match record {
        Record::Snapshot(snapshot) => SNAPSHOTS.contains(&snapshot.name.as_str()),
        Record::Text(text) => text.source == amdgpu::schema::text::DEVCOREDUMP && text.text.contains(RING_CONTENTS),
        _ => false,
    }
}

/// The same frame with a note in place of its user data, or `None` if it has none. One that might have some and cannot
/// be decoded keeps only the note.
pub fn withhold(frame: &Frame) -> io::Result<Option<Vec<u8>>> {
    let kinds = [Record::Snapshot(Snapshot::default()), Record::Text(Text::default())].map(|record| record.kind());
    if !kinds.into_iter().any(|kind| frame.header.holds(kind)) {
        return Ok(None);
    }
    let size = (frame.header.raw_bytes as usize).min(crate::frame::MAX_RAW_BYTES);
    let records = zstd::bulk::decompress(frame.body, size).ok().and_then(|raw| Record::decode_all(&raw).ok());
    let mut records = match records {
        Some(records) if !records.known.iter().any(is_user_data) => return Ok(None),
        records => records.unwrap_or_default().known,
    };
    for record in records.iter_mut().filter(|record| is_user_data(record)) {
        if let Record::Text(Text { text, .. }) = record {
            text.truncate(text.find(RING_CONTENTS).unwrap_or(0));
        }
    }
    records.retain(|record| !is_user_data(record));
    records.push(Record::Text(Text {
        time_ns: frame.header.start_ns,
        source: WITHHELD.to_owned(),
        text: "vector registers, ring contents or a core dump stayed on the host, because they may hold user data"
            .to_owned(),
    }));
    let mut raw = Vec::new();
    records.iter().try_for_each(|record| record.encode(&mut raw)).map_err(io::Error::other)?;
    let body = zstd::bulk::compress(&raw, 1)?;
    let header = Header {
        kinds: records.iter().fold(0, |kinds, record| kinds | 1 << record.kind()),
        body_bytes: body.len() as u32,
        raw_bytes: raw.len() as u32,
        body_crc: crc32fast::hash(&body),
        ..frame.header
    };
    Ok(Some([header.encode(), body].concat()))
}
