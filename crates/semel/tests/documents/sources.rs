//! Data where it lives: `--query`, `--join`, and a project file that says all of it once.

use std::fs;

use serde_json::{Value, json};

use crate::servers::setting;
use crate::support::{Desk, Ran};

const FLAGS: &str = "--template t.typ --key id --out out";

fn desk() -> Desk {
    let desk = Desk::empty();
    desk.write("t.typ", "#set page(width: 8cm, height: 8cm)\n#json(\"data.json\")");
    desk
}

fn record(desk: &Desk, key: &str) -> Value {
    desk.run(&format!("doc show {key} --out out --json")).assert(0, &[]).json()["record"].take()
}

#[test]
fn an_sqlite_query_gives_exact_values_and_cannot_write() {
    let desk = desk();
    let table = "CREATE TABLE bills (id, amount DECIMAL, paid BOOLEAN, note TEXT);
        INSERT INTO bills VALUES ('A', 0.1 + 0.2, 1, '[1]'), ('B', 1.125, 0, NULL)";
    rusqlite::Connection::open(desk.path("shop.db")).unwrap().execute_batch(table).unwrap();
    let before = fs::read(desk.path("shop.db")).unwrap();
    let run = |sql: &str| {
        desk.write("q.sql", sql);
        desk.run(&format!("render shop.db --query q.sql {FLAGS} --sum amount"))
    };
    run("SELECT *, json_array(id, 2) AS list FROM bills; -- all").assert(0, &["2 rendered", "1.425"]);
    assert_eq!(record(&desk, "A"), json!({"id": "A", "amount": "0.3", "paid": true, "note": "[1]", "list": ["A", 2]}));
    run("DELETE FROM bills RETURNING *").assert(2, &["q.sql", "one SELECT"]);
    run("SELECT 1; DELETE FROM bills").assert(2, &["one SELECT"]);
    run("SELECT id, id FROM bills").assert(2, &["two columns"]);
    run("SELECT nothing_here FROM bills").assert(2, &["nothing_here"]);
    assert_eq!(fs::read(desk.path("shop.db")).unwrap(), before);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgres_query_gives_exact_values_and_cannot_write() {
    let (desk, url) = (desk(), setting("SEMEL_TEST_POSTGRES"));
    let run = |sql: &str| {
        desk.write("q.sql", sql);
        desk.run(&format!("render {url} --query q.sql {FLAGS}"))
    };
    let values = r#"SELECT 'A' AS id, 12345678901234567890.100 AS amount, date '2026-03-04' AS day,
        ARRAY[1.10, 2] AS rates, '{"a": [null]}'::jsonb AS extra, NULL::int AS missing; -- done"#;
    run(values).assert(0, &["1 rendered"]);
    let expected = json!({"id": "A", "amount": "12345678901234567890.100", "day": "2026-03-04",
        "rates": ["1.10", "2"], "extra": {"a": [null]}, "missing": null});
    assert_eq!(record(&desk, "A"), expected);
    run("SELECT relname AS id FROM pg_class FOR UPDATE").assert(2, &["read-only"]);
    run("SELECT 1 AS id,\nnothing_here").assert(2, &["line 2", "nothing_here"]);
    // A query that fails late issues nothing.
    run("SELECT n AS id, 1 / (900 - n) AS x FROM generate_series(1, 900) n").assert(2, &["division by zero"]);
    assert_eq!(desk.documents("out"), ["A.pdf"]);
    desk.run(&format!("render {url} {FLAGS}")).assert(2, &["--query"]);
}

#[test]
fn a_join_adds_the_one_matching_row_and_rejects_none_or_several() {
    let desk = desk();
    desk.write("rows.csv", "Id,Customer,Item\nA,7,bolts\nA,7,nuts\nB,8,pins\nC,9,nails\nD,,tacks\n");
    desk.write("customers.csv", "Our customers\nNo;Name\n7;Ada\n\n8;Bob\n8;Bobby\n");
    let join = format!("render rows.csv --group --join customers.csv=customer:no {FLAGS}");
    assert_eq!(desk.render(&join), [1, 0, 3]);
    assert_eq!(record(&desk, "A")["name"], "Ada");
    let rejects = desk.open_rejects();
    assert!(rejects.iter().all(|line| line.contains("ROW-JOIN") && line.contains("customers.csv")), "{rejects:?}");
    assert!(rejects[0].contains("5") && rejects[0].contains("6"), "{rejects:?}");

    desk.write("customers.csv", "No,Name\n7,Ada King\n8,Bob\n9,Cy\n");
    desk.run(&join).assert(1, &["2 rendered", "it would alter A.pdf", "name"]);
    desk.run(&join.replace(":no", ":id")).assert(2, &["customers.csv", "id"]);
}

#[test]
fn a_project_file_is_a_command_line_whose_paths_start_at_its_folder() {
    let desk = Desk::empty();
    let set = "[bills]\nrows = 'rows.csv'\ntemplate = 'bill-{language}.typ'\nkey = 'id'\nout = 'out'\nsum = ['amount']\n\
        then = 'echo $SEMEL_DOCUMENT_KEY >> sent'\n";
    desk.write("billing/semel.toml", set);
    desk.write("billing/rows.csv", "id,language,amount\nA,de,1\nB,EN,2\nC,fr,3\nD,../secret,4\n");
    desk.write("billing/bill-de.typ", "Rechnung");
    desk.write("billing/bill-en.typ", "Invoice");
    let run = "run --config billing/semel.toml";
    desk.run(&format!("{run} --dry-run")).assert(1, &["2 new"]);
    desk.run(run).assert(1, &["2 rendered", "there is no template \"bill-fr.typ\""]);
    let files = desk.files("billing/out");
    assert_ne!(files["A.pdf"], files["B.pdf"]);
    assert_eq!(desk.read("billing/sent"), "A\nB\n");
    let by_flags = "cd billing; semel render rows.csv --template 'bill-{language}.typ' --key id --out out --sum amount";
    Ran::of(&mut desk.shell(by_flags)).assert(1, &["0 rendered, 2 reused"]);
    desk.run("doc list --config billing/semel.toml --delivery sent").assert(0, &["B.pdf"]);

    desk.run("run").assert(2, &["there is no semel.toml"]);
    desk.run(&format!("{run} other")).assert(2, &["its sets are bills"]);
    for (line, message) in [
        ("overwite = true", "line 8: unknown key `overwite`; the nearest is `overwrite`"),
        ("group = 'yes'", "true or false"),
    ] {
        desk.write("billing/semel.toml", format!("{set}{line}"));
        desk.run(run).assert(2, &[message]);
    }
}
