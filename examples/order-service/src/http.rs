//! The HTTP API.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use respool::Stream;

use crate::{Database, Order, Totals, totals};

#[derive(Clone)]
struct App {
    orders: Stream<Order>,
    database: Database,
}

pub(crate) fn router(orders: Stream<Order>, database: Database) -> Router {
    Router::new()
        .route("/orders", post(place_order))
        .route("/customers/{id}", get(show_customer))
        .with_state(App { orders, database })
}

async fn place_order(
    State(app): State<App>,
    Json(order): Json<Order>,
) -> Result<StatusCode, StatusCode> {
    if !is_name(&order.id) || !is_name(&order.customer) {
        return Err(StatusCode::UNPROCESSABLE_ENTITY);
    }
    let pool = app.database.pool_of(&app.orders).await.map_err(unavailable)?;
    order.place(pool, &app.orders).await.map_err(unavailable)?;
    Ok(StatusCode::CREATED)
}

async fn show_customer(
    State(app): State<App>,
    Path(customer): Path<String>,
) -> Result<Json<Totals>, StatusCode> {
    if !is_name(&customer) {
        return Err(StatusCode::NOT_FOUND);
    }
    let pool = app.database.pool_of(&app.orders).await.map_err(unavailable)?;
    let totals = totals::find(pool, &customer).await.map_err(unavailable)?;
    totals.map(Json).ok_or(StatusCode::NOT_FOUND)
}

/// Names become keys of the stream, which have a size limit and no NUL.
fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.len()) && !text.contains('\0')
}

/// Both requests are safe to repeat, so any failure invites the caller to try again.
fn unavailable(error: impl std::fmt::Display) -> StatusCode {
    tracing::error!("{error}");
    StatusCode::SERVICE_UNAVAILABLE
}
