//! The synthetic sweeps that the codec's targets are stated on. They imitate a Blackhole, and are no recording.
//!
//! | Registers of a tile | Hold |
//! |---|---|
//! | 0 to 34 | Constants |
//! | 35 | A clock |
//! | 36 to 47 | Six pairs of requests and acknowledgements |
//! | 48 to 50 | Word counts |
//! | 51 to 58 | Four 16-bit pairs of pages pushed and popped |
//! | 59 to 63 | PCs |

use std::array;
use std::slice::Chunks;

use stallscope_protocol::description::{Block, Description, Kind, Queue, Register, Role};
use stallscope_protocol::sweep::Depth;

pub const REGISTERS: usize = 64;
pub const BLOCK_SWEEPS: usize = 100;
const CLOCK: usize = 35;
const NOC_PAIRS: usize = 36;
const WORD_COUNTS: usize = 48;
const BUFFER_PAIRS: usize = 51;
const PCS: usize = 59;
const PCS_A_CORE: usize = 30;

#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub busy: bool,
    pub seed: u64,
    pub sweeps: usize,
    pub tiles: usize,
}

impl Recipe {
    pub const BUSY: Self = Self { busy: true, seed: 7, sweeps: 1000, tiles: 140 };
    pub const IDLE: Self = Self { busy: false, ..Self::BUSY };

    pub fn name(self) -> &'static str {
        if self.busy { "busy" } else { "idle" }
    }
}

pub struct Stream {
    pub tiles: usize,
    /// By sweep, then tile, then register.
    pub values: Vec<u32>,
}

impl Stream {
    pub fn new(Recipe { busy, seed, sweeps, tiles }: Recipe) -> Self {
        let mut random = SplitMix(seed);
        let settings: [u32; 10] = array::from_fn(|_| random.word());
        let code: [[u32; PCS_A_CORE]; 5] =
            array::from_fn(|core| array::from_fn(|_| 0x4000 + core as u32 * 0x3000 + 4 * random.below(2500)));
        let times: Vec<u32> =
            (0..sweeps as u32).map(|sweep| sweep.wrapping_mul(1_350_000).wrapping_add(random.below(27_000))).collect();
        let mut values = vec![0; sweeps * tiles * REGISTERS];
        for place in 0..tiles {
            let mut tile = Tile::new(&settings, &mut random);
            for (row, &time) in values.chunks_mut(tiles * REGISTERS).zip(&times) {
                tile.advance(time, busy, &code, &mut random);
                row[place * REGISTERS..][..REGISTERS].copy_from_slice(&tile.registers);
            }
        }
        Self { tiles, values }
    }

    pub fn columns(&self) -> usize {
        self.tiles * REGISTERS
    }

    pub fn blocks(&self) -> Chunks<'_, u32> {
        self.values.chunks(BLOCK_SWEEPS * self.columns())
    }

    /// What a driver would say of these registers: their kinds, their widths and which are the two ends of a queue.
    pub fn description(&self) -> Description {
        let register = |index: usize| Register {
            name: format!("r{index}"),
            address: Some(4 * index as u64),
            bits: if (BUFFER_PAIRS..PCS).contains(&index) { 16 } else { 32 },
            kind: match index {
                ..CLOCK => Kind::Level,
                CLOCK..PCS => Kind::Counter,
                PCS.. => Kind::Pc,
            },
            role: Role::None,
            depth: Depth::Glance,
        };
        let queues = (NOC_PAIRS..WORD_COUNTS).step_by(2).chain((BUFFER_PAIRS..PCS).step_by(2)).map(|first| Queue {
            name: format!("q{first}"),
            produced: first as u32,
            consumed: first as u32 + 1,
            independent: false,
        });
        let block = Block {
            name: "tile".to_owned(),
            instances: (0..self.tiles).map(|tile| tile.to_string()).collect(),
            registers: (0..REGISTERS).map(register).collect(),
            queues: queues.collect(),
        };
        Description { name: "stream".to_owned(), blocks: vec![block], ..Description::default() }
    }
}

struct Tile {
    registers: [u32; REGISTERS],
    noc_rates: [f64; 6],
    buffer_rates: [f64; 4],
    clock_offset: u32,
    in_burst: bool,
}

impl Tile {
    fn new(settings: &[u32; 10], random: &mut SplitMix) -> Self {
        let mut registers = [0; REGISTERS];
        registers[18..28].copy_from_slice(settings);
        registers[28..CLOCK].fill_with(|| random.below(1 << 20) & !31);
        registers[NOC_PAIRS..WORD_COUNTS].chunks_mut(2).for_each(|pair| pair.fill(random.word()));
        registers[WORD_COUNTS..BUFFER_PAIRS].fill_with(|| random.word());
        registers[BUFFER_PAIRS..PCS].chunks_mut(2).for_each(|pair| pair.fill(random.below(1 << 16)));
        Self {
            registers,
            noc_rates: array::from_fn(|_| 20.0 * 100f64.powf(random.unit())),
            buffer_rates: array::from_fn(|_| 8.0 * 40f64.powf(random.unit())),
            clock_offset: random.word(),
            in_burst: true,
        }
    }

    fn advance(&mut self, time: u32, busy: bool, code: &[[u32; PCS_A_CORE]; 5], random: &mut SplitMix) {
        let registers = &mut self.registers;
        registers[CLOCK] = self.clock_offset.wrapping_add(time).wrapping_add(random.below(256));
        self.in_burst = if self.in_burst { random.unit() >= 0.05 } else { random.unit() < 0.12 };
        let works = busy && self.in_burst;
        for (pair, &rate) in self.noc_rates.iter().enumerate() {
            let (first, step) = (NOC_PAIRS + 2 * pair, if works { random.around(rate) } else { 0 });
            let in_flight = if works && random.unit() < 0.5 { random.below(8).min(step) } else { 0 };
            registers[first] = registers[first].wrapping_add(step);
            registers[first + 1] = registers[first].wrapping_sub(in_flight);
            if let Some(words) = registers[WORD_COUNTS..BUFFER_PAIRS].get_mut(pair) {
                *words = words.wrapping_add(32 * step);
            }
        }
        for (pair, &rate) in registers[BUFFER_PAIRS..PCS].chunks_mut(2).zip(&self.buffer_rates) {
            let step = if works { random.around(rate) } else { 0 };
            let held = if works { random.below(5).min(step) } else { 0 };
            pair[0] = (pair[0] + step) & 0xFFFF;
            pair[1] = pair[0].wrapping_sub(held) & 0xFFFF;
        }
        for (pc, code) in registers[PCS..].iter_mut().zip(code) {
            let at = if works { (random.unit().powi(2) * PCS_A_CORE as f64) as u32 } else { random.below(3) };
            *pc = code[at as usize];
        }
    }
}

pub struct SplitMix(pub u64);

impl SplitMix {
    fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn word(&mut self) -> u32 {
        self.draw() as u32
    }

    fn below(&mut self, limit: u64) -> u32 {
        (self.draw() % limit) as u32
    }

    fn unit(&mut self) -> f64 {
        (self.draw() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Near normal, with a deviation of a fifth of the rate.
    fn around(&mut self, rate: f64) -> u32 {
        let noise = (self.unit() + self.unit() + self.unit() + self.unit() - 2.0) * 1.732;
        (rate * (1.0 + 0.2 * noise)) as u32
    }
}
