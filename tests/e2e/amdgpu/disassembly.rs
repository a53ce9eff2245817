//! The decoder against LLVM.

use std::collections::{BTreeSet, HashSet};

use stallscope_isa::amdgpu::{Decoder, Gpu};
use stallscope_isa::code_file::Section;
use stallscope_test_support::stallscope;

use crate::llvm::{self, Decoded};
use crate::sweep;

const TARGETS: [&str; 7] = ["gfx803", "gfx900", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1200"];

fn mnemonic(text: &str) -> &str {
    text.split(' ').next().unwrap()
}

/// Two for a dual-issue instruction.
fn mnemonics(text: &str) -> impl Iterator<Item = &str> {
    text.split(" :: ").map(mnemonic)
}

/// Our size and text for the instruction at the start of `bytes`.
fn ours(decoder: &Decoder, bytes: &[u8]) -> (usize, String) {
    let mut first = None;
    decoder.disassemble(&Section { bytes: bytes.to_vec(), ..Section::default() }, &mut |line| {
        first.get_or_insert_with(|| (line.size as usize, line.text.to_owned()));
    });
    first.unwrap()
}

fn decoder(target: &str) -> Decoder {
    Decoder::new(Gpu::from_name(target).unwrap()).unwrap()
}

/// Sizes and mnemonics must all agree, and 99% of the texts.
fn compare(what: &str, expected: &[Decoded], ours: &[(usize, String)]) {
    assert_eq!(expected.len(), ours.len(), "{what}");
    let different: Vec<_> = expected.iter().zip(ours).filter(|(llvm, ours)| llvm.text != ours.1).collect();
    let is_wrong = |(llvm, ours): &(&Decoded, &(usize, String))| {
        llvm.bytes.len() != ours.0 || !mnemonics(&llvm.text).eq(mnemonics(&ours.1))
    };
    let wrong: Vec<_> = expected.iter().zip(ours).filter(is_wrong).collect();
    assert!(wrong.is_empty(), "{what}: {} wrong, such as {:02x?}", wrong.len(), &wrong[..wrong.len().min(5)]);
    println!("{what}: {} instructions, {} with another text", ours.len(), different.len());
    assert!(different.len() * 100 <= ours.len(), "{what}: {:02x?}", &different[..different.len().min(5)]);
}

/// The code of an object, less the padding between and after its functions.
fn without_padding(instructions: &[Decoded]) -> usize {
    instructions.iter().filter(|each| !["s_nop 0", "s_code_end"].contains(&each.text.as_str())).count()
}

#[test]
#[ignore = "needs LLVM 19"]
fn compiled_code_reads_as_llvm_reads_it() {
    let mut total = 0;
    for target in TARGETS.into_iter().chain(["gfx908", "gfx1010", "gfx1100:wave64"]) {
        let graphics = (!["gfx90a", "gfx942"].contains(&target)).then(|| llvm::llc(target, "graphics.ll"));
        for object in [llvm::compiled(target)].into_iter().chain(graphics) {
            let expected = llvm::objdump(target, &object);
            // Only the wave size of a graphics shader is not in its ELF file.
            let listing = match target.ends_with(":wave64") && object != llvm::compiled(target) {
                true => stallscope!("disasm", "--json", "--arch", target, object),
                false => stallscope!("disasm", "--json", object),
            };
            let listing = listing.exits(0).json();
            let instructions = listing["instructions"].as_array().unwrap().iter();
            let ours: Vec<_> = instructions
                .map(|each| (each["size"].as_u64().unwrap() as usize, each["text"].as_str().unwrap().to_owned()))
                .collect();
            assert!(ours.iter().all(|(_, text)| !text.starts_with('.')), "{target} has raw words");
            compare(target, &expected, &ours);
            total += if TARGETS.contains(&target) { without_padding(&expected) } else { 0 };
        }
    }
    println!("{total} compiled instructions");
    assert!(total >= 20_000, "{total}");
}

fn swept(target: &str, name: &str) -> Vec<Decoded> {
    let generation = target[3..target.len() - 2].parse().unwrap();
    let mut found = llvm::disassemble(target, name, &sweep::candidates(generation));
    found.sort_by(|a, b| a.bytes.cmp(&b.bytes));
    found.dedup();
    // LLVM writes a few instructions that it cannot read back, so it is asked again about its own bytes.
    let words = |each: &Decoded| each.bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let again = llvm::disassemble(target, name, &found.iter().map(words).collect::<Vec<_>>());
    let stable: HashSet<_> = again.iter().map(|each| (&each.bytes, &each.text)).collect();
    found.retain(|each| stable.contains(&(&each.bytes, &each.text)));
    found
}

#[test]
#[ignore = "needs LLVM 19"]
fn every_opcode_reads_as_llvm_reads_it() {
    // The mnemonics that LLVM finds, so that a sweep that lost an encoding cannot pass.
    for (target, count) in TARGETS.into_iter().zip([1599, 1848, 1834, 1865, 1767, 2019, 2096]) {
        let (expected, decoder) = (swept(target, "sweep"), decoder(target));
        let ours: Vec<_> = expected.iter().map(|each| ours(&decoder, &each.bytes)).collect();
        compare(target, &expected, &ours);
        let seen: BTreeSet<_> = expected.iter().flat_map(|each| mnemonics(&each.text)).collect();
        assert!(seen.len() >= count, "{target}: {}", seen.len());
    }
}

#[test]
#[ignore = "needs LLVM 19"]
fn gfx6_and_gfx7_assemble_back_to_the_same_bytes() {
    let later = swept("gfx803", "later");
    for (target, generation) in [("gfx600", 6), ("gfx700", 7)] {
        let decoder = decoder(target);
        let bytes_of = |words: &Vec<u32>| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let mut own: BTreeSet<_> =
            sweep::candidates(generation).iter().map(|words| ours(&decoder, &bytes_of(words)).1).collect();
        own.retain(|text| !text.starts_with('.'));

        // The assembler's own bytes: for what we print, and for gfx8's instructions in case we know too few.
        let lines: Vec<_> = own.iter().chain(later.iter().map(|each| &each.text)).map(String::as_str).collect();
        let encoded = llvm::encode(target, "legal", &lines);
        let legal: BTreeSet<_> =
            lines.iter().zip(&encoded).filter(|each| each.1.is_some()).map(|each| mnemonic(each.0)).collect();
        let refused: BTreeSet<_> = own.iter().map(|text| mnemonic(text)).filter(|name| !legal.contains(name)).collect();
        assert!(refused.is_empty(), "{target}: {refused:?}");

        let mut code: BTreeSet<_> = encoded.into_iter().flatten().collect();
        for object in [llvm::compiled(target), llvm::llc(target, "graphics.ll")] {
            let (_, file) = stallscope_isa::target::load(&std::fs::read(object).unwrap(), None).unwrap();
            let bytes = &file.sections[0].bytes;
            decoder.disassemble(&file.sections[0], &mut |line| {
                let bytes = &bytes[line.pc as usize..][..line.size as usize];
                // The linker has yet to fill in this literal, and LLVM has no syntax for a literal 0.
                if !(line.text.starts_with("s_add") && bytes.ends_with(&[0; 4])) {
                    code.insert(bytes.to_vec());
                }
            });
        }
        let texts: Vec<_> = code.iter().map(|bytes| ours(&decoder, bytes).1).collect();
        let raw: Vec<_> = code.iter().zip(&texts).filter(|(_, text)| text.starts_with('.')).collect();
        assert!(raw.is_empty(), "{target}: {} raw words, such as {:02x?}", raw.len(), &raw[..raw.len().min(30)]);
        let again = llvm::encode(target, "again", &texts.iter().map(String::as_str).collect::<Vec<_>>());
        let wrong: Vec<_> = code.iter().zip(&again).zip(&texts).filter(|((a, b), _)| Some(*a) != b.as_ref()).collect();
        assert!(wrong.is_empty(), "{target}: {} wrong, such as {:02x?}", wrong.len(), &wrong[..wrong.len().min(8)]);
        println!("{target}: {} instructions, {} mnemonics", code.len(), legal.len());
    }
}
