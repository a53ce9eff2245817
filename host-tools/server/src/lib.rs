//! The remote analyzer: it keeps what agents send, explains each incident, and says what they add up to.
//!
//! ```text
//! agent --HTTP--> ingest --[NATS JetStream]--> archive (.stall files) --> examiner --> index (SQLite) --> API, pages, webhook
//! ```
//!
//! The archive is the truth. The index is derived from it, and is made again if it is lost.

mod analyzer;
mod archive;
mod core;
mod counters;
mod error;
mod examiner;
mod fleet;
mod housekeeping;
mod http;
mod index;
mod nats;
mod settings;
mod time;
mod verdict;
mod webhook;

pub use analyzer::Analyzer;
pub use error::ServerError;
pub use settings::Options;
