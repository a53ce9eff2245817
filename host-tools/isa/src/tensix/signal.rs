//! What one instruction gives and another waits for.

use stallscope_protocol::tenstorrent::column;

use super::Core;
use super::address::TileAddress;

/// The two register files between the unpackers and the matrix unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    A,
    B,
}

/// A buffer's number or a word's address is missing when only the running kernel knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    CbFilled(Option<u32>),
    CbFreed(Option<u32>),
    SemaphoreRaised(u32),
    SemaphoreLowered(u32),
    SemaphoreSet(u32),
    SourceFilled(Source),
    SourceFreed(Source),
    MutexReleased(u32),
    MailSent {
        from: Core,
        to: Core,
    },
    MailTaken {
        from: Core,
        to: Core,
    },
    PcBufferPushed(Core),
    PcBufferPopped(Core),
    /// A store to this word of L1.
    Word(Option<u32>),
}

impl Signal {
    pub(super) fn of_counter(place: TileAddress) -> Option<Self> {
        match place {
            TileAddress::CbReceived(cb) => Some(Self::CbFilled(cb)),
            TileAddress::CbAcked(cb) => Some(Self::CbFreed(cb)),
            _ => None,
        }
    }

    /// Whether giving this may end a wait for `awaited`.
    pub fn may_release(self, awaited: Self) -> bool {
        match (self, awaited) {
            (Self::CbFilled(a), Self::CbFilled(b)) | (Self::CbFreed(a), Self::CbFreed(b)) => {
                a.is_none() || b.is_none() || a == b
            }
            (Self::Word(None), _) => false,
            _ => self == awaited,
        }
    }

    /// What is awaited at the other end of the same resource. Both cannot be missing at once.
    pub fn opposite(self) -> Option<Self> {
        Some(match self {
            Self::CbFilled(cb) => Self::CbFreed(cb),
            Self::CbFreed(cb) => Self::CbFilled(cb),
            Self::SemaphoreRaised(index) => Self::SemaphoreLowered(index),
            Self::SemaphoreLowered(index) => Self::SemaphoreRaised(index),
            Self::SourceFilled(source) => Self::SourceFreed(source),
            Self::SourceFreed(source) => Self::SourceFilled(source),
            _ => return None,
        })
    }

    /// The resource's name within its tile, such as `cb16`.
    pub fn resource(self) -> String {
        match self {
            Self::CbFilled(Some(cb)) | Self::CbFreed(Some(cb)) => column::buffer(cb),
            Self::CbFilled(None) | Self::CbFreed(None) => "cb?".into(),
            Self::SemaphoreRaised(index) | Self::SemaphoreLowered(index) | Self::SemaphoreSet(index) => {
                format!("tensix_sem{index}")
            }
            Self::SourceFilled(Source::A) | Self::SourceFreed(Source::A) => "srca".into(),
            Self::SourceFilled(Source::B) | Self::SourceFreed(Source::B) => "srcb".into(),
            Self::MutexReleased(index) => format!("mutex{index}"),
            Self::MailSent { from, to } | Self::MailTaken { from, to } => format!("mailbox_{from}_{to}"),
            Self::PcBufferPushed(core) | Self::PcBufferPopped(core) => format!("pc_buf_{core}"),
            Self::Word(Some(address)) => format!("l1[{address:#x}]"),
            Self::Word(None) => "l1".into(),
        }
    }
}
