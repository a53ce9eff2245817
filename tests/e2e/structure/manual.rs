//! Every link in the docs leads somewhere.

use std::fs;
use std::path::PathBuf;

use regex::Regex;
use stallscope_test_support::repository;

use crate::files_under;

fn pages() -> Vec<PathBuf> {
    let tops = ["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "CHANGELOG.md", "tests/README.md", "docs"];
    tops.into_iter().flat_map(|top| files_under(&repository(top), "md")).collect()
}

/// As GitHub makes them.
fn anchors(text: &str) -> Vec<String> {
    let headings = text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    headings
        .map(|it| it.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_names_a_file_and_a_heading_that_exist() {
    let (link, mut count) = (Regex::new(r"\]\(([^)#:]*)(?:#([^)]+))?\)").unwrap(), 0);
    for page in pages() {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: &str| anchors(&fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            assert!(
                target.exists() && found.get(2).is_none_or(|it| has(it.as_str())),
                "{}: {}",
                page.display(),
                &found[0]
            );
            count += 1;
        }
    }
    assert!(count > 100, "{count}");
}
