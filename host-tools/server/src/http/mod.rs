//! The routes. `docs/reference/analyzer-api.md` describes them.

mod api;
mod connections;
mod guard;
mod ingest;
mod metrics;
mod pages;
mod parts;
mod problem;
mod recordings;

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request;
use axum::routing::{get, post};
use serde::de::DeserializeOwned;
use stallscope_protocol::uplink::INGEST_ROUTE;
use tokio::sync::Semaphore;

pub use self::connections::{listen, serve};
use self::parts::Parts;
use self::problem::Problem;
use crate::core::Core;

const HEALTH_ROUTE: &str = "/healthz";
/// All the bodies that are being received may hold this much between them.
const BODY_BUDGET_BYTES: usize = 256 << 20;
/// Questions may explain a whole incident, and must leave processors and memory for ingest.
const QUESTIONS_AT_ONCE: usize = 2;

struct Shared {
    core: Arc<Core>,
    body_bytes: Semaphore,
    parts: Mutex<Parts>,
    questions: Arc<Semaphore>,
}

type App = axum::extract::State<Arc<Shared>>;

impl Shared {
    /// Runs work that reads the disk or takes time.
    async fn answer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Core) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let (turn, core) = (self.questions.clone().acquire_owned().await, self.core.clone());
        tokio::task::spawn_blocking(move || (work(&core), drop(turn)).0).await?
    }
}

/// A query string, refused in the same form as everything else.
struct Parameters<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut request::Parts, _: &S) -> Result<Self, Problem> {
        let query =
            Query::try_from_uri(&parts.uri).map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.body_text()));
        query.map(|Query(parameters)| Self(parameters))
    }
}

/// It needs no token, so it says no more than what is wrong.
async fn health(app: App) -> Result<&'static str, Problem> {
    if app.core.index.is_failing() {
        Err(Problem::busy("the analyzer cannot use its index; see its log"))
    } else {
        Ok("ok\n")
    }
}

fn router(core: Arc<Core>) -> Router {
    let questions = Arc::new(Semaphore::new(QUESTIONS_AT_ONCE));
    let shared =
        Arc::new(Shared { core, body_bytes: Semaphore::new(BODY_BUDGET_BYTES), parts: Mutex::default(), questions });
    Router::new()
        .route(HEALTH_ROUTE, get(health))
        .route(INGEST_ROUTE, post(ingest::ingest))
        .route("/api/incidents", get(api::incidents))
        .route("/api/incidents/{id}", get(api::incident))
        .route("/api/incidents/{id}/recording", get(recordings::incident))
        .route("/api/history", get(recordings::history))
        .route("/api/hangs", get(api::hangs))
        .route("/api/hangs/{id}", get(api::hang))
        .route("/api/groups", get(api::groups))
        .route("/api/cards", get(api::cards))
        .route("/api/hosts", get(api::hosts))
        .route("/metrics", get(metrics::metrics))
        .route("/", get(pages::fleet::fleet))
        .route("/device", get(pages::fleet::device))
        .route("/groups", get(pages::groups::groups))
        .route("/cards", get(pages::groups::cards))
        .route("/incidents", get(pages::incidents::list))
        .route("/incidents/{id}", get(pages::incidents::one))
        .fallback(async || Problem::missing("there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(axum::middleware::from_fn_with_state(shared.clone(), guard::guard))
        .with_state(shared)
}
