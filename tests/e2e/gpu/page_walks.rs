//! umr's page-walk vectors, recorded from real cards, under the whole agent: a wave stands at each one's address.

use stallscope_fake_gpu::{Interface, Job, Lane, Model};
use stallscope_sim::amdgpu::{Chip, Wave};
use stallscope_test_support::shared;

use crate::bench::*;

const NAVI10: Chip = Chip { gc_version: [10, 1, 10], target: 100100, wave_slots: 20, ..Chip::NAVI21 };

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

fn load(model: &mut Model, vector: &str) {
    model.registers.clear();
    model.vram.clear();
    for (space, rest) in vector.lines().filter_map(|line| line.split(';').next()?.trim().split_once('@')) {
        let (address, value) = rest.trim_end_matches('}').split_once("={").unwrap();
        let bytes = || (0..value.len()).step_by(2).map(|at| hex(&value[at..at + 2]) as u8).collect();
        match space {
            "MMIO" => drop(model.registers.insert(hex(address), hex(value) as u32)),
            "VRAM" => model.vram.push((hex(address), bytes())),
            "SYSRAM" => model.system_memory.push((hex(address), bytes())),
            _ => panic!("{space} is not known"),
        }
    }
}

#[test]
#[ignore = "needs FUSE and ../shared"]
fn every_gfx9_to_gfx11_vector_ends_at_the_right_bytes() {
    for (number, chip, vmid, pc) in [
        (1, Chip::VEGA20, 3, 0x8001_0040_0800),
        (3, NAVI10, 3, 0x1560_0000),
        (5, NAVI10, 3, 0x3_0380_F000),
        (7, NAVI10, 3, 0xFF_0064_E000),
        (9, Chip::VEGA20, 8, 0x7FFF_F676_8000),
        (11, Chip::VEGA20, 8, 0x7F26_FAA0_0000),
        (17, Chip::NAVI31, 5, 0x2E0A_2000),
    ] {
        let vector = std::fs::read_to_string(shared(&format!("data/amdgpu/vm-walk/direct_vm_test{number}.envdef")));
        let (chip, wave) = (small(chip), Wave { pc, vmid, ..Wave::default() });
        let mut bench = Bench::new(chip, Interface::Current, "");
        load(&mut bench.fake.model(), &vector.unwrap());
        bench.submit(&Job { wave, instructions: 1, ..endless(&chip, Lane::GraphicsRing) }, ms(700));
        let history = bench.history();
        assert_eq!(
            history.code_at(&format!("vmid{vmid}"), pc, 8),
            Some(&[0, 1, 2, 3, 4, 5, 6, 7][..]),
            "vector {number}"
        );
    }
}
