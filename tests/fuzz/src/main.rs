//! One libFuzzer program for every parser. `FUZZ_TARGET` chooses which; `run.py` runs them all.
#![no_main]

mod reseal;
mod targets;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

use targets::{TARGETS, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("set FUZZ_TARGET to one of {:?}", TARGETS.map(|target| target.name)))
});

fuzz_target!(|input: &[u8]| (CHOSEN.run)(input));

fuzz_mutator!(|input: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match reseal::change(&input[..size], CHOSEN.record_kinds, seed, mutate).filter(|file| file.len() <= max_size) {
        Some(file) => {
            input[..file.len()].copy_from_slice(&file);
            file.len()
        }
        None => fuzzer_mutate(input, size, max_size),
    }
});

fn mutate(bytes: &mut Vec<u8>) {
    let (size, room) = (bytes.len(), bytes.len() + 64);
    bytes.resize(room, 0);
    let size = fuzzer_mutate(bytes, size, room);
    bytes.truncate(size);
}
