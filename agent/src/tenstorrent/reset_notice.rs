//! tt-umd tells every socket in a well-known directory before a reset and after it, and waits two seconds in between.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use stallscope_protocol::control::OutOfReach;

use crate::driver::Notice;
use crate::socket::at_socket;
use crate::sysroot::Sysroot;

const DIRECTORY: &str = "/tmp/tt_umd_listeners";
const MAX_CONNECTIONS: usize = 16;

pub struct ResetListener {
    path: PathBuf,
    listener: Option<UnixListener>,
    connections: Vec<UnixStream>,
    /// Why the last attempt to listen failed.
    pub gap: Option<OutOfReach>,
}

impl ResetListener {
    pub fn new(sysroot: &Sysroot) -> Self {
        let path = sysroot.join(DIRECTORY).join(format!("client_{}.sock", std::process::id()));
        Self { path, listener: None, connections: Vec::new(), gap: None }
    }

    pub fn set_listening(&mut self, wanted: bool) {
        if !wanted && self.listener.take().is_some() {
            let _ = fs::remove_file(&self.path);
        }
        // Somebody may have cleaned /tmp.
        if wanted && (self.listener.is_none() || !self.path.exists()) {
            match self.bind() {
                Ok(listener) => (self.listener, self.gap) = (Some(listener), None),
                Err(error) => self.note_failure(&error),
            }
        }
    }

    fn note_failure(&mut self, error: &io::Error) {
        let detail = format!("resets come unannounced: cannot listen at {}: {error}", self.path.display());
        if self.gap.is_none() {
            log::warn!("{detail}");
        }
        // The service's directory is a mount, which does not follow a new directory of the same name.
        let fix = format!("restart the service, or make {DIRECTORY} a directory of mode 1777");
        self.gap = Some(OutOfReach { subject: "reset notices".to_owned(), detail, fix });
    }

    /// Whoever may reset a card must be able to connect, and other users' listeners share the directory.
    fn bind(&self) -> io::Result<UnixListener> {
        let directory = self.path.parent().ok_or(io::ErrorKind::NotFound)?;
        if !directory.exists() {
            fs::create_dir_all(directory)?;
            fs::set_permissions(directory, Permissions::from_mode(0o1777))?;
        }
        if directory.is_symlink() {
            return Err(io::Error::other("its directory is a symbolic link"));
        }
        let _ = fs::remove_file(&self.path);
        let listener = at_socket(&self.path, |path| UnixListener::bind(path))?;
        fchmodat(AT_FDCWD, &self.path, Mode::from_bits_truncate(0o666), FchmodatFlags::NoFollowSymlink)?;
        listener.set_nonblocking(true).map(|()| listener)
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listener.iter().map(AsFd::as_fd).chain(self.connections.iter().map(AsFd::as_fd))
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        let arrivals = self.listener.iter().flat_map(|listener| listener.incoming().map_while(Result::ok));
        self.connections.extend(arrivals.take(MAX_CONNECTIONS).filter(|stream| stream.set_nonblocking(true).is_ok()));
        let mut notices = Vec::new();
        self.connections.retain_mut(|stream| {
            let mut byte = [0];
            match stream.read(&mut byte) {
                Ok(1) => {
                    notices.extend([Notice::ResetComing, Notice::ResetDone].get(usize::from(byte[0].wrapping_sub(1))))
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return false,
            }
            true
        });
        self.connections.drain(..self.connections.len().saturating_sub(MAX_CONNECTIONS));
        notices
    }
}

impl Drop for ResetListener {
    fn drop(&mut self) {
        self.set_listening(false);
    }
}
