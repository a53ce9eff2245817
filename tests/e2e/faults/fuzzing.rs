//! The fuzzers' targets on a few inputs.

use rand::{Rng, RngCore};
use stallscope_test_support::repository;

use crate::campaign::dice;
use crate::reseal;
use crate::targets::TARGETS;

const ENVELOPE: &str = r#"{"host":"a","file":{"kind":"history","number":1,"stream":"0","opened_ns":0}}"#;

#[test]
fn each_target_takes_random_bytes_and_changed_recordings() {
    let (golden, mut dice) = (std::fs::read(repository("tests/golden/format-v1.stall")).unwrap(), dice(0));
    for target in TARGETS {
        for _ in 0..if target.record_kinds == 0 { 5 } else { 200 } {
            let mut noise = vec![0; dice.random_range(0..200)];
            dice.fill_bytes(&mut noise);
            let changed = reseal::change(&golden, target.record_kinds, dice.random(), |part| {
                let at = dice.random_range(0..part.len());
                part[at] = dice.random();
            });
            let first_line = match target.name {
                "ingest" => format!("{ENVELOPE}\n"),
                "control" => r#"{"request":"mark","label":"a\nb"}"#.to_owned(),
                _ => String::new(),
            };
            (target.run)(first_line.as_bytes());
            (target.run)(&[first_line.into_bytes(), changed.unwrap_or(noise)].concat());
        }
    }
}
