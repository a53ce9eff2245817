//! The power fails. What survives is worked out from the recorder's system calls, by the least that POSIX promises: a
//! file's bytes up to its last sync, and a name once its directory has been synced.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rand::Rng;
use rand::rngs::StdRng;
use stallscope_agent::{Config, Stepped};
use stallscope_protocol::frame::{self, StreamId};
use stallscope_protocol::record::Mark;
use stallscope_sim::Simulator;
use stallscope_test_support::campaign_size;

use crate::campaign::{Files, ReadBack, assert_unrepaired, dice, files_under, stamp};
use crate::intercept::{Answer, Call, intercept};
use crate::rigs::{Fpga, STARVED, Scratch, TICK, run, scenario};

const TICKS: u32 = 800;
const TICKS_A_SECOND: u32 = 100;
const CUTS_A_RUN: usize = 50;
/// The agent has to make both directories.
const AGENT: &str = "state/agent";

type Inode = u64;

struct Disk {
    root: PathBuf,
    /// Held open, so that a removed file can still be read and its number is not given to another.
    inodes: HashMap<Inode, File>,
    synced_bytes: HashMap<Inode, u64>,
    synced_names: HashMap<PathBuf, BTreeMap<PathBuf, Inode>>,
    /// As of the end of the last tick: the synced frames of each file, and the incidents that `status` has named.
    promised: HashMap<Inode, Vec<(StreamId, u64)>>,
    announced: Vec<PathBuf>,
    tick: u32,
    dice: StdRng,
    calls: usize,
    cuts: Vec<Cut>,
}

/// The disk after one loss of power, and what should be on it.
struct Cut {
    tick: u32,
    files: Files,
    promised: HashSet<(StreamId, u64)>,
    announced: Vec<PathBuf>,
}

impl Disk {
    fn names_in(&mut self, directory: &Path) -> BTreeMap<PathBuf, Inode> {
        let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let hold = |path: PathBuf| {
            let file = File::open(&path).unwrap();
            let inode = file.metadata().unwrap().ino();
            self.inodes.entry(inode).or_insert(file);
            (path, inode)
        };
        paths.map(hold).collect()
    }

    fn read(&self, inode: Inode, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.inodes[&inode].read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    fn note_sync(&mut self, path: &Path) {
        if path.is_dir() {
            let names = self.names_in(path);
            self.synced_names.insert(path.to_owned(), names);
        } else {
            let inode = self.names_in(path.parent().unwrap())[path];
            self.synced_bytes.insert(inode, path.metadata().unwrap().len());
        }
    }

    /// With `luck`, some of what was never synced is there too: names, part of a write, or its length without its bytes.
    fn survivors(&mut self, directory: &Path, luck: f64, files: &mut Files) {
        let (mut names, present) =
            (self.synced_names.get(directory).cloned().unwrap_or_default(), self.names_in(directory));
        names.retain(|path, _| present.contains_key(path) || !self.dice.random_bool(luck));
        names.extend(present.into_iter().filter(|_| self.dice.random_bool(luck)));
        for (path, inode) in names {
            let about = self.inodes[&inode].metadata().unwrap();
            if about.is_dir() {
                self.survivors(&path, luck, files);
                continue;
            }
            let synced = self.synced_bytes.get(&inode).copied().unwrap_or(0);
            let length =
                if self.dice.random_bool(luck) { self.dice.random_range(synced..=about.len()) } else { synced };
            let written = if self.dice.random() { length } else { synced };
            let mut bytes = self.read(inode, written);
            bytes.resize(length as usize, 0);
            files.insert(path.strip_prefix(&self.root).unwrap().to_owned(), bytes);
        }
    }

    /// Every call is as likely as any other to be among the cuts that are kept.
    fn perhaps_cut(&mut self) {
        self.calls += 1;
        let slot = if self.cuts.len() < CUTS_A_RUN { self.cuts.len() } else { self.dice.random_range(0..self.calls) };
        if slot >= CUTS_A_RUN {
            return;
        }
        let (mut files, luck) = (Files::new(), if self.dice.random() { 0.0 } else { 0.5 });
        self.survivors(&self.root.clone(), luck, &mut files);
        let is_retained = |(inode, _): &(&Inode, _)| self.inodes[inode].metadata().unwrap().nlink() > 0;
        let promised = self.promised.iter().filter(is_retained).flat_map(|(_, frames)| frames).copied().collect();
        let cut = Cut { tick: self.tick, files, promised, announced: self.announced.clone() };
        self.cuts.push(cut);
        if self.cuts.len() > CUTS_A_RUN {
            self.cuts.swap_remove(slot);
        }
    }

    fn end_tick(&mut self, last_incident: Option<PathBuf>) {
        for (&inode, &length) in &self.synced_bytes {
            let bytes = self.read(inode, length);
            let frames = frame::frames(&bytes).map(|frame| frame.unwrap().header);
            self.promised.insert(inode, frames.map(|header| (header.stream, header.sequence)).collect());
        }
        let incident = last_incident.map(|path| path.strip_prefix(&self.root).unwrap().to_owned());
        self.announced.extend(incident.filter(|path| !self.announced.contains(path)));
        for (path, inode) in self.names_in(&self.root.join(AGENT).join("incidents")) {
            let length = path.metadata().unwrap().len();
            assert_eq!(self.synced_bytes.get(&inode), Some(&length), "part of a capture waits for a sync");
        }
    }
}

/// Two windows, one of which hangs now and then; in every other run, a card that hangs too.
fn record(number: u64, is_sync_heeded: fn(&Path) -> bool) -> Vec<Cut> {
    let (scratch, mut dice) = (Scratch::new(), dice(number));
    let [steady, fitful] = ["steady", "fitful"].map(|name| Fpga::new(&scratch, name));
    let card = scenario(STARVED, "blackhole", "newest");
    let mut card = (number % 2 == 1).then(|| Simulator::new(&card, &scratch.path("sysroot")).unwrap());
    let root = scratch.path("disk");
    std::fs::create_dir(&root).unwrap();
    let (hang_ticks, request_tick) = (dice.random_range(130..300), dice.random_range(1..TICKS));
    let disk = Rc::new(RefCell::new(Disk {
        root: root.clone(),
        inodes: HashMap::new(),
        synced_bytes: HashMap::new(),
        synced_names: HashMap::new(),
        promised: HashMap::new(),
        announced: Vec::new(),
        tick: 0,
        dice,
        calls: 0,
        cuts: Vec::new(),
    }));
    let watched = disk.clone();
    let interception = intercept(&root, move |call, path| {
        let mut disk = watched.borrow_mut();
        disk.perhaps_cut();
        if call == Call::Sync && is_sync_heeded(path) {
            disk.note_sync(path);
        }
        Answer::Pass
    });
    // Segments are closed and removed within the run.
    let config = format!("stall_after = 1\nstorage.history_size = \"64KiB\"\n{}{}", steady.config, fitful.config);
    let config = Config::parse(&config, &scratch.path("agent.toml")).unwrap();
    let mut agent = Stepped::start(config, &root.join(AGENT), &scratch.path("sysroot")).unwrap();
    for tick in 1..=TICKS {
        disk.borrow_mut().tick = tick;
        steady.set(&[tick, tick, 0, 0, stamp(tick)]);
        fitful.set(&[1000, tick / hang_ticks, 0, 0, stamp(tick)]);
        card.iter_mut().for_each(|card| card.step(TICK).unwrap());
        let calls = disk.borrow().calls;
        if tick == request_tick {
            agent.request_capture();
        }
        agent.advance(TICK);
        if disk.borrow().calls > calls {
            disk.borrow_mut().end_tick(agent.last_incident());
        }
    }
    assert!(agent.status().incidents >= 3, "{:?}", agent.status());
    drop(interception);
    std::mem::take(&mut disk.borrow_mut().cuts)
}

/// Gives the ticks that are missing, and whether a capture was under way.
fn judge(cut: &Cut) -> (u32, bool) {
    let read = ReadBack::of(&cut.files);
    read.assert_only_ends_are_torn();
    assert_eq!(cut.promised.difference(&read.frames).count(), 0, "synced frames are gone at tick {}", cut.tick);
    let mut missing = 0;
    for device in ["steady", "fitful"] {
        let stamps = read.stamps(device);
        assert!(stamps.windows(2).all(|pair| pair[1] - pair[0] <= 1), "a gap at tick {}: {stamps:?}", cut.tick);
        missing = missing.max(cut.tick - stamps.last().unwrap_or(&0));
    }
    assert!(missing <= TICKS_A_SECOND, "{missing} ticks are missing at tick {}", cut.tick);
    for path in &cut.announced {
        assert_eq!(ReadBack::of(cut.files.get_key_value(path)).marked(Mark::INCIDENT_COMPLETE), 1, "{path:?}");
    }
    (missing, read.marked(Mark::INCIDENT) > read.marked(Mark::INCIDENT_COMPLETE))
}

fn start_again(cut: &Cut) {
    let scratch = Scratch::new();
    for (path, bytes) in &cut.files {
        scratch.write(path.strip_prefix("state").unwrap().to_str().unwrap(), bytes);
    }
    let (before, fpga) = (files_under(&scratch.dir()), Fpga::new(&scratch, "later"));
    let mut agent = scratch.stepped_agent(&format!("stall_after = 0.5\n{}", fpga.config));
    run(&mut agent, 1, |tick| fpga.set(&[1, 0, 0, 0, stamp(tick)]));
    assert_eq!((agent.status().storage_error, agent.status().incidents), (None, 1));
    drop(agent);
    let after = files_under(&scratch.dir());
    assert_unrepaired(&before, &after);
    assert_eq!(ReadBack::of(&after).stamps("later").last(), Some(&99));
}

#[test]
fn a_loss_of_power_takes_no_synced_frame_and_at_most_a_second() {
    let (mut cuts, mut in_captures, mut worst) = (0, 0, 0);
    for number in 0..campaign_size(2, 20) {
        for cut in record(number, |_| true) {
            let (missing, is_in_capture) = judge(&cut);
            start_again(&cut);
            (cuts, in_captures, worst) = (cuts + 1, in_captures + u32::from(is_in_capture), worst.max(missing));
        }
    }
    println!("power loss: {cuts} cuts, {in_captures} in a capture; at most {:?} missing", TICK * worst);
    assert!(in_captures > 0 && worst > 0);
}

#[test]
#[should_panic(expected = "synced frames are gone")]
fn the_campaign_notices_a_directory_that_is_not_synced() {
    record(0, |path| !path.ends_with(AGENT)).iter().filter(|cut| cut.tick > 100).for_each(|cut| _ = judge(cut));
}
