//! Survives an access to a mapping whose pages were taken away.
//!
//! The handler puts anonymous memory in the mapping's place, so that the access completes when it is retried, and
//! leaves a flag for the caller. A SIGBUS from anywhere else stays fatal.

use std::cell::Cell;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering, compiler_fence};

use memmap2::MmapRaw;
use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    // Constant and without a destructor, so that the handler can use it with no lazy initialisation.
    /// The start and length of the mapping being accessed. The handler sets the length to 0.
    static GUARDED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

pub fn install() -> io::Result<()> {
    static INSTALLED: OnceLock<nix::Result<()>> = OnceLock::new();
    let result = INSTALLED.get_or_init(|| {
        // SAFETY: `sysconf` has no preconditions.
        PAGE_BYTES.store(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize, Ordering::Relaxed);
        let action = SigAction::new(SigHandler::SigAction(on_sigbus), SaFlags::SA_ONSTACK, SigSet::empty());
        // SAFETY: the handler makes only system calls and touches only a constant thread-local.
        unsafe { sigaction(Signal::SIGBUS, &action) }.map(drop)
    });
    Ok((*result)?)
}

/// Runs accesses to `map`. `None` means that one faulted, and that `map` no longer shows the device.
pub fn guard<T>(map: &MmapRaw, access: impl FnOnce() -> T) -> Option<T> {
    GUARDED.set((map.as_ptr() as usize, map.len()));
    compiler_fence(Ordering::SeqCst);
    let result = access();
    compiler_fence(Ordering::SeqCst);
    (GUARDED.replace((0, 0)).1 != 0).then_some(result)
}

extern "C" fn on_sigbus(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let (start, length) = GUARDED.get();
    // SAFETY: the kernel passes a valid `siginfo_t` to an SA_SIGINFO handler.
    let address = unsafe { (*info).si_addr() } as usize;
    if address.wrapping_sub(start) < length {
        // The whole mapping goes at once: the Tenstorrent driver refuses to split one.
        let slack = start % PAGE_BYTES.load(Ordering::Relaxed);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: these pages belong to the mapping that this thread holds exclusively, and nothing refers into them.
        let replaced = unsafe { libc::mmap((start - slack) as *mut c_void, length + slack, protection, flags, -1, 0) };
        if replaced != libc::MAP_FAILED {
            return GUARDED.set((start, 0));
        }
    }
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        libc::raise(libc::SIGBUS);
    }
}
