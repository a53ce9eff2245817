//! The agent as a service: by itself, and from its package under real systemd.

mod agent;
mod hooks;
mod install;
mod machine;
mod metrics;
mod notify;
mod package;
mod reload;
mod systemd;
