//! Both ends of the control socket.

pub mod attendants;
pub mod client;
pub mod server;

use std::fs::OpenOptions;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// A socket's address holds about a hundred bytes, so one in a deep directory is reached through a descriptor.
pub fn at_socket<T>(path: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (open(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::InvalidInput => {
            let directory = OpenOptions::new().read(true).custom_flags(nix::libc::O_PATH).open(parent)?;
            open(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
        }
        (result, ..) => result,
    }
}
