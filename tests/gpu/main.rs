//! The unmodified agent on AMD GPUs: a simulated one on plain files, and a fake of the kernel's interfaces on FUSE.

mod bench;
mod discovery;
mod halting;
mod hangs;
mod page_walks;
mod recording;
mod restraint;
mod simulated;
