//! The agent as a service: by itself, and from its package under real systemd.

mod agent;
mod alerts;
mod hooks;
mod install;
mod machine;
mod metrics;
mod notify;
mod package;
mod reload;
#[allow(dead_code)]
#[path = "../agent/rigs.rs"]
mod rigs;
mod systemd;
