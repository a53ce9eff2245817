//! The shape of the project: its layers, its manual, and how little it takes to add a family or a chip.

mod layers;
mod manual;
mod new_chip;
mod new_family;
#[allow(dead_code)]
#[path = "../agent/rigs.rs"]
mod rigs;

use std::path::{Path, PathBuf};

fn files_under(path: &Path, extension: &str) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path(), extension)).collect(),
        Err(_) => path.extension().filter(|&own| own == extension).map(|_| path.to_owned()).into_iter().collect(),
    }
}
