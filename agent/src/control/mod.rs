//! Both ends of the control socket.

pub mod client;
pub mod server;
