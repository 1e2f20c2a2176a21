//! `postgres::connect`, always in a child process, so that it sees no variable and no home but those of the test.

mod cluster;
mod like_psql;

use std::env;
use std::net::TcpListener;
use std::process::Command;

use semel_once::postgres::{connect, redact};
use tokio_postgres::SimpleQueryMessage;

const URL: &str = "SEMEL_TEST_URL";

/// Who is connected to what, and how.
const FACTS: &str = "SELECT concat_ws(' ', current_user, current_database(), current_setting('cluster_name'),
        CASE WHEN inet_server_addr() IS NULL THEN 'socket' END, coalesce(version, 'plain'), client_dn,
        nullif(current_setting('search_path'), '\"$user\", public'),
        replace(current_setting('application_name'), 'psql', 'semel'))
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// The facts of a connection, or why there is none.
fn semel(url: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "connect::no_message_shows_the_password", "--nocapture"]);
    let output = child.env_clear().envs(variables.iter().copied()).env(URL, url).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap().trim().to_owned();
    match output.status.code() {
        Some(0) => Ok(report),
        Some(2) => Err(report),
        _ => panic!("{url}: {report}"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn report_facts(url: &str) {
    let (client, connection) = connect(url).await.unwrap_or_else(|error| {
        eprintln!("{error}\n{error:?}");
        std::process::exit(2)
    });
    tokio::spawn(connection);
    for message in client.simple_query(FACTS).await.unwrap() {
        if let SimpleQueryMessage::Row(row) = message {
            eprintln!("{}", row.get(0).unwrap());
        }
    }
}

#[test]
fn no_message_shows_the_password() {
    if let Ok(url) = env::var(URL) {
        return report_facts(&url);
    }
    // It accepts connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (server, home) = (silent.local_addr().unwrap(), tempfile::tempdir().unwrap());
    for (url, cause) in [
        (format!("postgres://ann:secret@{server}/shop?connect_timeout=1"), "no answer in 1s"),
        (format!("postgres://ann@{server}/shop?password=secret&sslmode=yes"), "sslmode must be"),
        (format!("postgres://ann:se/c?ret@{server}/shop?sslmode=verify-ca"), "needs sslrootcert"),
        (format!("postgres://ann:s@e?secret=1@{server}/shop"), "%40"),
        (format!("postgres://ann:s@secret@{server}/shop"), "%40"),
        (format!("postgres://{server}/shop?password=p@secret&connect_timeout=1"), "%40"),
        (format!("postgres://ann:secret@{server}/shop?sslrootcert=missing.pem"), "sslrootcert missing.pem"),
        (
            format!("postgres://ann:secret@{server}/shop?sslrootcert=system&sslmode=require"),
            "needs sslmode=verify-full",
        ),
        (format!("postgres://ann:secret@{server}/shop?colour=red"), "colour"),
        (format!("postgres://ann:secret@{server}/shop?require_auth=md5"), "require_auth is not supported"),
        ("password=secret".to_owned(), "must start with postgres://"),
    ] {
        let error = semel(&url, &[("HOME", home.path().to_str().unwrap())]).unwrap_err();
        assert!(error.contains(cause) && !error.contains("secret"), "{url}: {error}");
    }
    assert_eq!(redact("postgresql://ann:secret@db:5433/shop?password=secret"), "postgresql://db:5433/shop");
}
