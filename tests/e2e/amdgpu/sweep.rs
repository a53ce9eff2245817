//! Words that try every opcode number of every encoding. The layout is stated here again, apart from the tables.

use std::ops::RangeInclusive;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// What follows the first word.
#[derive(Clone, Copy)]
enum Tail {
    /// A literal, SDWA or DPP, as the first source asks.
    Vector,
    Scalar,
    Sources,
    Memory,
}

/// Generations, the first word, the opcode's lowest bit and width, and the tail.
const FAMILIES: &[(RangeInclusive<u32>, u32, u32, u32, Tail)] = &[
    (6..=12, 0x0008_0c00, 25, 6, Tail::Vector),
    (6..=12, 0x7e08_0000, 9, 8, Tail::Vector),
    (6..=12, 0x7c00_0c00, 17, 8, Tail::Vector),
    (6..=12, 0x8004_0600, 23, 7, Tail::Scalar),
    (6..=12, 0xbe84_0000, 8, 8, Tail::Scalar),
    (6..=12, 0xbf00_0600, 16, 7, Tail::Scalar),
    (6..=12, 0xbf80_0000, 16, 7, Tail::Scalar),
    (6..=7, 0xc004_0500, 22, 5, Tail::Memory),
    (8..=9, 0xc002_0202, 18, 8, Tail::Memory),
    (8..=9, 0xc000_0000, 18, 6, Tail::Memory),
    (10..=11, 0xf400_0202, 18, 8, Tail::Memory),
    (12..=12, 0xf400_0202, 13, 6, Tail::Memory),
    (6..=7, 0xd000_0004, 17, 9, Tail::Sources),
    (8..=9, 0xd000_0004, 16, 10, Tail::Sources),
    (10..=12, 0xd400_0004, 16, 10, Tail::Sources),
    (10..=12, 0xcc00_0008, 16, 7, Tail::Sources),
    (11..=12, 0xcd00_0004, 16, 3, Tail::Sources),
    (11..=12, 0xc800_0501, 17, 9, Tail::Sources),
    (11..=12, 0xca00_0101, 17, 5, Tail::Sources),
    (11..=12, 0xce00_0004, 20, 2, Tail::Memory),
    (6..=7, 0xc810_0001, 16, 2, Tail::Memory),
    (8..=9, 0xd410_0001, 16, 2, Tail::Memory),
    (10..=10, 0xc810_0001, 16, 2, Tail::Memory),
    (6..=12, 0xd800_0000, 16, 10, Tail::Memory),
    (6..=11, 0xe000_0000, 18, 8, Tail::Memory),
    (6..=11, 0xe880_0000, 15, 4, Tail::Memory),
    (10..=10, 0xe880_0000, 16, 3, Tail::Sources),
    (12..=12, 0xc400_007c, 14, 8, Tail::Memory),
    (7..=10, 0xdc00_0000, 18, 7, Tail::Memory),
    (9..=10, 0xdc00_4000, 18, 7, Tail::Memory),
    (9..=10, 0xdc00_8000, 18, 7, Tail::Memory),
    (11..=11, 0xdc00_0000, 16, 9, Tail::Memory),
    (12..=12, 0xec00_007c, 14, 8, Tail::Memory),
    (12..=12, 0xed00_007c, 14, 8, Tail::Memory),
    (12..=12, 0xee00_007c, 14, 8, Tail::Memory),
    (6..=11, 0xf000_0100, 18, 8, Tail::Memory),
    (10..=10, 0xf000_0109, 18, 7, Tail::Memory),
    (10..=10, 0xf000_9f01, 18, 7, Tail::Memory),
    (11..=11, 0xf000_8f80, 18, 5, Tail::Memory),
    (12..=12, 0xd040_0000, 14, 8, Tail::Memory),
    (12..=12, 0xd3c0_0010, 14, 5, Tail::Memory),
    (12..=12, 0xe440_0001, 14, 8, Tail::Memory),
    (8..=9, 0xc400_080b, 4, 6, Tail::Memory),
    (6..=7, 0xf800_080b, 4, 6, Tail::Memory),
    (10..=12, 0xf800_080b, 4, 6, Tail::Memory),
];

const LITERAL: u32 = 0x4049_0e0b;
const ADDRESSES: u32 = 0x0806_0402;
const DPP: u32 = 0xfa09_1102;
/// The one pattern that 64-bit operations take.
const BROADCAST_DPP: u32 = 0xff01_5102;
const DPP8: u32 = 0x0539_7702;

pub fn candidates(generation: u32) -> Vec<Vec<u32>> {
    let mut random = StdRng::seed_from_u64(generation.into());
    let mut groups = Vec::new();
    for (_, base, low, width, tail) in FAMILIES.iter().filter(|family| family.0.contains(&generation)) {
        for first in (0..1 << width).map(|opcode| base | opcode << low) {
            groups.extend(variants(generation, first, *tail, &mut random));
        }
    }
    groups.retain(|words| generation != 9 || !crashes_the_encoder(words));
    groups
}

/// `v_accvgpr_mov_b32` or a matrix instruction, with a constant where only a register can be.
fn crashes_the_encoder(words: &[u32]) -> bool {
    let is_matrix = (0xd3be..=0xd3ff).contains(&(words[0] >> 16));
    words[0] & 0xfe01_ff80 == 0x7e00_a480 || (is_matrix && words[1] & 0x180 == 0x80)
}

fn variants(generation: u32, first: u32, tail: Tail, random: &mut StdRng) -> Vec<Vec<u32>> {
    // Registers stay low and even, so that no run of them passes the end of its file.
    let mut noise = |mask: u32| random.random::<u32>() & mask;
    let constant = 240 + noise(7);
    match tail {
        Tail::Vector => {
            let mut groups = vec![vec![first | 0x102, LITERAL], vec![first | 0xff, LITERAL], vec![first | constant]];
            groups.push(vec![first & !0x01fe_0000]);
            groups.extend((8..=10).contains(&generation).then(|| vec![first | 0xf9, 0x0006_0602 | noise(0x0000_1000)]));
            groups.extend((8..=10).contains(&generation).then(|| vec![first | 0xf9, 0x0002 | noise(0x3d3d_2400)]));
            groups.extend((generation >= 8).then(|| vec![first | 0xfa, DPP]));
            groups.extend((generation == 9).then(|| vec![first | 0xfa, BROADCAST_DPP]));
            groups.extend((generation >= 10).then(|| vec![first | (0xe9 + noise(1)), DPP8]));
            groups
        }
        Tail::Scalar => vec![
            vec![first & !0xff, LITERAL],
            vec![first | 0xff, LITERAL],
            vec![first | 0x81],
            vec![first | 0x7d],
            vec![first | noise(0x3e)],
        ],
        Tail::Sources => {
            let mut groups = Vec::new();
            for sources in [0, 0x108, 0x0002_2000, 0x0002_2108, 0x0462_2108, 0x0062_2108] {
                groups.push(vec![first, sources, LITERAL]);
                if generation >= 11 && sources != 0 {
                    groups.push(vec![first, sources & !0x1ff | 0xfa, DPP]);
                    groups.push(vec![first, sources & !0x1ff | 0xe9, DPP8]);
                }
            }
            groups.push(vec![first | 0x4000, 0x1c62_2108]);
            if generation >= 12 && first >> 24 == 0xcc {
                groups.push(vec![first | 0x4000, 0x1c62_20fa, DPP]);
            }
            groups.push(vec![first, 0x0000_0c00 | constant]);
            groups.push(vec![first | noise(0x8300), 0x0002_2108 | noise(0x7800_0000)]);
            groups.push(vec![first | noise(0xff00), 0x0462_2108 | noise(0xf800_0000)]);
            groups
        }
        Tail::Memory => {
            let null = if generation >= 11 { 0x7c_0000 } else { 0x7d_0000 };
            let mut groups = vec![vec![first, 0, 0], vec![first, null | 0x0402, ADDRESSES], vec![first, 0x02, 0x02]];
            groups.push(vec![first | 0x1_0000, 0x0400_0402 | if generation < 10 { 0 } else { null }, 0]);
            groups.push(vec![first | 0x4000, 0x0010_0002, 0]);
            groups.push(vec![first | noise(0x3ffc), noise(0x3e3e_3e3e), noise(0x3e3e_3e3e) | ADDRESSES]);
            groups
        }
    }
}
