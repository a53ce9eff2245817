//! `export` and `top`, each output read back by the program that it is meant for.

mod browser;
mod filters;
mod html;
mod names;
mod recordings;
#[allow(dead_code)]
#[path = "../agent/rigs.rs"]
mod rigs;
mod tables;
mod terminal;
mod top;
