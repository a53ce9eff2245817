//! One vocabulary for every architecture: units, resources, programs, dependencies and findings. No I/O.

mod address;
pub mod dataflow;
pub mod detail;
pub mod difference;
pub mod finding;
pub mod graph;
pub mod lint;
pub mod program;
pub mod system;
pub mod waits;

pub use address::Address;
