//! A Tenstorrent chip takes a table, and no code.

use std::fs;

use stallscope_analysis::{Replay, explain};
use stallscope_isa::target::Target;
use stallscope_protocol::tenstorrent::Chip;
use stallscope_sim::Simulator;
use stallscope_test_support::repository;

use crate::rigs::{CardRig, STARVED, Scratch, scenario};

#[test]
fn a_chip_that_only_a_table_describes_is_recorded_explained_and_disassembled() {
    // The simulator has no third chip, so this one is a Wormhole under another name and PCI id.
    let scratch = Scratch::new();
    let simulator = Simulator::new(&scenario(STARVED, "wormhole", "newest"), &scratch.path("sysroot")).unwrap();
    let card = scratch.path("sysroot/sys/bus/pci/devices").read_dir().unwrap().next().unwrap().unwrap().path();
    fs::write(card.join("device"), "0x5eed\n").unwrap();
    assert!("quasar".parse::<Target>().is_err());

    let tables = fs::read_to_string(repository("protocol/src/tenstorrent/chips.toml")).unwrap();
    let (_, rest) = tables.split_once("name = \"wormhole\"\npci_device = 0x401E").unwrap();
    Chip::add(&format!("[[chip]]\nname = 'quasar'\nbased_on = 'wormhole'\npci_device = 0x5EED{rest}")).unwrap();

    let mut rig = CardRig { agent: scratch.stepped_agent("stall_after = 1"), simulator, scratch };
    let mut replay = Replay::default();
    replay.add("", &fs::read(rig.run_to_incident()).unwrap());
    let verdict = serde_json::to_value(explain(&replay)).unwrap();
    let (device, first) = (&verdict["devices"][0], &verdict["findings"][0]);
    assert_eq!([&device["arch"], &first["confidence"], &first["suspect"]], ["quasar", "certain", "tt0/18,18/ncrisc"]);
    assert!(first["evidence"][0].as_str().unwrap().contains(": lw "), "{first}");
    assert_eq!("quasar".parse::<Target>().unwrap().to_string(), "quasar");
}
