//! `run` on a real disk that has no room: a tmpfs that only the test sees.

use serde_json::Value;

use crate::job::Host;
use crate::rigs::STARVED;

const RUN: &str = "stallscope run --config agent.toml --dir disk/agent --sysroot sysroot --kill --json --";
const FILL: &str = "cat /dev/zero > disk/ballast 2>/dev/null";

/// Gives the first finding's kind for a job that must be ended.
#[track_caller]
fn hang_on(options: &str, script: &str) -> (Value, String) {
    let host = Host::new();
    host.scratch.write("agent.toml", format!("stall_after = 1\n{}", host.fpga.config));
    host.scratch.write("scenario.toml", STARVED);
    let mounts = format!("mkdir disk && mount -t tmpfs -o {options} none disk && mount -t tmpfs none /dev/shm");
    let mut command = host.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &format!("{mounts} && {script}")]);
    let output = command.output().unwrap();
    let told = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(124), "{script}: {told}");
    let outcome: Value = String::from_utf8_lossy(&output.stdout).lines().last().unwrap().parse().unwrap();
    (outcome["hangs"][0]["explanation"]["findings"][0]["kind"].clone(), told)
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_disk_that_is_full_at_the_start_or_fills_later_disarms_nothing() {
    let jobs = [
        ("printf 1 | dd of=fpga0 conv=notrunc 2>/dev/null; sleep 60", "queue-stall"),
        ("timeout 60 stallscope sim scenario.toml --sysroot sysroot", "queue-empty"),
    ];
    for (job, kind) in jobs {
        assert_eq!(hang_on("size=256k", &format!("{{ {FILL}; {RUN} sh -c '{job}'; }}")).0, kind);
        assert_eq!(hang_on("size=256k", &format!("{RUN} sh -c '{FILL}; {job}'")).0, kind);
        // With no inode left, not even the agent's directory can be made.
        let (found, told) = hang_on("nr_inodes=2", &format!("{RUN} sh -c '{job}'"));
        assert!(found == kind && told.contains("has no room, so the job is recorded in /dev/shm/"), "{told}");
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_capture_that_only_partly_fits_is_judged_whole() {
    for pages in [3, 5, 7] {
        let script = format!("{RUN} timeout 60 stallscope sim scenario.toml --sysroot sysroot");
        assert_eq!(hang_on(&format!("size={}k", 4 * pages), &script).0, "queue-empty", "{pages}");
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_capture_that_a_limit_on_file_sizes_cuts_off_is_judged_as_it_is() {
    // The job lifts the limit for itself.
    let job = "sh -c 'ulimit -S -f unlimited; exec timeout 60 stallscope sim scenario.toml --sysroot sysroot'";
    let (kind, told) = hang_on(
        "size=1m",
        &format!(
            "echo 'alert_after = 2' | cat - agent.toml > new && mv new agent.toml && ulimit -S -f 24 && {RUN} {job}"
        ),
    );
    assert!(kind.is_string() && told.contains("File too large"), "{told}");
}
