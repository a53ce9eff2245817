//! Visits the wave slots a few at a time, between sweeps, to tell a long job from a stuck one.
//!
//! A moving PC is not progress, but a wave that ends or starts is. Waves are grouped by the hardware queue that launched
//! them, and an engine has moved only when each of its groups has, so that a healthy process cannot hide a stuck one.

use stallscope_protocol::amdgpu::wave::{Origin, Slot, WaveRecord};

use super::hardware::{Powered, RECORD_BYTES};
use super::registers::fingerprint;
use super::timeouts::Engine;

/// Some 30 ms of reads. More would hold up a capture.
const MAX_SLOTS_A_STEP: usize = 1024;
const MAX_GROUPS: usize = 1024;

type GroupKey = (u8, Option<Origin>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Seen {
    NotYet,
    Empty,
    Wave { group: GroupKey, fingerprint: u64 },
}

struct Group {
    key: GroupKey,
    waves: usize,
    /// 0 until a wave is seen to end or start.
    changed_ns: u64,
}

impl Group {
    /// A record that cannot be decoded may be either engine's.
    fn runs_on(&self, engine: Engine) -> bool {
        self.key.1.is_none_or(|origin| (origin.me == 0) == (engine == Engine::Graphics))
    }
}

/// One SIMD, as a visit found it.
pub struct SimdSample {
    pub simd: usize,
    /// `None` when a read failed.
    pub waves: Option<u64>,
    pub pc: Option<u64>,
}

#[derive(Default)]
pub struct WaveSampler {
    slots: Vec<(Slot, Seen)>,
    slots_a_simd: usize,
    round_ns: u64,
    next_simd: usize,
    /// Up to when the visits have kept pace; `None` while it rests.
    paced_ns: Option<u64>,
    groups: Vec<Group>,
    /// By engine: the change that was last reported.
    reported_ns: [u64; 2],
}

impl WaveSampler {
    pub fn new(slots: &[Slot], slots_a_simd: u8, round_ns: u64) -> Self {
        let (slots, groups) =
            (slots.iter().map(|&slot| (slot, Seen::NotYet)).collect(), Vec::with_capacity(MAX_GROUPS));
        Self { slots, slots_a_simd: slots_a_simd.into(), round_ns, groups, ..Self::default() }
    }

    /// What was seen before a rest says nothing of the work after it.
    pub fn rest(&mut self) {
        if self.paced_ns.take().is_some() {
            self.slots.iter_mut().for_each(|(_, seen)| *seen = Seen::NotYet);
            self.groups.clear();
        }
    }

    /// Visits the SIMDs that are due, in rising order, and at least one after a rest. Allocates nothing.
    pub fn step(&mut self, gpu: &Powered, now_ns: u64, mut report: impl FnMut(SimdSample)) {
        let simds = self.slots.len() / self.slots_a_simd;
        let simd_ns = (self.round_ns / simds.max(1) as u64).max(1);
        let paced_ns =
            self.paced_ns.unwrap_or(now_ns.saturating_sub(simd_ns)).max(now_ns.saturating_sub(self.round_ns));
        let due = ((now_ns - paced_ns) / simd_ns) as usize;
        let count = due.min(MAX_SLOTS_A_STEP / self.slots_a_simd).min(simds - self.next_simd);
        self.paced_ns = Some(paced_ns + count as u64 * simd_ns);
        for simd in self.next_simd..self.next_simd + count {
            report(self.visit(gpu, simd, now_ns));
        }
        self.next_simd = (self.next_simd + count) % simds.max(1);
    }

    fn visit(&mut self, gpu: &Powered, simd: usize, now_ns: u64) -> SimdSample {
        let (mut buffer, mut waves, mut pc) = ([0; RECORD_BYTES], 0, None);
        for index in simd * self.slots_a_simd..(simd + 1) * self.slots_a_simd {
            let Some(record) = gpu.wave(self.slots[index].0, &mut buffer) else {
                return SimdSample { simd, waves: None, pc: None };
            };
            let wave = Some(record).filter(|record| record.is_sound());
            waves += u64::from(wave.is_some());
            pc = pc.or_else(|| wave?.pc());
            self.compare(index, wave, now_ns);
        }
        SimdSample { simd, waves: Some(waves), pc }
    }

    fn compare(&mut self, index: usize, wave: Option<WaveRecord>, now_ns: u64) {
        let (slot, before) = self.slots[index];
        let seen = |wave: WaveRecord| Seen::Wave { group: (slot.xcc, wave.origin()), fingerprint: fingerprint(wave) };
        let after = wave.map_or(Seen::Empty, seen);
        if before == after {
            return;
        }
        self.slots[index].1 = after;
        for (seen, change) in [(before, -1), (after, 1)] {
            let Seen::Wave { group: key, .. } = seen else { continue };
            if self.groups.len() < MAX_GROUPS && self.groups.iter().all(|group| group.key != key) {
                self.groups.push(Group { key, waves: 0, changed_ns: 0 });
            }
            if let Some(group) = self.groups.iter_mut().find(|group| group.key == key) {
                group.waves = group.waves.saturating_add_signed(change);
                group.changed_ns = if before == Seen::NotYet { group.changed_ns } else { now_ns };
            }
        }
    }

    /// Whether the engine's waves have turned over since this last said so.
    pub fn has_turned_over(&mut self, engine: Engine) -> bool {
        let groups = || self.groups.iter().filter(|group| group.runs_on(engine));
        let slowest = groups().filter(|group| group.waves > 0).map(|group| group.changed_ns).min();
        let changed_ns = slowest.or_else(|| groups().map(|group| group.changed_ns).max()).unwrap_or(0);
        let reported_ns = &mut self.reported_ns[usize::from(engine != Engine::Graphics)];
        changed_ns > std::mem::replace(reported_ns, changed_ns.max(*reported_ns))
    }

    /// Whether some group has the waves that it had a whole round ago.
    pub fn has_standing_waves(&self, engine: Engine, now_ns: u64) -> bool {
        let stands = |group: &Group| group.waves > 0 && group.changed_ns + self.round_ns < now_ns;
        self.groups.iter().any(|group| group.runs_on(engine) && stands(group))
    }
}
