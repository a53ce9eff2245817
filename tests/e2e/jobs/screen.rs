//! `explain` on one screen, whatever it has to say.

use std::process::{Command, Stdio};

use stallscope_analysis::Replay;
use stallscope_model::explanation::{Explanation, Phase};
use stallscope_model::id::DeviceId;
use stallscope_report::explanation::{Screen, write_for};
use stallscope_test_support::{binary, repository};

const HANG: &str = "tests/golden/starved-reader-v1.stall";

fn crowded() -> Explanation {
    let mut replay = Replay::default();
    replay.add("hang", &std::fs::read(repository(HANG)).unwrap());
    let mut explanation = stallscope_analysis::explain(&replay);
    let long = format!("{} {}", "界".repeat(300), "word\n\u{1b}[2J ".repeat(200));
    let first = &mut explanation.findings[0];
    let place = DeviceId::new(None, &long).at("");
    (first.summary, first.advice, first.suspect) = (long.clone(), long.clone(), Some(place.unit("")));
    (first.evidence, first.also_on) = (vec![long.clone(); 40], vec![place; 40]);
    explanation.findings = vec![first.clone(); 10];
    explanation.groups[0].source = Some(long.clone());
    explanation.devices = vec![explanation.devices[0].clone(); 32];
    explanation.phases = vec![Phase { label: long.clone(), ..Phase::default() }; 5];
    explanation.last_good = Some(Default::default());
    explanation.notes = vec![long; 20];
    explanation
}

#[test]
fn the_longest_story_still_fits_and_keeps_what_matters() {
    for columns in [60, 80, 100] {
        let (mut screen, mut page) = (Screen::default(), Vec::new());
        screen.columns = columns;
        write_for(&mut page, &crowded(), false, screen).unwrap();
        let page = String::from_utf8(page).unwrap();
        let width = |line: &str| line.chars().map(|c| if c == '界' { 2 } else { 1 }).sum::<usize>();
        assert!(page.lines().count() <= 24 && page.lines().all(|line| width(line) <= columns), "{page}");
        for part in ["stalled: ", "phase: ", "queue-empty", "suspect", "evidence", "next step", "more with -v"] {
            assert!(page.contains(part), "{part} is not in {page}");
        }
        assert!(!page.contains('\u{1b}'));
    }
}

#[test]
fn verbose_cuts_nothing() {
    let mut page = Vec::new();
    write_for(&mut page, &crowded(), true, Screen::default()).unwrap();
    let page = String::from_utf8(page).unwrap();
    assert_eq!((page.matches("next step").count(), page.matches("note: ").count()), (10, 20));
    assert!(!page.contains("more with -v") && !page.contains("..."));
}

#[test]
fn a_reader_that_has_left_is_no_error() {
    let hang = repository(HANG).to_string_lossy().into_owned();
    let commands: [&[&str]; 5] = [
        &["explain", &hang],
        &["explain", &hang, "--json"],
        &["diff", &hang, &hang],
        &["bundle", &hang, "--list"],
        &["--help"],
    ];
    for arguments in commands {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output =
            Command::new(binary("stallscope")).args(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{arguments:?}");
    }
}
