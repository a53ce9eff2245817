//! Hexagon: code against LLVM, crash logs and dumps, and the agent on a fake remoteproc tree.

mod agent;
mod board;
mod commands;
mod decoder;
mod dumps;
mod latency;
mod legality;
mod llvm;
mod logs;
mod words;
