//! A connection that goes silent is replaced, and one that is only slow is not.

use std::thread;

use rustix::process::Signal;
use serde_json::json;

use super::proxy::Proxy;
use super::{Running, Site, success};
use crate::harness::{Server, eventually, setting};

const UNTIL_STDIN_ENDS: &str = "echo started; cat";

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn once_run_keeps_its_lease_on_a_new_connection() {
    for server in [Site::new().server, setting("SEMEL_TEST_TRANSACTION_POOLER")] {
        let (site, proxy) = (Site::new(), Proxy::to(&server));
        let mut run =
            Running::start(&mut site.once(&site.url_through(proxy.address), "--key a --lease 12s", UNTIL_STDIN_ENDS));
        assert_eq!(run.next_line(), "started");
        proxy.freeze_open_connections();
        let lease_end = || site.sql("SELECT lease_until_ms FROM semel_operations");
        eventually("a heartbeat is lost", || proxy.swallowed_requests() > 0);
        let before = lease_end();
        run.until_it_says("went silent");
        eventually("the lease is renewed", || lease_end() != before);
        // The outcome meets a silent connection too.
        proxy.freeze_open_connections();
        assert_eq!(run.exit_code(), Some(0));
        assert_eq!(site.sql("SELECT state FROM semel_operations"), "done");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn once_run_ends_on_sigterm_though_the_database_never_answers_again() {
    let site = Site::new();
    let proxy = Proxy::to(&site.server);
    let url = format!("{}?connect_timeout=2", site.url_through(proxy.address));
    let mut run = Running::start(&mut site.once(&url, "--key a --lease 9s", UNTIL_STDIN_ENDS));
    assert_eq!(run.next_line(), "started");
    proxy.freeze_for_good();
    run.terminate();
    run.until_it_says("went silent");
    assert_eq!(run.exit_code(), Some(70));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_wait_for_a_lock_is_not_cut() {
    let wait_through = |server: String| {
        let (site, proxy) = (Site::new(), Proxy::to(&server));
        success(&mut site.once(&site.url(), "--key first", "true"));
        let lock = site.hold("LOCK semel_operations");
        let mut run = Running::start(&mut site.once(&site.url_through(proxy.address), "--key a", "true"));
        eventually("the server has been asked twice", || proxy.connections() >= 3);
        drop(lock);
        assert_eq!((run.exit_code(), run.messages()), (Some(0), String::new()));
    };
    thread::scope(|scope| {
        scope.spawn(|| wait_through(Site::new().server));
        scope.spawn(|| wait_through(setting("SEMEL_TEST_TRANSACTION_POOLER")));
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_relay_moves_to_a_new_connection_then_to_the_next_host_and_still_stops() {
    let (site, broker) = (Site::new(), Server::start(&[]));
    let (first, second) = (Proxy::to(&site.server), Proxy::to(&site.server));
    // Far longer than this test waits, so the host that fell silent must be tried last.
    let url = site.url_through(format!("{},{}", first.address, second.address)) + "?connect_timeout=600";
    let (mut relay, mut client) = (Running::start(&mut site.relay(&url, &broker)), broker.connect());
    relay.until_it_says("relaying from");
    first.freeze_open_connections();
    site.add_to_outbox();
    eventually("the row is relayed", || site.sql("SELECT count(*) FROM semel_outbox") == "0");
    assert!(relay.messages().contains("went silent"));

    first.freeze_for_good();
    site.add_to_outbox();
    eventually("the row is relayed", || site.sql("SELECT count(*) FROM semel_outbox") == "0");
    assert_eq!(client.count("q", "waiting"), 2);

    second.freeze_for_good();
    eventually("it waits for an answer", || second.swallowed_requests() > 0);
    relay.terminate();
    assert_eq!(relay.exit_code(), Some(0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_broker_moves_to_a_new_connection_and_still_stops() {
    let site = Site::new();
    let proxy = Proxy::to(&site.server);
    let mut broker = Server::run(&mut site.serve(&site.url_through(proxy.address)));
    broker.connect().push("q", json!(1));
    proxy.freeze_open_connections();
    eventually("it warns", || broker.log().contains("went silent"));
    eventually("it takes jobs again", || {
        broker.connect().try_call("PUSH", json!({"queue": "q", "data": 2})).is_ok_and(|reply| reply["ok"] == true)
    });

    let swallowed = proxy.swallowed_requests();
    proxy.freeze_for_good();
    eventually("it waits for an answer", || proxy.swallowed_requests() > swallowed);
    broker.signal(Signal::TERM);
    assert!(broker.wait().code().is_some());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_broker_waits_for_a_slow_commit() {
    let site = Site::new();
    let proxy = Proxy::to(&site.server);
    let broker = Server::run(&mut site.serve(&site.url_through(proxy.address)));
    let mut client = broker.connect();
    client.push("q", json!(1));
    site.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(8); RETURN NULL; END';
         CREATE TRIGGER slow AFTER INSERT ON semel.job FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    let connections = proxy.connections();
    client.push("q", json!(2));
    assert!(proxy.connections() > connections && !broker.log().contains("went silent"));
}

/// A run of two documents that stands in its first delivery until the file `hold` is removed.
#[cfg(feature = "render")]
fn held_run(site: &Site, url: &str) -> Running {
    let hold = site.home.path().join("hold");
    let command =
        "echo $SEMEL_DOCUMENT_KEY >> sent; [ -e held ] || touch held hold; while [ -e hold ]; do sleep 0.05; done";
    let run = Running::start(site.render(url, 2).args(["--then", command]));
    eventually("a delivery is under way", || hold.exists());
    run
}

#[cfg(feature = "render")]
#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_moves_its_ledger_to_a_new_connection() {
    let site = Site::new();
    let proxy = Proxy::to(&site.server);
    let mut run = held_run(&site, &site.url_through(proxy.address));
    proxy.freeze_open_connections();
    std::fs::remove_file(site.home.path().join("hold")).unwrap();
    run.until_it_says("the ledger is back");
    assert_eq!(run.exit_code(), Some(0));
    assert_eq!(std::fs::read_to_string(site.home.path().join("sent")).unwrap(), "0\n1\n");
}

#[cfg(feature = "render")]
#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_ends_on_sigterm_though_its_ledger_never_answers_again() {
    let site = Site::new();
    let proxy = Proxy::to(&site.server);
    let url = format!("{}?connect_timeout=2", site.url_through(proxy.address));
    let mut run = Running::start(&mut site.render(&url, 100_000));
    eventually("it issues documents", || site.home.path().join("out/10.pdf").exists());
    proxy.freeze_for_good();
    run.until_it_says("the ledger is out of reach");
    run.terminate();
    assert_eq!(run.exit_code(), Some(2));
}
