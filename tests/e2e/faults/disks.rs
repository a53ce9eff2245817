//! A disk that is full, read-only, failing or stalled. Sampling goes on, and `status` and the recording count alike.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;

use nix::errno::Errno;
use rand::Rng;
use stallscope_agent::Stepped;
use stallscope_protocol::record::Mark;
use stallscope_test_support::{Process, campaign_size, stallscope, wait_for};

use crate::campaign::{ReadBack, assert_unrepaired, dice, files_under, stamp};
use crate::intercept::{Answer, Call, Interception, intercept};
use crate::rigs::{CardRig, Fpga, STARVED, Scratch, TICK, explain, run, scenario};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    /// It has room for this many bytes.
    Holds(u64),
    ReadOnly,
    FailingSyncs,
}

/// A file that was removed keeps its space for as long as it is open.
fn used_bytes(root: &Path) -> u64 {
    let is_removed = |link: PathBuf| link.starts_with(root) && link.to_string_lossy().ends_with(" (deleted)");
    let open = Path::new("/proc/self/fd").read_dir().unwrap().flatten().map(|entry| entry.path());
    let removed = open.filter(|descriptor| descriptor.read_link().is_ok_and(is_removed));
    let named = ["history", "incidents"].into_iter().flat_map(|kind| root.join(kind).read_dir()).flatten().flatten();
    named.map(|entry| entry.path()).chain(removed).flat_map(|path| path.metadata()).map(|about| about.len()).sum()
}

struct Rig {
    agent: Stepped,
    trouble: Rc<Cell<Trouble>>,
    fpga: Fpga,
    tick: u32,
    _interception: Interception,
    scratch: Scratch,
}

impl Rig {
    fn new(config: &str) -> Self {
        let (scratch, trouble) = (Scratch::new(), Rc::new(Cell::new(Trouble::None)));
        let (fpga, root, now) = (Fpga::new(&scratch, "fpga0"), scratch.dir(), trouble.clone());
        let _interception = intercept(&scratch.dir(), move |call, _| match (now.get(), call) {
            (Trouble::Holds(bytes), Call::Write(_)) => match bytes.saturating_sub(used_bytes(&root)) {
                0 => Answer::Fail(Errno::ENOSPC),
                left => Answer::Shorten(left as usize),
            },
            (Trouble::ReadOnly, Call::Sync) => Answer::Pass,
            (Trouble::ReadOnly, _) => Answer::Fail(Errno::EROFS),
            (Trouble::FailingSyncs, Call::Sync) => Answer::Fail(Errno::EIO),
            _ => Answer::Pass,
        });
        let agent = scratch.stepped_agent(&format!("{config}\n{}", fpga.config));
        Self { agent, trouble, fpga, tick: 0, _interception, scratch }
    }

    /// The queue hangs at `stuck_at`, if that is given.
    fn run(&mut self, seconds: u32, trouble: Trouble, stuck_at: Option<u32>) {
        self.trouble.set(trouble);
        run(&mut self.agent, seconds, |_| {
            self.tick += 1;
            self.fpga.set(&[self.tick + 1, stuck_at.unwrap_or(self.tick), 0, 0, stamp(self.tick)]);
        });
    }

    fn error(&self) -> String {
        self.agent.status().storage_error.unwrap_or_default()
    }

    /// Stops the agent, and checks that the recording counts what `status` did. Gives the sweeps taken, too.
    fn settle(mut self) -> (ReadBack, u64) {
        self.run(2, Trouble::None, None);
        let status = self.agent.status();
        drop(self.agent);
        let read = ReadBack::at(&self.scratch.dir());
        assert_eq!(read.lost(), (status.devices[0].lost_sweeps, status.lost_records), "{:?}", read.losses);
        (read, status.devices[0].sweeps)
    }
}

#[test]
fn on_a_full_disk_the_oldest_history_makes_way_and_a_hang_is_still_captured() {
    let mut rig = Rig::new("stall_after = 1\nstorage.history_size = \"256KiB\"");
    rig.run(300, Trouble::Holds(80_000), None);
    let stamps = ReadBack::at(&rig.scratch.dir()).stamps("fpga0");
    assert!(stamps[0] > 1000 && stamps.len() > 5000 && stamps.last() > Some(&29_900), "{}", stamps[0]);
    rig.run(2, Trouble::Holds(used_bytes(&rig.scratch.dir())), Some(7));
    assert_eq!(explain(&rig.agent.last_incident().unwrap())["findings"][0]["kind"], "queue-stall");
    let (read, _) = rig.settle();
    assert_eq!((read.lost(), read.damage.len()), ((0, 0), 0));
}

#[test]
fn a_disk_that_is_smaller_than_a_segment_is_recorded_on_again() {
    let mut rig = Rig::new("stall_after = 1\nstorage.lead_up = 5");
    rig.run(150, Trouble::Holds(40_000), None);
    let lost = rig.agent.status().devices[0].lost_sweeps;
    rig.run(200, Trouble::Holds(40_000), None);
    assert_eq!((lost > 0, rig.agent.status().devices[0].lost_sweeps, rig.error().as_str()), (true, lost, ""));
    assert!(ReadBack::at(&rig.scratch.dir()).stamps("fpga0").last() > Some(&34_900));
}

#[test]
fn a_disk_that_is_full_for_a_moment_does_not_cost_the_only_segment() {
    let mut rig = Rig::new("");
    rig.run(40, Trouble::None, None);
    rig.run(3, Trouble::Holds(0), None);
    assert_eq!(rig.settle().0.stamps("fpga0")[0], 1);
}

#[test]
fn a_hang_on_a_disk_that_takes_nothing_gets_its_incident_once_it_does() {
    for (trouble, cause) in [(Trouble::Holds(0), "No space left"), (Trouble::ReadOnly, "Read-only")] {
        let mut rig = Rig::new("stall_after = 1");
        rig.run(2, Trouble::None, None);
        rig.run(5, trouble, Some(7));
        let status = rig.agent.status();
        assert!(rig.error().contains(cause) && status.devices[0].lost_sweeps > 400 && status.lost_records > 0);
        assert_eq!(rig.scratch.dir().join("incidents").read_dir().unwrap().count(), 0);
        rig.run(2, Trouble::None, Some(7));
        assert_eq!((rig.error().as_str(), rig.scratch.recordings("incidents").len()), ("", 1));
        assert_eq!(explain(&rig.scratch.dir())["state"], "stalled");
        let (read, taken) = rig.settle();
        assert_eq!((read.sweeps_of("fpga0").len() as u64 + read.lost().0, read.damage.len()), (taken, 0));
    }
}

#[test]
fn what_a_failed_sync_may_have_lost_is_counted_and_its_file_is_left() {
    let mut rig = Rig::new("");
    rig.run(2, Trouble::None, None);
    rig.run(1, Trouble::FailingSyncs, None);
    assert!(rig.error().contains("cannot sync the history"), "{}", rig.error());
    rig.run(1, Trouble::None, None);
    assert_eq!(rig.scratch.recordings("history").len(), 2);
    assert_eq!(rig.settle().0.lost(), (80, 0));
}

#[test]
fn the_losses_of_a_device_that_has_gone_are_still_recorded() {
    let mut rig = Rig::new("");
    rig.run(3, Trouble::ReadOnly, None);
    rig.agent.set_paused(true);
    rig.run(1, Trouble::ReadOnly, None);
    assert_eq!(rig.settle().0.lost(), (300, 2));
}

#[test]
fn a_card_that_hangs_while_the_writer_is_stalled_is_captured_afterwards() {
    let mut rig = CardRig::new(&scenario(STARVED, "blackhole", "newest"), "stall_after = 1");
    for _ in 0..800 {
        rig.simulator.step(TICK).unwrap();
        rig.agent.advance_samplers(TICK);
    }
    assert!(rig.device().lost_sweeps > 0);
    let verdict = explain(&rig.run_to_incident());
    assert_eq!(verdict["findings"][0]["kind"], "queue-empty");
    let device = rig.device();
    drop(rig.agent);
    let read = ReadBack::at(&rig.scratch.dir());
    assert_eq!(
        (read.lost().0, read.sweeps_of("tt0").len() as u64),
        (device.lost_sweeps, device.sweeps - device.lost_sweeps)
    );
}

#[test]
fn under_any_mix_of_troubles_each_sweep_is_kept_or_counted() {
    let (runs, mut all_taken, mut all_lost, mut incidents) = (campaign_size(8, 300), 0, 0, 0);
    for number in 0..runs {
        let (mut rig, mut dice, mut has_failed_sync) = (Rig::new("stall_after = 1"), dice(number), false);
        for episode in 0..12 {
            let (before, seconds) = (files_under(&rig.scratch.dir()), dice.random_range(1..5));
            let stuck_at = dice.random_bool(0.4).then_some(episode);
            match dice.random_range(0..6) {
                0 => (0..seconds * 150).for_each(|_| rig.agent.advance_samplers(TICK)),
                1 => rig.agent.set_paused(dice.random_bool(0.3)),
                2 => rig.run(seconds, Trouble::ReadOnly, stuck_at),
                // Where there is but one segment, a full disk removes nothing, and so each sweep can be looked for.
                3 if rig.scratch.recordings("history").len() == 1 && number % 2 == 0 => rig.run(
                    seconds,
                    Trouble::Holds(used_bytes(&rig.scratch.dir()) + dice.random_range(0..2000)),
                    stuck_at,
                ),
                3 if number % 2 == 1 => {
                    rig.run(seconds, Trouble::FailingSyncs, stuck_at);
                    has_failed_sync = true;
                }
                _ => rig.run(seconds, Trouble::None, stuck_at),
            }
            rig.trouble.set(Trouble::None);
            assert_unrepaired(&before, &files_under(&rig.scratch.dir()));
        }
        let status = rig.agent.status();
        if has_failed_sync {
            // What such a sync covered counts as lost, though this disk kept it, reports of losses included.
            rig.run(2, Trouble::None, None);
            let device = rig.agent.status().devices.remove(0);
            drop(rig.agent);
            let read = ReadBack::at(&rig.scratch.dir());
            assert!(read.sweeps_of("fpga0").len() as u64 + device.lost_sweeps >= device.sweeps, "run {number}");
            assert!(read.lost().0 >= device.lost_sweeps && read.lost().1 >= status.lost_records, "run {number}");
        } else {
            let (read, taken) = rig.settle();
            assert_eq!(
                (read.sweeps_of("fpga0").len() as u64 + read.lost().0, read.damage.len()),
                (taken, 0),
                "{number}"
            );
            assert!(read.stamps("fpga0").is_sorted() && read.marked(Mark::INCIDENT) as u64 >= status.incidents);
        }
        all_taken += status.devices[0].sweeps;
        all_lost += status.devices[0].lost_sweeps;
        incidents += status.incidents;
    }
    println!(
        "disk troubles: {runs} runs, {incidents} incidents, {all_taken} sweeps, {all_lost} of them counted as lost"
    );
    assert!(all_lost > 0 && incidents > 0);
}

/// The real agent, with its directory on a tmpfs that only it sees.
fn agent_on_tmpfs(scratch: &Scratch, options: &str, config: &str) -> Command {
    std::fs::create_dir(scratch.dir()).unwrap();
    let (agent, mut command) = (scratch.agent_command(config), Command::new("unshare"));
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs -o "$0" none "$1" && shift && exec "$@""#,
    ]);
    command.arg(options).arg(scratch.dir()).arg(agent.get_program()).args(agent.get_args());
    command
}

#[test]
#[ignore = "needs a mount namespace"]
fn the_real_agent_outlasts_a_real_full_disk() {
    let scratch = Scratch::new();
    let fpga = Fpga::new(&scratch, "fpga0");
    let config = fpga.config.replace("rate_hz = 100", "rate_hz = 500");
    let agent = Process::spawn(agent_on_tmpfs(&scratch, "size=256k", &config).stderr(Stdio::null()));
    let directory = PathBuf::from(format!("/proc/{}/root{}", agent.0.id(), scratch.dir().display()));
    let status = |what, holds: &dyn Fn(&serde_json::Value) -> bool| {
        wait_for(what, || stallscope!("status", "--json", "--dir", directory).stdout.parse().ok().filter(holds))
    };
    status("a start", &|_| true);
    assert!(std::fs::write(directory.join("ballast"), [1; 256 << 10]).is_err());
    let full = status("a loss", &|status| status["devices"][0]["lost_sweeps"].as_u64() > Some(0));
    assert!(full["storage_error"].as_str().unwrap().contains("No space left"), "{full}");
    std::fs::remove_file(directory.join("ballast")).unwrap();
    status("the recording to count what status does", &|status| {
        let checked =
            stallscope!("verify", "--json", directory).stdout.parse::<serde_json::Value>().unwrap_or_default();
        let is_sound = status["storage_error"].is_null() && checked["damaged_frames"] == 0;
        is_sound && checked["lost_sweeps"] == status["devices"][0]["lost_sweeps"]
    });
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_start_on_a_read_only_disk_is_refused_with_the_place_and_the_cause() {
    let scratch = Scratch::new();
    let output = agent_on_tmpfs(&scratch, "ro", "").output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(error.contains(scratch.dir().to_str().unwrap()) && error.contains("Read-only file system"), "{error}");
}
