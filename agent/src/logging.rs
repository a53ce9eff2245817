//! Where diagnostics go.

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
            let _ = env_logger::Builder::from_env(environment).format_target(false).try_init();
        }
    }
}
