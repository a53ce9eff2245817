//! A fake of the Tenstorrent kernel driver, under which unmodified programs run on simulated cards.
//!
//! A [`Host`] traces its programs, serves their system calls on `/dev/tenstorrent/N` and every load and store of their
//! mappings, and fails the test when one breaks a [`Rule`]. It owns their clock too, so the load on the machine changes
//! no result. Its tables come from the vendor's sources and share nothing with the agent's.
//! `docs/internals/testing.md` describes it.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod chip;
mod driver;
mod firmware;
mod host;
mod log;
mod silicon;
mod tracer;

pub use driver::Client;
pub use host::Host;
pub use log::{Action, Counts, Entry, Place, Rule, Violation};
pub use nix::errno::Errno;
pub use nix::unistd::Pid;
