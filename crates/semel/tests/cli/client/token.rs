//! `semel token`, and the commands under the tokens that it makes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::shell::{Shell, cells};
use crate::harness::Server;

#[test]
fn a_token_is_printed_once_listed_changed_and_revoked() {
    let shell = Shell::new();
    let token = shell.ok("semel token new shop --role produce --queues 'a.*, b' --tokens t.json");
    shell.ok("export SEMEL_TOKENS=t.json
        semel token new ops --role admin; semel token new clerk --role work,produce --sets invoices");
    assert!(token.len() == 70 && !fs::read_to_string(shell.file("t.json")).unwrap().contains(&token[6..]));
    let mode = || fs::metadata(shell.file("t.json")).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);
    let listed = shell.ok("semel token list --tokens t.json");
    let rows: Vec<_> = cells(&listed).iter().skip(1).map(|row| row[..4].join(" ")).collect();
    assert_eq!(rows, ["shop produce a.*,b (none)", "ops admin * *", "clerk work,produce (none) invoices"]);

    shell.ok("chmod 640 t.json; ln -s t.json link
        semel token change shop --role read --tokens link; semel token revoke ops --tokens link");
    let left = shell.json("semel token list --tokens t.json");
    assert_eq!([&left[0]["roles"], &left[0]["queues"]], [&json!(["read"]), &json!(["a.*", "b"])]);
    assert_eq!((&left[1]["name"], mode()), (&json!("clerk"), 0o640));
}

#[test]
fn a_slip_changes_no_file() {
    let shell = Shell::new();
    shell.ok(r#"semel token new shop --role read --tokens t.json; cp t.json before; echo mine > notes
        echo '{"format_version": 2, "keys": []}' > later; sed 's/"queues"/"queue"/' t.json > misspelt"#);
    for (line, message) in [
        ("new shop --role read --tokens t.json", "already has a token named shop"),
        ("new other --tokens t.json", "--role"),
        ("new other --role write --tokens t.json", "read, produce, work, admin"),
        ("new 'a b' --role read --tokens t.json", "cannot name a token"),
        ("new other --role read --queues '' --tokens t.json", "can match no queue"),
        ("new other --role read --queues 'a.?' --tokens t.json", "can match no queue"),
        ("change shop --tokens t.json", "--queues"),
        ("revoke shoq --tokens t.json", "no token named shoq"),
        ("revoke shop --tokens absent", "no file of tokens at absent"),
        ("new other --role read --tokens notes", "not a valid file of tokens"),
        ("new other --role read --tokens later", "Upgrade semel"),
        ("list --tokens misspelt", "unknown field `queue`"),
    ] {
        assert_eq!(shell.fails(&format!("semel token {line}"), 2, message).out, "");
    }
    shell.ok("cmp t.json before; grep -qx mine notes; grep -q keys later; test ! -e absent");
}

#[test]
fn tokens_made_at_the_same_moment_are_all_kept() {
    let shell = Shell::new();
    shell.ok("for n in 1 2 3 4 5 6 7 8; do semel token new t$n --role read --tokens t.json & done; wait");
    assert_eq!(shell.json("semel token list --tokens t.json").as_array().unwrap().len(), 8);
}

#[test]
fn each_command_works_with_its_natural_role_as_soon_as_the_token_is_made() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let shell = Shell::on(Server::start(&["--tokens", path]));
    let new = |role: &str| {
        format!("export SEMEL_TOKEN=$(semel token new {role} --role {role} --queues 'a.*' --tokens {path})")
    };
    shell.ok(&format!(
        "{}; echo $SEMEL_TOKEN > shop; semel push a.mail 1 --id one; semel push a.mail 2",
        new("produce")
    ));
    let worked =
        shell.ok(&format!("{}; semel work a.mail --until-empty -- true; semel job show one --json", new("work")));
    assert!(worked.contains(r#""state":"completed""#), "{worked}");
    assert!(shell.ok(&format!("{}; semel queue list; semel job why one", new("read"))).contains("a.mail"));
    shell.ok(&format!("{}; semel queue pause a.mail", new("admin")));

    shell.fails("SEMEL_TOKEN=$(cat shop) semel push b.mail 1", 2, "the queue b.mail is not among the token's");
    shell.fails("SEMEL_TOKEN=$(cat shop) semel queue resume a.mail", 2, "needs the role admin");
    shell.fails("SEMEL_TOKEN=$(cat shop) timeout 50 semel work a.mail -- true", 2, "needs the role work");
}
