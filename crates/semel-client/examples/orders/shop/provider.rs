//! A mock payment provider of the worst kind: it charges as often as it is asked, and loses every second answer.

use std::{error, fmt};

use sqlx::SqlitePool;

const CARD_LIMIT_CENTS: u32 = 100_000;

#[derive(Clone)]
pub(super) struct Provider(SqlitePool);

#[derive(Debug)]
pub(super) enum ChargeError {
    Declined,
    NoAnswer,
}

impl fmt::Display for ChargeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Declined => "the card was declined",
            Self::NoAnswer => "the provider did not answer",
        })
    }
}

impl error::Error for ChargeError {}

impl Provider {
    pub(super) async fn new(books: SqlitePool) -> sqlx::Result<Self> {
        let table = "CREATE TABLE IF NOT EXISTS charges (id INTEGER PRIMARY KEY, reference TEXT, cents INTEGER)";
        sqlx::query(table).execute(&books).await?;
        Ok(Self(books))
    }

    pub(super) async fn charge(&self, cents: u32, reference: &str) -> Result<String, ChargeError> {
        if cents > CARD_LIMIT_CENTS {
            return Err(ChargeError::Declined);
        }
        let insert = sqlx::query("INSERT INTO charges (reference, cents) VALUES ($1, $2)").bind(reference).bind(cents);
        match insert.execute(&self.0).await.map(|done| done.last_insert_rowid()) {
            Ok(id) if id % 2 == 0 => Ok(format!("ch_{id}")),
            _ => Err(ChargeError::NoAnswer),
        }
    }

    pub(super) async fn find(&self, reference: Option<&str>) -> sqlx::Result<Option<String>> {
        let select = "SELECT 'ch_' || id FROM charges WHERE reference = $1";
        sqlx::query_scalar(select).bind(reference).fetch_optional(&self.0).await
    }
}
