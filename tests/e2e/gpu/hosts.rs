//! Hosts that are not one bare, awake card: hives, guests, APUs, sleep, partitions and lockdown.

use stallscope_fake_gpu::{Interface, Job, Lane};
use stallscope_protocol::amdgpu::schema::{column, mark, property, snapshot};
use stallscope_protocol::control::DeviceState;
use stallscope_protocol::record::Mark;
use stallscope_sim::amdgpu::{self, Chip, Tree};
use stallscope_test_support::stallscope;

use crate::bench::*;

const SIBLING: &str = "0000:04:00.0";

/// The sibling is card 2, on plain files. Without its fences it is not observed.
fn hive(config: &str, sibling_fences: Option<(u32, u32)>) -> Bench {
    let mut bench = Bench::mount(small(Chip::MI300), Interface::Current);
    let model = bench.fake.model();
    let sibling = format!("sys/bus/pci/drivers/amdgpu/{SIBLING}");
    model.tree.write_line(&format!("{sibling}/drm/card2/dev"), "").unwrap();
    for device in [Tree::DEVICE, &sibling] {
        model.tree.write_line(&format!("{device}/xgmi_hive_info/xgmi_hive_id"), "15188982192727901047").unwrap();
    }
    model.tree.write_line(&format!("{}/xgmi_physical_id", Tree::DEVICE), "0").unwrap();
    if let Some((signaled, emitted)) = sibling_fences {
        let fences = amdgpu::fence_info(&[("sdma0", signaled, emitted)]);
        model.tree.write_line("sys/kernel/debug/dri/2/amdgpu_fence_info", &fences).unwrap();
    }
    drop(model);
    bench.start(config);
    bench
}

fn log(bench: &Bench, address: &str, line: &str) {
    bench.fake.model().tree.log(1, &format!("amdgpu {address}: amdgpu: {line}")).unwrap();
}

fn wave_reads(bench: &Bench) -> u64 {
    bench.fake.model().accesses.get("amdgpu_gprwave").copied().unwrap_or(0)
}

fn long_job(chip: &Chip) -> Job {
    Job { wave_life: Some(ms(70)), ..endless(chip, QUEUE) }
}

#[test]
#[ignore = "needs FUSE"]
fn a_card_is_left_alone_until_the_last_member_of_its_hive_has_been_reset() {
    for beginning in ["GPU reset begin!. Source:  1", "GPU jobs stop begin!"] {
        let mut bench = hive("", None);
        bench.submit(&long_job(&small(Chip::MI300)), ms(4000));
        log(&bench, SIBLING, beginning);
        let now = bench.fake.model().now;
        bench.fake.model().hive_reset_at = Some(now);
        bench.fake.model().tree.write_line(&format!("{}/devcoredump/data", Tree::DEVICE), "dump").unwrap();
        for (address, line) in [
            (Tree::PCI_ADDRESS, "GPU mode1 reset"),
            (SIBLING, "GPU reset succeeded, trying to resume"),
            (Tree::PCI_ADDRESS, "GPU reset(1) succeeded!"),
            (SIBLING, "GPU reset(1) succeeded!"),
        ] {
            bench.run(ms(12_000));
            log(&bench, address, line);
        }
        bench.fake.model().hive_reset_at = None;
        let before = wave_reads(&bench);
        bench.run(ms(4000));
        assert!(wave_reads(&bench) > before);
        bench.assert_no_incident();
    }
}

#[test]
#[ignore = "needs FUSE"]
fn a_card_is_left_alone_while_a_siblings_timeout_falls_due() {
    let mut bench = hive("profile = 'full'", Some((4, 5)));
    bench.submit(&long_job(&small(Chip::MI300)), ms(1850));
    let before = wave_reads(&bench);
    bench.run(ms(900));
    assert!(before > 0 && wave_reads(&bench) == before);
}

#[test]
#[ignore = "needs FUSE"]
fn a_virtual_function_is_read_in_memory_only_and_its_verdict_is_no_more_than_possible() {
    let chip = small(Chip::MI300);
    let mut bench = Bench::new(chip, Interface::VirtualFunction, "stall_after = '2s'\nprofile = 'full'");
    bench.submit(&endless(&chip, QUEUE), ms(3000));
    let incident = bench.incident();
    assert!(
        incident.values("queue0", column::PID) == [4242].into() && incident.values("xcc0", "GRBM_STATUS").is_empty()
    );
    assert!(bench.fake.model().accesses.keys().eq(&["amdgpu_fence_info", "amdgpu_gca_config"]));
    let verdict = stallscope!("explain", "--json", bench.agent().last_incident().unwrap()).exits(0).json();
    let first = &verdict["findings"][0];
    assert!(first["kind"] == "queue-stall" && first["confidence"] == "possible", "{verdict:#}");
}

#[test]
#[ignore = "needs FUSE"]
fn the_waves_of_an_apu_with_power_gating_are_read_only_for_a_capture() {
    let chip = Chip { has_power_gating: true, ..small(Chip::NAVI31) };
    let mut bench = Bench::new(chip, Interface::Current, "profile = 'full'");
    let job = endless(&chip, Lane::GraphicsRing);
    (0..10).for_each(|_| bench.submit(&Job { length: Some(ms(290)), ..job.clone() }, ms(300)));
    assert_eq!(wave_reads(&bench), 0);
    bench.submit(&job, ms(6000));
    assert_has_waves_and_code(&bench.incident(), &chip, &job);
}

#[test]
#[ignore = "needs FUSE"]
fn a_sleeping_vega_is_no_stall_and_is_watched_once_it_wakes() {
    for sleeps_at_the_start in [true, false] {
        let chip = small(Chip::VEGA20);
        let mut bench = Bench::mount(chip, Interface::Current);
        bench.fake.model().set_asleep(sleeps_at_the_start);
        bench.start("");
        bench.fake.model().set_asleep(true);
        bench.run(ms(15_000));
        bench.assert_no_incident();
        bench.fake.model().set_asleep(false);
        let job = endless(&chip, Lane::GraphicsRing);
        bench.submit(&job, ms(6000));
        assert_has_waves_and_code(&bench.incident(), &chip, &job);
    }
}

#[test]
#[ignore = "needs FUSE"]
fn queues_are_still_watched_after_a_change_of_partition() {
    let chip = small(Chip::MI300);
    let mut bench = Bench::new(chip, Interface::Current, "stall_after = '1s'");
    let mut model = bench.fake.model();
    model.tree.gpu_id = 51_234;
    model.tree.write_line("sys/class/kfd/kfd/topology/nodes/1/gpu_id", "51234").unwrap();
    model.tree.write_line("sys/class/kfd/kfd/topology/generation_id", "3").unwrap();
    drop(model);
    bench.submit(&endless(&chip, QUEUE), ms(2500));
    assert_eq!(bench.incident().marked(Mark::STANDSTILL), 1);
}

#[test]
#[ignore = "needs FUSE"]
fn lockdown_on_a_stable_kernel_leaves_the_fences_and_the_queues() {
    for (lane, kind) in [(Lane::GraphicsRing, mark::TIMEOUT), (QUEUE, Mark::STANDSTILL)] {
        let chip = small(Chip::NAVI31);
        let mut bench = Bench::new(chip, Interface::StableLockdown, "stall_after = '4s'");
        let status = bench.agent().status().devices.remove(0);
        assert!(status.state == DeviceState::Idle && status.detail.contains("waves cannot be read"), "{status:?}");
        bench.submit(&endless(&chip, lane), ms(6000));
        let incident = bench.incident();
        assert_eq!((incident.marked(kind), incident.named(snapshot::PASS).count()), (1, 0));
        assert_eq!(incident.description.properties[property::SHAPE], "1x2x2x2");
    }
}
