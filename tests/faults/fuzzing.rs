//! The fuzzers' targets on a few inputs, and on whatever they have found.

use rand::{Rng, RngCore};
use stallscope_test_support::repository;

use crate::campaign::dice;
use crate::reseal;
use crate::targets::TARGETS;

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
            (target.run)(&changed.unwrap_or(noise));
        }
    }
}
