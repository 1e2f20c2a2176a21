//! `POST /orders` stores an order and its job together. `GET /orders/ID` says how far it has come.

use axum::extract::{Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use semel_client::{JobOptions, NewJob, outbox};
use semel_once::http::{Attempt, IdempotencyLayer};
use semel_once::{Fingerprint, Operation};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::SqlitePool;

use super::{Error, Order};

#[derive(Serialize, Deserialize)]
struct NewOrder {
    item: String,
    cents: u32,
}

pub(super) fn router(pool: SqlitePool) -> Router {
    // Takeover is safe, because all that the handler does is keyed by the attempt's provider key.
    let idempotency = IdempotencyLayer::new(pool.clone(), "api", |request: &Parts| customer(&request.headers));
    let routes = Router::new().route("/orders", post(place)).route("/orders/{id}", get(show));
    routes.layer(idempotency.with_takeover()).with_state(pool)
}

/// A real shop takes this from its authentication, not from the client's word.
fn customer(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("customer")?.to_str().ok()?.to_owned())
}

async fn place(
    State(pool): State<SqlitePool>,
    Extension(attempt): Extension<Attempt>,
    headers: HeaderMap,
    Json(new): Json<NewOrder>,
) -> Result<(StatusCode, Json<Value>), StatusCode> {
    let customer = customer(&headers).ok_or(StatusCode::UNAUTHORIZED)?;
    let id = store(pool, attempt.provider_key, customer, new).await.map_err(unavailable)?;
    Ok((StatusCode::CREATED, Json(json!({"order": id}))))
}

async fn store(pool: SqlitePool, key: String, customer: String, new: NewOrder) -> Result<i64, Error> {
    let operation = Operation::new("orders.place", key, Fingerprint::of_json(&new)?)?;
    let placed = semel_once::execute(&pool, &operation, async move |tx| {
        let insert = "INSERT INTO orders (customer, item, cents, status) VALUES ($1, $2, $3, 'placed') RETURNING id";
        let id = sqlx::query_scalar(insert).bind(&customer).bind(&new.item).bind(new.cents).fetch_one(&mut *tx).await?;
        let order = Order { id, customer, item: new.item, cents: new.cents };
        outbox::enqueue(tx, "orders", NewJob::new("fulfil", order).options(JobOptions::new().attempts(20))).await?;
        Ok::<i64, Error>(id)
    });
    Ok(placed.await?.into_value())
}

async fn show(
    State(pool): State<SqlitePool>,
    Path(id): Path<i64>,
    headers: HeaderMap,
) -> Result<Json<Value>, StatusCode> {
    let select =
        "SELECT status, number FROM orders LEFT JOIN invoices ON order_id = id WHERE id = $1 AND customer = $2";
    let found = sqlx::query_as(select).bind(id).bind(customer(&headers)).fetch_optional(&pool).await;
    let (status, invoice): (String, Option<i64>) = found.map_err(unavailable)?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(json!({"order": id, "status": status, "invoice": invoice})))
}

/// The layer stores no 503, so a repeat of the request runs again.
fn unavailable(error: impl std::fmt::Display) -> StatusCode {
    tracing::error!(%error, "the database failed");
    StatusCode::SERVICE_UNAVAILABLE
}
