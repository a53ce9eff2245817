//! Incidents as the agent writes them, cut at every offset and with each byte changed in turn.

use std::collections::{BTreeMap, HashSet};

use rand::Rng;
use stallscope_analysis::{Replay, explain};
use stallscope_protocol::reader::Reader;
use stallscope_protocol::record::Record;
use stallscope_protocol::sweep::Sweep;
use stallscope_test_support::campaign_size;

use crate::campaign::{dice, stamp};
use crate::rigs::{CardRig, Fpga, STARVED, Scratch, run, scenario};

/// By sequence number.
type Held = BTreeMap<u64, (Vec<Sweep>, Vec<Record>)>;

fn read(bytes: &[u8]) -> (Held, usize) {
    let (mut held, mut damaged_bytes) = (Held::new(), 0);
    for item in Reader::default().read(bytes) {
        match item {
            Ok(contents) => drop(held.insert(contents.header.sequence, (contents.sweeps, contents.records))),
            Err(damage) => damaged_bytes += damage.length,
        }
    }
    (held, damaged_bytes)
}

/// Each frame's sequence number and place, from the specification and not from the reader.
fn layout(file: &[u8]) -> Vec<(u64, std::ops::Range<usize>)> {
    let field = |at: usize, bytes: usize| file[at..at + bytes].iter().rfold(0, |sum, &byte| sum << 8 | byte as usize);
    let (mut frames, mut start) = (Vec::new(), 0);
    while start < file.len() {
        let end = start + 8 + field(start + 4, 4) + field(start + 80, 4);
        frames.push((field(start + 40, 8) as u64, start..end));
        start = end;
    }
    frames
}

fn damage_everywhere(name: &str, file: &[u8], step: usize) {
    let ((whole, _), frames, mut dice, mut explained) = (read(file), layout(file), dice(0), HashSet::new());
    assert_eq!(whole.len(), frames.len());
    let mut check = |damaged: &[u8], kept: Vec<u64>, skipped: usize, what: String| {
        let (held, damaged_bytes) = read(damaged);
        assert_eq!((held.len(), damaged_bytes), (kept.len(), skipped), "{name}, {what}");
        assert!(kept.iter().all(|sequence| held.get(sequence) == whole.get(sequence)), "{name}, {what}");
        if explained.insert(kept) {
            let mut replay = Replay::default();
            replay.add(name, damaged);
            let notes = explain(&replay).notes;
            assert!(skipped == 0 || notes.iter().any(|note| note.contains("are skipped")), "{what}: {notes:?}");
        }
    };
    for (touched, place) in &frames {
        for offset in place.clone().filter(|offset| offset % step == 0) {
            let before = frames.iter().filter(|(_, other)| other.end <= offset).map(|frame| frame.0);
            check(&file[..offset], before.collect(), offset - place.start, format!("cut at {offset}"));
            let mut changed = file.to_vec();
            changed[offset] ^= dice.random_range(1..=255);
            let others = frames.iter().map(|frame| frame.0).filter(|other| other != touched);
            check(&changed, others.collect(), place.len(), format!("byte {offset} as {:#x}", changed[offset]));
        }
    }
    println!("damage: {name}, {} frames: {} cuts and as many changed bytes", frames.len(), file.len().div_ceil(step));
}

#[test]
fn damage_to_a_windows_incident_costs_only_the_frame_that_it_touches() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let mut agent = scratch.stepped_agent(&format!("stall_after = 1\n{}", fpga.config));
    run(&mut agent, 3, |tick| fpga.set(&[tick, tick.min(150), 0, 0, stamp(tick)]));
    damage_everywhere("a window", &std::fs::read(agent.last_incident().unwrap()).unwrap(), 1);
}

#[test]
fn damage_to_a_cards_incident_costs_only_the_frame_that_it_touches() {
    let mut rig = CardRig::new(&scenario(STARVED, "blackhole", "newest"), "stall_after = 1");
    damage_everywhere("a card", &std::fs::read(rig.run_to_incident()).unwrap(), campaign_size(499, 1) as usize);
}
