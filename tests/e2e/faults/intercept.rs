//! Stands between one thread and its disk, so that a test sees each call that the recorder really makes, and can fail it.
//!
//! The test program defines these functions of the C library itself, and the linker prefers them.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc::{self, c_char, c_int, c_long, c_void, mode_t, off64_t, size_t, ssize_t};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Create,
    Write(usize),
    Truncate,
    /// Of a file or a directory.
    Sync,
    Remove,
}

pub enum Answer {
    Pass,
    /// A write takes only this many bytes.
    Shorten(usize),
    Fail(Errno),
}

type Judge = Box<dyn FnMut(Call, &Path) -> Answer>;

thread_local! {
    static JUDGE: Cell<Option<(PathBuf, Judge)>> = const { Cell::new(None) };
}

/// Until it is dropped.
pub struct Interception(());

/// `judge` is asked before each call of this thread on a path under `root`.
pub fn intercept(root: &Path, judge: impl FnMut(Call, &Path) -> Answer + 'static) -> Interception {
    JUDGE.set(Some((root.to_owned(), Box::new(judge))));
    Interception(())
}

impl Drop for Interception {
    fn drop(&mut self) {
        JUDGE.take();
    }
}

/// The judge is taken out meanwhile, so its own calls pass.
fn ask(call: Call, path: impl FnOnce() -> PathBuf) -> Answer {
    let Ok(Some((root, mut judge))) = JUDGE.try_with(Cell::take) else { return Answer::Pass };
    let path = path();
    let answer = if path.starts_with(&root) { judge(call, &path) } else { Answer::Pass };
    JUDGE.set(Some((root, judge)));
    answer
}

fn unless_failed(answer: Answer, call: impl FnOnce() -> c_long) -> c_long {
    let Answer::Fail(error) = answer else { return call() };
    error.set();
    -1
}

fn path_of(descriptor: c_int) -> PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default()
}

/// # Safety
/// `name` must be a C string.
unsafe fn named(name: *const c_char) -> PathBuf {
    // SAFETY: the caller's promise.
    OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, count: size_t) -> ssize_t {
    let answer = ask(Call::Write(count), || path_of(descriptor));
    let count = if let Answer::Shorten(fewer) = answer { count.min(fewer) } else { count };
    // SAFETY: the caller's own arguments, with no more bytes.
    unless_failed(answer, || unsafe { libc::syscall(libc::SYS_write, descriptor, bytes, count) }) as ssize_t
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(name: *const c_char, flags: c_int, mode: mode_t) -> c_int {
    // SAFETY: the caller passes a C string.
    let answer = if flags & libc::O_CREAT == 0 { Answer::Pass } else { ask(Call::Create, || unsafe { named(name) }) };
    // SAFETY: the caller's own arguments.
    unless_failed(answer, || unsafe { libc::openat64(libc::AT_FDCWD, name, flags, mode) }.into()) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unlink(name: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    let answer = ask(Call::Remove, || unsafe { named(name) });
    // SAFETY: the caller's own argument.
    unless_failed(answer, || unsafe { libc::unlinkat(libc::AT_FDCWD, name, 0) }.into()) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn ftruncate64(descriptor: c_int, length: off64_t) -> c_int {
    let answer = ask(Call::Truncate, || path_of(descriptor));
    // SAFETY: it takes no pointer.
    unless_failed(answer, || unsafe { libc::syscall(libc::SYS_ftruncate, descriptor, length) }) as c_int
}

/// No test here outlives the machine, so none waits for a real disk.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    unless_failed(ask(Call::Sync, || path_of(descriptor)), || 0) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    fsync(descriptor)
}
