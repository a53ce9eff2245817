//! A child of the agent: a hook, or the host tool.
//!
//! It is started with `posix_spawn`: a fork would copy the mappings of every device, and the standard library would
//! leave the agent's blocked signals blocked.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::OFlag;
use nix::libc::{self, STDERR_FILENO, STDIN_FILENO, STDOUT_FILENO};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::stat::Mode;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

use crate::config::CommandLine;
use crate::sync::spawn;

/// What systemd means for the agent alone.
const WITHHELD: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"];

/// It leads a process group, which is killed when this is dropped.
pub struct Process(Pid);

/// A label from a kernel log or a job may hold a NUL, which must not keep the hook from running.
fn c_string(text: impl AsRef<OsStr>) -> CString {
    let bytes = text.as_ref().as_bytes().iter().map(|&byte| if byte == 0 { b' ' } else { byte });
    CString::new(bytes.collect::<Vec<u8>>()).unwrap_or_default()
}

/// A program inherits the ambient capabilities, which is how the service gets its own. This concerns one thread only.
#[allow(unsafe_code)]
fn bequeath_no_capabilities() -> io::Result<()> {
    let (clear, unused) = (libc::PR_CAP_AMBIENT_CLEAR_ALL as libc::c_ulong, 0 as libc::c_ulong);
    // SAFETY: this call takes no pointer.
    match nix::errno::Errno::result(unsafe { libc::prctl(libc::PR_CAP_AMBIENT, clear, unused, unused, unused) }) {
        // A kernel that does not know the call has no ambient capabilities.
        Ok(_) | Err(nix::Error::EINVAL) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

impl Process {
    /// Without an `output`, what it prints goes where the agent's diagnostics go.
    pub fn spawn(
        command: &CommandLine,
        variables: &[(&str, OsString)],
        output: Option<BorrowedFd>,
    ) -> io::Result<Self> {
        let is_kept = |name: &OsString| !variables.iter().map(|(own, _)| own).chain(&WITHHELD).any(|own| name == own);
        let environment: Vec<CString> = std::env::vars_os()
            .filter(|(name, _)| is_kept(name))
            .chain(variables.iter().map(|(name, value)| (name.into(), value.clone())))
            .map(|(name, value)| c_string([name, value].join(OsStr::new("="))))
            .collect();
        let words =
            Vec::from_iter([c_string(&command.program)].into_iter().chain(command.arguments.iter().map(c_string)));

        let mut files = PosixSpawnFileActions::init()?;
        files.add_open(STDIN_FILENO, "/dev/null", OFlag::O_RDONLY, Mode::empty())?;
        files.add_dup2(output.map_or(STDERR_FILENO, |output| output.as_raw_fd()), STDOUT_FILENO)?;
        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_pgroup(Pid::from_raw(0))?;
        attributes.set_sigmask(&SigSet::empty())?;
        attributes.set_sigdefault(&SigSet::all())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
        )?;
        bequeath_no_capabilities()?;
        Ok(Self(posix_spawnp(&words[0], &files, &attributes, &words, &environment)?))
    }

    /// `None` while it runs. It is not reaped yet, so that its group's number cannot go to another.
    pub fn outcome(&self) -> Option<Result<(), String>> {
        match waitid(Id::Pid(self.0), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) {
            Ok(WaitStatus::Exited(_, 0)) => Some(Ok(())),
            Ok(WaitStatus::Exited(_, code)) => Some(Err(format!("exited with status {code}"))),
            Ok(WaitStatus::Signaled(_, signal, _)) => Some(Err(format!("was ended by {signal}"))),
            Ok(_) => None,
            Err(error) => Some(Err(format!("cannot be waited for: {error}"))),
        }
    }
}

impl Drop for Process {
    /// One that is stuck on a dead card does not die, so it is reaped on a thread that nobody waits for.
    fn drop(&mut self) {
        let pid = self.0;
        // It may have left its group.
        let _ = (killpg(pid, Signal::SIGKILL), kill(pid, Signal::SIGKILL));
        if waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            let _ = spawn("reaper", move || waitpid(pid, None));
        }
    }
}
