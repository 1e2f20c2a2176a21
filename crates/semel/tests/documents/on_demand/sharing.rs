//! Single requests beside runs, sends and other servers, and through kills and restored ledgers.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::thread;

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use super::{NUMBERED, Reply, Server, project, record};
use crate::send::customers;
use crate::servers::setting;
use crate::support::{Desk, Running, wait_until};

/// Notes each delivery, and stands in that of the first row while the file `hold` exists.
const CARRIER: &str = r#"then = 'echo $SEMEL_DOCUMENT_KEY >> sent; while [ -e hold -a $SEMEL_DOCUMENT_KEY = R0000 ]; do sleep 0.05; done'"#;

fn sent(desk: &Desk) -> Vec<String> {
    let mut keys: Vec<_> =
        fs::read_to_string(desk.path("sent")).unwrap_or_default().lines().map(String::from).collect();
    keys.sort();
    keys
}

/// A request that was told to try again may have been issued all the same.
fn has_document(reply: &Reply) {
    assert!(matches!(reply.status, 200 | 201), "{}", reply.json());
}

/// A run delivers as it issues if `table` is empty, and otherwise afterwards.
fn requests_go_on_during_a_run(out: &str, state: &str, table: &str) {
    let rows = customers(24);
    let desk = project(&rows, &format!("out = '{out}'\n{state}\nnumber = 'N{{n}}'\njobs = 1\n{table}\n{CARRIER}"));
    let server = Server::start(&desk, "");
    server.issue(&record("A")).expect(201);
    desk.write("hold", "");
    let (mut run, mut count) = (desk.start("run"), 1);
    // One of its own rows too, which either may issue.
    has_document(&server.issue_patiently(&rows[20]));
    while !sent(&desk).contains(&"R0000".into()) || count < 3 {
        assert!(!run.has_ended(), "{}", run.log("stderr"));
        has_document(&server.issue_patiently(&record(&format!("S{count:04}"))));
        count += 1;
    }
    server.issue_at_once(&["Y", "Z"].map(record)).iter().for_each(has_document);
    assert_eq!(server.send("Z", "1", "{}").expect(200)["outcome"], "sent");
    desk.run("run").assert(2, &["another run"]);
    fs::remove_file(desk.path("hold")).unwrap();
    run.finish().assert(0, &[]);

    let all = rows.len() + count + 2;
    let is_proved = || desk.run(&format!("verify {out}")).code == Some(0);
    wait_until("the proof has every document", || {
        is_proved() || {
            assert!(out.starts_with("s3:"));
            false
        }
    });
    desk.run(&format!("verify {out}")).assert(0, &[&format!("{all} documents intact"), &format!("{all} numbered")]);
    let again = desk.run("run --render-only --json").assert(0, &[]);
    assert!(again.tally() == [0, 24, 0] && !again.stderr.contains("warning"), "{again:?}");
    assert!(!again.stdout.contains("S0001"), "{again:?}");
    if !table.is_empty() {
        desk.run("send").assert(0, &[]);
        assert_eq!(sent(&desk).len(), all);
    }
    assert!(sent(&desk).windows(2).all(|pair| pair[0] != pair[1]));

    server.issue(&record("last")).expect(201);
    let mut running = server.running;
    running.signal(Signal::TERM);
    assert!(!running.finish().assert(0, &[]).stderr.contains("ledger"));
    desk.run(&format!("verify {out}")).assert(0, &[&format!("{} numbered", all + 1)]);
}

#[test]
fn requests_go_on_while_a_run_issues_and_then_sends() {
    requests_go_on_during_a_run("out", "", "[s.send]");
}

#[test]
fn requests_go_on_while_a_run_delivers_as_it_issues() {
    requests_go_on_during_a_run("out", "", "");
}

#[test]
#[ignore = "needs PostgreSQL and an S3 server"]
fn requests_go_on_during_a_run_with_postgres_and_s3() {
    let state = format!("state = '{}'", setting("SEMEL_TEST_POSTGRES"));
    assert_eq!(setting("AWS_ENDPOINT_URL"), setting("SEMEL_TEST_S3"));
    requests_go_on_during_a_run(&format!("s3://semel-test/{:x}", fastrand::u64(..)), &state, "[s.send]");
    requests_go_on_during_a_run("out", &state, "");
}

#[test]
fn a_send_that_waits_for_its_rate_does_not_repeat_what_a_request_has_left_in_doubt() {
    // The first try is refused, the second ends without an answer, and any other would succeed.
    let carrier = "then = 'echo $SEMEL_DOCUMENT_KEY >> sent; [ $SEMEL_DOCUMENT_KEY = B ] || exit 65; \
                   [ -e a ] || { touch a; exit 65; }; [ -e b ] || { touch b; exit 1; }'";
    let desk = project(&[], &format!("out = 'out'\n[s.send]\n{carrier}"));
    let server = Server::start(&desk, "");
    ["A", "B"].iter().for_each(|key| _ = server.issue(&record(key)).expect(201));
    desk.run("send").assert(1, &["2 refused"]);
    let send = desk.start("send --again --rate 1/4s --then-jobs 2");
    wait_until("it has tried the first", || sent(&desk).len() == 3);
    assert_eq!(server.send("B", "1", "{}").expect(200)["outcome"], "ambiguous");
    send.finish().assert(1, &["1 ambiguous"]);
    assert_eq!(sent(&desk), ["A", "A", "B", "B"]);
}

#[test]
fn a_run_makes_way_while_it_waits_for_its_input_and_two_servers_take_turns() {
    let desk = project(&[], NUMBERED);
    let servers = [(); 2].map(|()| Server::start(&desk, ""));
    let (input, mut pipe) = std::io::pipe().unwrap();
    let run = Running::of(desk.command("run --rows - --format jsonl").stdin(Stdio::from(input)));
    customers(6).iter().for_each(|row| writeln!(pipe, "{row}").unwrap());
    wait_until("the run has its ledger", || desk.path("out/.semel/output.json").exists());
    let records = ["A", "B", "C", "D"].map(record);
    let statuses = thread::scope(|scope| {
        let threads = servers.each_ref().map(|server| scope.spawn(|| server.issue_at_once(&records)));
        threads.map(|thread| thread.join().unwrap().iter().map(|reply| reply.status).collect::<Vec<_>>())
    });
    assert!(statuses[0].iter().zip(&statuses[1]).all(|(one, other)| one + other == 200 + 201), "{statuses:?}");
    drop(pipe);
    run.finish().assert(0, &["6 rendered"]);
    desk.run("verify out").assert(0, &["10 documents intact", "10 numbered"]);
}

#[test]
fn after_a_kill_the_restart_alone_makes_the_proof_true() {
    let (desk, mut answered) = (project(&[], NUMBERED), Vec::<Value>::new());
    // Each kill comes when a commit is seen to have got so far.
    for (round, file) in [".semel/output.json", "semel-numbers.jsonl", "SHA256SUMS"].into_iter().enumerate() {
        let (server, file) = (Server::start(&desk, ""), desk.path("out").join(file));
        answered.push(server.issue(&record(&format!("first-{round}"))).expect(201));
        desk.run("verify out").assert(0, &[]);
        let before = fs::read(&file).unwrap();
        thread::scope(|scope| {
            let asking =
                scope.spawn(|| server.try_ask("POST documents/s", "", &record(&format!("K{round}")).to_string()));
            while fs::read(&file).unwrap() == before && !asking.is_finished() {
                thread::yield_now();
            }
            kill_process(server.running.pid(), Signal::KILL).unwrap();
        });
        drop(server);
        let restarted = Server::start(&desk, "");
        desk.run("verify out").assert(0, &[&format!("{} numbered", 2 * round + 2)]);
        assert!(!restarted.running.log("stderr").contains("older copy"));
    }
    let server = Server::start(&desk, "");
    answered.iter().for_each(|it| {
        assert_eq!(server.issue(&record(it["key"].as_str().unwrap())).expect(200)["sha256"], it["sha256"])
    });
    assert_eq!(server.issue(&record("K0")).expect(200)["number"], "N2");
}

#[test]
fn a_ledger_that_is_set_back_under_the_server_gives_no_number_twice() {
    let desk = project(&[], &format!("{NUMBERED}{CARRIER}"));
    let (server, ledger) = (Server::start(&desk, ""), desk.path("out/.semel/ledger.db"));
    server.issue(&record("A")).expect(201);
    let backup = desk.path("backup.db");
    rusqlite::Connection::open(&ledger).unwrap().execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    server.issue(&record("B")).expect(201);
    server.send("A", "1", "{}").expect(200);
    ["-wal", "-shm"].iter().for_each(|suffix| fs::remove_file(format!("{}{suffix}", ledger.display())).unwrap());
    fs::rename(backup, ledger).unwrap();

    server.issue(&record("C")).refused(503, "unavailable", "is not certain");
    assert!(server.running.log("stderr").contains("older copy"));
    assert_eq!(server.issue(&record("B")).expect(200)["number"], "N2");
    server.send("A", "1", "{}").refused(409, "unrecorded", "may have gone out");
    desk.write("semel.toml", desk.read("semel.toml") + "\nnumber-from = 3");
    assert_eq!(Server::start(&desk, "").issue(&record("C")).expect(201)["number"], "N3");
    assert_eq!(server.issue(&record("D")).expect(201)["number"], "N4");
    desk.run("verify out").assert(0, &["4 documents intact"]);
}
