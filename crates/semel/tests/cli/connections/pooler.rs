//! Through PgBouncer.

use serde_json::json;

use super::{Running, Site, success};
use crate::harness::{Server, setting};

/// What the pooler's next client would inherit.
fn leftovers(site: &Site, url: &str) -> String {
    site.sql_at(
        url,
        "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
         UNION ALL SELECT name FROM pg_prepared_statements
         UNION ALL SELECT pg_listening_channels()
         UNION ALL SELECT 'a lock' FROM pg_locks JOIN pg_database ON database = oid
             WHERE locktype = 'advisory' AND datname = current_database()",
    )
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn operations_and_the_relay_work_in_transaction_mode_and_leave_nothing_behind() {
    let (site, broker) = (Site::new(), Server::start(&[]));
    let url = site.url_through(setting("SEMEL_TEST_TRANSACTION_POOLER"));
    site.sql(&format!("ALTER DATABASE {} SET synchronous_commit = off", site.database));
    let first = success(&mut site.once(&url, "--key a", "echo $$"));
    assert_eq!(success(&mut site.once(&url, "--key a", "echo $$")), first);
    success(site.relay(&url, &broker).arg("--until-empty"));
    site.add_to_outbox();
    success(site.relay(&url, &broker).arg("--until-empty"));
    assert_eq!(broker.connect().count("q", "waiting"), 1);
    assert_eq!(leftovers(&site, &url), "");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_broker_needs_session_mode() {
    let site = Site::new();
    let url = site.url_through(setting("SEMEL_TEST_TRANSACTION_POOLER"));
    let mut broker = Running::start(&mut site.serve(&url));
    assert_eq!(broker.exit_code(), Some(2));
    assert!(broker.messages().contains("pool_mode = session"), "{}", broker.messages());
    assert_eq!(leftovers(&site, &url), "");

    let broker = Server::run(&mut site.serve(&site.url_through(setting("SEMEL_TEST_SESSION_POOLER"))));
    broker.connect().push("q", json!(1));
    assert_eq!(broker.connect().count("q", "waiting"), 1);
}

#[cfg(feature = "render")]
#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_ledger_needs_session_mode() {
    let site = Site::new();
    let url = site.url_through(setting("SEMEL_TEST_TRANSACTION_POOLER"));
    assert!(crate::harness::refusal(&mut site.render(&url, 2)).contains("pool_mode = session"));
    assert_eq!(leftovers(&site, &url), "");
    let url = site.url_through(setting("SEMEL_TEST_SESSION_POOLER"));
    assert!(success(site.render(&url, 2).args(["--then", "true"])).contains("2 sent"));
}
