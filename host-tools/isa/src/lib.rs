//! Machine code to programs and dependencies. The decoders accept any bytes, because hang dumps hold garbage.

pub mod amdgpu;
pub mod code_file;
pub mod hexagon;
pub mod paste;
pub mod registers;
pub mod target;
pub mod tensix;
