//! What drivers describe their columns with.

use stallscope_protocol::description::{Block, Kind, Register, Role};
use stallscope_protocol::sweep::Depth;

/// Of 32 bits, and with no fixed address.
pub fn level(name: impl Into<String>, role: Role, depth: Depth) -> Register {
    Register { name: name.into(), address: None, bits: 32, kind: Kind::Level, role, depth }
}

pub fn counter(name: impl Into<String>, role: Role, depth: Depth) -> Register {
    Register { kind: Kind::Counter, ..level(name, role, depth) }
}

/// With no queues.
pub fn block(name: &str, instances: impl IntoIterator<Item = String>, registers: Vec<Register>) -> Block {
    Block { name: name.to_owned(), instances: Vec::from_iter(instances), registers, queues: Vec::new() }
}
