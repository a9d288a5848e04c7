//! `/metrics` and `/health`.
//!
//! Every answer comes from a checkup that began after its request arrived, so no series outlives
//! its stream. One checkup runs at a time, however many ask.

mod exposition;
mod series;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use respool::{Checkup, Examine, FindingKind};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::fault::{self, Fault, Result};

/// Prometheus sends its timeout, in seconds, with each scrape.
const SCRAPE_TIMEOUT: &str = "x-prometheus-scrape-timeout-seconds";
const USUAL_PATIENCE: f64 = 10.0;
const MOST_PATIENCE: f64 = 60.0;

pub(crate) fn router(examine: Examine) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/health", get(health))
        .with_state(Arc::new(Monitor { examine, latest: Mutex::default() }))
}

pub(crate) async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let cause = format!("cannot listen on {address}: {error}");
        Fault::new(fault::CANNOT_LISTEN, cause, "Choose another address; port 0 takes a free one.")
    })
}

/// `None` if the database cannot be used.
type Seen = Option<Arc<Checkup>>;

struct Monitor {
    examine: Examine,
    /// With the time at which it began.
    latest: Mutex<Option<(Instant, Seen)>>,
}

impl Monitor {
    /// The database counts as down shortly before the asker would give up.
    async fn look_in_time(&self, request: &HeaderMap) -> Seen {
        let stated =
            request.get(SCRAPE_TIMEOUT).and_then(|value| value.to_str().ok()?.parse().ok());
        let patience = stated.filter(|seconds| *seconds > 0.0).unwrap_or(USUAL_PATIENCE);
        let limit = Duration::from_secs_f64(0.9 * patience.min(MOST_PATIENCE));
        let seen = timeout(limit, self.look()).await;
        seen.inspect_err(|_| tracing::warn!(?limit, "the checkup had no answer in time")).ok()?
    }

    async fn look(&self) -> Seen {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, seen)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return seen.clone();
        }
        let began = Instant::now();
        let checkup = self.check().await;
        let checkup = checkup.inspect_err(|cause| tracing::warn!(cause, "the checkup failed"));
        latest.insert((began, checkup.ok().map(Arc::new))).1.clone()
    }

    async fn check(&self) -> Result<Checkup, String> {
        let checkup = self.examine.clone().await.map_err(|error| error.to_string())?;
        match checkup.findings.iter().find(|found| found.kind == FindingKind::SchemaUnusable) {
            Some(found) => Err(found.cause.clone()),
            None => Ok(checkup),
        }
    }
}

async fn metrics(State(monitor): State<Arc<Monitor>>, request: HeaderMap) -> impl IntoResponse {
    let seen = monitor.look_in_time(&request).await;
    ([(CONTENT_TYPE, exposition::MEDIA_TYPE)], series::render(seen.as_deref()))
}

/// Findings leave the status at 200: restarting this process would mend none of them.
async fn health(State(monitor): State<Arc<Monitor>>, request: HeaderMap) -> impl IntoResponse {
    let (code, status) = match monitor.look_in_time(&request).await {
        None => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Some(checkup) if checkup.needs_attention() => (StatusCode::OK, "needs_attention"),
        Some(_) => (StatusCode::OK, "ok"),
    };
    (code, [(CONTENT_TYPE, "application/json")], json!({ "status": status }).to_string())
}
