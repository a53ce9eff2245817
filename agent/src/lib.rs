//! The recording daemon: it samples devices, keeps their recent past, notices a standstill and captures it.
//!
//! ```text
//! device --mmap--> sampler (a thread each) --lock-free ring--> recorder --> history, incidents
//! ```

mod amdgpu;
mod clock;
mod config;
mod control;
mod daemon;
mod discovery;
pub mod doctor;
mod driver;
mod error;
mod event;
mod file_limit;
mod hexagon;
mod hooks;
mod inbox;
mod kernel_log;
mod logging;
mod metrics;
mod mmio;
mod reach;
mod recorder;
mod sampler;
mod stepped;
mod sysroot;
mod tenstorrent;
mod uplink;
mod window;

pub use config::{Config, ConfigError};
pub use control::client::{ClientError, ask};
pub use daemon::{Arguments, Options, default_directory, run};
pub use error::AgentError;
pub use file_limit::survive_file_limit;
pub use logging::init_logging;
pub use recorder::spare::create_directory as directory_in_memory;
pub use stepped::Stepped;
