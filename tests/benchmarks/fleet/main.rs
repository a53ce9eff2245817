//! 250 hosts of 8 cards on one analyzer: throughput, memory, and the time from capture to verdict.
//!
//!     cargo build --release && cargo run --example fleet -- target/release/stallscope
//!
//! Each host is a thread with a connection, which replays what the real agent recorded of eight simulated cards.
//! `scale.rs` has the other two tables.

#[path = "../src/cards.rs"]
#[allow(dead_code)]
mod cards;
mod host;
#[path = "../../e2e/analyzer/planted.rs"]
#[allow(dead_code)]
mod planted;
mod scale;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use stallscope_test_support::{Process, wait_for};

use self::host::{Host, Recording};

const CARDS: usize = 8;
/// At a tick a sweep, this fills the minute of history that an incident holds.
const HEALTHY_TICKS: u32 = 300;
const TARGET: Duration = Duration::from_secs(2);
const FLAT_OUT: Duration = Duration::from_secs(5);
const POD: usize = 16;
const TABLES: [&str; 3] = ["stream", "hosts", "lists"];

#[derive(Parser)]
struct Args {
    /// A release build of `stallscope`
    binary: PathBuf,
    #[arg(long, default_value_t = 250)]
    hosts: usize,
    /// How many hosts hang, two a second
    #[arg(long, default_value_t = 100)]
    hangs: usize,
    /// Only one of the tables
    #[arg(long, value_parser = TABLES)]
    only: Option<String>,
}

fn main() {
    let Args { binary, hosts, hangs, only } = Args::parse();
    for table in TABLES.into_iter().filter(|table| only.as_deref().is_none_or(|only| only == *table)) {
        match table {
            "stream" => stream(binary.clone(), hosts, hangs),
            "hosts" => scale::hosts(&binary),
            _ => scale::lists(&binary),
        }
    }
}

fn stream(binary: PathBuf, hosts: usize, hangs: usize) {
    let mut rig = cards::Rig::new(&cards::hanging(CARDS, HEALTHY_TICKS, cards::Hang::Starved), "");
    let incident = fs::read(rig.next_incident(cards::SWEEP)).unwrap();
    let recording = Recording::new(&rig.into_history(), incident);
    let scratch = tempfile::tempdir_in(binary.parent().unwrap()).unwrap();
    let (analyzer, url) = serve(&binary, scratch.path());
    let pid = analyzer.0.id();
    let mut fleet: Vec<Host> = (0..hosts).map(|index| Host::new(&url, index, CARDS, &recording)).collect();

    println!("{hosts} hosts of {CARDS} cards; an incident is {:.1} MB\n", recording.incident.len() as f64 / 1e6);
    println!("| What | Measured | Baseline |\n|---|---|---|");
    let quiet = run(&mut fleet, pid, |host, start| host.stream(start, Duration::from_secs(10), None));
    println!("| History alone | {} | |", quiet.describe());

    let length = Duration::from_millis(500) * hangs as u32;
    let trickle = run(&mut fleet, pid, |host, start| {
        let hangs_at = (host.index < hangs).then(|| Duration::from_millis(500) * host.index as u32);
        host.stream(start, length, hangs_at)
    });
    let p99 = trickle.percentile(99);
    println!("| With two hangs a second | {} | |", trickle.describe());
    println!(
        "| Capture to verdict, {} hangs | median {:.2} s, 99th percentile {:.2} s: the target of {TARGET:?} is {} | `explain` alone: {:.2} s |",
        trickle.latencies.len(),
        trickle.percentile(50).as_secs_f64(),
        p99.as_secs_f64(),
        if p99 < TARGET { "met" } else { "MISSED" },
        explain_alone(&binary, scratch.path(), &recording.incident).as_secs_f64(),
    );

    let second = Duration::from_secs(1);
    let burst =
        run(&mut fleet, pid, |host, start| host.stream(start, second * 3, (host.index < POD).then_some(second)));
    let [first, last] = [0, 100].map(|percent| burst.percentile(percent).as_secs_f64());
    let outcome = if last < TARGET.as_secs_f64() { "met" } else { "MISSED" };
    println!(
        "| Capture to verdict, {POD} hosts at once | first {first:.2} s, last {last:.2} s: the target of {TARGET:?} is {outcome} | |"
    );

    let flat_out = run(&mut fleet, pid, |host, start| host.flood(start + FLAT_OUT));
    let bare = bare_appends(scratch.path(), (flat_out.bytes / flat_out.requests) as usize);
    println!(
        "| Flat out | {} | one thread's append and sync of the same size: {bare:.0} a second |",
        flat_out.describe()
    );
    println!("| Memory | {:.0} MiB at most | |", peak_mib(pid));
}

fn peak_mib(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kib.unwrap() / 1024.0
}

fn serve(binary: &Path, scratch: &Path) -> (Process, String) {
    let (log, mut command) = (scratch.join("log"), Command::new(binary));
    command.args(["serve", "--listen", "127.0.0.1:0", "--config", "/dev/null", "--dir"]).arg(scratch.join("analyzer"));
    let process = Process::spawn(command.stderr(File::create(&log).unwrap()));
    let url = || Some(fs::read_to_string(&log).ok()?.split_once("listening on ")?.1.split_once('\n')?.0.to_owned());
    (process, wait_for("the analyzer", url))
}

#[derive(Default)]
struct Phase {
    requests: u64,
    bytes: u64,
    latencies: Vec<Duration>,
    seconds: f64,
    cpu_seconds: f64,
}

impl Phase {
    fn describe(&self) -> String {
        let [requests, megabytes, cores] =
            [self.requests as f64, self.bytes as f64 / 1e6, self.cpu_seconds].map(|all| all / self.seconds);
        format!("{requests:.0} requests and {megabytes:.1} MB a second, on {cores:.2} of a core")
    }

    fn percentile(&self, percent: usize) -> Duration {
        self.latencies[(self.latencies.len() * percent).div_ceil(100).max(1) - 1]
    }
}

fn run(fleet: &mut [Host], pid: u32, play: impl Fn(&mut Host, Instant) -> Option<Duration> + Sync) -> Phase {
    let (start, cpu_before) = (Instant::now(), cpu_seconds(pid));
    let mut latencies: Vec<Duration> = thread::scope(|scope| {
        let threads: Vec<_> = fleet.iter_mut().map(|host| scope.spawn(|| play(host, start))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    latencies.sort();
    let (seconds, cpu_seconds) = (start.elapsed().as_secs_f64(), cpu_seconds(pid) - cpu_before);
    let (requests, bytes) =
        fleet.iter_mut().map(Host::take_counts).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    Phase { requests, bytes, latencies, seconds, cpu_seconds }
}

fn cpu_seconds(pid: u32) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}

fn explain_alone(binary: &Path, scratch: &Path, incident: &[u8]) -> Duration {
    let path = scratch.join("incident.stall");
    fs::write(&path, incident).unwrap();
    let once = |_| {
        let start = Instant::now();
        assert!(Command::new(binary).arg("explain").arg(&path).stdout(Stdio::null()).status().unwrap().success());
        start.elapsed()
    };
    (0..3).map(once).min().unwrap()
}

fn bare_appends(scratch: &Path, size: usize) -> f64 {
    let (mut file, bytes, start) = (File::create(scratch.join("bare")).unwrap(), vec![1; size], Instant::now());
    let appends = (0..).take_while(|_| start.elapsed() < Duration::from_secs(1));
    appends.inspect(|_| file.write_all(&bytes).and_then(|()| file.sync_data()).unwrap()).count() as f64
        / start.elapsed().as_secs_f64()
}
