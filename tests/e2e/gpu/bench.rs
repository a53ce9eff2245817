//! The agent in virtual time, on the fake's clock: every access that it makes moves that clock on.

use std::path::Path;
use std::time::Duration;

use stallscope_agent::{Config, Stepped};
use stallscope_fake_gpu::{FakeGpu, Interface, Job, Lane};
use stallscope_sim::amdgpu::{Chip, UserQueue, Wave, WaveSlot};
use stallscope_test_support::wait_for;
use tempfile::TempDir;

use crate::recording::{Recording, files};

pub const CHIPS: [Chip; 5] = [Chip::VEGA20, Chip::MI300, Chip::NAVI21, Chip::NAVI31, Chip::NAVI48];
pub const QUEUE: Lane = Lane::User(UserQueue { pid: 4242, number: 0 });
pub const CODE_PAGE: u64 = 0x7F12_3456_7000;
/// Jobs start here, so that their PCs lie in two of the agent's windows.
pub const ENTRY: u64 = CODE_PAGE + 0x5F0;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// With fewer CUs, for a test that does not race the reset.
pub fn small(chip: Chip) -> Chip {
    Chip { engines: 2, cus: 2, ..chip }
}

/// Each word is its own offset and the VMID, so that no two places hold the same.
pub fn code(vmid: u32) -> Vec<u8> {
    (0..0x1000).step_by(4).flat_map(|offset: u32| (vmid << 24 | offset).to_le_bytes()).collect()
}

/// One wave on each SIMD, circling through 12 instructions for ever.
pub fn endless(chip: &Chip, lane: Lane) -> Job {
    let (vmid, me) = if lane == Lane::GraphicsRing { (3, 0) } else { (8, 1) };
    let (places, wave) = (chip.places(chip.wave_slots - 1), Wave { pc: ENTRY, vmid, me, ..Wave::default() });
    Job { lane, places, wave, instructions: 12, wave_life: None, length: None }
}

/// As the agent should name it.
pub fn subject(chip: &Chip, place: WaveSlot) -> String {
    let WaveSlot { xcc, se, sh, cu, simd, wave } = place;
    let (cu, simd) = if chip.has_wgps() { (cu / 4, cu % 4) } else { (cu, simd) };
    format!("xcc{xcc}/se{se}/sh{sh}/cu{cu}/simd{simd}/wave{wave}")
}

pub fn start_agent(config: &str, directory: &Path, sysroot: &Path) -> Stepped {
    Stepped::start(Config::parse(config, Path::new("agent.toml")).unwrap(), directory, sysroot).unwrap()
}

pub struct Bench {
    pub agent: Option<Stepped>,
    pub fake: FakeGpu,
    pub directory: TempDir,
    /// The fake's time when the agent's clock last moved.
    synced: Duration,
}

impl Bench {
    /// With no agent yet.
    pub fn mount(chip: Chip, interface: Interface) -> Self {
        let fake = FakeGpu::mount(chip, interface);
        [3, 8, 9].into_iter().for_each(|vmid| fake.model().map(chip.map(vmid, CODE_PAGE, &code(vmid))));
        Self { agent: None, fake, directory: tempfile::tempdir().unwrap(), synced: Duration::ZERO }
    }

    pub fn start(&mut self, config: &str) {
        self.agent = Some(start_agent(config, self.directory.path(), self.fake.sysroot()));
        self.run(ms(100));
    }

    pub fn new(chip: Chip, interface: Interface, config: &str) -> Self {
        let mut bench = Self::mount(chip, interface);
        bench.start(config);
        bench
    }

    pub fn agent(&mut self) -> &mut Stepped {
        self.agent.as_mut().expect("a running agent")
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.fake.model().now + time;
        while self.synced < end {
            let mut model = self.fake.model();
            let was_charged = model.now > self.synced;
            model.wait(if was_charged { Duration::from_micros(100) } else { ms(5) });
            let passed = model.now - std::mem::replace(&mut self.synced, model.now);
            drop(model);
            self.agent().advance(passed);
        }
    }

    pub fn submit(&mut self, job: &Job, then_run: Duration) {
        self.fake.model().submit(job.clone());
        self.run(then_run);
    }

    /// The only incident, once its deferred reads are done.
    #[track_caller]
    pub fn incident(&mut self) -> Recording {
        assert!(!files(&self.directory.path().join("incidents")).is_empty(), "there is no incident");
        wait_for("the incident to be complete", || {
            self.run(ms(5));
            self.agent().last_incident()
        });
        Recording::incident(self.directory.path())
    }

    #[track_caller]
    pub fn assert_no_incident(&self) {
        let incidents = files(&self.directory.path().join("incidents"));
        assert!(incidents.is_empty(), "{:#?}", Recording::read(&incidents).marks);
    }

    /// Stops the agent, which must leave nothing behind on the GPU.
    pub fn history(&mut self) -> Recording {
        self.agent = None;
        let model = self.fake.model();
        assert_eq!((model.holds, model.halted_xccs.len()), (0, 0), "holds and halted XCCs");
        Recording::read(&files(&self.directory.path().join("history")))
    }
}

/// The recording has each of the job's waves and no other, with the code on both sides of its PC.
#[track_caller]
pub fn assert_has_waves_and_code(recording: &Recording, chip: &Chip, job: &Job) {
    let waves = recording.waves(0);
    assert_eq!(waves.len(), job.places.len(), "waves of {chip:?}");
    let (vmid, code) = (job.wave.vmid, code(job.wave.vmid));
    for &place in &job.places {
        let pc = waves[subject(chip, place).as_str()].pc().unwrap();
        assert!((ENTRY..ENTRY + 4 * job.instructions).contains(&pc));
        let space = if chip.xccs > 1 { format!("xcc{}/vmid{vmid}", place.xcc) } else { format!("vmid{vmid}") };
        let expected = &code[(pc - 256 - CODE_PAGE) as usize..][..512];
        assert!(recording.code_at(&space, pc - 256, 512) == Some(expected), "code at {pc:#x} of {space} on {chip:?}");
    }
}
