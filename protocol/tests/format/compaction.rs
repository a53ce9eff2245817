//! A compacted segment gives back the frames that it was made from.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stallscope_protocol::codec::Packer;
use stallscope_protocol::compaction::{compact, members};
use stallscope_protocol::description::{Block, Description, Kind};
use stallscope_protocol::frame::{self, HEADER_BYTES, Header, StreamId};
use stallscope_protocol::reader::Reader;
use stallscope_protocol::record::{Code, Record};
use stallscope_protocol::sweep::Sweep;
use stallscope_protocol::uplink::check_frames;
use stallscope_protocol::writer::{FrameWriter, Moment, Origin};
use stallscope_test_support::repository;

use crate::{codec, sample};

const SECOND_NS: u64 = 1_000_000_000;

fn block(description: &Description, sweeps: impl IntoIterator<Item = Sweep>) -> Vec<Record> {
    let mut packer = Packer::default();
    sweeps.into_iter().for_each(|sweep| packer.push(&sweep).unwrap());
    vec![Record::Sweeps(packer.finish(description))]
}

/// Two devices for that many seconds, with descriptions again every minute, records among the blocks, and a wall clock
/// that is set back an hour after 20 s.
fn history(seconds: u64) -> Vec<u8> {
    let descriptions = ["fpga0", "fpga1"].map(|name| Description { name: name.into(), ..sample::description() });
    let (mut writer, mut bytes) = (FrameWriter::new(StreamId(*b"0123456789abcdef")).unwrap(), Vec::new());
    let origins = [0, 1].map(|device| Origin::of(device, &descriptions[device as usize]).unwrap());
    let described = [0, 1].map(|at| writer.describe(origins[at], sample::NOW, &descriptions[at]).unwrap());
    for second in 0..seconds {
        let monotonic_ns = (second + 2) * SECOND_NS;
        let step_ns = if second < 20 { 0 } else { 3600 * SECOND_NS };
        let now = Moment { monotonic_ns, wall_ns: sample::NOW.wall_ns + monotonic_ns + second % 7 * 31 - step_ns };
        for at in [0, 1] {
            bytes.extend(described[at].iter().filter(|_| second % 60 == 0));
            for first in [10 * second, 10 * second + 5] {
                let records = block(&descriptions[at], (first..first + 5).map(sample::sweep));
                bytes.extend(writer.encode(origins[at], now, &records).unwrap().bytes);
            }
        }
        if second == 7 {
            bytes.extend(writer.encode(origins[0], now, &sample::records()).unwrap().bytes);
            bytes.extend(writer.encode(Origin::HOST, now, &sample::records()[..1]).unwrap().bytes);
        }
    }
    bytes
}

type Learnt = (Header, Option<String>, Vec<Sweep>, Vec<Record>);

/// All that a reader learns from each frame but the descriptions' own.
fn read(bytes: &[u8]) -> Vec<Learnt> {
    let mut reader = Reader::default();
    let frames = reader.read(bytes).map(Result::unwrap).filter(|it| !it.header.holds(Record::DESCRIPTION_KIND));
    let header = |header: Header| Header { body_bytes: 0, raw_bytes: 0, body_crc: 0, ..header };
    frames.map(|it| (header(it.header), it.description.map(|it| it.name.clone()), it.sweeps, it.records)).collect()
}

fn compacted_frames(bytes: &[u8]) -> Vec<frame::Frame<'_>> {
    frame::frames(bytes).flatten().filter(|frame| frame.header.is_compacted()).collect()
}

/// The golden file is never written again: a change that fails here breaks old recordings.
#[test]
fn the_first_compacted_file_still_reads() {
    let golden = std::fs::read(repository("tests/golden/compacted-v1.stall")).unwrap();
    assert_eq!(compacted_frames(&golden).len(), 3);
    assert!(read(&golden) == read(&history(30)));
}

#[test]
fn every_frame_comes_back_in_order_and_only_once_beside_its_original() {
    let original = history(800);
    let compacted = compact(&original).unwrap().unwrap();
    assert!(read(&compacted) == read(&original));
    let half = frame::frames(&original).nth(1400).unwrap().unwrap().offset;
    assert!(read(&[&original[..half], &compacted].concat()) == read(&original));
    let expanded = frame::frames(&compacted).flat_map(members).flat_map(|it| it.unwrap().encode(true).unwrap().bytes);
    assert!(read(&Vec::from_iter(expanded)) == read(&original));
    // The second device's description ends one, as do the clock's step, five minutes, and the start of the last minute.
    let spans = compacted_frames(&compacted).into_iter().map(|it| (it.header.end_ns - it.header.start_ns) / SECOND_NS);
    assert_eq!(spans.collect::<Vec<_>>(), [0, 19, 299, 299, 114, 64]);
    assert!(compacted[..HEADER_BYTES] == original[..HEADER_BYTES], "an analyzer knows a file by its first header");
    assert!(check_frames(&compacted).unwrap_err().to_string().contains("compacted"));
}

#[test]
fn damage_costs_one_frame_and_never_a_description() {
    let mut compacted = compact(&history(30)).unwrap().unwrap();
    let first = compacted_frames(&compacted)[1].offset;
    compacted[..first + HEADER_BYTES + 20].iter_mut().step_by(50).for_each(|byte| *byte ^= 1);
    let mut reader = Reader::default();
    let numbers = reader.read(&compacted).flatten().flat_map(|it| it.sweeps).map(|sweep| sweep.number);
    assert_eq!(numbers.filter(|&number| number >= 200).count(), 2 * 100);
}

#[test]
fn a_segment_that_is_damaged_out_of_order_or_dense_stays_as_it_is() {
    let (original, description) = (history(30), sample::description());
    let (mut writer, origin) = (FrameWriter::new(StreamId::default()).unwrap(), Origin::of(0, &description).unwrap());
    let mut dense = writer.describe(origin, sample::NOW, &description).unwrap();
    let code =
        vec![Record::Code(Code { bytes: (0..9000u32).map(|at| ((at * at) >> 7) as u8).collect(), ..Code::default() })];
    for records in [block(&description, (0..80).map(sample::sweep)), code] {
        dense.extend(writer.encode(origin, sample::NOW, &records).unwrap().bytes);
    }
    let compacted = compact(&original).unwrap().unwrap();
    for segment in [&original[..original.len() - 1], &original.repeat(2), &dense, &compacted] {
        assert!(compact(segment).unwrap().is_none());
    }
}

#[test]
fn a_record_that_was_tampered_with_gives_damage_or_sweeps_and_no_panic() {
    let compacted = compact(&history(30)).unwrap().unwrap();
    let frame = compacted_frames(&compacted)[1];
    let (raw, mut damaged) = (zstd::bulk::decompress(frame.body, 1 << 20).unwrap(), 0);
    for (at, change) in
        (0..60).flat_map(|at| [(at, 1), (at, 0xC0)]).chain((60..raw.len()).step_by(97).map(|at| (at, 9)))
    {
        let mut raw = raw.clone();
        raw[at] ^= change;
        let body = zstd::bulk::compress(&raw, 1).unwrap();
        let header = Header { body_bytes: body.len() as u32, body_crc: crc32fast::hash(&body), ..frame.header };
        let file = [&compacted[..frame.offset], &header.encode(), &body].concat();
        damaged += usize::from(Reader::default().read(&file).filter(Result::is_err).count() > 0);
    }
    assert!(damaged > 50, "{damaged}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_values_come_back(sweeps in codec::sweeps(), kinds in any::<[u8; 4]>(), per_block in 1..6usize) {
        let registers = kinds.iter().map(|kind| sample::register("", 32, Kind::from(kind % 3))).collect();
        let blocks = vec![Block { instances: vec![String::new(); 3], registers, ..Block::default() }];
        let description = Description { blocks, ..Description::default() };
        let (mut writer, origin) = (FrameWriter::new(StreamId::default()).unwrap(), Origin::of(0, &description).unwrap());
        // Repeats are dropped, so that even noise shrinks enough.
        let mut original = writer.describe(origin, sample::NOW, &description).unwrap().repeat(200);
        let soon = |sweep: &Sweep| Sweep { start_ns: sweep.start_ns >> 30, width_ns: sweep.width_ns >> 30, ..sweep.clone() };
        for sweeps in sweeps.chunks(per_block) {
            original.extend(writer.encode(origin, sample::NOW, &block(&description, sweeps.iter().map(soon))).unwrap().bytes);
        }
        let compacted = compact(&original).unwrap().unwrap();
        prop_assert!(sweeps.len() < 20 || per_block > 2 || !compacted_frames(&compacted).is_empty());
        prop_assert!(read(&compacted) == read(&original));
    }
}
