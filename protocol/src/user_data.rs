//! Which records may leave the host. One that is not listed here counts as a workload's data, so that a new record is
//! private until someone says otherwise.

use std::io;

use crate::amdgpu::schema::{snapshot, text};
use crate::frame::{Frame, Header};
use crate::record::{Record, Text};
use crate::tenstorrent::names;
use crate::writer::EncodedFrame;
use crate::{hexagon, process};

/// The source of the text that stands in for what was withheld.
pub const WITHHELD: &str = "withheld";
/// The command buffers follow this line of a devcoredump.
pub const RING_CONTENTS: &str = "Ring buffer information";
/// Descriptions, sweeps, code, marks and losses, as a header's bits.
const NEVER_USER_DATA: u16 = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 6 | 1 << 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privacy {
    Harmless,
    /// It may hold names, paths or arguments. Redaction removes it, or keeps the part that it knows.
    Identifying,
    /// It may hold tensors. Recording it is one opt-in, and letting it leave the host another.
    UserData,
}

pub fn privacy(record: &Record) -> Privacy {
    match record {
        Record::Code(_) | Record::Loss(_) => Privacy::Harmless,
        Record::Description(_) | Record::Sweeps(_) | Record::Mark(_) => Privacy::Identifying,
        Record::Snapshot(part) => match part.name.as_str() {
            names::LAUNCH | names::FINISHED_LAUNCH | names::WATCHER | names::POLLED_WORD => Privacy::Harmless,
            snapshot::STATUS | snapshot::WAVE | snapshot::PASS | snapshot::UNMAPPED => Privacy::Harmless,
            names::EARLIER_LAUNCH | names::CONNECTIONS | snapshot::STOP_REASONS => Privacy::Harmless,
            snapshot::AQL_PACKETS | snapshot::SDMA_PACKETS | snapshot::SIGNAL | snapshot::METRICS => Privacy::Harmless,
            snapshot::RING | snapshot::SYMBOL | snapshot::CODE_OBJECT | snapshot::DEBUG_SECTION => Privacy::Identifying,
            names::CHANNEL => Privacy::Identifying,
            names::MAILBOX | names::KERNEL_CONFIG | names::KERNEL_ELF | names::FIRMWARE_ELF => Privacy::Identifying,
            snapshot::SGPRS | snapshot::TTMPS | snapshot::TRAP_ADDRESSES => Privacy::Identifying,
            snapshot::FUNCTION | snapshot::INSTRUCTION => Privacy::Identifying,
            _ => Privacy::UserData,
        },
        Record::Text(Text { source, text, .. }) => match source.as_str() {
            WITHHELD | text::ARCH_OVERRIDE | names::WATCHER_ASSERTS_OFF => Privacy::Harmless,
            text::DEVCOREDUMP if !text.contains(RING_CONTENTS) => Privacy::Identifying,
            text::KERNEL_LOG | text::DRIVER_LINES | text::NOTE | Text::IMPORT_NOTE => Privacy::Identifying,
            hexagon::TRACE | hexagon::EARLIER_TRACE | hexagon::NOTE | names::NAMES_NOTE => Privacy::Identifying,
            process::CENSUS | process::COLLECTIVES | Text::LOG | Text::LINE_NUMBERS => Privacy::Identifying,
            _ if source.starts_with(text::RAS) => Privacy::Harmless,
            _ if source.starts_with(names::KERNEL_NAME) => Privacy::Identifying,
            _ if source.starts_with(names::OPERATION_NAME) => Privacy::Identifying,
            _ if source.starts_with(names::OPERATION_PARAMETERS) => Privacy::Identifying,
            _ => Privacy::UserData,
        },
    }
}

fn is_user_data(record: &Record) -> bool {
    privacy(record) == Privacy::UserData
}

/// The same frame with a note in place of its user data, or `None` if it has none. One that might have some and cannot
/// be decoded keeps only the note.
pub fn withhold(frame: &Frame) -> io::Result<Option<EncodedFrame>> {
    if frame.header.kinds & !NEVER_USER_DATA == 0 {
        return Ok(None);
    }
    let size = (frame.header.raw_bytes as usize).min(crate::frame::MAX_RAW_BYTES);
    let records = zstd::bulk::decompress(frame.body, size).ok().and_then(|raw| Record::decode_all(&raw).ok());
    let mut records = match records {
        Some(records) if records.unknown == 0 && !records.known.iter().any(is_user_data) => return Ok(None),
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
        text: "records such as vector registers or a core dump stayed on the host, because they may hold user data"
            .to_owned(),
    }));
    let mut raw = Vec::new();
    records.iter().try_for_each(|record| record.encode(&mut raw)).map_err(io::Error::other)?;
    let kinds = records.iter().fold(0, |kinds, record| kinds | 1 << record.kind());
    EncodedFrame::replacing(Header { kinds, ..frame.header }, &raw).map(Some)
}
