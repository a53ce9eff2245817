//! Every command's `--help`, and the reference that is made of them.

use stallscope_test_support::{repository, stallscope};

const REFERENCE: &str = "docs/reference/commands.md";

/// Each command's words with its help, parents first.
fn walk(words: &[&str]) -> Vec<(String, String)> {
    let arguments: Vec<_> = words.iter().chain(&["--help"]).map(AsRef::as_ref).collect();
    let help = stallscope_test_support::run_with_input(&arguments, b"").exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let children = listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help");
    let below: Vec<_> = children.flat_map(|child| walk(&[words, &[child]].concat())).collect();
    let name = [&["stallscope"], words].concat().join(" ");
    [(name, help)].into_iter().chain(below).collect()
}

#[test]
fn every_command_has_an_example_whose_options_exist() {
    let commands = walk(&[]);
    assert!(commands.len() >= 25, "{}", commands.len());
    for (name, help) in &commands {
        let (options, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("`{name}` has no example"));
        let uses: Vec<&str> = examples
            .lines()
            .filter_map(|line| Some(line.split_once(&format!("{name} ")).or(line.split_once(name))?.1))
            .collect();
        assert!(!uses.is_empty(), "no example of `{name}` runs it");
        let has_children = commands.iter().any(|(other, _)| other.starts_with(&format!("{name} ")));
        for line in uses.iter().filter(|_| !has_children) {
            let own = line.split_whitespace().take_while(|word| !["--", "|", "&&"].contains(word));
            for option in own.filter(|word| word.len() > 1 && word.starts_with('-')) {
                assert!(options.split([' ', ',', '\n']).any(|word| word == option), "`{name}` has no {option}");
            }
        }
    }
}

#[test]
fn the_reference_is_what_help_prints() {
    let commands = walk(&[]);
    let mut page = "# Commands\n\nThis page is each command's `--help`. \
                    `INSTA_UPDATE=always cargo test --test commands` writes it again.\n\n| Command | Does |\n|---|---|\n"
        .to_owned();
    for (name, help) in &commands[1..] {
        let (short, about) = (name.trim_start_matches("stallscope "), help.lines().next().unwrap());
        page += &format!("| [`{short}`](#{}) | {about} |\n", name.replace(' ', "-"));
    }
    for (name, help) in &commands[1..] {
        let lines: Vec<&str> = help.trim_end().lines().map(str::trim_end).collect();
        page += &format!("\n## {name}\n\n```text\n{}\n```\n", lines.join("\n"));
    }
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(repository(REFERENCE), &page).unwrap();
    }
    let is_current = std::fs::read_to_string(repository(REFERENCE)).is_ok_and(|kept| kept == page);
    assert!(is_current, "{REFERENCE} is stale: run `INSTA_UPDATE=always cargo test --test commands`, and commit it");
}

#[test]
fn an_unknown_architecture_is_wrong_usage_everywhere() {
    for command in ["explain", "show", "disasm", "lint", "trace"] {
        assert!(
            stallscope!(command, "--arch", "gfx90x", "file").exits(2).stderr.contains("the nearest are"),
            "{command}"
        );
    }
    stallscope!("import", "--arch", "gfx90x", "file", "-o", "-").exits(2);
}
