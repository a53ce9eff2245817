//! Instructions as `llvm-mc` encodes them, each as a packet of its own, for tests that run without it.

use stallscope_isa::code_file::{CodeFile, Section};

use crate::llvm::{END, LOOP_END, MORE};

/// `v0.w = vadd(v8.w,v9.w)`
pub const ADD: u32 = 0x1c49_c800;
/// `v0.w = vsub(v8.w,v9.w)`
pub const SUBTRACT: u32 = 0x1c49_c8e0;
/// `v1:0.w = vmpy(v8.h,v9.h)`
pub const MULTIPLY: u32 = 0x1c09_c8e0;
/// `v1:0.w += vmpy(v8.h,v9.h)`
pub const ACCUMULATE: u32 = 0x1c09_e8e0;
/// `v1:0.h = vunpack(v8.b)`
pub const UNPACK: u32 = 0x1e01_c840;
/// `v4.w = vasr(v8.w,r0)`
pub const SHIFT: u32 = 0x1960_c8a4;
/// `if (p0) v0 = v8`
pub const MAYBE_MOVE: u32 = 0x1a00_c800;
/// `v0 = vmem(r0+#0)`, and with `.cur` and `.tmp`
pub const LOAD: u32 = 0x2800_c000;
pub const LOAD_CUR: u32 = 0x2800_c020;
pub const LOAD_TMP: u32 = 0x2800_c040;

/// `v2.w = vadd(v0.w,v9.w)`
pub const ADD_V0: u32 = 0x1c49_c002;
/// `v2.w = vsub(v0.w,v9.w)`
pub const SUBTRACT_V0: u32 = 0x1c49_c0e2;
/// `v3:2.w = vmpy(v0.h,v9.h)`
pub const MULTIPLY_V0: u32 = 0x1c09_c0e2;
/// `v3:2.h = vunpack(v0.b)`
pub const UNPACK_V0: u32 = 0x1e01_c042;
/// `v2.w = vasr(v0.w,r0)`
pub const SHIFT_V0: u32 = 0x1960_c0a2;
/// `vmem(r1+#0) = v0`
pub const STORE_V0: u32 = 0x2821_c000;
/// `vhist`
pub const HISTOGRAM: u32 = 0x1e00_e080;

/// `r0 = add(r2,r3)`
pub const SCALAR_ADD: u32 = 0xf302_c300;
/// `r0 = memw(r0+#0)`
pub const CHASE: u32 = 0x9180_c000;
pub const NOP: u32 = 0x7f00_c000;
/// `loop0(.+8,#8)`
pub const LOOP_AT_8: u32 = 0x6900_c050;
/// `if (p0) jump .+12`
pub const BRANCH_12: u32 = 0x5c00_c006;
/// `jumpr r31`
pub const RETURN: u32 = 0x529f_c000;

/// The word, with more of its packet to follow.
pub fn and(word: u32) -> u32 {
    word & !END | MORE
}

/// As [`and`], for the first word of a packet that ends loop 0.
pub fn ending_loop(word: u32) -> u32 {
    word & !END | LOOP_END
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn code(words: &[u32]) -> CodeFile {
    CodeFile { sections: vec![Section { bytes: bytes(words), ..Section::default() }], elf: None }
}
