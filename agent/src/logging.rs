//! Where diagnostics go.

use std::io::Write;

use log::LevelFilter;
use systemd_journal_logger::{JournalLog, connected_to_journal};

const LEVEL_VARIABLE: &str = "STALLSCOPE_LOG";

/// Logs to the journal, with each entry's fields, when standard error leads there, and else to standard error.
/// `STALLSCOPE_LOG` sets the level. Only the first call does anything.
pub fn init_logging() {
    match connected_to_journal().then(JournalLog::new) {
        Some(Ok(journal)) => {
            let level = std::env::var(LEVEL_VARIABLE).ok().and_then(|level| level.parse().ok());
            if journal.install().is_ok() {
                log::set_max_level(level.unwrap_or(LevelFilter::Info));
            }
        }
        _ => {
            let environment = env_logger::Env::new().filter_or(LEVEL_VARIABLE, "info");
            let _ = env_logger::Builder::from_env(environment)
                .format(|out, record| writeln!(out, "[{:5}] {}", record.level(), inert(&record.args().to_string())))
                .try_init();
        }
    }
}

/// A name or a line of the kernel's log must not drive the terminal, turn the text round, or pass for another entry.
fn inert(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..='\x1f' | '\x7f'..='\u{9f}' => line.extend(character.escape_default()),
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                line.extend(character.escape_unicode())
            }
            _ => line.push(character),
        }
    }
    line
}
