//! bunqueue's environment variables.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::harness::{SEMEL, Server, eventually, refusal};
use crate::http::send;

/// With nothing in its environment but these.
fn serve(folder: &Path, variables: &[(&str, &str)], arguments: &[&str]) -> Command {
    let mut command = Command::new(SEMEL);
    command
        .current_dir(folder)
        .env_clear()
        .env("TZ", "UTC")
        .envs(variables.iter().copied())
        .arg("serve")
        .args(arguments);
    command
}

const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];

fn accepts(server: &Server, token: &str) -> bool {
    server.connect().try_call("Auth", json!({"token": token})).unwrap()["ok"] == true
}

#[test]
fn an_environment_made_for_bunqueue_is_honoured_and_the_rest_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [
        ("HOST", "localhost"),
        ("TCP_PORT", "0"),
        ("HTTP_PORT", "0"),
        ("AUTH_TOKENS", "first-secret, second-secret,"),
        ("DATA_PATH", "jobs.db"),
        ("COMPLETED_RETENTION_MS", "1"),
        ("LOG_FORMAT", "json"),
        ("BUNQUEUE_TOKEN", "a client's"),
        ("S3_BACKUP_ENABLED", "1"),
        ("S3_SECRET_ACCESS_KEY", "third-secret"),
        ("CORS_ALLOW_ORIGIN", "*"),
        ("MAX_COMPLETED_JOBS", "1"),
        ("BUNQUEUE_CLOUD_URL", "x"),
    ];
    let mut server = Server::run(&mut serve(folder.path(), &variables, &[]));
    let http = server.next_address();
    assert!(server.address.port() != 6789 && folder.path().join("jobs.db").exists());
    assert!(accepts(&server, "first-secret") && accepts(&server, "second-secret") && !accepts(&server, ""));
    let refused = send(http, "GET /queues", &[], "");
    assert_eq!((refused.status, &refused.json()["error"]), (401, &json!("Unauthorized")));

    // Nothing makes the backups that were asked for, and the alerts must hear of that.
    let page = send(http, "GET /prometheus", &["Authorization: Bearer first-secret"], "").body;
    assert!(page.contains("\nbunqueue_backup_enabled 1\n") && page.contains("\nbunqueue_backup_scheduler_running 0\n"));

    let mut client = server.connect();
    client.ok("Auth", json!({"token": "first-secret"}));
    client.push("q", json!(1));
    let lease = client.take("q");
    client.ok("ACK", lease);
    eventually("the completed job is removed", || client.count("q", "completed") == 0);

    let log = server.log();
    let warnings: String = log.lines().filter(|line| line.contains(r#""level":"WARN""#)).collect();
    for (place, (name, _)) in variables.iter().enumerate() {
        assert_eq!(warnings.contains(name), place > 7, "{name}: {warnings}");
    }
    assert!(warnings.contains("/prometheus needs a token") && !log.contains("-secret"), "{log}");
}

#[test]
fn with_auth_tokens_set_the_broker_is_never_open() {
    let folder = tempfile::tempdir().unwrap();
    let anyone = [&ANY_PORT[..], &["--allow-anonymous"]].concat();
    for name in ["AUTH_TOKENS", "auth_tokens", "BUNQUEUE_AUTH_TOKENS", "BQ_AUTH_TOKENS"] {
        for none in ["", " ", ",", " , ,", "\"\"", "[]"] {
            let message = refusal(&mut serve(folder.path(), &[(name, none)], &anyone));
            assert!(message.contains(&format!("{name} is set but holds no token")), "{message}");
        }
        let server = Server::run(&mut serve(folder.path(), &[(name, "secret")], &anyone));
        assert!(accepts(&server, "secret"));
        assert_eq!(server.connect().error("ListQueues", json!({})), "Not authenticated");
    }
    let own = [&ANY_PORT[..], &["--token", "ours"]].concat();
    let server = Server::run(&mut serve(folder.path(), &[("AUTH_TOKENS", "theirs")], &own));
    assert!(accepts(&server, "ours") && !accepts(&server, "theirs") && server.log().contains("AUTH_TOKENS"));
}

#[test]
fn tokens_or_a_store_that_only_a_file_of_bunqueues_names_keep_the_broker_from_starting() {
    let anyone = [&ANY_PORT[..], &["--allow-anonymous"]].concat();
    let cases: [(&str, &[u8], &str); 6] = [
        (".env", b"# M\xe4rz\r\nexport  AUTH_TOKENS = secret\r\n", "would be open"),
        (".env.production.local", b"\xef\xbb\xbfAUTH_TOKENS=secret", "would be open"),
        (".env.local", b"AUTH_TOKENS: secret", "would be open"),
        ("bunqueue.config.ts", b"export default { auth: { tokens: ['secret'] } }", "would be open"),
        (".env", b"BUNQUEUE_POSTGRES_URL=postgres://u:secret@127.0.0.1:0/x", "an empty one"),
        ("bunqueue.config.js", b"export default { storage: { dataPath: 'secret.db' } }", "an empty one"),
    ];
    for (file, text, wanted) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(file), text).unwrap();
        let message = refusal(&mut serve(folder.path(), &[], &anyone));
        assert!(message.contains(file) && message.contains(wanted) && !message.contains("secret"), "{message}");
        assert!(!folder.path().join("semel.db").exists());
    }

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(".env"), "# AUTH_TOKENS=old\nHOST=another program's\n").unwrap();
    assert!(!Server::run(&mut serve(folder.path(), &[], &ANY_PORT)).log().contains(".env"));
    fs::write(folder.path().join(".env"), "AUTH_TOKENS=secret\nTLS_KEY_FILE=x\nOTHER=1\nBQ_DATA_PATH=x\n").unwrap();
    let server = Server::run(&mut serve(folder.path(), &[("AUTH_TOKENS", "secret")], &ANY_PORT));
    assert!(server.log().contains("ignoring TLS_KEY_FILE, BQ_DATA_PATH in .env"), "{}", server.log());
}

#[test]
fn a_common_name_counts_only_beside_one_of_bunqueues_and_never_opens_the_broker() {
    let folder = tempfile::tempdir().unwrap();
    let strays =
        [("HOST", "0.0.0.0"), ("HTTP_PORT", "x"), ("DATA_PATH", "/"), ("TLS_CERT_FILE", "x"), ("LOG_LEVEL", "error")];
    let server = Server::run(&mut serve(folder.path(), &strays, &ANY_PORT));
    server.connect().push("q", json!(1));
    assert!(folder.path().join("semel.db").exists() && strays.iter().all(|(name, _)| server.log().contains(name)));

    for (variable, wanted) in [
        (("HOST", "0.0.0.0"), "no token is set"),
        (("HTTP_PORT", "70000"), "HTTP_PORT is \"70000\""),
        (("TLS_CERT_FILE", "x"), "go together"),
        (("DATA_PATH", "other.db"), "semel.db is here"),
    ] {
        let message = refusal(&mut serve(folder.path(), &[("TCP_PORT", "0"), variable], &[]));
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn bunqueues_store_is_never_opened_nor_passed_over_in_silence() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bunq.db");
    let database = rusqlite::Connection::open(&file).unwrap();
    database.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE jobs (id); INSERT INTO jobs VALUES (1)").unwrap();
    let files = || {
        let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect::<std::collections::BTreeMap<_, _>>()
    };
    let before = files();
    for store in [("BUNQUEUE_DATA_PATH", "bunq.db"), ("BUNQUEUE_POSTGRES_URL", "postgres://u:secret@127.0.0.1:0/x")] {
        let message = refusal(&mut serve(folder.path(), &[store], &ANY_PORT));
        assert!(
            message.contains(store.0) && message.contains("semel import") && !message.contains("secret"),
            "{message}"
        );
        assert!(files() == before);
    }
    let elsewhere = [&ANY_PORT[..], &["--db", "new.db"]].concat();
    let server = Server::run(&mut serve(folder.path(), &[("BUNQUEUE_DATA_PATH", "bunq.db")], &elsewhere));
    assert!(server.log().contains("BUNQUEUE_DATA_PATH: --db comes first; `semel import`"), "{}", server.log());
    assert_eq!(files()[&file], before[&file]);

    let shared = [("TCP_PORT", "0"), ("BUNQUEUE_POSTGRES_NAMESPACE", "staging")];
    let message = refusal(&mut serve(folder.path(), &shared, &["--db", "postgres://127.0.0.1:0/x"]));
    assert!(message.contains("give --namespace"), "{message}");
}
