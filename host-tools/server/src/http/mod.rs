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

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Query};
use axum::http::{StatusCode, request};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use parking_lot::Mutex;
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
type Route = axum::routing::MethodRouter<Arc<Shared>>;

/// A GET route whose handler reads the disk or takes time, and so runs on a thread of its own.
fn query<A, T>(handler: impl Fn(&Core, A) -> Result<T, Problem> + Copy + Send + Sync + 'static) -> Route
where
    A: FromRequestParts<Arc<Shared>> + Send + 'static,
    T: IntoResponse + Send + 'static,
{
    get(move |app: App, arguments: A| async move {
        let turn = app.questions.clone().acquire_owned().await;
        tokio::task::spawn_blocking(move || (handler(&app.core, arguments), drop(turn)).0).await?
    })
}

/// The same for a handler that takes nothing from the request.
fn view<T: IntoResponse + Send + 'static>(handler: fn(&Core) -> Result<T, Problem>) -> Route {
    query(move |core, ()| handler(core))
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
        .route("/api/incidents", query(api::incidents))
        .route("/api/incidents/{id}", query(api::incident))
        .route("/api/incidents/{id}/recording", query(recordings::incident))
        .route("/api/history", query(recordings::history))
        .route("/api/hangs", query(api::hangs))
        .route("/api/hangs/{id}", query(api::hang))
        .route("/api/groups", view(api::groups))
        .route("/api/cards", view(api::cards))
        .route("/api/hosts", view(api::hosts))
        .route("/metrics", view(metrics::metrics))
        .route("/", view(pages::fleet::fleet))
        .route("/device", query(pages::fleet::device))
        .route("/groups", view(pages::groups::groups))
        .route("/cards", view(pages::groups::cards))
        .route("/incidents", query(pages::incidents::list))
        .route("/incidents/{id}", query(pages::incidents::one))
        .fallback(async || Problem::missing("there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(axum::middleware::from_fn_with_state(shared.clone(), guard::guard))
        .with_state(shared)
}
