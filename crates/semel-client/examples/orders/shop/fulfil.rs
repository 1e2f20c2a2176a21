//! The job of one order: a charge, which no rollback can undo, and then an invoice, which one can.

use semel_client::{Job, JobError, NewJob, outbox};
use semel_once::{Error, Failure, Resolution};
use serde_json::json;
use sqlx::SqlitePool;

use super::Order;
use super::provider::{ChargeError, Provider};

/// Gives the invoice's number, or nothing if the card was declined.
pub(super) async fn fulfil(job: Job<Order>, pool: SqlitePool, provider: Provider) -> Result<Option<i64>, JobError> {
    let order = &job.data;
    let charge = charge(&job, pool.clone(), provider).await?;
    job.run_once(&pool, async |tx| {
        let status = if charge.is_some() { "paid" } else { "declined" };
        sqlx::query("UPDATE orders SET status = $1 WHERE id = $2")
            .bind(status)
            .bind(order.id)
            .execute(&mut *tx)
            .await?;
        let Some(charge) = charge else { return Ok(None) };

        let insert = "INSERT INTO invoices (order_id, charge) VALUES ($1, $2) RETURNING number";
        let number: i64 = sqlx::query_scalar(insert).bind(order.id).bind(&charge).fetch_one(&mut *tx).await?;
        // What `semel render-worker` turns into a PDF.
        let manifest = json!({
            "job_id": format!("order-{}", order.id),
            "template": "invoice.typ",
            "variables": {"number": number, "charge": charge, "order": order},
            "output_key": format!("invoice-{number}.pdf"),
        });
        outbox::enqueue(tx, "render", NewJob::new("invoice", manifest)).await?;
        Ok(Some(number))
    })
    .await
}

/// Gives the provider's id for the charge, or nothing if the card was declined.
async fn charge(job: &Job<Order>, pool: SqlitePool, provider: Provider) -> Result<Option<String>, JobError> {
    let operation = job.operation("charge")?;

    // Does nothing unless an earlier delivery ended without knowing whether it had charged.
    semel_once::reconcile(pool.clone(), &operation, async |record| {
        provider.find(record.provider_key.as_deref()).await.map(|found| match found {
            Some(charge) => Resolution::done(charge, "found at the provider"),
            None => Resolution::not_done("unknown to the provider"),
        })
    })
    .await
    .map_err(JobError::from_operation)?;

    let charged = semel_once::execute_leased(pool, &operation, async |lease| {
        provider.charge(job.data.cents, lease.provider_key()).await.map_err(|error| match error {
            ChargeError::Declined => Failure::Final(error),
            ChargeError::NoAnswer => Failure::Unknown(error),
        })
    });
    match charged.await {
        Ok(outcome) => Ok(Some(outcome.into_value())),
        Err(Error::Callback(ChargeError::Declined) | Error::Failed { .. }) => Ok(None),
        Err(error) => Err(JobError::from_operation(error)),
    }
}
