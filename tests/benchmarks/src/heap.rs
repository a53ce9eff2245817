//! An allocator that counts, and the tests that no kind of sampler allocates for a sweep.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });

struct Counting;

fn count(freed: usize, taken: usize) {
    CALLS.set(CALLS.get() + 1);
    let change = taken.wrapping_sub(freed);
    PEAK.fetch_max(LIVE.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
}

// SAFETY: it hands every call to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: as above.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that this process holds.
pub fn live() -> usize {
    LIVE.load(Relaxed)
}

/// Gives the bytes that it starts from.
pub fn restart_peak() -> usize {
    PEAK.store(live(), Relaxed);
    live()
}

pub fn peak() -> usize {
    PEAK.load(Relaxed)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::time::Duration;

    use stallscope_agent::Stepped;
    use stallscope_protocol::sweep::Depth;
    use stallscope_sim::{Scenario, amdgpu, hexagon};

    use super::CALLS;
    use crate::cards::{Cards, blocks_of, history_in, in_memory, stepped};

    const PERIOD: Duration = Duration::from_millis(10);

    /// Takes a sweep after each call of `device`, and gives how many of the last 200 called the allocator.
    fn sweeps_that_allocate(agent: &mut Stepped, warm_up: usize, mut device: impl FnMut()) -> usize {
        let sweeps = |agent: &Stepped| agent.status().devices[0].sweeps;
        let mut allocates = |agent: &mut Stepped| {
            device();
            let before = CALLS.get();
            agent.advance_samplers(PERIOD);
            let allocates = CALLS.get() > before;
            agent.advance(Duration::ZERO);
            allocates
        };
        (0..warm_up).for_each(|_| _ = allocates(agent));
        let before = sweeps(agent);
        let count = (0..200).filter(|_| allocates(agent)).count();
        assert_eq!(sweeps(agent) - before, 200);
        count
    }

    #[test]
    fn a_card_is_swept_at_any_depth_without_allocating() {
        let full = "profile = 'full'\ntenstorrent.debug_bus = true";
        let cases = [
            ("healthy", "", Depth::Glance),
            ("healthy", full, Depth::Glance),
            ("long-launch", "", Depth::Closer),
            ("starved-everywhere", "stall_after = '5s'", Depth::Deep),
        ];
        for (scenario, config, depth) in cases {
            let mut cards = Cards::new(&Scenario::builtin(scenario, &Default::default()).unwrap());
            let (directory, config) = (in_memory(), format!("{config}\ntenstorrent.rate_hz = 100"));
            let mut agent = stepped(&config, directory.path(), cards.sysroot.path());
            assert_eq!(sweeps_that_allocate(&mut agent, 60, || cards.tick()), 0, "{scenario}, {config}");
            drop(agent);
            let sweeps = blocks_of(&history_in(directory.path())).into_iter().flat_map(|block| block.sweeps);
            assert_eq!(sweeps.map(|sweep| sweep.depth).max(), Some(depth), "{scenario}");
        }
    }

    #[test]
    fn a_window_is_swept_without_allocating() {
        let (directory, file) = (in_memory(), tempfile::NamedTempFile::new().unwrap());
        let config = format!(
            "[[window]]\npath = {:?}\nqueues = [{{ name = 'dma', produced = 'in', consumed = 'out' }}]
            registers = [{{ name = 'in', offset = 0, kind = 'counter' }}, {{ name = 'out', offset = 4, kind = 'counter' }}]",
            file.path()
        );
        let mut done = 0u64;
        let mut work = || {
            done += 1;
            file.as_file().write_all_at(&(done << 32 | (done + done % 3)).to_le_bytes(), 0).unwrap();
        };
        work();
        let mut agent = stepped(&config, directory.path(), directory.path());
        assert_eq!(sweeps_that_allocate(&mut agent, 10, work), 0);
    }

    #[test]
    fn a_dsp_is_swept_without_allocating() {
        let (directory, sysroot) = (in_memory(), in_memory());
        let _board = hexagon::start(hexagon::scenarios().next().unwrap().0, sysroot.path()).unwrap();
        let mut agent = stepped("hexagon.rate_hz = 100", directory.path(), sysroot.path());
        assert_eq!(sweeps_that_allocate(&mut agent, 10, || ()), 0);
    }

    #[test]
    fn a_gpu_and_its_waves_are_swept_without_allocating() {
        let (directory, sysroot) = (in_memory(), in_memory());
        let mut gpu = amdgpu::start("amd-long-job", sysroot.path()).unwrap();
        let mut agent = stepped("profile = 'full'\namdgpu.rate_hz = 100", directory.path(), sysroot.path());
        assert_eq!(sweeps_that_allocate(&mut agent, 200, || gpu.advance(PERIOD).unwrap()), 0);
    }
}
