//! Changes a recording beneath its compression and checksums, which random bytes would never get past.

use stallscope_protocol::frame::{self, Frame, HEADER_BYTES};

const MAX_RAW_BYTES: usize = 1 << 20;
/// From the version to the wall clock.
const HEADER_FIELDS: std::ops::Range<usize> = 16..80;

/// Gives `file` with a part of one frame passed through `mutate`. `kinds` has a bit for each kind of record whose frames
/// may be chosen. `None` leaves the caller to damage the file as it lies.
pub fn change(file: &[u8], kinds: u16, seed: u32, mut mutate: impl FnMut(&mut Vec<u8>)) -> Option<Vec<u8>> {
    let mut dice = seed as usize;
    let mut roll = |sides: usize| {
        let face = dice % sides.max(1);
        dice /= sides.max(1);
        face
    };
    let frames: Vec<Frame> = frame::frames(file).flatten().filter(|frame| frame.header.kinds & kinds != 0).collect();
    let has_envelope = file.starts_with(b"{");
    let frame = frames.get(roll(frames.len() << u8::from(has_envelope)))?;
    let (before, rest) = file.split_at(frame.offset);
    let (whole, after) = rest.split_at(HEADER_BYTES + frame.body.len());
    let mut header = whole[..HEADER_FIELDS.end].to_vec();
    let mut raw = zstd::bulk::decompress(frame.body, MAX_RAW_BYTES).ok()?;
    match roll(32) {
        0 => return None,
        1 | 2 => return Some([before, after].concat()),
        3 => return Some([file, whole].concat()),
        4..=6 => {
            let mut fields = header.split_off(HEADER_FIELDS.start);
            mutate(&mut fields);
            fields.resize(HEADER_FIELDS.len(), 0);
            header.extend(fields);
        }
        7 | 8 => mutate(&mut raw),
        way => {
            let mut records = split_records(&raw)?;
            let chosen = roll(records.len());
            records.get(chosen)?;
            match way {
                9 | 10 => drop(records.remove(chosen)),
                _ => mutate(&mut records[chosen].1),
            }
            raw = records.iter().flat_map(|(tag, body)| [tag, &varint(body.len())[..], body].concat()).collect();
        }
    }
    Some([before, &seal(&header, &raw), after].concat())
}

/// A frame of the records `raw`, under the first 80 bytes of `header`.
pub fn seal(header: &[u8], raw: &[u8]) -> Vec<u8> {
    let body = zstd::bulk::compress(raw, 1).expect("any bytes compress");
    let mut frame = header[..HEADER_FIELDS.end].to_vec();
    frame.extend([body.len() as u32, raw.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes).concat());
    frame.extend(crc32fast::hash(&frame).to_le_bytes());
    [frame, body].concat()
}

pub fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// Each record's kind and version, and its body.
fn split_records(mut raw: &[u8]) -> Option<Vec<(&[u8], Vec<u8>)>> {
    let mut records = Vec::new();
    while let Some(tag) = raw.split_off(..2) {
        let digits = raw.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
        let length = raw.split_off(..digits)?.iter().rfold(0, |length, byte| length << 7 | usize::from(byte & 0x7F));
        records.push((tag, raw.split_off(..length)?.to_vec()));
    }
    Some(records)
}
