//! psql and semel on one table of URLs and variables.

use std::env;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use super::cluster::Cluster;
use super::{FACTS, semel};

fn setting(name: &str) -> String {
    env::var(name).expect(name)
}

fn psql(url: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let mut psql = Command::new(Path::new(&setting("SEMEL_TEST_PG_BIN")).join("psql"));
    psql.args(["-XqAtw", "-c", FACTS, url]).env_clear().envs(variables.iter().copied());
    let output = psql.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

#[test]
#[ignore = "needs PostgreSQL, PgBouncer and openssl"]
fn every_address_of_the_table_means_what_it_means_to_psql() {
    let (cluster, frozen) = (Cluster::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let folder = cluster.folder.path().to_str().unwrap();
    let mut table = include_str!("addresses.txt")
        .replace("NAMED", "PRIMARY_PORT/shop?hostaddr=127.0.0.1")
        .replace("TRANSACTION_POOLER", &setting("SEMEL_TEST_TRANSACTION_POOLER"))
        .replace("SESSION_POOLER", &setting("SEMEL_TEST_SESSION_POOLER"));
    let frozen_port = frozen.local_addr().unwrap().port();
    for (name, port) in [("PRIMARY", cluster.primary), ("STANDBY", cluster.standby), ("FROZEN", frozen_port)] {
        table = table.replace(&format!("{name}_PORT"), &port.to_string()).replace(name, &format!("127.0.0.1:{port}"));
    }
    let (table, home) = (table.replace("FOLDER", folder), format!("{folder}/home"));
    let (mut certificate, mut surprises) = ("", Vec::new());
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[') {
            certificate = heading.trim_end_matches(']');
            cluster.show(certificate);
            continue;
        }
        let mut columns = line.split('|').map(str::trim);
        let (kind, text) = columns.next().unwrap().split_once(' ').unwrap();
        let url = format!("postgres://{}", columns.next().unwrap());
        let mut variables = vec![("HOME", home.as_str()), ("PGSYSCONFDIR", folder)];
        variables.extend(columns.flat_map(str::split_whitespace).map(|pair| pair.split_once('=').unwrap()));
        let (theirs, ours) = (psql(&url, &variables), semel(&url, &variables));
        let is_expected = match (kind, &theirs, &ours) {
            ("=", Ok(theirs), Ok(ours)) => theirs == ours && ours.contains(text),
            ("!", Err(_), Err(ours)) | ("psql", Ok(_), Err(ours)) | ("semel", Err(_), Ok(ours)) => ours.contains(text),
            _ => false,
        };
        if !is_expected {
            surprises.push(format!("[{certificate}] {line}\n  psql:  {theirs:?}\n  semel: {ours:?}"));
        }
    }
    assert!(surprises.is_empty(), "{} surprises:\n{}", surprises.len(), surprises.join("\n"));
}
