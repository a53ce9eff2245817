//! What a GPU is taken to be, and the tables behind that.

use std::collections::BTreeMap;
use std::fs;

use stallscope_fake_gpu::{Interface, Lane};
use stallscope_protocol::amdgpu::generation::Generation;
use stallscope_protocol::amdgpu::schema::{property, snapshot};
use stallscope_protocol::control::DeviceState;
use stallscope_sim::amdgpu::{self, Chip, Tree};
use stallscope_test_support::shared;

use crate::bench::*;
use crate::recording::{Recording, files};

const DEBUGFS: &str = "sys/kernel/debug/dri/1";
const KFD_NODE: &str = "sys/class/kfd/kfd/topology/nodes/1/properties";

/// The generation, target and shape of a GPU on plain files, after `change` has had its way with them.
fn identify(chip: Chip, change: impl FnOnce(&Tree)) -> String {
    let (root, directory) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let tree = Tree::create(root.path(), &chip).unwrap();
    tree.write(&format!("{DEBUGFS}/amdgpu_gca_config"), 0, &amdgpu::configuration(&chip)).unwrap();
    tree.write_line(&format!("{DEBUGFS}/amdgpu_fence_info"), &amdgpu::fence_info(&[("gfx", 1, 1)])).unwrap();
    tree.write(&format!("{DEBUGFS}/amdgpu_gpu_recover"), 0, &[]).unwrap();
    change(&tree);
    let mut agent = start_agent("", directory.path(), root.path());
    agent.advance(ms(10));
    let status = agent.status().devices.remove(0);
    if status.state != DeviceState::Idle {
        return status.detail;
    }
    drop(agent);
    let description = Recording::read(&files(&directory.path().join("history"))).description;
    assert_eq!((description.name.as_str(), description.arch.as_str()), ("gpu1", "amdgpu"));
    let keys = [property::GENERATION, property::TARGET, property::SHAPE];
    keys.map(|key| description.properties.get(key).map_or("-", String::as_str)).join(" ")
}

fn remove(tree: &Tree, paths: &[&str]) {
    for path in paths {
        fs::remove_dir_all(tree.root().join(path.replace("DEVICE", Tree::DEVICE))).unwrap();
    }
}

#[test]
fn ip_discovery_goes_first_then_kfd_then_the_pci_id_then_the_family() {
    let without_both = |tree: &Tree| remove(tree, &["DEVICE/ip_discovery", "sys/class/kfd"]);
    assert_eq!(identify(Chip { gc_version: [11, 0, 3], ..Chip::NAVI31 }, |_| ()), "gfx11.0.3 gfx1101 1x6x2x8");
    assert_eq!(
        identify(Chip { target: 90010, ..Chip::VEGA20 }, |t| remove(t, &["DEVICE/ip_discovery"])),
        "gfx9.4.2 gfx90a 1x4x1x16"
    );
    let vega20 = |tree: &Tree| {
        without_both(tree);
        tree.write_line(&format!("{}/device", Tree::DEVICE), "0x66af").unwrap();
    };
    assert_eq!(identify(Chip::VEGA20, vega20), "gfx9 gfx906 1x4x1x16");
    for (family, generation) in [(110, "gfx6"), (125, "gfx7"), (130, "gfx8"), (141, "unknown"), (143, "unknown")] {
        assert_eq!(identify(Chip { family, ..Chip::VEGA20 }, without_both), format!("{generation} - 1x4x1x16"));
    }
    let polaris = Chip { family: 130, target: 80003, ..Chip::VEGA20 };
    assert_eq!(identify(polaris, |tree| remove(tree, &["DEVICE/ip_discovery"])), "gfx8 gfx803 1x4x1x16");
}

#[test]
fn a_harvested_xcc_is_not_counted() {
    assert_eq!(identify(Chip::MI300, |_| ()), "gfx9.4.3 gfx942 8x4x1x10");
    let harvest =
        |tree: &Tree| tree.write_line(&format!("{}/ip_discovery/die/0/GC/2/harvest", Tree::DEVICE), "0x1").unwrap();
    assert_eq!(identify(Chip::MI300, harvest), "gfx9.4.3 gfx942 7x4x1x10");
}

#[test]
fn files_that_make_no_sense_give_a_reason() {
    assert_eq!(
        identify(Chip { engines: 0, ..Chip::NAVI21 }, |_| ()),
        "amdgpu_gca_config gives 0 shader engines, where 1 to 16 fit"
    );
    let garble = |tree: &Tree| tree.write(&format!("{DEBUGFS}/amdgpu_fence_info"), 0, &[0xFF; 200]).unwrap();
    assert!(identify(Chip::NAVI21, garble).ends_with("amdgpu_fence_info lists no ring in a form that is known"));
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_configuration_and_a_real_partition_are_understood() {
    let capture = fs::read_to_string(shared("data/amdgpu/umr-capture-gfx11-phoenix.txt")).unwrap();
    let digits: Vec<u32> = capture
        .split_once("GCACONFIG")
        .unwrap()
        .1
        .split(['{', '}'])
        .nth(1)
        .unwrap()
        .chars()
        .filter_map(|c| c.to_digit(16))
        .collect();
    let configuration: Vec<u8> = digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect();
    let phoenix = |tree: &Tree| {
        remove(tree, &["DEVICE/ip_discovery", "sys/class/kfd"]);
        tree.write(&format!("{DEBUGFS}/amdgpu_gca_config"), 0, &configuration).unwrap();
    };
    assert_eq!(identify(Chip::VEGA20, phoenix), "gfx11 - 1x1x2x6");

    let partition = |tree: &Tree| {
        remove(tree, &["DEVICE/ip_discovery"]);
        fs::write(tree.root().join(KFD_NODE), fs::read(shared("data/amdgpu/kfd-properties-mi300-cpx.txt")).unwrap())
            .unwrap();
        let device = tree.root().join(Tree::DEVICE);
        fs::rename(&device, device.with_file_name("0000:27:00.0")).unwrap();
    };
    assert_eq!(identify(Chip::MI300, partition), "gfx9.4.3 gfx942 1x4x1x10");
}

#[test]
#[ignore = "needs ../shared"]
fn the_hubs_addresses_are_those_of_amds_headers() {
    let table = fs::read_to_string(shared("reference/amdgpu/register-offsets.tsv")).unwrap();
    let rows = table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    let number = |text: &str| u32::from_str_radix(&text[2..], 16).unwrap();
    let known: BTreeMap<_, _> =
        rows.map(|row| ((row[0], row[1].trim_start_matches("GC")), (number(row[3]), number(row[4])))).collect();
    for generation in Generation::all() {
        let address = |names: &[&'static str]| {
            names.iter().find_map(|&name| known.get(&(generation.name.as_str(), name))).unwrap()
        };
        let (offset, status) = address(&["GRBM_STATUS"]);
        assert_eq!(4 * (generation.base + offset), *status, "{}", generation.name);
        let Some(hub) = generation.hub else { continue };
        let expected = [
            address(&["VM_CONTEXT0_CNTL"]).1,
            address(&["MC_VM_FB_OFFSET"]).1,
            address(&["VM_L2_PROTECTION_FAULT_STATUS", "VM_L2_PROTECTION_FAULT_STATUS_LO32"]).1,
            address(&["VM_L2_PROTECTION_FAULT_ADDR_LO32"]).1,
        ];
        assert_eq!([hub.context, hub.fb_offset, hub.fault_status, hub.fault_address], expected, "{}", generation.name);
    }
}

#[test]
#[ignore = "needs FUSE"]
fn an_unknown_generation_is_recorded_raw_and_labelled_so() {
    let chip = Chip { gc_version: [13, 0, 0], target: 130000, record_type: 7, ..small(Chip::NAVI48) };
    let (mut bench, job) =
        (Bench::new(chip, Interface::Current, "amdgpu.halt = true"), endless(&chip, Lane::GraphicsRing));
    assert!(bench.agent().status().devices[0].detail.contains("13.0.0 is unknown"));
    bench.submit(&job, ms(6000));
    let incident = bench.incident();
    assert_eq!(incident.description.properties[property::GENERATION], property::UNKNOWN_GENERATION);
    let record = incident.waves(0)[subject(&chip, job.places[0]).as_str()];
    assert_eq!((record.record_type(), record.0.len()), (Some(7), 96));
    assert!(incident.code.is_empty() && incident.named(snapshot::STATUS).count() == 0);
    let model = bench.fake.model();
    assert!(model.commands.is_empty() && !model.accesses.contains_key("amdgpu_regs2"));
}
