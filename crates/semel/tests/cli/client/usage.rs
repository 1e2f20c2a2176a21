//! What all the commands share: reaching a broker, help and completions.

use std::fs;

use super::shell::Shell;
use crate::harness::Server;

const ONE_OF_EACH: [&str; 6] =
    ["push q 1", "push q", "work q --until-empty -- true", "queue list", "job show a", "cron list"];

#[test]
fn an_absent_broker_is_named() {
    let mut shell = Shell::new();
    // An address that is ours, and on which nothing listens.
    let unused = tokio::net::TcpSocket::new_v4().unwrap();
    unused.bind(([127, 0, 0, 1], 0).into()).unwrap();
    shell.server.address = unused.local_addr().unwrap();
    for line in ONE_OF_EACH {
        let ran =
            shell.fails(&format!("semel {line}"), 2, &format!("cannot reach a broker at {}", shell.server.address));
        assert!(ran.err.contains("semel serve"), "{ran:?}");
    }
    shell.fails("semel queue list --broker localhost", 2, "--broker wants HOST:PORT");
}

#[test]
fn a_token_comes_from_a_flag_or_the_environment_and_is_never_printed() {
    let shell = Shell::on(Server::start(&["--token", "s3cret"]));
    for line in ONE_OF_EACH {
        shell.fails(&format!("semel {line}"), 2, "--token or SEMEL_TOKEN");
    }
    assert!(!shell.fails("semel queue list --token s3cret2", 2, "Invalid token").err.contains("s3cret"));
    let said = shell.ok("SEMEL_TOKEN=s3cret semel push q 1 --id a; semel job why a --token s3cret
        SEMEL_TOKEN=s3cret semel push --help");
    assert!(said.contains("no worker") && !said.contains("s3cret"), "{said}");
}

#[test]
fn tls_is_verified_unless_told_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key, other] = ["cert.pem", "key.pem", "other.pem"].map(|name| folder.path().join(name));
    let issue = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let issued = issue();
    fs::write(&certificate, issued.cert.pem()).unwrap();
    fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    fs::write(&other, issue().cert.pem()).unwrap();
    let [certificate, key, other] = [&certificate, &key, &other].map(|path| path.to_str().unwrap());

    let shell = Shell::on(Server::start(&["--tls-cert", certificate, "--tls-key", key]));
    shell.fails(&format!("semel push q 1 --tls-ca '{other}'"), 2, "TLS");
    shell.fails("semel push q 1 --tls", 2, "TLS");
    shell.ok(&format!("semel push q 1 --tls-ca '{certificate}'; semel push q 2 --tls-insecure"));
    assert_eq!(shell.json("semel queue list --tls-insecure")[0]["counts"]["waiting"], 2);
}

/// The help of `command`, and of every command below it.
fn helps(shell: &Shell, command: &str) -> Vec<String> {
    let help = shell.ok(&format!("{command} --help"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    names.flat_map(|name| helps(shell, &format!("{command} {name}"))).chain([help.clone()]).collect()
}

#[test]
fn every_command_has_help_with_an_example() {
    let shell = Shell::new();
    let commands = ["push", "work", "step", "queue", "job", "cron", "once", "relay", "token", "completions"];
    let helps: Vec<_> = commands.iter().flat_map(|command| helps(&shell, &format!("semel {command}"))).collect();
    assert!(helps.len() > 30, "{}", helps.len());
    helps.iter().for_each(|help| assert!(help.contains("\nExample") && help.contains("\n  semel "), "{help}"));
}

#[test]
fn completions_know_the_commands_and_flags() {
    let shell = Shell::new();
    for name in ["bash", "zsh", "fish"] {
        let script = shell.ok(&format!("semel completions {name}"));
        assert!(script.contains("expedite") && script.contains("until-empty"), "{name}");
    }
}
