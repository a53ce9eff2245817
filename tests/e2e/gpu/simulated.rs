//! The demo's GPU, which needs neither FUSE nor root.

use std::collections::BTreeSet;

use serde_json::Value;
use stallscope_agent::Stepped;
use stallscope_protocol::amdgpu::schema::{mark, text};
use stallscope_protocol::record::Mark;
use stallscope_sim::amdgpu;
use stallscope_test_support::{stallscope, wait_for};
use tempfile::TempDir;

use crate::bench::{ms, start_agent};
use crate::recording::Recording;

fn run(scenario: &str) -> (Stepped, TempDir) {
    let root = tempfile::tempdir().unwrap();
    let mut gpu = amdgpu::start(scenario, &root.path().join("sysroot")).unwrap();
    let mut agent = start_agent("stall_after = '2s'", root.path(), &root.path().join("sysroot"));
    for _ in 0..1300 {
        gpu.advance(ms(5)).unwrap();
        agent.advance(ms(5));
    }
    (agent, root)
}

/// With what `explain` makes of it.
fn incident(scenario: &str) -> (Recording, Value) {
    let (mut agent, root) = run(scenario);
    let path = wait_for("the incident", || {
        agent.advance(ms(1));
        agent.last_incident()
    });
    (Recording::incident(root.path()), stallscope!("explain", "--json", path).exits(0).json())
}

/// The first word of each instruction that a wave stands at.
fn instructions(incident: &Recording, space: &str) -> BTreeSet<u32> {
    let waves = incident.waves(0);
    assert_eq!(waves.len(), 160);
    let word = |pc| u32::from_le_bytes(incident.code_at(space, pc, 4).unwrap().try_into().unwrap());
    waves.values().map(|wave| word(wave.pc().unwrap())).collect()
}

#[test]
fn an_endless_loop_on_a_user_queue_is_a_standstill() {
    let (incident, explained) = incident("amd-endless-loop");
    assert_eq!(incident.marked(Mark::STANDSTILL), 1);
    assert_eq!(instructions(&incident, "vmid8"), [0xDC31_9000, 0xBF8C_3F70, 0x7D84_0480, 0xBF87_FFFB].into());
    assert_eq!(explained["findings"][0]["kind"], "spin-loop", "{explained:#}");
}

#[test]
fn a_ring_timeout_keeps_the_waves_from_before_the_reset() {
    let (incident, explained) = incident("amd-ring-timeout");
    assert_eq!(instructions(&incident, "vmid3"), [0xBF8C_3F70].into());
    assert_eq!(incident.marked(mark::TIMEOUT), 1);
    assert!(incident.text(text::KERNEL_LOG).contains("signaled seq=50, emitted seq=51"));
    assert_eq!(explained["groups"][0]["count"], 160, "{explained:#}");
    assert_eq!(explained["findings"][0]["kind"], "memory-wait");
    let mut findings = explained["findings"].as_array().unwrap().iter();
    assert_eq!(findings.find(|finding| finding["kind"] == "queue-stall").unwrap()["unit"], "gpu1/gfx_0.0.0");
}

#[test]
fn a_long_job_leaves_no_incident() {
    let (agent, root) = run("amd-long-job");
    assert!(agent.status().devices[0].sweeps > 300);
    assert!(crate::recording::files(&root.path().join("incidents")).is_empty());
}
