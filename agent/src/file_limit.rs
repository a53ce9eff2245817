//! The limit on a file's size, as `ulimit -f` and `LimitFSIZE=` set it.

use nix::libc::c_int;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Makes a write past the limit an error, where it would kill the process. A child would inherit an ignored signal, but
/// does not inherit a handler.
#[allow(unsafe_code)]
pub fn survive_file_limit() {
    extern "C" fn nothing(_: c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler does nothing.
    let _ = unsafe { sigaction(Signal::SIGXFSZ, &action) };
}

pub fn bytes() -> u64 {
    getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft)
}
