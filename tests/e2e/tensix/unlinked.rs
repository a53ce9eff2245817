//! A compiler's object file, and a listing, give the graph of the linked file.

use std::process::Command;

use stallscope_test_support::stallscope;

/// The helper comes before `_start`.
const CONSUMER: &str = "
#define STREAM ((volatile unsigned *)0xFFB4B000)
__attribute__((noinline)) void wait(unsigned done) { while (STREAM[10] == done) {} }
void _start(void) { for (unsigned done = 0; done < 99; done++) { wait(done); STREAM[8] = done + 1; } }";
const PRODUCER: &str = "
#define STREAM ((volatile unsigned *)0xFFB4B000)
void _start(void) { for (unsigned sent = 0; sent < 99; sent++) { while (sent - STREAM[8] >= 2) {} STREAM[10] = sent + 1; } }";

#[test]
#[ignore = "needs clang, lld and LLVM"]
fn objects_and_listings_have_both_edges_or_are_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let run = |command: &str| {
        assert!(Command::new("sh").args(["-ec", command]).current_dir(scratch.path()).status().unwrap().success());
    };
    let trace = |ending: &str| {
        let [consumer, producer] = [("brisc", "consumer"), ("ncrisc", "producer")]
            .map(|(core, name)| format!("--code={core}={}/{name}.{ending}", scratch.path().display()));
        stallscope!("trace", "--arch=blackhole", "--cb-stream-offset=8", "--sync-only", "--json", consumer, producer)
    };
    for level in ["0", "2"] {
        for (name, source) in [("consumer", CONSUMER), ("producer", PRODUCER)] {
            std::fs::write(scratch.path().join(format!("{name}.c")), source).unwrap();
            let compile = format!("clang-19 --target=riscv32 -march=rv32im -O{level} -c {name}.c");
            run(&format!("{compile} -o {name}.o; {compile} -ffunction-sections -o {name}.split"));
            run(&format!(
                "{compile} -mno-relax -o plain.o; ld.lld plain.o -o {name}.elf; llvm-objdump-19 -d {name}.elf > {name}.lst"
            ));
        }
        for ending in ["elf", "o", "lst"] {
            let graph = trace(ending).exits(0).json();
            let resources: Vec<_> = graph["edges"].as_array().unwrap().iter().map(|edge| &edge["resource"]).collect();
            assert_eq!(resources, ["cb3", "cb3"], "-O{level} .{ending}: {graph}");
        }
        assert!(trace("split").exits(1).stderr.contains("link it first"));
    }
}
