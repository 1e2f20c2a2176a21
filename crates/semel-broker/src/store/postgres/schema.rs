//! Recognising and creating a namespace.

use semel_queue::store::StoreError;

use super::LOCK_CLASS;
use super::link::{Link, Server};
use crate::Error;

pub(super) const FORMAT_VERSION: u32 = 1;

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if plain && name.len() <= 48 && name.starts_with(char::is_alphabetic) && !name.starts_with("pg_") {
        Ok(())
    } else {
        Err(Error::Namespace { name: name.to_owned() })
    }
}

/// Creates the namespace if it is missing or empty, and refuses it if it is not ours or is newer.
pub(super) fn prepare(server: &Server) -> Result<(), Error> {
    let place = format!("namespace {} of {}", server.namespace, server.connector.describe());
    match Link::connect(server, drop).and_then(|link| format_of(&link, &server.namespace)) {
        Ok(Some(found)) if found > FORMAT_VERSION => Err(Error::Newer { place, found, supported: FORMAT_VERSION }),
        Ok(Some(_)) => Ok(()),
        Ok(None) => Err(Error::Foreign { place }),
        Err(StoreError::Failed(source) | StoreError::Full(source)) => Err(Error::Storage { place, source }),
        Err(error) => Err(Error::Storage { place, source: error.into() }),
    }
}

fn format_of(link: &Link, namespace: &str) -> Result<Option<u32>, StoreError> {
    // Brokers that start together take turns, so that only one creates the tables.
    link.execute(&format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({LOCK_CLASS}, 0)"
    ))?;
    let sql =
        "SELECT count(DISTINCT n.oid) > 0, count(c.oid) > 0, count(*) FILTER (WHERE relname = 'semel_format') > 0,
                      current_setting('fsync')::boolean
               FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid WHERE nspname = $1";
    let row = link.wait(link.client.query_one(sql, &[&namespace]))?;
    let [exists, occupied, ours, syncs]: [bool; 4] = [0, 1, 2, 3].map(|column| row.get(column));
    if !syncs {
        tracing::warn!("PostgreSQL runs with fsync off, so a power cut can lose acknowledged jobs");
    }
    if occupied && !ours {
        return Ok(None);
    }
    if !exists {
        link.execute(&format!(r#"CREATE SCHEMA "{namespace}""#))?;
    }
    if !ours {
        link.execute(&format!("{} INSERT INTO semel_format VALUES ({FORMAT_VERSION})", include_str!("schema.sql")))?;
    }
    let version = link.wait(link.client.query_one_scalar::<i32, _>("SELECT version FROM semel_format", &[]))?;
    link.execute("COMMIT")?;
    Ok(u32::try_from(version).ok())
}
