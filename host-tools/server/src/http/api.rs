//! The JSON routes.

use std::collections::HashSet;

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use stallscope_analysis::Replay;
use stallscope_model::explanation::Explanation;
use stallscope_protocol::uplink::FileKind;

use super::{App, Parameters, Problem};
use crate::core::Core;
use crate::fleet::groups::{CardHistory, Group, Tally};
use crate::fleet::hangs::{Hang, excuse_waiters};
use crate::fleet::hosts::Host;
use crate::fleet::incident::Incident;
use crate::index::Filter;
use crate::sync::locked;
use crate::verdict;

const DEFAULT_LIMIT: u32 = 1000;
/// How many of the newest incidents groups and cards are counted over.
const TALLIED: u32 = 50_000;

type Answer<T> = Result<Json<T>, Problem>;

#[derive(Serialize)]
pub struct Explained {
    #[serde(flatten)]
    incident: Incident,
    /// As `explain --json` gives it.
    explanation: Option<Explanation>,
}

pub async fn incidents(app: App, Parameters(filter): Parameters<Filter>) -> Answer<Vec<Incident>> {
    app.answer(move |core| Ok(Json(core.index.incidents(&limited(filter))?))).await
}

pub async fn incident(app: App, Path(id): Path<String>) -> Answer<Explained> {
    app.answer(move |core| {
        let incident = find(core, &id)?;
        let explanation = recording(core, &incident)?.map(|recording| {
            let mut replay = Replay::default();
            replay.add(&incident.file, &recording);
            stallscope_analysis::explain(&replay)
        });
        Ok(Json(Explained { incident, explanation }))
    })
    .await
}

pub async fn hangs(app: App, Parameters(filter): Parameters<Filter>) -> Answer<Vec<Hang>> {
    app.answer(move |core| {
        let (incidents, mut seen, mut hangs) = (core.index.incidents(&limited(filter))?, HashSet::new(), Vec::new());
        for incident in incidents.iter().filter(|incident| incident.verdict.is_failure() && seen.insert(&incident.hang))
        {
            hangs.extend(core.hang(&incident.hang)?);
        }
        Ok(Json(hangs))
    })
    .await
}

/// By its own id, or that of any of its incidents.
pub async fn hang(app: App, Path(id): Path<String>) -> Answer<Hang> {
    app.answer(move |core| {
        let id = core.index.incident(&id)?.map_or(id, |incident| incident.hang);
        core.hang(&id)?.map(Json).ok_or_else(|| Problem::missing("there is no such hang"))
    })
    .await
}

pub async fn groups(app: App) -> Answer<Vec<Group>> {
    app.answer(|core| tally(core, |tally| Json(tally.groups()))).await
}

pub async fn cards(app: App) -> Answer<Vec<CardHistory>> {
    app.answer(|core| tally(core, |tally| Json(tally.cards()))).await
}

pub async fn hosts(app: App) -> Answer<Vec<Host>> {
    app.answer(|core| Ok(Json(locked(&core.roster).hosts().cloned().collect()))).await
}

fn limited(filter: Filter) -> Filter {
    Filter { limit: Some(filter.limit.unwrap_or(DEFAULT_LIMIT).min(TALLIED)), ..filter }
}

pub fn find(core: &Core, id: &str) -> Result<Incident, Problem> {
    core.index.incident(id)?.ok_or_else(|| Problem::missing("there is no such incident; retention may have removed it"))
}

/// `None` for one that is beyond the limits of analysis.
pub fn recording(core: &Core, incident: &Incident) -> Result<Option<Vec<u8>>, Problem> {
    let path = core.archive.path(&incident.host, FileKind::Incident, &incident.file);
    Ok(incident.verdict.unexplained.is_none().then(|| verdict::read_bounded(&path)).transpose()?)
}

pub fn tally<T>(core: &Core, use_it: impl FnOnce(&Tally) -> T) -> Result<T, Problem> {
    let mut incidents = core.index.incidents(&Filter { limit: Some(TALLIED), ..Filter::default() })?;
    // A copy, so that ingest does not wait for the counting.
    let roster = locked(&core.roster).clone();
    let config = &core.settings().config;
    excuse_waiters(&mut incidents, &roster, config.join_within);
    Ok(use_it(&Tally::new(&incidents, &roster, config.blame_after)))
}
