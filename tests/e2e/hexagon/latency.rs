//! Latency has no executable oracle. The expected values are the interlock example of Qualcomm's HVX manual, and
//! figures worked out from the operand cycles of LLVM's itineraries.

use stallscope_isa::hexagon::{self, Version};
use stallscope_model::finding::Kind;

use crate::words::*;

/// The producer, the consumer and the cycles of each stall.
fn stalls_in(version: &str, words: &[u32]) -> Vec<(u64, u64, u32)> {
    let findings = hexagon::lint(version.parse().unwrap(), &code(words)).findings;
    let stall = |finding: stallscope_model::lint::Finding| {
        assert_eq!(finding.kind, Kind::LatencyStall, "{finding:?}");
        let distance = finding.distance.unwrap();
        (finding.producer.unwrap().pc.0, finding.site.pc.0, distance.needed - distance.present)
    };
    findings.into_iter().map(stall).collect()
}

fn stalls(words: &[u32]) -> Vec<(u64, u64, u32)> {
    stalls_in("v73", words)
}

#[test]
fn the_manuals_interlock_example_holds_in_every_version() {
    for version in Version::ALL.map(|version| version.to_string()) {
        for free in [[ADD, ADD_V0], [MULTIPLY, SUBTRACT_V0], [UNPACK, ADD_V0]] {
            assert_eq!(stalls_in(&version, &free), [], "{version}");
        }
        for stalling in [[ADD, MULTIPLY_V0], [SUBTRACT, UNPACK_V0]] {
            assert_eq!(stalls_in(&version, &stalling), [(0, 4, 1)], "{version}");
        }
    }
}

#[test]
fn accumulators_and_stores_read_late_and_shifts_read_early() {
    assert_eq!(stalls(&[MULTIPLY, ACCUMULATE]), []);
    assert_eq!(stalls(&[ADD, STORE_V0]), []);
    assert_eq!(stalls(&[ADD, SHIFT_V0]), [(0, 4, 1)]);
    assert_eq!(stalls(&[ADD, NOP, SHIFT_V0]), []);
}

#[test]
fn a_scalar_add_feeds_a_vector_instruction_or_an_address_at_once() {
    assert_eq!(stalls(&[SCALAR_ADD, SHIFT]), []);
    assert_eq!(stalls(&[SCALAR_ADD, LOAD]), []);
}

/// A load writes in cycle 4 and reads its address in cycle 1, with a bypass: 3 cycles, halved except on a tiny core.
#[test]
fn scalar_latency_is_not_halved_on_a_tiny_core() {
    assert_eq!(stalls_in("v67", &[CHASE, CHASE]), [(0, 4, 1)]);
    assert_eq!(stalls_in("v67t", &[CHASE, CHASE]), [(0, 4, 2)]);
}

#[test]
fn a_read_sees_its_own_packet_only_through_cur_or_tmp() {
    assert_eq!(stalls(&[ADD, and(LOAD), MULTIPLY_V0]), [(0, 8, 1)]);
    assert_eq!(stalls(&[ADD, and(LOAD_CUR), MULTIPLY_V0]), []);
    assert_eq!(stalls(&[ADD, and(LOAD_TMP), MULTIPLY_V0]), []);
    assert_eq!(stalls(&[and(LOAD_TMP), HISTOGRAM, MULTIPLY_V0]), []);
}

#[test]
fn stalls_follow_control_flow() {
    assert_eq!(stalls(&[and(BRANCH_12), ADD, NOP, MULTIPLY_V0]), [(4, 12, 1)]);
    assert_eq!(stalls(&[and(RETURN), ADD, MULTIPLY_V0]), []);
    assert_eq!(stalls(&[LOOP_AT_8, NOP, MULTIPLY_V0, ending_loop(ADD), NOP]), [(12, 8, 1)]);
}

#[test]
fn a_conditional_write_leaves_the_earlier_one_in_the_graph() {
    let graph = hexagon::trace("v73".parse().unwrap(), &code(&[ADD, SUBTRACT, MAYBE_MOVE, STORE_V0])).graph;
    let edges: Vec<_> = graph.edges.iter().map(|edge| [&edge.from[..], &edge.to, &edge.resource]).collect();
    assert_eq!(edges, [["dsp@0x4", "dsp@0xc", "v0"], ["dsp@0x8", "dsp@0xc", "v0"]]);
}

#[test]
fn a_loop_counts_the_stalls_that_recur_and_names_its_bottleneck() {
    let only_loop = |words: &[u32]| {
        let [only] = &hexagon::trace("v73".parse().unwrap(), &code(words)).occupancy.loops[..] else { panic!() };
        let busiest = only.busiest_unit.clone().unwrap();
        (only.packets, only.stall_cycles, busiest.units, busiest.used, busiest.available)
    };
    let multipliers = vec!["CVI_MPY0", "CVI_MPY1"];
    assert_eq!(only_loop(&[LOOP_AT_8, NOP, MULTIPLY_V0, ending_loop(ADD), NOP]), (2, 1, multipliers.clone(), 2, 4));
    assert_eq!(only_loop(&[LOOP_AT_8, ADD, ending_loop(MULTIPLY_V0), NOP]), (1, 0, multipliers, 2, 2));
    assert_eq!(only_loop(&[LOOP_AT_8, NOP, SHIFT, ending_loop(SHIFT), ADD]), (2, 0, vec!["CVI_SHIFT"], 2, 2));
}
