//! The real agent is killed at random moments, again and again in the same directory.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use rand::Rng;
use stallscope_agent::ask;
use stallscope_analysis::{Replay, explain};
use stallscope_protocol::control::{Request, Response};
use stallscope_protocol::record::Mark;
use stallscope_sim::Simulator;
use stallscope_test_support::{Process, campaign_size, wait_for};

use crate::campaign::{Files, ReadBack, assert_unrepaired, dice, files_under, is_recording, stamp};
use crate::rigs::{Fpga, STARVED, Scratch, TICK, scenario};

const SECOND: Duration = Duration::from_secs(1);
const HANG: Duration = Duration::from_millis(1300);

#[derive(Default)]
struct Tally {
    kills: u32,
    in_start: u32,
    in_capture: u32,
    torn_files: usize,
    /// For each kill of an agent that was sampling.
    missing: Vec<Duration>,
}

/// One directory, and the devices that its agents watch.
struct Bench {
    scratch: Scratch,
    /// In memory where that can be had. A kill spares what was written, synced or not, and a busy disk would only add
    /// its own delays.
    recordings: tempfile::TempDir,
    fpga: Fpga,
    card: Option<Simulator>,
    began: Instant,
    /// When the device last changed, and how long after that was due.
    ticks: Vec<(Duration, Duration)>,
}

impl Bench {
    fn new(has_card: bool) -> Self {
        let scratch = Scratch::new();
        let recordings = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        std::os::unix::fs::symlink(recordings.path(), scratch.dir()).unwrap();
        let card = scenario(STARVED, "blackhole", "newest");
        let mut card = has_card.then(|| Simulator::new(&card, &scratch.path("sysroot")).unwrap());
        card.iter_mut().for_each(|card| card.step(SECOND).unwrap());
        Self { fpga: Fpga::new(&scratch, "fpga0"), scratch, recordings, card, began: Instant::now(), ticks: Vec::new() }
    }

    /// The window shows this test's clock, and hangs again and again.
    fn run_for(&mut self, time: Duration) {
        let end = self.began.elapsed() + time;
        while let Some(left) = end.checked_sub(self.began.elapsed()) {
            let due = self.began.elapsed() + left.min(TICK);
            std::thread::sleep(left.min(TICK));
            let now = self.began.elapsed();
            let consumed = now.div_duration_f64(HANG) as u32;
            self.fpga.set(&[consumed + 1, consumed, 0, 0, stamp(now.as_millis() as u32)]);
            self.ticks.push((now, now.saturating_sub(due)));
            self.card.iter_mut().for_each(|card| card.step(TICK / 5).unwrap());
        }
    }

    fn start(&self) -> Process {
        Process::spawn(&mut self.scratch.agent_command(&format!("stall_after = 0.4\n{}", self.fpga.config)))
    }

    fn await_sampling(&self) {
        wait_for("the agent to sample", || match ask(&self.scratch.dir(), &Request::Status) {
            Ok(Response::Status(status)) => status.devices.into_iter().find(|it| it.name == "fpga0" && it.sweeps > 0),
            _ => None,
        });
    }

    /// How long the machine kept this thread waiting in the last two seconds. The agent had no better luck.
    fn starvation(&self, now: Duration) -> Duration {
        self.ticks.iter().rev().take_while(|(at, _)| *at + 2 * SECOND > now).map(|&(_, late)| late).sum()
    }
}

fn kill_repeatedly(lane: u64, kills: u64) -> Tally {
    let (mut bench, mut dice, mut tally) = (Bench::new(lane.is_multiple_of(4)), dice(lane), Tally::default());
    let mut before = Files::new();
    for kill in 0..kills {
        let mut agent = bench.start();
        let mut sampling_since = None;
        if (lane + kill) % 8 == 7 {
            bench.run_for(Duration::from_micros(dice.random_range(0..30_000)));
            tally.in_start += 1;
        } else {
            bench.await_sampling();
            sampling_since = Some(bench.began.elapsed());
            bench.run_for(Duration::from_millis(dice.random_range(0..2500)));
        }
        // A window's capture is too short to be hit by chance.
        if sampling_since.is_some() && dice.random_ratio(1, 3) {
            let mut socket = UnixStream::connect(bench.scratch.dir().join("control.sock")).unwrap();
            socket.write_all(b"{\"request\":\"capture\"}\n").unwrap();
            bench.run_for(Duration::from_micros(1 << dice.random_range(8..18)));
        }
        let killed_at = bench.began.elapsed();
        agent.0.kill().unwrap();
        assert_eq!(agent.0.wait().unwrap().signal(), Some(9), "the agent had ended by itself");

        let after = files_under(bench.recordings.path());
        assert_unrepaired(&before, &after);
        assert!(before.iter().all(|(path, bytes)| after.contains_key(path) || bytes.is_empty() || !is_recording(path)));
        let written = || after.iter().filter(|(path, _)| is_recording(path) && !before.contains_key(*path));
        let read = ReadBack::of(written());
        read.assert_only_ends_are_torn();
        let (numbers, stamps) = (read.sweeps_of("fpga0").iter().map(|sweep| sweep.number), read.stamps("fpga0"));
        let absent = numbers.max().map_or(0, |last| last + 1 - stamps.len() as u64);
        assert!(stamps.is_sorted() && absent <= read.lost().0, "lane {lane}, kill {kill}: {absent} sweeps are absent");
        if let Some(since) = sampling_since {
            let newest = Duration::from_millis(stamps.last().copied().unwrap_or(0).into());
            let (missing, excuse) = (killed_at.saturating_sub(newest.max(since)), bench.starvation(killed_at));
            assert!(missing <= SECOND + excuse, "lane {lane}, kill {kill}: {missing:?} missing, {excuse:?} starved");
            tally.missing.push(missing);
        }
        let unfinished = |begin, end| read.marked(begin) > read.marked(end);
        let is_in_capture =
            unfinished(Mark::INCIDENT, Mark::INCIDENT_COMPLETE) || unfinished(Mark::CAPTURE, Mark::CAPTURE_END);
        if let Some((_, incident)) = written().rfind(|(path, _)| is_in_capture && path.starts_with("incidents")) {
            let mut replay = Replay::default();
            replay.add("incident", incident);
            assert!(!explain(&replay).devices.is_empty());
        }
        tally.kills += 1;
        tally.in_capture += u32::from(is_in_capture);
        tally.torn_files += read.damage.len();
        before = after;
    }
    let mut agent = bench.start();
    bench.await_sampling();
    assert!(agent.terminate().success());
    tally
}

#[test]
fn a_kill_takes_at_most_a_second_and_leaves_nothing_to_repair() {
    let (lanes, kills) = (campaign_size(6, 20), campaign_size(4, 50));
    let lanes: Vec<_> = (0..lanes).map(|lane| std::thread::spawn(move || kill_repeatedly(lane, kills))).collect();
    let tallies: Vec<Tally> = lanes.into_iter().map(|lane| lane.join().unwrap()).collect();
    let sum = |part: fn(&Tally) -> u32| tallies.iter().map(part).sum::<u32>();
    let missing = || tallies.iter().flat_map(|tally| &tally.missing);
    println!(
        "kills: {}, {} during a start, {} in a capture; {} torn files; at most {:.0?} missing, and over a second in {}",
        sum(|tally| tally.kills),
        sum(|tally| tally.in_start),
        sum(|tally| tally.in_capture),
        sum(|tally| tally.torn_files as u32),
        missing().max().unwrap(),
        missing().filter(|&&missing| missing > SECOND).count(),
    );
}
