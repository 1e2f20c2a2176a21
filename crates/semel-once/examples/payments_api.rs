//! An axum service whose `POST /charges` is safe to retry.
//!
//! ```sh
//! cargo run -p semel-once --example payments_api
//! curl -i localhost:3000/charges -H 'Account: ann' -H 'Idempotency-Key: 1' --json '{"cents": 1999}'
//! ```
//!
//! Send that again, even after a restart, and the first response comes back. Change the amount, and you get 422.

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Extension, Json, Router};
use semel_once::http::{Attempt, IdempotencyLayer};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct NewCharge {
    cents: u32,
}

#[derive(Serialize)]
struct Charge {
    id: String,
    cents: u32,
}

async fn charge(Extension(attempt): Extension<Attempt>, Json(new): Json<NewCharge>) -> (StatusCode, Json<Charge>) {
    // A real service calls its payment provider here, with `provider_key` as that call's own idempotency key.
    println!("charging {} cents", new.cents);
    (StatusCode::CREATED, Json(Charge { id: attempt.provider_key, cents: new.cents }))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = sqlx::SqlitePool::connect("sqlite:payments.db?mode=rwc").await?;
    semel_once::migrate(&pool).await?;

    // A real service takes the account from its authentication, not from the client's word.
    let account = |request: &Parts| Some(request.headers.get("account")?.as_bytes().to_vec());
    let app = Router::new().route("/charges", post(charge)).layer(IdempotencyLayer::new(pool, "api", account));

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
