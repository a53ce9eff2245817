//! A driver's log with every word that is not the driver's replaced by `x`. Numbers and punctuation stay, so the
//! analysis still reads it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;
use stallscope_protocol::user_data::RING_CONTENTS;

use crate::dump::pattern;

const UNKNOWN: &str = "x";
const REGISTER_BLOCKS: [&str; 10] =
    ["GRBM_", "CP_", "SDMA", "VM_", "GCVM_", "MMVM_", "SQ_", "SPI_", "RLC_", "HSA_STATUS_"];

static VOCABULARY: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let lines = include_str!("vocabulary.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).collect()
});

/// Places that hold a name, a path or data, whatever words it is made of.
static PRIVATE: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let patterns = [
        (r"((?i-u:process_name:|process|thread)) [^\n]{1,64}? ((?i-u:pid))", "$1 x $2"),
        (r"((?i-u:pid)[:= ]+)[0-9]+", "${1}0"),
        (r"(Process) [0-9]+ (PASID)", "$1 0 $2"),
        (r"(proc|task) [^\n(]{1,64}\([0-9]+\)", "$1 x(0)"),
        (r"((?i-u:serial(?:[_ ]n[a-z]*)?|unique_id|uuid)[:= ]+)[^ ,\n]+", "${1}x"),
        (r"((?i-u:tid|tgid|uid|gid)[:= ]+)[0-9a-fx]+", "${1}0"),
        (r"\[ *[TC][0-9]+\]", ""),
        (r"(task [^\n:]{1,64}:)[0-9]+", "${1}0"),
        // ROCm's runtime, and Android's log.
        (r"( us:) [0-9]+ *:", "$1 0:"),
        (r"(\.[0-9]{3}) +[0-9]+ +[0-9]+ ([VDIWEF] )", "$1 0 0 $2"),
        // In syslog's form, the host comes before the program and its pid.
        (r"(?m)(^| )[0-9A-Za-z][0-9A-Za-z._-]* ([^ \n\[\]]+)\[[0-9]+\]: ", "${1}x x[0]: "),
        (r"(?m)([0-9A-Za-z_)])\[[0-9]+\]([^\[]|$)", "${1}[0]$2"),
        (r"(?m)(^| )[0-9A-Za-z][0-9A-Za-z._-]* kernel: ", "${1}x kernel: "),
        (r"([0-9]{2}:[0-9]{2}:[0-9]{2}[^ \n]*) [A-Za-z.-]*[0-9][0-9A-Za-z.-]* ([^ \n:]+: )", "$1 x $2"),
        (r"((?i-u:host(?:name)?)[:=] *)[^ ,\]\n]+", "${1}x"),
        // Whatever stands between the time of day and the kernel's words is the host.
        (r"([0-9]{2}:[0-9]{2}:[0-9]{2}[^ \n]*) [^ \n]+ (kernel: |\[ *[0-9]+\.[0-9]+\])", "$1 x $2"),
        (r"[0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4}){5,7}|[0-9a-fA-F:]*[0-9a-fA-F]::[0-9a-fA-F][0-9a-fA-F:]*", "x"),
        (r#"(^|[ \n=:("'])[A-Za-z.][^ \n/=:]*(/[^ \n/]+){2,}"#, "${1}x"),
        (r"(, kernel: )[^\]\n]*", "${1}x"),
        (r#"(^|[ \n=:("'])~?/[^ \n]+"#, "${1}x"),
        (r"(^|[ \n=@:(\[])[0-9]{1,3}(\.[0-9]{1,3}){3}", "${1}x"),
        (r"(E[XF]:)[^:\n]{1,64}(:(?:0x)?[0-9a-fA-F]+:)[^:\n]{1,64}", "${1}x${2}x"),
        (r"(RINGDATA|VRAM@[0-9a-fx]+|SYSRAM@[0-9a-fx]+) = \{[^}]*\}?", "x"),
    ];
    patterns.map(|(text, with)| (pattern(text), with)).into()
});

/// The words of `also` are kept too, and `hosts` go wherever they stand.
pub fn scrub(text: &str, also: &[&str], hosts: &[&str]) -> String {
    let words = pieces(text.split(RING_CONTENTS).next().unwrap_or_default(), char::is_whitespace);
    let is_host = |word: &str| hosts.iter().any(|host| word == *host || host.split('.').next() == Some(word));
    let mut text = String::from_iter(
        words.flat_map(|(word, gap)| [if !word.is_empty() && is_host(word) { UNKNOWN } else { word }, gap]),
    );
    for (pattern, with) in PRIVATE.iter() {
        text = pattern.replace_all(&text, *with).into_owned();
    }
    let text = without_loose_numbers(&text);
    let is_kept = |word: &str| {
        is_number(word) || is_the_drivers(word) || also.iter().any(|name| name.split(is_gap).any(|part| part == word))
    };
    let mut scrubbed = String::with_capacity(text.len());
    for (name, gap) in pieces(&text, |c| is_gap(c) && c != '_') {
        if is_register(name) {
            scrubbed += name;
        } else {
            let words = pieces(name, is_gap);
            scrubbed.extend(words.flat_map(|(word, gap)| [if is_kept(word) { word } else { UNKNOWN }, gap]));
        }
        scrubbed += gap;
    }
    scrubbed
}

/// A number that could be a pid or a host's name stays only as the value of one of the driver's words, or as part of a time,
/// a version or a device's name.
fn without_loose_numbers(text: &str) -> String {
    const PID_DIGITS: RangeInclusive<usize> = 3..=7;
    const NAMES_A_PROCESS: [&str; 9] = ["process", "thread", "task", "host", "kernel", "by", "for", "on", "in"];
    let parts = Vec::from_iter(pieces(text, is_gap));
    let is_known = |at: usize| {
        parts.get(at).is_some_and(|(word, _)| !word.is_empty() && (is_the_drivers(word) || is_number(word)))
    };
    let is_value = |at: usize| {
        let mut before = parts[..at].iter().rev().take(4).take_while(|(_, gap)| " =:(-".contains(gap));
        let key = before.find(|(word, _)| !word.is_empty()).map(|(word, _)| word.to_ascii_lowercase());
        key.is_some_and(|key| is_the_drivers(&key) && !NAMES_A_PROCESS.contains(&key.as_str()))
    };
    let is_loose = |at: usize| {
        let (word, gap) = parts[at];
        let is_dotted = (gap == "." && is_known(at + 1)) || (at > 0 && parts[at - 1].1 == "." && is_known(at - 1));
        let is_year = word.len() == 4 && word.starts_with("20") && gap == "-";
        PID_DIGITS.contains(&word.len())
            && word.bytes().all(|byte| byte.is_ascii_digit())
            && !(word.starts_with('0') || is_dotted || is_year || is_value(at))
    };
    parts.iter().enumerate().flat_map(|(at, &(word, gap))| [if is_loose(at) { "0" } else { word }, gap]).collect()
}

fn is_gap(c: char) -> bool {
    c.is_ascii() && !c.is_ascii_alphanumeric()
}

/// Each word, which may be empty, with the character that ends it.
fn pieces(text: &str, ends: fn(char) -> bool) -> impl Iterator<Item = (&str, &str)> {
    text.split_inclusive(ends).map(move |piece| piece.split_at(piece.trim_end_matches(ends).len()))
}

fn is_number(word: &str) -> bool {
    let digits = word.strip_prefix("0x").unwrap_or(word);
    let is_no_word = matches!(digits.len(), 0..=2 | 8) || word.contains(|c: char| c.is_ascii_digit());
    is_no_word && digits.len() <= 16 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Such as `ring`, `sdma0` or `gfx90a`.
fn is_the_drivers(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let (stem, number) = word.split_at(word.find(|c: char| c.is_ascii_digit()).unwrap_or(word.len()));
    VOCABULARY.contains(word.as_str()) || (VOCABULARY.contains(stem) && number.len() <= 4 && is_number(number))
}

fn is_register(name: &str) -> bool {
    let name = name.strip_prefix("mm").or(name.strip_prefix("reg")).unwrap_or(name);
    let is_upper = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    is_upper && REGISTER_BLOCKS.iter().any(|block| name.starts_with(block))
}

#[cfg(test)]
mod tests {
    use super::scrub;

    #[test]
    fn the_drivers_words_and_numbers_stay() {
        let line = "[ 87.854609] amdgpu 0000:c5:00.0: amdgpu: ring gfx_0.0.0 timeout, signaled seq=9261, emitted seq=9264\n\
                    GCVM_L2_PROTECTION_FAULT_STATUS:0x00801031";
        assert_eq!(scrub(line, &[], &[]), line);
    }

    #[test]
    fn a_pid_or_a_numeric_host_goes_in_any_form() {
        for line in [
            "[4711:424201] Memory access fault",
            "4711:424202:424203 [0] NCCL WARN",
            "<3>1 2026-02-02T08:03:20.000000+00:00 4711 python3 424204 - - fault",
            "4711: Memory access fault",
            "traps: g++[424215] general protection fault",
            "==424211== amdgpu: queue evicted by python3/424205",
            "Process 424213(pasid 0x8002) failed on 4711.acme.com",
        ] {
            let scrubbed = scrub(line, &[], &[]);
            assert!(!scrubbed.contains("4711") && !scrubbed.contains("4242"), "{scrubbed}");
        }
    }

    #[test]
    fn names_go_even_when_they_are_made_of_the_drivers_words() {
        let cases = [
            ("Feb 2 08:03:20 gpu-node17 kernel: amdgpu", "Feb 2 08:03:20 x kernel: amdgpu"),
            ("Process ring test pid 41 thread gpu:cs0 pid 42", "Process x pid 0 thread x pid 0"),
            ("Feb 2 08:03:20 10-20-30-40.acme.com kernel: amdgpu", "Feb 2 08:03:20 x kernel: amdgpu"),
            ("08:03:20 a100-07 [ 10.6] amdgpu", "08:03:20 x [ 10.6] amdgpu"),
            ("failed at:10.9.8.7, 2001:db8:85a3::8a2e:370:7334, 3c:ec:ef:12:34:56", "failed at:x, x, x"),
            ("Feb 2 08:03:20 4711 python3[424242]: Memory access fault", "Feb 2 08:03:20 x x[0]: Memory access fault"),
            ("08:03:20 10-20-30-40 sh: fault", "08:03:20 x x: fault"),
            ("[ 10.6] 4711 kernel: amdgpu", "[ 10.6] x kernel: amdgpu"),
            ("1700000000.1 4711 kernel: [ 10.6][T4242] amdgpu", "1700000000.1 x kernel: [ 10.6] amdgpu"),
            ("[ 10.6] python3[424242] fault; HWIP: GC[1][0]: v11", "[ 10.6] x[0] fault; HWIP: GC[1][0]: v11"),
            ("Fault Error [host: 4711, GPU index: 1", "Fault Error [host: x, GPU index: 1"),
            ("1263352162 us: 21870: [tid:0x7f64e3eff640] Device", "1263352162 x: 0: [x:0] Device"),
            ("failed llama/4111111111111111/a.bin", "failed x"),
            ("process_name: memory-test PID: 7", "process_name: x PID: 0"),
            ("failed /gpu/test/ring.bin at 10.1.2.3", "failed x at x"),
            ("EX:ring_test:0x2:queue_1:0x7b:PC=0xe0412a84", "EX:x:0x2:x:0x7b:PC=0xe0412a84"),
            ("failed for Zoë's llama_v2", "failed for x's x_v2"),
            ("ring\nRing buffer information\n0x0 0xc0032200", "ring\n"),
        ];
        for (line, expected) in cases {
            assert_eq!(scrub(line, &[], &[]), expected);
        }
        let scrubbed = scrub(
            "serial 692251001124 unique_id 0x5f3a9c0e12d47b68 for proc CP_SECRET(4242) on 8150",
            &[],
            &["8150.acme.com"],
        );
        assert!(
            !["6922", "5f3a", "SECRET", "4242", "8150"].iter().any(|secret| scrubbed.contains(secret)),
            "{scrubbed}"
        );
    }
}
