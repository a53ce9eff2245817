//! No top-level module of a crate imports another that imports it back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;
use stallscope_test_support::repository;

use crate::files_under;
use crate::rigs::Scratch;

/// The first step of each path in what follows `crate::`, which is one name or a list in braces.
fn first_steps(mut text: &str) -> Vec<&str> {
    let word = |text: &'_ str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    if !text.starts_with('{') {
        return vec![&text[..word(text)]];
    }
    let (mut steps, mut depth) = (Vec::new(), 0);
    while let Some(at) = text.find(['{', '}', ',']) {
        let mark = text.as_bytes()[at];
        (depth, text) = (depth + i32::from(mark == b'{') - i32::from(mark == b'}'), text[at + 1..].trim_start());
        match depth {
            0 => break,
            1 if mark != b'}' => steps.push(&text[..word(text)]),
            _ => {}
        }
    }
    steps
}

fn modules_in_circles(source: &Path) -> Vec<String> {
    let (mut texts, mut owners) = (Vec::new(), BTreeMap::new());
    let import = Regex::new(r"use (?:self::|crate::)?([a-z_]+)::([^;]+);").unwrap();
    for file in files_under(source, "rs") {
        let (relative, text) =
            (file.strip_prefix(source).unwrap().with_extension(""), fs::read_to_string(&file).unwrap());
        let module = relative.iter().next().unwrap().to_str().unwrap().to_owned();
        if ["lib", "main"].contains(&module.as_str()) {
            // What the root imports or exports can be reached under its name too.
            for found in import.captures_iter(&text) {
                let names = found[2].split(|c: char| !c.is_alphanumeric() && c != '_').filter(|name| !name.is_empty());
                names.for_each(|name| _ = owners.entry(name.to_owned()).or_insert(found[1].to_owned()));
            }
        } else {
            let depth = relative.iter().count() - usize::from(relative.ends_with("mod"));
            owners.insert(module.clone(), module.clone());
            texts.push((module, Regex::new(&format!(r"crate::|[^:](super::){{{depth}}}")).unwrap(), text));
        }
    }
    let mut imports: BTreeSet<(&String, &String)> = BTreeSet::new();
    for (module, to_root, text) in &texts {
        let steps = to_root.find_iter(text).flat_map(|found| first_steps(&text[found.end()..]));
        imports.extend(steps.filter_map(|step| owners.get(step)).filter(|&it| it != module).map(|it| (module, it)));
    }
    for middle in BTreeSet::from_iter(owners.values()) {
        let (into, out_of) = (imports.iter().filter(|it| it.1 == middle), imports.iter().filter(|it| it.0 == middle));
        let through: Vec<_> = into.flat_map(|from| out_of.clone().map(|to| (from.0, to.1))).collect();
        imports.extend(through);
    }
    imports.into_iter().filter(|(from, to)| from == to).map(|(module, _)| module.clone()).collect()
}

#[test]
fn every_crate_points_one_way() {
    let mut crates = Vec::from_iter(repository("host-tools").read_dir().unwrap().map(|entry| entry.unwrap().path()));
    crates.extend(["protocol", "agent"].map(repository));
    assert!(crates.len() >= 9);
    for folder in crates {
        assert_eq!(modules_in_circles(&folder.join("src")), [""; 0], "{}", folder.display());
    }
}

#[test]
fn a_planted_circle_is_found_through_lists_exports_and_relative_paths() {
    let scratch = Scratch::new();
    scratch.write("src/lib.rs", "pub use second::{Other, Thing};");
    scratch.write("src/first.rs", "use crate::{leaf::{a, b}, Thing};");
    scratch.write("src/second/inner.rs", "use super::super::third::C;");
    scratch.write("src/third/mod.rs", "fn f() { super::first::g() }");
    scratch.write("src/leaf/inner.rs", "use super::first;");
    assert_eq!(modules_in_circles(&scratch.path("src")), ["first", "second", "third"]);
}
