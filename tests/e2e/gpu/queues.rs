//! Finding ROCm's queues in a process, and living with a process that does not let its memory be read.

use std::fs;
use std::process::Command;

use nix::sys::stat::Mode;
use stallscope_fake_gpu::{Interface, Lane};
use stallscope_protocol::amdgpu::schema::column;
use stallscope_sim::amdgpu::{Chip, Tree, UserQueue};
use stallscope_test_support::{Process, repository, wait_for};

use crate::bench::*;
use crate::recording::{Recording, files};

#[test]
#[ignore = "needs FUSE"]
fn a_process_whose_memory_blocks_holds_up_neither_the_fences_nor_another_process() {
    let chip = small(Chip::NAVI21);
    let mut bench = Bench::mount(chip, Interface::Current);
    bench.fake.model().tree.create_queue(UserQueue { pid: 77, number: 0 }).unwrap();
    // Opening a pipe that nobody writes to never returns.
    let memory = bench.fake.sysroot().join("proc/77/mem");
    fs::remove_file(&memory).unwrap();
    nix::unistd::mkfifo(&memory, Mode::S_IRWXU).unwrap();
    bench.start("");
    bench.submit(&endless(&chip, QUEUE), ms(0));
    let job = endless(&chip, Lane::GraphicsRing);
    bench.submit(&job, ms(1000));
    let history = bench.history();
    assert_eq!(history.values("queue0", column::PID), [4242].into());
    assert_eq!(history.waves(0).len(), job.places.len());
}

/// The process is real, and so are its `smaps` and `mem`. It lays its queues out with ROCr's own headers.
#[test]
#[ignore = "needs libhsa-runtime-dev, a C compiler and a mount namespace"]
fn queues_are_found_in_a_real_process_by_rocrs_layout() {
    let (root, directory) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (tree, program) = (Tree::create(root.path(), &Chip::NAVI21).unwrap(), directory.path().join("workload"));
    assert!(
        Command::new("cc")
            .arg(repository("tests/e2e/gpu/queues.c"))
            .arg("-o")
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let fences = stallscope_sim::amdgpu::fence_info(&[("gfx", 1, 1)]);
    tree.write_line("sys/kernel/debug/dri/1/amdgpu_fence_info", &fences).unwrap();

    let ready = directory.path().join("ready");
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount"]).arg(&program).arg(tree.gpu_id.to_string()).arg(&ready);
    let workload = Process::spawn(&mut command);
    wait_for("the queues", || ready.exists().then_some(()));
    let pid = workload.0.id();
    std::os::unix::fs::symlink(format!("/proc/{pid}"), root.path().join(format!("proc/{pid}"))).unwrap();
    // The last is one that never shows, so that the whole process is searched.
    for (number, name, value) in (0..3).flat_map(|number| [(number, "gpuid", tree.gpu_id), (number, "type", 0)]) {
        tree.write_line(&format!("sys/class/kfd/kfd/proc/{pid}/queues/{number}/{name}"), &value.to_string()).unwrap();
    }

    let mut agent = start_agent("", directory.path(), root.path());
    (0..10).for_each(|_| agent.advance(ms(20)));
    drop(agent);
    let history = Recording::read(&files(&directory.path().join("history")));
    let indexes =
        |place: usize| [column::READ, column::WRITE].map(|name| history.values(&format!("queue{place}"), name));
    let mut found: Vec<Vec<u64>> = (0..4).map(|place| indexes(place).into_iter().flatten().collect()).collect();
    found.sort();
    assert_eq!(found, [vec![], vec![], vec![7, 9], vec![100, 100]]);
}
