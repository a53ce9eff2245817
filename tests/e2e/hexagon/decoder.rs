//! The decoder gives LLVM's packets and text.

use std::collections::BTreeSet;
use std::process::Command;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use stallscope_isa::code_file::CodeFile;
use stallscope_isa::hexagon::{self, Version};
use stallscope_model::finding::Kind;
use stallscope_test_support::repository;

use crate::llvm::{self, END, Encoding};

/// `r0 = add(r0,r0)` and `v0.w = vadd(v0.w,v0.w)`, for a `.new` operand to read.
const SCALAR_PRODUCER: u32 = 0xf300_0000;
const VECTOR_PRODUCER: u32 = 0x1c40_0000;
/// `p0 = cmp.eq(r0,#0)`, whose low two bits choose the predicate.
const COMPARE: u32 = 0x7500_0000;

/// A packet that ends in the instruction, after what it may need.
fn packet_for(encoding: &Encoding, random: &mut StdRng) -> Vec<u32> {
    let mut words = Vec::new();
    if encoding.flags.contains("pred_new") {
        words.push(COMPARE | random.random_range(0..4));
    }
    if encoding.operands.contains("New") {
        words.push(if encoding.is_vector() { VECTOR_PRODUCER } else { SCALAR_PRODUCER } | random.random_range(0..32));
    }
    // LLVM's disassembler drops the extender of a jump that compares with -1, though its assembler makes one.
    let may_extend = encoding.operands.contains('*') && !encoding.operands.contains("n1Const");
    if encoding.flags.contains("must_extend") || (may_extend && random.random()) {
        words.push(random.random::<u32>() >> 4 & !END);
    }
    words.push(encoding.word(random));
    llvm::packet(words, false)
}

/// Compares every packet that LLVM accepts, and says which those were.
fn compare(version: Version, packets: &[Vec<u32>]) -> Vec<bool> {
    let scratch = tempfile::tempdir().unwrap();
    let object = scratch.path().join("words.o");
    let ours = llvm::our_listing(version, &llvm::object_of(version, packets, &object));
    let theirs = llvm::listing(version, &object);
    let mut addresses = (0..).step_by(4);
    let is_accepted = |packet: &Vec<u32>| {
        let addresses: Vec<u64> = addresses.by_ref().take(packet.len()).collect();
        let is_accepted = theirs[&addresses[0]] != "<unknown>";
        for address in addresses.iter().filter(|_| is_accepted) {
            assert_eq!(ours[address], theirs[address], "{version}: {packet:08x?}");
        }
        is_accepted
    };
    packets.iter().map(is_accepted).collect()
}

#[test]
#[ignore = "needs LLVM 19"]
fn every_instruction_of_the_table_decodes_as_in_llvm() {
    let (mut random, encodings) = (StdRng::seed_from_u64(1), Encoding::all());
    let wanted: Vec<_> = encodings.iter().filter(|it| !it.is_half() && it.family != "EXTENDER").collect();
    let mut seen = BTreeSet::new();
    // Two instructions were dropped on the way to v73.
    for version in ["v73", "v60"] {
        let tries = |it: &Encoding| if it.flags.contains("pred_new") || it.operands.contains("New") { 150 } else { 16 };
        let left = wanted.iter().filter(|it| !seen.contains(&it.name));
        let sources: Vec<_> = left.flat_map(|it| std::iter::repeat_n(*it, tries(it))).collect();
        let packets: Vec<_> = sources.iter().map(|it| packet_for(it, &mut random)).collect();
        let accepted = compare(version.parse().unwrap(), &packets);
        seen.extend(sources.iter().zip(accepted).filter(|pair| pair.1).map(|pair| &pair.0.name));
    }
    let unseen: Vec<_> = wanted.iter().map(|it| &it.name).filter(|name| !seen.contains(name)).collect();
    assert!(unseen.is_empty(), "LLVM accepted no packet of {unseen:?}");
    assert_eq!(seen.iter().filter(|name| name.starts_with("V6_")).count(), 643);
}

#[test]
#[ignore = "needs LLVM 19"]
fn duplexes_decode_as_in_llvm() {
    let mut random = StdRng::seed_from_u64(2);
    let mut duplex = |index: usize| {
        let before = [vec![], vec![random.random::<u32>() >> 4 & !END], vec![COMPARE]];
        llvm::packet([&before[index % 3][..], &[random.random::<u32>() & !END]].concat(), true)
    };
    let packets: Vec<_> = (0..30_000).map(&mut duplex).collect();
    let accepted = compare("v73".parse().unwrap(), &packets).into_iter().filter(|&it| it).count();
    assert!(accepted > 10_000, "{accepted}");
}

#[test]
#[ignore = "needs LLVM 19 and clang"]
fn compiler_output_decodes_as_in_llvm_and_has_no_illegal_packet() {
    let scratch = tempfile::tempdir().unwrap();
    let object = scratch.path().join("kernels.o");
    let builds = [
        ("v60", "-O2 -mhvx"),
        ("v66", "-Os -mhvx -fPIC"),
        ("v67t", "-O2"),
        ("v68", "-O0 -mhvx"),
        ("v69", "-O1 -mhvx"),
        ("v73", "-O2 -mhvx -fvectorize"),
    ];
    let (mut scalar, mut vector) = (0, 0);
    for (name, options) in builds {
        let mut clang = Command::new("clang-19");
        clang.args(["--target=hexagon", "-ffreestanding", "-c", &format!("-m{name}")]).args(options.split(' '));
        llvm::run(clang.arg(repository("tests/e2e/hexagon/kernels.c")).arg("-o").arg(&object));
        let (version, code) = (name.parse().unwrap(), CodeFile::parse(&std::fs::read(&object).unwrap()).unwrap());
        let (ours, theirs) = (llvm::our_listing(version, &code), llvm::listing(version, &object));
        assert_eq!(ours.len(), theirs.len(), "{name}");
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{name}"));
        let report = hexagon::lint(version, &code);
        assert_eq!(report.findings.iter().find(|finding| finding.kind == Kind::IllegalPacket), None, "{name}");
        assert_eq!(report.notes, [""; 0], "{name}");
        let names_vector = |text: &str| text.as_bytes().windows(2).any(|two| two[0] == b'v' && two[1].is_ascii_digit());
        vector += theirs.values().filter(|text| names_vector(text)).count();
        scalar += theirs.values().filter(|text| !names_vector(text) && !text.contains("immext")).count();
    }
    println!("{scalar} scalar and {vector} vector words");
    assert!(scalar >= 5_000 && vector >= 500, "{scalar} scalar, {vector} vector");
}
