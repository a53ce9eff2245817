//! AMD GPU code, gfx6 to gfx12: a table-driven decoder, and a checker for hazards and missing waits.

pub(crate) mod code_object;
mod decoder;
mod encoding;
pub mod files;
mod gpu;
mod hazards;
mod opcodes;
pub(crate) mod table;
mod text;
mod waits;

pub use code_object::BundleError;
pub use decoder::{Decoder, Detail, UnknownInstructions};
pub use encoding::Class;
pub use gpu::Gpu;
pub use hazards::{Checker, Profile};
pub use waits::Count;
