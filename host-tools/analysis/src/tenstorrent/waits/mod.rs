//! What each core waits for, and who could release it.
//!
//! Samples say where a core stands ([`observe`]), and its code what it needs there ([`need`]). The code of the others
//! says who could give that ([`releasers`]). [`findings`] says what it means if a chain of waits ends at a core, and
//! [`nodes`] hands all of it to the judge.

mod chain;
mod cluster;
mod dispatch;
mod findings;
mod graph;
mod listings;
mod need;
mod nodes;
mod observe;
mod queues;
mod releasers;
mod senders;

pub(super) use self::chain::Chain;
pub(super) use self::cluster::{Cluster, Kernels};
pub use self::graph::TraceError;
pub(super) use self::graph::trace;
pub(super) use self::listings::listings;
pub(super) use self::nodes::facts;
