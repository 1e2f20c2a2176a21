//! One conformance suite for every store, and the subjects that need only one.

#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the report")]

mod atomic;
mod backends;
#[cfg(unix)]
mod command;
mod connect;
mod crashes;
mod heartbeats;
mod http;
mod leased;
mod model;
mod place;
mod records;
mod schema;
mod transactions;
mod vectors;

use std::time::Duration;

use semel_once::{Fingerprint, Operation};

/// Long enough that only [`backends::Backend::advance`] ever ends it.
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

fn operation(key: &str, input: &str) -> Operation {
    let operation = Operation::new("orders", key, Fingerprint::of_bytes(input)).unwrap();
    operation.with_lease(HOUR).unwrap().with_retention(DAY).unwrap()
}

/// Makes a test of each named function for each store. `sql` leaves out the memory store, and `async` rusqlite.
macro_rules! conformance {
    (sql: $($test:ident),+ $(,)?) => {
        $crate::conformance!(@for rusqlite Rusqlite [] $($test)+);
        $crate::conformance!(@async_sql $($test)+);
    };
    (async: $($test:ident),+ $(,)?) => {
        $crate::conformance!(@for memory Memory [] $($test)+);
        $crate::conformance!(@async_sql $($test)+);
    };
    (all: $($test:ident),+ $(,)?) => {
        $crate::conformance!(@for memory Memory [] $($test)+);
        $crate::conformance!(sql: $($test),+);
    };
    (@async_sql $($test:ident)+) => {
        $crate::conformance!(@for sqlx_sqlite SqlxSqlite [] $($test)+);
        $crate::conformance!(@for sqlx_postgres SqlxPostgres [ignore = "needs PostgreSQL"] $($test)+);
        $crate::conformance!(@for tokio_postgres TokioPostgres [ignore = "needs PostgreSQL"] $($test)+);
    };
    (@for $module:ident $backend:ident $attribute:tt $($test:ident)+) => {
        mod $module {
            $($crate::conformance!(@one $backend $attribute $test);)+
        }
    };
    (@one $backend:ident [$($attribute:meta)?] $test:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $test() {
            super::$test(<$crate::backends::$backend as $crate::backends::Backend>::create().await).await;
        }
    };
}
use conformance;
