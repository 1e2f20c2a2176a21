//! A query's rows from PostgreSQL, which itself writes each value as JSON.

use std::error::Error as _;
use std::pin::pin;

use futures_util::TryStreamExt;
use semel_once::postgres::Connector;
use semel_stream::run::BoxError;
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::types::{Kind, Type};

use super::{ONE_SELECT, Sink};

/// One snapshot, also for the functions that the query calls. It is never committed.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL extra_float_digits = 1";

/// Returns the columns of exact numbers.
pub(super) fn copy(url: &str, sql: &str, sink: &mut Sink) -> Result<Vec<String>, BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(stream(&Connector::new(url)?, without_terminator(sql), sink))
}

async fn stream(connector: &Connector, sql: &str, sink: &mut Sink) -> Result<Vec<String>, BoxError> {
    let (client, watchdog) = connector.session(drop).await?;
    let plain = |error| explain(&error, None);
    watchdog.guard(client.batch_execute(BEGIN)).await?.map_err(plain)?;
    let statement = watchdog.guard(client.prepare(sql)).await?.map_err(|error| explain(&error, Some(sql)))?;
    if !statement.params().is_empty() {
        return Err(ONE_SELECT.into());
    }
    let columns = statement.columns();
    sink.start(&columns.iter().map(|column| column.name().to_owned()).collect::<Vec<_>>())?;

    let aliases: Vec<_> = (0..columns.len()).map(|index| format!("c{index}")).collect();
    let values = columns.iter().zip(&aliases).map(|(column, alias)| {
        // As text, money is spelt by the server's locale.
        let cast = match column.type_() {
            kind if *kind == Type::MONEY => "::numeric",
            kind if *kind == Type::MONEY_ARRAY => "::numeric[]",
            _ => "",
        };
        format!("pg_catalog.to_json({alias}{cast})::text")
    });
    let values = values.collect::<Vec<_>>().join(", ");
    let as_json = format!("SELECT {values} FROM (\n{sql}\n) AS result ({})", aliases.join(", "));
    let as_json = watchdog.guard(client.prepare(&as_json)).await?;
    let as_json = as_json.map_err(|error| format!("{}; {ONE_SELECT}", plain(error)))?;

    let rows = watchdog.guard(client.query_raw(&as_json, std::iter::empty::<&str>())).await?.map_err(plain)?;
    let mut rows = pin!(rows);
    while let Some(row) = watchdog.guard(rows.try_next()).await?.map_err(plain)? {
        sink.row(|index| Ok(row.try_get::<_, Option<&str>>(index)?.unwrap_or("null")))?;
    }
    Ok(columns.iter().filter(|column| is_decimal(column.type_())).map(|column| column.name().into()).collect())
}

fn is_decimal(kind: &Type) -> bool {
    match kind.kind() {
        Kind::Array(inner) | Kind::Domain(inner) => is_decimal(inner),
        _ => [Type::NUMERIC, Type::MONEY].contains(kind),
    }
}

/// The server's words, with the line of `sql` that they point to.
fn explain(error: &tokio_postgres::Error, sql: Option<&str>) -> String {
    let Some(refusal) = error.as_db_error() else {
        return error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    };
    let place = match (refusal.position(), sql) {
        (Some(&ErrorPosition::Original(position)), Some(sql)) => {
            let before = sql.chars().take((position as usize).saturating_sub(1));
            format!("line {}: ", 1 + before.filter(|&letter| letter == '\n').count())
        }
        _ => String::new(),
    };
    format!("{place}{}{}", refusal.message(), refusal.hint().map(|hint| format!(". {hint}")).unwrap_or_default())
}

/// Drops a final semicolon and the comments after it, which a subquery may not have.
fn without_terminator(sql: &str) -> &str {
    sql.match_indices(';').find(|&(at, _)| is_blank(&sql[at..])).map_or(sql, |(at, _)| &sql[..at])
}

fn is_blank(mut sql: &str) -> bool {
    loop {
        sql = sql.trim_start_matches(|letter: char| letter == ';' || letter.is_whitespace());
        sql = if sql.starts_with("--") {
            sql.split_once('\n').map_or("", |(_, rest)| rest)
        } else if let Some((_, rest)) = sql.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
            rest
        } else {
            return sql.is_empty();
        };
    }
}
