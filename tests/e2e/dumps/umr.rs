//! Writes waves as umr prints them.

pub const BASE: u64 = 0x8001_0000_1000;
pub const VALID: u32 = 1 << 16;
pub const HALT: u32 = 1 << 13;
pub const IN_BARRIER: u32 = 1 << 12;
pub const IN_GROUP: u32 = 1 << 11;

// gfx900's words, from llvm-mc.
pub const LOAD: [u32; 2] = [0xDC51_8000, 0x017F_0002];
pub const WAIT_FOR_LOADS: u32 = 0xBF8C_0F70;
pub const COMPARE: u32 = 0x7D94_0280;
pub const BARRIER: u32 = 0xBF8A_0000;
pub const MOVE: u32 = 0x7E00_0280;
pub const END: u32 = 0xBF81_0000;

pub const GCN_HEADER: &str = "SE SH CU SIMD WAVE# WAVE_STATUS PC_HI PC_LO INST_DW0 INST_DW1 EXEC_HI EXEC_LO HW_ID GPRALLOC \
                              LDSALLOC TRAPSTS IBSTS TBA_HI TBA_LO TMA_HI TMA_LO IB_DBG0 M0\n";

/// A gfx9 compute wave with 8 VGPRs in VMID 8.
#[derive(Clone, Copy)]
pub struct Wave {
    pub compute_unit: u32,
    pub slot: u32,
    /// Of its word in the code.
    pub index: usize,
    pub status: u32,
    pub trap_status: u32,
    pub loads: u32,
}

impl Wave {
    pub fn at(slot: u32, index: usize) -> Self {
        Self { compute_unit: 0, slot, index, status: VALID | HALT, trap_status: 0x2000_0000, loads: 0 }
    }

    /// In the order of the kernel's record.
    pub fn registers(&self, code: &[u32]) -> [u32; 15] {
        let (pc, word) = (BASE + 4 * self.index as u64, |index: usize| code.get(index).copied().unwrap_or(0));
        let (first, second) = (word(self.index), word(self.index + 1));
        let id = 0x4080_0000 | self.compute_unit << 8 | self.slot;
        [
            self.status,
            pc as u32,
            (pc >> 32) as u32,
            !0,
            !0,
            id,
            first,
            second,
            0x100,
            0,
            self.trap_status,
            self.loads,
            6,
            0,
            0,
        ]
    }
}

pub fn columns(code: &[u32], waves: &[Wave]) -> String {
    let row = |wave: &Wave| {
        let r = wave.registers(code);
        let values =
            [r[0], r[2], r[1], r[6], r[7], r[4], r[3], r[5], r[8], r[9], r[10], r[11], 0, 0, 0, 0, r[12], r[13]];
        let values = values.map(|value| format!("{value:08x}")).join(" ");
        format!(" 0  0 {:2}    0 {:5}    {values}\n", wave.compute_unit, wave.slot)
    };
    format!("{GCN_HEADER}{}{}", waves.iter().map(row).collect::<String>(), listing(BASE, code))
}

pub fn listing(base: u64, code: &[u32]) -> String {
    let line = |(index, word)| format!("   pgm[8@{base:#x} + {:<#6x}] = {word:#010x}\t\t...\n", 4 * index);
    code.iter().enumerate().map(line).collect()
}

pub fn main_registers(place: &str, registers: &[(&str, u32)]) -> String {
    let cells: String = registers.iter().map(|(name, value)| format!("  ixSQ_WAVE_{name}: {value:08x} |")).collect();
    format!("------\n{place}\n\nMain Registers:\n{cells}\n")
}
