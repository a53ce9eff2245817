//! The index's file: making it, finding damage in it, and making it again from what is left.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, Row, params_from_iter};

use super::{Incident, from_json};
use crate::fleet::hosts::Host;
use crate::time::Time;

const VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE incidents (
        id TEXT PRIMARY KEY, host TEXT NOT NULL, fingerprint TEXT NOT NULL, hang TEXT NOT NULL, began INTEGER NOT NULL,
        bytes INTEGER NOT NULL, alert_due INTEGER, alerted INTEGER NOT NULL, json TEXT NOT NULL);
    CREATE INDEX by_began ON incidents (began);
    CREATE INDEX by_hang ON incidents (hang);
    CREATE INDEX by_alert ON incidents (alert_due) WHERE alert_due IS NOT NULL AND NOT alerted;
    CREATE TABLE hosts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);";
pub const CREATED: &str = "created";

type RowCheck = fn(&Row) -> rusqlite::Result<()>;

/// Each table, the column that SQLite cannot judge, and what judges it.
const TABLES: [(&str, &str, RowCheck); 3] = [
    ("incidents", "json", |row| from_json::<Incident>(row).map(drop)),
    ("hosts", "json", |row| from_json::<Host>(row).map(drop)),
    ("notes", "value", |row| row.get::<_, String>(0).map(drop)),
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("it is from a later release; upgrade Stallscope")]
    Newer,
    #[error("{0}")]
    Inconsistent(String),
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || matches!(error, rusqlite::Error::FromSqlConversionFailure(..) | rusqlite::Error::InvalidColumnType(..))
}

pub fn open(path: &Path) -> Result<Connection, Error> {
    let mut connection = Connection::open(path)?;
    let damage = match prepare(&connection, Time::now()).and_then(|()| check(&connection)) {
        Err(Error::Sqlite(error)) if is_damage(&error) => error.to_string(),
        Err(Error::Inconsistent(what)) => what,
        outcome => return outcome.map(|()| connection),
    };
    log::warn!("{} is damaged, and is made again: {damage}", path.display());
    rebuild(path, &mut connection, Time::now())?;
    Ok(connection)
}

fn prepare(connection: &Connection, created: Time) -> Result<(), Error> {
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")?;
    match connection.query_row("PRAGMA user_version", [], |row| row.get(0))? {
        0 => {
            let created = format!("INSERT INTO notes VALUES ('{CREATED}', '{}')", created.0);
            Ok(connection
                .execute_batch(&format!("BEGIN; {SCHEMA} {created}; PRAGMA user_version = {VERSION}; COMMIT"))?)
        }
        VERSION => Ok(()),
        _ => Err(Error::Newer),
    }
}

/// Reads every page and every row.
fn check(connection: &Connection) -> Result<(), Error> {
    let finding: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if finding != "ok" {
        return Err(Error::Inconsistent(finding.replace('\n', " ")));
    }
    for (table, column, check) in TABLES {
        connection.prepare(&format!("SELECT {column} FROM {table}"))?.query_map([], check)?.try_for_each(|row| row)?;
    }
    Ok(())
}

/// The old file stays as `index.damaged`. It is replaced only once the new one is whole.
pub fn rebuild(path: &Path, connection: &mut Connection, created: Time) -> Result<(), Error> {
    let (draft, aside) = (path.with_extension("new"), path.with_extension("damaged"));
    for file in with_journals(&draft).into_iter().chain(with_journals(&aside)).filter(|file| file.exists()) {
        fs::remove_file(file)?;
    }
    let mut fresh = Connection::open(&draft)?;
    prepare(&fresh, created)?;
    salvage(connection, &mut fresh)?;
    fresh.close().map_err(|(_, error)| error)?;
    *connection = Connection::open_in_memory()?;
    for (old, new) in with_journals(path).into_iter().zip(with_journals(&aside)).filter(|(old, _)| old.exists()) {
        fs::rename(old, new)?;
    }
    fs::rename(draft, path)?;
    *connection = Connection::open(path)?;
    prepare(connection, created)
}

/// Rows hold what no recording does: pods, clock errors, and which alerts are sent or due. Each table is read from both
/// ends, as far as the damage.
fn salvage(damaged: &Connection, fresh: &mut Connection) -> rusqlite::Result<()> {
    let transaction = fresh.transaction()?;
    for ((table, column, check), order) in TABLES.into_iter().flat_map(|table| [(table, "ASC"), (table, "DESC")]) {
        let Ok(mut select) = damaged.prepare(&format!("SELECT {column}, * FROM {table} ORDER BY rowid {order}")) else {
            continue;
        };
        let width = select.column_count();
        let mut insert = transaction
            .prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; width - 1].join(",")))?;
        let mut rows = select.raw_query();
        while let Ok(Some(row)) = rows.next() {
            if let Ok(values) =
                check(row).and_then(|()| (1..width).map(|at| row.get(at)).collect::<Result<Vec<Value>, _>>())
            {
                insert.execute(params_from_iter(values))?;
            }
        }
    }
    transaction.commit()
}

fn with_journals(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}
