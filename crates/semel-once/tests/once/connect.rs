//! `postgres::connect` against a server of the test's own, with TLS and a password.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use semel_once::postgres::{connect, redact};
use tempfile::TempDir;

#[tokio::test]
async fn no_message_shows_the_password() {
    // It accepts connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = silent.local_addr().unwrap();
    for (url, cause) in [
        (format!("postgres://ann:secret@{server}/shop?connect_timeout=1"), "no answer in 1s"),
        (format!("postgres://ann@{server}/shop?password=secret&sslmode=yes"), "sslmode must be"),
        (format!("postgres://ann:se/c?ret@{server}/shop?sslmode=verify-ca"), "needs sslrootcert"),
        (format!("postgres://ann:s@e?secret=1@{server}/shop"), "%40"),
        (format!("postgres://{server}/shop?password=p@secret"), "%40"),
        (format!("postgres://ann:secret@{server}/shop?sslrootcert=missing.pem"), "sslrootcert missing.pem"),
        (
            format!("postgres://ann:secret@{server}/shop?sslrootcert=system&sslmode=require"),
            "needs sslmode=verify-full",
        ),
        (format!("postgres://ann:secret@{server}/shop?colour=red"), "colour"),
        ("password=secret".to_owned(), "must start with postgres://"),
    ] {
        let error = connect(&url).await.err().unwrap();
        assert!(
            error.to_string().contains(cause) && !format!("{error} {error:?}").contains("secret"),
            "{url}: {error}"
        );
    }
    assert_eq!(redact("postgresql://ann:secret@db:5433/shop?password=secret"), "postgresql://db:5433/shop");
}

struct Server {
    folder: TempDir,
    port: u16,
}

impl Server {
    fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { folder: TempDir::new().unwrap(), port };
        let folder = server.folder.path();
        let write = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();
        let authority = new_authority("ours");
        write("ours.pem", authority.pem());
        write("other.pem", new_authority("other").pem());
        for (file, name) in [("server", "localhost"), ("client", "postgres")] {
            let (key, mut parameters) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
            parameters.distinguished_name.push(DnType::CommonName, name);
            write(&format!("{file}.pem"), parameters.signed_by(&key, &authority).unwrap().pem());
            write(&format!("{file}.key"), key.serialize_pem());
        }
        fs::set_permissions(folder.join("server.key"), PermissionsExt::from_mode(0o600)).unwrap();
        write("password", "p@ss".into());
        write("hba", "hostssl template1 all 127.0.0.1/32 cert\nhost all all 127.0.0.1/32 scram-sha-256\n".into());
        if server.is_root() {
            assert!(Command::new("chown").args(["-R", "nobody"]).arg(folder).status().unwrap().success());
        }
        server.run("initdb", &["--no-sync", "-U", "postgres", "--pwfile", "password", "-A", "scram-sha-256", "data"]);
        let options = format!(
            "-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c hba_file=hba -c ssl=on \
             -c ssl_cert_file=../server.pem -c ssl_key_file=../server.key -c ssl_ca_file=../ours.pem"
        );
        server.run("pg_ctl", &["start", "--wait", "-D", "data", "-l", "log", "-o", &options]);
        server
    }

    fn is_root(&self) -> bool {
        tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let program = Path::new(&env::var("SEMEL_TEST_PG_BIN").expect("SEMEL_TEST_PG_BIN")).join(program);
        let mut command = Command::new(if self.is_root() { Path::new("runuser") } else { &program });
        if self.is_root() {
            command.args(["-u", "nobody", "--"]).arg(&program);
        }
        let output = command.args(arguments).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Whether the connection is encrypted. `name` is only what the certificate is checked against.
    async fn encrypts(&self, name: &str, options: &str) -> Result<bool, String> {
        let options = options.replace("FOLDER", self.folder.path().to_str().unwrap());
        let url = format!("postgres://postgres:p%40ss@{name}:{}/postgres?hostaddr=127.0.0.1&{options}", self.port);
        let (client, connection) = connect(&url).await.map_err(|error| error.to_string())?;
        tokio::spawn(connection);
        Ok(client.query_one("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &[]).await.unwrap().get(0))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.folder.path().join("data/postmaster.pid").exists() {
            self.run("pg_ctl", &["stop", "-m", "immediate", "-D", "data"]);
        }
    }
}

fn new_authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn each_sslmode_checks_what_libpq_checks() {
    let server = Server::start();
    for (name, options, expected) in [
        ("127.0.0.1", "sslmode=disable", Ok(false)),
        ("127.0.0.1", "", Ok(true)),
        ("127.0.0.1", "sslmode=require&channel_binding=require", Ok(true)),
        ("127.0.0.1", "sslmode=require&sslrootcert=FOLDER/other.pem", Err("UnknownIssuer")),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=FOLDER/ours.pem", Ok(true)),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=FOLDER/other.pem", Err("UnknownIssuer")),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=FOLDER/ours.pem", Err("not valid for name")),
        ("localhost", "sslmode=verify-full&sslrootcert=FOLDER%2Fours.pem", Ok(true)),
        ("localhost", "sslrootcert=system", Err("UnknownIssuer")),
        ("localhost", "password=wrong", Err("password authentication failed")),
        ("localhost", "dbname=template1", Err("client certificate")),
        ("localhost", "dbname=template1&sslcert=FOLDER/client.pem&sslkey=FOLDER/client.key", Ok(true)),
    ] {
        match (server.encrypts(name, options).await, expected) {
            (Err(message), Err(cause)) => assert!(message.contains(cause), "{options}: {message}"),
            (found, expected) => assert_eq!(found, expected.map_err(String::from), "{options}"),
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL without TLS"]
async fn require_never_falls_back_to_plain_text() {
    let url = env::var("SEMEL_TEST_POSTGRES").unwrap() + "?sslmode=require";
    assert!(connect(&url).await.err().unwrap().to_string().contains("server does not support TLS"));
}
