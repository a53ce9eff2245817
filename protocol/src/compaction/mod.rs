//! Minutes of frames as one, for history that is closed.
//!
//! A block of a few sweeps must stand alone, so most of it repeats the block before. A compacted frame codes each value
//! by what came before it, and gives back its members: the same frames in the same order, with their own sequence numbers.

mod mixer;
mod range;
mod run;
mod segment;
mod subject;
mod sweeps;
mod values;

pub(crate) use self::run::Payload;
pub use self::run::{MAX_CLOCK_DRIFT_NS, Member, members};
pub use self::segment::compact;
