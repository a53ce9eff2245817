//! The way to a card's tiles. Everything above this trait is the same on a card and on the simulator.

mod ioctl;
mod kernel;
mod simulated;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::libc;
use stallscope_protocol::record::LostBy;
use stallscope_protocol::sim_window::MAGIC;
use stallscope_protocol::tenstorrent::{Address, BarOffset, Selector, Space};

pub use self::kernel::OLDEST_DRIVER;
use super::discovery::CardInfo;
use crate::driver::Fault;
use crate::mmio::AccessError;

/// When the kernel driver takes this long over a Blackhole, NOC0 may be wedged: one such read takes about 700 ms.
pub const SLOW_KERNEL_READ: Duration = Duration::from_millis(400);

/// Translated coordinates.
pub type Coordinates = (u8, u8);

/// The pool of windows is shared with the workload and too small for one a tile, so two are retargeted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Memory = 0,
    Registers = 1,
}

impl Window {
    pub fn of(address: Address) -> Self {
        if address.space() == Space::Registers { Self::Registers } else { Self::Memory }
    }
}

pub trait Bus: Send {
    fn load_bar(&mut self, offset: BarOffset) -> Result<u32, Fault>;

    /// Takes the windows, then keeps the card powered. Dropping the bus undoes both.
    fn claim(&mut self) -> Result<(), Fault>;

    /// `base` is a multiple of the window's size.
    fn retarget(&mut self, window: Window, tile: Coordinates, base: u32) -> Result<(), Fault>;

    /// The address's window must have been aimed at it.
    fn load(&mut self, address: Address) -> Result<u32, Fault>;

    /// Picks a debug bus signal on the register window's tile. It is the only store that reaches a tile.
    fn select(&mut self, selector: Selector) -> Result<(), Fault>;
}

#[derive(Clone, Copy)]
pub struct BusOptions {
    pub noc: u8,
    pub may_select: bool,
}

/// A container can be given a card under another number, so each node that may be the card's is asked whose it is.
pub fn open(card: &CardInfo, options: BusOptions) -> Result<Box<dyn Bus>, Fault> {
    let opened = card.nodes().into_iter().find_map(|node| open_node(&node, card, options).transpose());
    let absent = "no node in /dev/tenstorrent is this card's; a container must be given it";
    opened.unwrap_or_else(|| Err(Fault::Unavailable(absent.into())))
}

/// Opening with `O_APPEND` casts no power vote and sends the card nothing.
fn open_node(node: &Path, card: &CardInfo, options: BusOptions) -> Result<Option<Box<dyn Bus>>, Fault> {
    let flags = libc::O_APPEND | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).write(true).custom_flags(flags).open(node);
    let file = file.map_err(|error| fault(&format!("cannot open {}", node.display()), &error))?;
    Ok(match is_simulated(&file) {
        true if node == card.numbered_node() => Some(Box::new(simulated::SimulatedBus::new(&file, options)?)),
        true => None,
        false => kernel::KernelBus::new(file, card, options)?.map(|bus| Box::new(bus) as Box<dyn Bus>),
    })
}

fn is_simulated(file: &File) -> bool {
    let mut start = [0; MAGIC.len()];
    file.metadata().is_ok_and(|metadata| metadata.is_file())
        && file.read_exact_at(&mut start, 0).is_ok()
        && start == MAGIC
}

pub fn noc0_wedged() -> Fault {
    Fault::Lost(LostBy::WedgedManagement, "the kernel driver cannot reach the management core".to_owned())
}

fn was_reset() -> Fault {
    Fault::Unavailable("the card was reset or removed".to_owned())
}

fn fault(doing: &str, error: &io::Error) -> Fault {
    match error.raw_os_error() {
        Some(libc::ENODEV | libc::ENOENT | libc::ENXIO) => was_reset(),
        Some(libc::EAGAIN) => Fault::Unavailable("another program has the card to itself".to_owned()),
        _ => Fault::Failed(format!("{doing}: {error}")),
    }
}

impl From<AccessError> for Fault {
    fn from(error: AccessError) -> Self {
        if error == AccessError::Revoked { was_reset() } else { Self::Failed(error.to_string()) }
    }
}
