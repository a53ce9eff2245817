//! AMD GPU code and registers, through the command line.

mod compiled_hazards;
mod disassembly;
mod inputs;
mod llvm;
mod registers;
mod rules;
mod sweep;
