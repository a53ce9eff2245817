//! The agent's records, which have what no dump has: several passes, and what the driver did next.

use stallscope_protocol::amdgpu::schema::{self, mark, property, snapshot};
use stallscope_protocol::description::Description;
use stallscope_protocol::frame::StreamId;
use stallscope_protocol::record::{Code, Mark, Record, Snapshot};
use stallscope_protocol::writer::{FrameWriter, Moment, Origin};

use crate::umr::*;
use crate::{assert_mentions, explain, groups, outcome, run};

/// Straight code, then a loop that polls.
const CODE: [u32; 12] =
    [LOAD[0], LOAD[1], WAIT_FOR_LOADS, MOVE, MOVE, END, LOAD[0], LOAD[1], WAIT_FOR_LOADS, COMPARE, 0xBF87_FFFB, END];
const TIMEOUT: &str = "amdgpu 0000:03:00.0: ring gfx timeout, signaled seq=7, emitted seq=8";

fn part(name: &str, wave: Option<&Wave>, address: u64, words: &[u32]) -> Snapshot {
    let subject = wave.map(|wave| format!("xcc0/se0/sh0/cu0/simd0/wave{}", wave.slot)).unwrap_or_default();
    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    Snapshot { subject, name: name.to_owned(), address, bytes, ..Snapshot::default() }
}

fn recording(generation: &str, passes: &[&[Wave]], mut parts: Vec<Snapshot>) -> Vec<u8> {
    for (pass, waves) in (0..).zip(passes) {
        let record = |wave: &Wave| [&[1][..], &Wave { status: wave.status & !HALT, ..*wave }.registers(&CODE)].concat();
        parts.extend(waves.iter().map(|wave| part(snapshot::WAVE, Some(wave), pass, &record(wave))));
        parts.push(Snapshot { registers: vec![(snapshot::FAILED.into(), 0)], ..part(snapshot::PASS, None, pass, &[]) });
    }
    let code = Code {
        subject: schema::address_space(None, 8),
        address: BASE,
        bytes: part("", None, 0, &CODE).bytes,
        ..Code::default()
    };
    let ending = [Record::Code(code), Record::Mark(Mark::new(0, mark::TIMEOUT, TIMEOUT))];
    let records: Vec<Record> = parts.into_iter().map(Record::Snapshot).chain(ending).collect();
    let properties = [(property::GENERATION.to_owned(), generation.to_owned())].into();
    let description = Description { name: "gpu1".into(), arch: schema::ARCH.into(), properties, blocks: Vec::new() };
    let (mut writer, origin) = (FrameWriter::new(StreamId([1; 16])).unwrap(), Origin::of(0, &description).unwrap());
    let head = writer.describe(origin, Moment::default(), &description).unwrap();
    [head, writer.encode(origin, Moment::default(), &records).unwrap().bytes].concat()
}

#[test]
fn passes_tell_a_stuck_wave_from_a_looping_one_and_from_a_long_job() {
    let (loading, moving) = (Wave { loads: 1, ..Wave::at(0, 2) }, [3, 4, 3].map(|index| [Wave::at(0, index)]));
    let explain = |passes: &[&[Wave]]| explain(recording("gfx9", passes, Vec::new()));
    assert_eq!(outcome(&explain(&[&[loading], &[loading]])), "stalled memory-wait/likely queue-stall/certain");
    let looping = explain(&[&moving[0], &moving[1], &moving[2]]);
    assert_eq!(outcome(&looping), "stalled spin-loop/likely queue-stall/certain");
    assert_eq!(groups(&looping), [("0x80010000100c", 1)]);
    for (passes, phrase) in [(&[&[loading][..], &[]][..], "may only be long"), (&[&[]], "no wave was running")] {
        let explanation = explain(passes);
        assert_eq!(outcome(&explanation), "stalled queue-stall/certain");
        assert_mentions(&explanation["findings"][0], &["gpu1/gfx", phrase]);
    }
}

#[test]
fn a_polling_loop_in_which_nothing_ever_moves_is_a_memory_wait() {
    let waves: Vec<Wave> = (0..40).map(|slot| Wave { loads: 1, ..Wave::at(slot, 8) }).collect();
    let outcome = |waves: &[Wave]| outcome(&explain(recording("gfx9", &[waves; 3], Vec::new())));
    assert_eq!(outcome(&waves), "stalled memory-wait/likely queue-stall/certain");
    assert_eq!(outcome(&waves[..2]), "stalled spin-loop/likely queue-stall/certain");
}

#[test]
fn an_unmapped_pc_is_a_page_fault() {
    let unmapped = vec![part(snapshot::UNMAPPED, None, BASE + 400, &[])];
    let explanation = explain(recording("gfx9", &[&[Wave::at(0, 100)]], unmapped));
    assert_eq!(outcome(&explanation), "crashed page-fault/likely queue-stall/certain");
    assert_eq!(explanation["findings"][0]["resource"], "0x800100001190");
}

#[test]
fn show_turns_lanes_into_registers_and_decodes_nothing_of_an_unknown_generation() {
    let wave = Wave { trap_status: 0x100, ..Wave::at(0, 3) };
    let lanes = vec![part(snapshot::VGPRS, Some(&wave), 0, &[1, 2]), part(snapshot::VGPRS, Some(&wave), 1, &[3, 4])];
    let file = recording(property::UNKNOWN_GENERATION, &[&[wave]], lanes);
    assert_eq!(outcome(&explain(&file)), "stalled queue-stall/certain");
    let shown = &run(&["show", "-", "--json"], &file).exits(0).json()["wave"];
    assert_eq!(shown["vgprs"]["1"], serde_json::json!(["0x2", "0x4"]));
    assert_eq!((&shown["registers"][0]["value"], &shown["registers"][0]["text"]), (&"0x10000".into(), &"".into()));
}
