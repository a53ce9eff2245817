//! How the tools for code grow with it. Each program is one function, which is the hardest shape for them.

use std::fs;

use crate::cards::in_memory;
use crate::meter::Usage;
use crate::row::growth;

struct Program {
    arch: &'static str,
    commands: &'static [&'static str],
    /// It is repeated. Each is a loop, as llvm-mc assembles it.
    body: &'static [u32],
    end: u32,
}

const PROGRAMS: [Program; 3] = [
    // global_load_dword v1, v[2:3], off; s_waitcnt vmcnt(0); v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccnz back
    Program {
        arch: "gfx900",
        commands: &["disasm", "lint"],
        body: &[0xDC50_8000, 0x017F_0002, 0xBF8C_0F70, 0x7D94_0280, 0xBF87_FFFB],
        end: 0xBF81_0000,
    },
    // lui a0, 0xffb40; lw a1, 0x28(a0); beqz a1, back; addi a2, a2, 1; sw a2, 0x20(a0)
    Program {
        arch: "blackhole",
        commands: &["disasm", "trace"],
        body: &[0xFFB4_0537, 0x0285_2583, 0xFE05_8EE3, 0x0016_0613, 0x02C5_2023],
        end: 0x0000_8067,
    },
    // { r1 = memw(r0+#0) } { r2 = mpyi(r1,r1) } { r3 = add(r3,r2) } { p0 = cmp.eq(r3,#0) } { if (p0) jump back }
    Program {
        arch: "hexagonv73",
        commands: &["disasm", "lint"],
        body: &[0x9180_C001, 0xED01_C102, 0xF303_C203, 0x7503_C000, 0x5CDF_E0F8],
        end: 0x529F_C000,
    },
];

pub fn run() {
    let directory = in_memory();
    for Program { arch, commands, body, end } in PROGRAMS {
        let paths = [10_000, 100_000].map(|words| {
            let path = directory.path().join(format!("{words}.bin"));
            let code = body.iter().cycle().take(words).chain([&end]);
            fs::write(&path, code.flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>()).unwrap();
            path
        });
        for command in commands {
            let [small, large] = paths.each_ref().map(|path| Usage::of(3, &format!("{command} --arch {arch}"), path));
            growth(&format!("`{command}` on 10,000 words of {arch}, and 100,000"), small, large).print();
        }
    }
}
