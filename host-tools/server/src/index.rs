//! What has been worked out from the archive, in SQLite. Users' text reaches it only as bound parameters.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Result, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ServerError;
use crate::core::locked;
use crate::fleet::clock::Clock;
use crate::fleet::hosts::Host;
use crate::time::Time;
use crate::verdict::Verdict;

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
const CREATED: &str = "created";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    pub id: String,
    pub host: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The id of the first incident of the hang that it is part of.
    pub hang: String,
    pub pod: Option<String>,
    /// When progress stopped, on the analyzer's clock.
    pub began: Time,
    pub clock: Option<Clock>,
    pub explained: Time,
    /// Its name in the host's directory, and how much of it the verdict rests on.
    pub file: String,
    pub bytes: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub host: Option<String>,
    pub fingerprint: Option<String>,
    pub card: Option<String>,
    pub limit: Option<u32>,
    pub offset: u32,
}

pub struct Index {
    connection: Mutex<Connection>,
    /// A recording older than this was here before the index was, and has had its alert.
    pub created: Time,
}

impl Index {
    /// One that is damaged is put aside and made again.
    pub fn open(directory: &Path) -> Result<Self, ServerError> {
        let path = directory.join("index.sqlite");
        let is_damaged = |error: &rusqlite::Error| {
            matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        };
        let connected = match connect(&path) {
            Err(error) if is_damaged(&error) => {
                log::warn!("{}: {error}; it is made again from the recordings", path.display());
                std::fs::rename(&path, path.with_extension("damaged")).map_err(ServerError::in_file(&path))?;
                connect(&path)
            }
            connected => connected,
        };
        let (connection, version) = connected.map_err(ServerError::in_file(&path))?;
        if version > VERSION {
            return Err(ServerError::in_file(&path)("it is from a later release; upgrade Stallscope"));
        }
        let mut index = Self { connection: Mutex::new(connection), created: Time::default() };
        let created = index.note(CREATED).map_err(ServerError::in_file(&path))?;
        index.created = Time(created.and_then(|text| text.parse().ok()).unwrap_or_default());
        Ok(index)
    }

    fn rows<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        locked(&self.connection).prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        locked(&self.connection).prepare_cached(sql)?.execute(params).map(drop)
    }

    pub fn note(&self, key: &str) -> Result<Option<String>> {
        locked(&self.connection).query_row("SELECT value FROM notes WHERE key = ?", [key], |row| row.get(0)).optional()
    }

    pub fn set_note(&self, key: &str, value: &str) -> Result<()> {
        self.execute("REPLACE INTO notes VALUES (?, ?)", [key, value])
    }

    pub fn incident(&self, id: &str) -> Result<Option<Incident>> {
        Ok(self.rows("SELECT json FROM incidents WHERE id = ?", [id], from_json)?.pop())
    }

    /// Newest first.
    pub fn incidents(&self, filter: &Filter) -> Result<Vec<Incident>> {
        let Filter { host, fingerprint, card, limit, offset } = filter;
        self.rows(
            "SELECT json FROM incidents WHERE (?1 IS NULL OR host = ?1) AND (?2 IS NULL OR fingerprint = ?2)
             AND (?3 IS NULL OR EXISTS (SELECT 1 FROM json_each(incidents.json, '$.cards') WHERE value ->> 'id' = ?3))
             ORDER BY began DESC, id LIMIT ?4 OFFSET ?5",
            params![host, fingerprint, card, limit.map_or(-1, i64::from), offset],
            from_json,
        )
    }

    pub fn began_between(&self, from: Time, to: Time) -> Result<Vec<Incident>> {
        self.rows(
            "SELECT json FROM incidents WHERE began BETWEEN ? AND ? ORDER BY began, id",
            [from.0, to.0],
            from_json,
        )
    }

    /// In the order in which they stopped.
    pub fn members(&self, hang: &str) -> Result<Vec<Incident>> {
        self.rows("SELECT json FROM incidents WHERE hang = ? ORDER BY began, id", [hang], from_json)
    }

    /// By id: each fingerprint, and the bytes that it rests on.
    pub fn outline(&self) -> Result<HashMap<String, (String, u64)>> {
        let read = |row: &Row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?)));
        Ok(self.rows("SELECT id, fingerprint, bytes FROM incidents", [], read)?.into_iter().collect())
    }

    pub fn count(&self) -> Result<u64> {
        locked(&self.connection).query_row("SELECT count(*) FROM incidents", [], |row| row.get(0))
    }

    /// An incident that has had its alert never has another.
    pub fn put(&self, incident: &Incident, alert_due: Option<Time>, alerted: bool) -> Result<()> {
        let Incident { id, host, verdict, hang, began, bytes, .. } = incident;
        self.execute(
            "INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (id) DO UPDATE
             SET fingerprint = ?3, hang = ?4, began = ?5, bytes = ?6, alert_due = ?7, json = ?9",
            params![
                id,
                host,
                verdict.fingerprint,
                hang,
                began.0,
                bytes,
                alert_due.map(|due| due.0),
                alerted,
                to_json(incident)?
            ],
        )
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.execute("DELETE FROM incidents WHERE id = ?", [id])
    }

    /// The hangs that have an incident whose alert is due, the longest due first.
    pub fn alerts_due(&self, now: Time) -> Result<Vec<String>> {
        let sql = "SELECT hang FROM incidents WHERE alert_due IS NOT NULL AND NOT alerted AND alert_due <= ?
                   GROUP BY hang ORDER BY min(alert_due)";
        self.rows(sql, [now.0], |row| row.get(0))
    }

    pub fn is_alerted(&self, hang: &str) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM incidents WHERE hang = ? AND alerted LIMIT 1", [hang], |_| Ok(()))?.is_empty())
    }

    pub fn set_alerted(&self, hang: &str) -> Result<()> {
        self.execute("UPDATE incidents SET alerted = 1 WHERE hang = ?", [hang])
    }

    /// Other changes can be worked out again after a power cut, and this one cannot.
    pub fn sync(&self) -> Result<()> {
        locked(&self.connection).query_row("PRAGMA wal_checkpoint(FULL)", [], |_| Ok(()))
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        self.rows("SELECT json FROM hosts", [], from_json)
    }

    pub fn put_hosts(&self, hosts: &[Host]) -> Result<()> {
        let mut connection = locked(&self.connection);
        let transaction = connection.transaction()?;
        for host in hosts {
            transaction.prepare_cached("REPLACE INTO hosts VALUES (?, ?)")?.execute([&host.name, &to_json(host)?])?;
        }
        transaction.commit()
    }

    pub fn remove_host(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM hosts WHERE name = ?", [name])
    }
}

fn connect(path: &Path) -> Result<(Connection, u32)> {
    let connection = Connection::open(path)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")?;
    let version = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if version == 0 {
        let created = format!("INSERT INTO notes VALUES ('{CREATED}', '{}')", Time::now().0);
        connection.execute_batch(&format!("BEGIN; {SCHEMA} {created}; PRAGMA user_version = {VERSION}; COMMIT"))?;
    }
    // Reading every incident once finds damage now, while it can still be mended unasked.
    connection.query_row("SELECT sum(length(json)) FROM incidents", [], |_| Ok(()))?;
    Ok((connection, version))
}

fn from_json<T: DeserializeOwned>(row: &Row) -> Result<T> {
    serde_json::from_str(row.get_ref(0)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
