//! What hosts and incidents add up to. Nothing here touches a file or a socket.

pub mod clock;
pub mod groups;
pub mod hangs;
pub mod hosts;
pub mod incident;
