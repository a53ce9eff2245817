//! What programs did to the cards, and which rules they broke.

use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;

/// Where a load or a store lands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An offset in BAR0 beyond the windows. No NOC is involved.
    Bar0(u64),
    /// BAR2 or BAR4.
    OtherBar,
    Tile {
        xy: (u8, u8),
        noc: u8,
        address: u64,
    },
}

impl Place {
    pub fn is_tile_register(self) -> bool {
        matches!(self, Self::Tile { address: 0xFF00_0000.., .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Open,
    /// The last of a handle's descriptor and mappings went.
    Release,
    Allocate,
    Free,
    Aim,
    Vote,
    /// With the first word.
    Load(Place, u32),
    Store(Place, u32),
    /// A sysfs attribute that the driver fetches from the card's firmware.
    Telemetry,
    /// An `open`, an `ioctl` or an `mmap` failed.
    Refused(Errno),
    /// An access to a revoked mapping.
    Sigbus,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub at: Duration,
    pub card: usize,
    pub pid: Pid,
    pub action: Action,
}

/// A card's totals since the host started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub opens: u64,
    pub votes: u64,
    pub aims: u64,
    /// All of them, BAR0 and registers included.
    pub loads: u64,
    pub register_loads: u64,
    pub stores: u64,
    pub telemetry: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, action: Action) {
        match action {
            Action::Open => self.opens += 1,
            Action::Vote => self.votes += 1,
            Action::Aim => self.aims += 1,
            Action::Load(place, _) => {
                self.loads += 1;
                self.register_loads += u64::from(place.is_tile_register());
            }
            Action::Store(..) => self.stores += 1,
            Action::Telemetry => self.telemetry += 1,
            Action::Release | Action::Allocate | Action::Free | Action::Refused(_) | Action::Sigbus => {}
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Load only listed addresses, from tiles that exist and have a clock.
    AllowList,
    /// Anything but L1 takes aligned 32-bit accesses.
    Width,
    /// Store nothing but a known selector, to the debug bus's control register.
    Write,
    /// Touch a tile only while this handle votes for the Tensix clocks.
    Vote,
    /// Vote as a workload's plain `open` does, and only after the BAR probe. Less turns DRAM off under running kernels.
    PlainVote,
    /// Keep no more than two windows while using any.
    TwoWindows,
    /// Aim no window that the workload uses without having allocated it.
    WorkloadsWindow,
    /// Windows are uncached, unicast, strictly ordered and not linked.
    PlainWindow,
    /// Open with `O_APPEND`, `O_NONBLOCK` and `O_CLOEXEC`, and never exclusively.
    OpenFlags,
    /// Make only the requests that a reader needs.
    Request,
    /// Send nothing more over a NOC that has been seen to be dead.
    LeaveDeadCard,
    /// Hold no handle for more than 250 ms without a workload.
    LetGo,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    pub card: usize,
    pub at: Duration,
    pub detail: String,
}
