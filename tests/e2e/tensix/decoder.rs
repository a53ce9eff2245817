//! The decoder against LLVM and against the vendor's own listings.

use std::process::Command;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use stallscope_isa::code_file::Section;
use stallscope_isa::tensix::disassemble;
use stallscope_protocol::tenstorrent::Chip;
use stallscope_test_support::shared;

/// The text of each word, or `None` where it is invalid.
fn texts(chip: &'static Chip, address: u64, words: &[u32]) -> Vec<Option<String>> {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut texts = Vec::new();
    disassemble(chip, &Section { address, bytes, ..Section::default() }, &mut |line| {
        texts.push(line.valid.then(|| line.text.to_owned()))
    });
    texts
}

fn llvm_texts(words: &[u32]) -> Vec<Option<String>> {
    let dir = tempfile::tempdir().unwrap();
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    std::fs::write(dir.path().join("code"), bytes).unwrap();
    let script = "llvm-objcopy-19 -I binary -O elf32-littleriscv --rename-section .data=.text,code code code.o && \
                  llvm-objdump-19 -d --no-show-raw-insn --mattr=+m,+zaamo,+zba,+zbb,+zbkb code.o";
    let output = Command::new("sh").args(["-c", script]).current_dir(&dir).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let listing = String::from_utf8(output.stdout).unwrap();
    let lines = listing.lines().filter(|line| line.starts_with(' ')).filter_map(|line| line.split_once('\t'));
    let without_symbol = |text: &str| text.split(" <").next().unwrap().replace('\t', " ");
    lines.map(|(_, text)| (text != "<unknown>").then(|| without_symbol(text))).collect()
}

fn assert_agrees_with_llvm(words: &[u32]) {
    let expected = llvm_texts(words);
    assert_eq!(expected.len(), words.len());
    for ((word, ours), llvm) in words.iter().zip(texts(Chip::named("blackhole").unwrap(), 0, words)).zip(expected) {
        let mnemonic = llvm.as_deref().and_then(|text| text.split(' ').next()).unwrap_or_default();
        let not_on_the_chip = ["zip", "unzip", "sfence.vma", "sret", "dret"].contains(&mnemonic);
        // LLVM accepts the 6-bit shifts of RV64, and names hundreds of control registers that the chips lack.
        let wide_shift = ["slli", "srli", "srai", "rori"].contains(&mnemonic) && word & 1 << 25 != 0;
        let foreign_csr =
            word & 0x7f == 0x73 && ours.is_some() && llvm.is_some() && !matches!(word >> 20, 0x7c0 | 0xc00);
        if not_on_the_chip || wide_shift {
            assert_eq!(ours, None, "{word:#010x}");
        } else if !foreign_csr {
            assert_eq!(ours, llvm, "{word:#010x}");
        }
    }
}

#[test]
#[ignore = "needs LLVM 19"]
fn random_risc_v_words_read_as_llvm_reads_them() {
    let mut random = StdRng::seed_from_u64(4);
    let opcodes = [0x03, 0x0f, 0x13, 0x13, 0x17, 0x23, 0x2f, 0x33, 0x33, 0x37, 0x63, 0x67, 0x6f, 0x73, 0x53, 0x3b];
    let tops = [0, 1, 0xfff, 0x0ff, 0x20, 0x80, 0xa0, 0x200, 0x287, 0x400, 0x600, 0x604, 0x687, 0x698, 0x7c0, 0xc00];
    let word = |_| {
        let mut word = random.random::<u32>() & !0x7f | opcodes[random.random_range(0..opcodes.len())];
        if random.random_bool(0.6) {
            let top = tops[random.random_range(0..tops.len())] | random.random_range(0..3);
            word = word & 0xf_ffff | top << 20;
        }
        // Aliases hang on the registers zero and ra.
        for shift in [7, 15] {
            if random.random_bool(0.4) {
                word &= !(30 << shift);
            }
        }
        word
    };
    assert_agrees_with_llvm(&(0..100_000).map(word).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs ../shared and LLVM 19"]
fn real_kernels_and_firmware_read_as_their_listings_and_llvm_do() {
    let (mut risc_v, mut inline) = (Vec::new(), 0);
    for image in ["add1", "firmware"] {
        for core in ["brisc", "ncrisc", "trisc0", "trisc1", "trisc2"] {
            let listing = std::fs::read_to_string(shared(&format!("data/tensix/{image}-{core}.listing.tsv"))).unwrap();
            for row in listing.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
                let word = u32::from_str_radix(row[1], 16).unwrap();
                if word & 3 == 3 {
                    risc_v.push(word);
                } else if image == "add1" {
                    assert_eq!(texts(Chip::named("blackhole").unwrap(), 0, &[word])[0].as_deref(), Some(row[2]));
                    inline += 1;
                }
            }
        }
    }
    assert_eq!(inline, 74);
    assert_agrees_with_llvm(&risc_v);
}

#[test]
fn the_chips_differ_in_opcodes_and_operand_positions() {
    let words = [0x1200_8000_u32, 0x9700_0120].map(|word| word.rotate_left(2));
    let blackhole = [Some("ttmova2d 0,0,2,0,0".to_owned()), Some("sfpgt 0,L1,L2,0".to_owned())];
    assert_eq!(texts(Chip::named("blackhole").unwrap(), 0, &words), blackhole);
    assert_eq!(texts(Chip::named("wormhole").unwrap(), 0, &words), [Some("ttmova2d 0,0,1,0,0".to_owned()), None]);
}

#[test]
fn invalid_words_and_a_cut_off_tail_are_listed() {
    let section =
        Section { address: 0x100, bytes: vec![0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0x13, 1], ..Section::default() };
    let mut lines = Vec::new();
    disassemble(Chip::named("wormhole").unwrap(), &section, &mut |line| {
        assert!(!line.valid);
        lines.push(format!("{:x} {} {}", line.pc, line.size, line.text));
    });
    assert_eq!(lines, ["100 4 .word 0xffffffff", "104 4 .word 0x00000000", "108 2 .byte 0x13, 0x01"]);
}
