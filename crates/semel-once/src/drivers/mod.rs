#[cfg(feature = "postgres-connect")]
mod connect;
#[cfg(feature = "database")]
pub(crate) mod database;
#[cfg(feature = "memory")]
pub mod memory;
#[cfg(feature = "tokio-postgres")]
pub mod postgres;
#[cfg(feature = "rusqlite")]
mod rusqlite;
#[cfg(any(feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
mod sqlx;

/// Sorts a PostgreSQL failure by its SQLSTATE.
#[cfg(any(feature = "tokio-postgres", feature = "sqlx-postgres"))]
fn postgres_error(code: Option<&str>, error: crate::error::BoxError) -> crate::StoreError {
    match code {
        // serialization_failure, deadlock_detected, lock_not_available
        Some("40001" | "40P01" | "55P03") => crate::StoreError::Contended(error),
        // undefined_table
        Some("42P01") => crate::StoreError::NotMigrated(error),
        _ => crate::StoreError::Other(error),
    }
}

/// Sorts a SQLite failure by its extended result code.
#[cfg(any(feature = "rusqlite", feature = "sqlx-sqlite"))]
fn sqlite_error(code: Option<i32>, error: crate::error::BoxError) -> crate::StoreError {
    match code.map(|code| code & 0xff) {
        // SQLITE_BUSY, SQLITE_LOCKED
        Some(5 | 6) => crate::StoreError::Contended(error),
        _ if error.to_string().contains("no such table: semel_") => crate::StoreError::NotMigrated(error),
        _ => crate::StoreError::Other(error),
    }
}
