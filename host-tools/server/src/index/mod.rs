//! What has been worked out from the archive, in SQLite. Users' text reaches it only as bound parameters.

mod file;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::types::{ToSql, ToSqlOutput, Type};
use rusqlite::{Connection, Params, Result, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stallscope_model::FINGERPRINT_VERSION;

use crate::ServerError;
use crate::fleet::hosts::Host;
use crate::fleet::incident::Incident;
use crate::time::Time;
use crate::verdict::Verdict;

/// The explainers try again sooner than this, so a lasting failure shows without a gap.
const FAILING_FOR: Duration = Duration::from_secs(15);
/// An incident that was being filed when damage was found may have been stored this much earlier.
const FILED_WITHIN_MS: i64 = 60_000;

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
    path: PathBuf,
    connection: Mutex<Connection>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    last_failure: Option<Instant>,
    damage_found: Option<Time>,
}

impl Index {
    /// One that is damaged is put aside and made again.
    pub fn open(directory: &Path) -> Result<Self, ServerError> {
        let path = directory.join("index.sqlite");
        let connection = file::open(&path).map_err(ServerError::in_file(&path))?;
        Ok(Self { path, connection: Mutex::new(connection), health: Mutex::default() })
    }

    pub fn is_damaged(&self) -> bool {
        self.health.lock().damage_found.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.is_damaged() || self.health.lock().last_failure.is_some_and(|at| at.elapsed() < FAILING_FOR)
    }

    /// Makes it again from the rows that can still be read.
    pub fn repair(&self) -> Result<(), file::Error> {
        let mut connection = self.connection.lock();
        let found = self.health.lock().damage_found.unwrap_or_else(Time::now);
        file::rebuild(&self.path, &mut connection, Time(found.0 - FILED_WITHIN_MS))?;
        *self.health.lock() = Health::default();
        Ok(())
    }

    fn using<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.lock();
        work(&mut connection).inspect_err(|error| {
            let mut health = self.health.lock();
            health.last_failure = Some(Instant::now());
            if file::is_damage(error) && health.damage_found.is_none() {
                log::error!("{} is damaged, and is made again: {error}", self.path.display());
                health.damage_found = Some(Time::now());
            }
        })
    }

    fn rows<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.using(|connection| connection.prepare_cached(sql)?.query_map(params, read)?.collect())
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.using(|connection| connection.prepare_cached(sql)?.execute(params).map(drop))
    }

    /// A recording older than this was here before the index was, and has had its alert.
    pub fn created(&self) -> Result<Time> {
        Ok(Time(self.note(file::CREATED)?.and_then(|text| text.parse().ok()).unwrap_or_default()))
    }

    pub fn note(&self, key: &str) -> Result<Option<String>> {
        Ok(self.rows("SELECT value FROM notes WHERE key = ?", [key], |row| row.get(0))?.pop())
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
        self.rows("SELECT json FROM incidents WHERE began BETWEEN ? AND ? ORDER BY began, id", [from, to], from_json)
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

    /// The ids, newest first.
    pub fn with_old_fingerprints(&self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM incidents WHERE json ->> 'unexplained' IS NULL
                   AND coalesce(json ->> 'fingerprint_version', 0) < ? ORDER BY began DESC";
        self.rows(sql, [FINGERPRINT_VERSION], |row| row.get(0))
    }

    /// Does nothing to an incident that has been explained afresh meanwhile.
    pub fn set_fingerprint(&self, id: &str, verdict: &Verdict) -> Result<()> {
        let sql = "UPDATE incidents SET fingerprint = ?2, json = json_set(json, '$.fingerprint', ?2, '$.fingerprint_version', ?3)
                   WHERE id = ?1 AND coalesce(json ->> 'fingerprint_version', 0) < ?3";
        self.execute(sql, params![id, verdict.fingerprint, verdict.fingerprint_version])
    }

    pub fn count(&self) -> Result<u64> {
        self.using(|connection| connection.query_row("SELECT count(*) FROM incidents", [], |row| row.get(0)))
    }

    /// An incident that has had its alert never has another.
    pub fn put(&self, incident: &Incident, alert_due: Option<Time>, alerted: bool) -> Result<()> {
        let Incident { id, host, verdict, hang, began, bytes, .. } = incident;
        self.execute(
            "INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (id) DO UPDATE
             SET fingerprint = ?3, hang = ?4, began = ?5, bytes = ?6, alert_due = ?7, json = ?9",
            params![id, host, verdict.fingerprint, hang, began, bytes, alert_due, alerted, to_json(incident)?],
        )
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.execute("DELETE FROM incidents WHERE id = ?", [id])
    }

    /// The hangs that have an incident whose alert is due, the longest due first.
    pub fn alerts_due(&self, now: Time) -> Result<Vec<String>> {
        let sql = "SELECT hang FROM incidents WHERE alert_due IS NOT NULL AND NOT alerted AND alert_due <= ?
                   GROUP BY hang ORDER BY min(alert_due)";
        self.rows(sql, [now], |row| row.get(0))
    }

    pub fn is_alerted(&self, hang: &str) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM incidents WHERE hang = ? AND alerted LIMIT 1", [hang], |_| Ok(()))?.is_empty())
    }

    pub fn set_alerted(&self, hang: &str) -> Result<()> {
        self.execute("UPDATE incidents SET alerted = 1 WHERE hang = ?", [hang])
    }

    /// Other changes can be worked out again after a power cut, and this one cannot.
    pub fn sync(&self) -> Result<()> {
        self.using(|connection| connection.query_row("PRAGMA wal_checkpoint(FULL)", [], |_| Ok(())))
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        self.rows("SELECT json FROM hosts", [], from_json)
    }

    /// Also of hosts that have only incidents left.
    pub fn host_names(&self) -> Result<Vec<String>> {
        self.rows("SELECT name FROM hosts UNION SELECT host FROM incidents", [], |row| row.get(0))
    }

    pub fn put_hosts(&self, hosts: &[Host]) -> Result<()> {
        self.using(|connection| {
            let transaction = connection.transaction()?;
            for host in hosts {
                transaction
                    .prepare_cached("REPLACE INTO hosts VALUES (?, ?)")?
                    .execute([&host.name, &to_json(host)?])?;
            }
            transaction.commit()
        })
    }

    pub fn remove_host(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM hosts WHERE name = ?", [name])
    }
}

impl ToSql for Time {
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        self.0.to_sql()
    }
}

fn from_json<T: DeserializeOwned>(row: &Row) -> Result<T> {
    serde_json::from_str(row.get_ref(0)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
