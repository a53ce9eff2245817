//! Text that is no dump gets a message, and a damaged dump never a panic or an invented value.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::umr::*;
use crate::{assert_mentions, explain, replay, run, sample, samples};

#[test]
fn other_text_gets_the_list_of_formats() {
    for text in ["Dear all,\nit hangs.\n", "[ 1.5] Out of memory: process sh pid 4\n0000abcd: 00000001\n1 2 3 4 5\n"] {
        let message = run(&["explain", "-"], text).exits(1).stderr;
        assert!(
            ["umr", "rocr-debug-agent", "devcoredump", "hqds"].iter().all(|name| message.contains(name)),
            "{message}"
        );
    }
    assert!(run(&["explain", "-"], GCN_HEADER).exits(1).stderr.contains("no wave's PC"));
}

#[test]
fn what_is_skipped_or_cut_off_is_said() {
    let dump = format!("some other words\n{}", columns(&[], &[Wave::at(0, 0), Wave::at(1, 0)]));
    let explanation = explain(&dump[..dump.len() - 50]);
    assert_mentions(&explanation["notes"], &["skipped line 1", "wave1 is cut off after 12 registers"]);
}

#[test]
fn a_cut_never_gives_a_wrong_pc() {
    let dump = columns(&[MOVE, END], &[Wave::at(0, 1)]);
    let cuts = (0..dump.len()).step_by(3).filter_map(|end| replay(&dump.as_bytes()[..end]).ok());
    let pcs: Vec<u64> =
        cuts.flat_map(|replay| stallscope_analysis::explain(&replay).groups).map(|group| group.pc.0).collect();
    assert!(!pcs.is_empty() && pcs.iter().all(|&pc| pc == BASE + 4), "{pcs:x?}");
}

/// Gives how many of the damaged copies could still be read.
fn damage(text: &str, rounds: usize) -> usize {
    const EXTREMES: [&str; 6] =
        ["ffffffff", "0xffffffffffffffff", "18446744073709551615", "0", "bebebeef", "é\u{202e}"];
    let mut random = StdRng::seed_from_u64(text.len() as u64);
    let is_read = |_: &usize| {
        let mut pieces: Vec<&str> = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric()).collect();
        for _ in 0..1 + pieces.len() / 40 {
            let (index, other) = (random.random_range(0..pieces.len()), random.random_range(0..pieces.len()));
            pieces[index] = if other % 3 == 0 { pieces[other] } else { EXTREMES[other % EXTREMES.len()] };
        }
        let Ok(replay) = replay(pieces.concat().as_bytes()) else { return false };
        let mut out = Vec::new();
        stallscope_report::explanation::write_text(&mut out, &stallscope_analysis::explain(&replay), true).unwrap();
        if let Ok(inspection) = stallscope_analysis::amdgpu::inspect(&replay, Some("0")) {
            stallscope_report::wave::write_text(&mut out, &inspection).unwrap();
        }
        assert!(!String::from_utf8(out).unwrap().contains('\u{202e}'));
        true
    };
    (0..rounds).filter(is_read).count()
}

#[test]
fn code_at_either_end_of_the_address_space_is_read() {
    for base in [0, u64::MAX - 11] {
        let registers =
            [("STATUS", VALID), ("PC_LO", base as u32), ("PC_HI", (base >> 32) as u32), ("HW_ID", 0x0080_0000)];
        let explanation = explain(main_registers("se0.sh0.cu0.simd0.wave0", &registers) + &listing(base, &[MOVE; 3]));
        assert_eq!(explanation["groups"][0]["instruction"], "v_mov_b32_e32 v0, 0");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn damaged_samples_cause_no_panic() {
    for name in samples::names() {
        let text = sample(&name);
        assert!(damage(&text[..text.len().min(8000)], 25) > 0, "{name}");
    }
}
