//! Durability, and variables that change where an address leads.

use serde_json::json;

use super::{Running, Site, success};
use crate::harness::{Server, refusal};

const LEVELS: [(&str, &str); 4] =
    [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")];

impl Site {
    /// Has each new row of `table` note how durably it was written.
    fn note_durability(&self, table: &str) {
        self.sql(&format!(
            "CREATE TABLE IF NOT EXISTS noted (level text);
             CREATE OR REPLACE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
                 $$BEGIN INSERT INTO public.noted VALUES (current_setting('synchronous_commit')); RETURN NULL; END$$;
             CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON {table} EXECUTE FUNCTION note()"
        ));
    }

    #[track_caller]
    fn check_durability(&self, write: impl Fn(usize)) {
        for (round, (configured, used)) in LEVELS.into_iter().enumerate() {
            self.sql(&format!(
                "TRUNCATE noted; ALTER DATABASE {} SET synchronous_commit = {configured}",
                self.database
            ));
            write(round);
            assert_eq!(self.sql("SELECT DISTINCT level FROM noted"), used, "with {configured}");
        }
    }

    /// A URL without a database, which is then the one of the user's name, unless `PGDATABASE` says otherwise.
    fn url_of_namesake(&self) -> String {
        self.sql(&format!("CREATE ROLE {} LOGIN SUPERUSER", self.database));
        format!("postgres://{}@{}", self.database, self.server)
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn operations_and_the_broker_only_ever_raise_synchronous_commit() {
    let site = Site::new();
    success(&mut site.once(&site.url(), "--key first", "true"));
    site.note_durability("semel_operations");
    site.check_durability(|round| drop(success(&mut site.once(&site.url(), &format!("--key {round}"), "true"))));

    drop(Server::run(&mut site.serve(&site.url())));
    site.note_durability("semel.job");
    site.check_durability(|_| drop(Server::run(&mut site.serve(&site.url())).connect().push("q", json!(1))));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pgdatabase_decides_where_an_operation_is_recorded() {
    let (namesake, chosen) = (Site::new(), Site::new());
    success(namesake.once(&namesake.url_of_namesake(), "--key a", "true").env("PGDATABASE", &chosen.database));
    assert_eq!(chosen.sql("SELECT key FROM semel_operations"), "a");
    assert_eq!(namesake.sql("SELECT to_regclass('semel_operations')"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_was_stored_while_a_variable_was_ignored_is_not_passed_over() {
    let (site, other, broker) = (Site::new(), Site::new(), Server::start(&[]));
    let url = site.url_of_namesake();
    success(&mut site.once(&url, "--key a", "echo ran >> effects"));
    success(site.relay(&url, &broker).arg("--until-empty"));
    drop(Server::run(&mut site.serve(&url)));
    site.sql("CREATE SCHEMA sales");

    let list = site.semel(&format!("once list --db {url}"));
    for mut command in
        [site.once(&url, "--key a", "echo ran >> effects"), list, site.relay(&url, &broker), site.serve(&url)]
    {
        let mut refused = Running::start(command.env("PGDATABASE", &other.database));
        assert_eq!(refused.exit_code(), Some(2), "{command:?}");
        let message = refused.messages();
        assert!(
            [&site.database, &other.database, "ignored PGDATABASE"].iter().all(|it| message.contains(it)),
            "{message}"
        );
    }
    let again = || site.once(&url, "--key a", "echo ran >> effects");
    assert!(refusal(again().env("PGOPTIONS", "-c search_path=sales")).contains("ignored PGOPTIONS"));
    // These lead to the same table.
    success(again().env("PGOPTIONS", "-c statement_timeout=1min").env("PGDATABASE", &site.database));
    assert_eq!(std::fs::read_to_string(site.home.path().join("effects")).unwrap(), "ran\n");
    // A URL that names the database leaves no doubt.
    success(site.once(&format!("{url}/{}", other.database), "--key a", "true").env("PGDATABASE", &other.database));
}

#[cfg(feature = "render")]
#[test]
#[ignore = "needs PostgreSQL"]
fn the_ledger_and_its_deliveries_follow_the_same_rules() {
    let (site, other) = (Site::new(), Site::new());
    let url = site.url_of_namesake();
    let deliver = |count| success(site.render(&url, count).args(["--then", "true"]));
    deliver(1);
    site.note_durability("semel_ledger");
    site.note_durability("semel_operations");
    site.check_durability(|round| assert!(deliver(round + 2).contains("1 sent")));
    assert!(refusal(site.render(&url, 1).env("PGDATABASE", &other.database)).contains("ignored PGDATABASE"));
}
