//! Foreign dumps to records, records to the model, and the model to findings.
//!
//! All of it is a pure function of records, so a live view, a replay and an imported dump cannot disagree.

pub mod amdgpu;
pub mod compare;
mod explain;
pub mod hexagon;
pub mod history;
pub mod import;
pub mod integrity;
mod names;
mod outlook;
pub mod redact;
mod replay;
pub mod tenstorrent;
mod time;
pub mod timeline;
mod window;

pub use explain::{Account, explain};
pub use outlook::alert_after;
pub use replay::Replay;
pub use time::wall_clock_text;
