//! A primary and a standby of the test's own, with certificates made as PostgreSQL's manual makes them.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

pub(super) struct Cluster {
    pub(super) folder: TempDir,
    pub(super) primary: u16,
    pub(super) standby: u16,
}

impl Cluster {
    pub(super) fn new() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [primary, standby] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let cluster = Self { folder: TempDir::new().unwrap(), primary, standby };
        chown(&cluster.folder, server_user(), None).unwrap();
        cluster.shell(include_str!("cluster.sh"));
        cluster
    }

    /// Starts the primary again, showing the certificate `name`.
    pub(super) fn show(&self, name: &str) {
        self.shell(&format!(
            "cp {name}.crt primary/server.crt; cp {name}.key primary/server.key
             if [[ -f primary/postmaster.pid ]]; then pg_ctl stop --silent --mode immediate --pgdata primary; fi
             pg_ctl start --silent --wait --pgdata primary --log primary.log"
        ));
    }

    fn shell(&self, script: &str) {
        let path =
            format!("{}:{}", env::var("SEMEL_TEST_PG_BIN").expect("SEMEL_TEST_PG_BIN"), env::var("PATH").unwrap());
        let mut shell = Command::new("bash");
        shell.args(["-euc", script]).current_dir(&self.folder).env_clear().env("PATH", path);
        shell.env("PRIMARY", self.primary.to_string()).env("STANDBY", self.standby.to_string());
        server_user().map(|user| shell.uid(user));
        let output = shell.output().unwrap();
        let log = fs::read_to_string(self.folder.path().join("primary.log")).unwrap_or_default();
        assert!(output.status.success(), "{}{log}", String::from_utf8_lossy(&output.stderr));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.shell("for data in primary standby; do pg_ctl stop --mode immediate --pgdata $data || true; done");
    }
}

/// PostgreSQL refuses to run as root.
fn server_user() -> Option<u32> {
    (tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0).then_some(65534)
}
