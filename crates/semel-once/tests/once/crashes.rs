//! Real processes, killed with SIGKILL. Each test runs itself again as a child, on the same database.

use std::error::Error as StdError;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio, exit};
use std::{env, thread};

use semel_once::codec::{Codec, Json};
use semel_once::{Error, Resolution, execute_leased, reconcile};

use crate::atomic::order_when_free;
use crate::backends::{Backend, ORDER, Point, Work};
use crate::place::INHERITED;
use crate::{HOUR, conformance, operation};

conformance!(sql:
    killed_before_the_claim,
    killed_between_claim_and_callback,
    killed_during_the_callback,
    killed_between_writes_and_completion,
    killed_between_completion_and_commit,
    killed_between_commit_and_response,
    killed_after_the_provider_took_the_charge,
    twelve_processes_race_and_each_order_is_written_once,
);

fn is_child() -> bool {
    env::var_os(INHERITED).is_some()
}

struct Process {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    fn start(backend: &impl Backend) -> Self {
        let mut child = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"])
            .env(INHERITED, backend.address())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The next thing that the child [`says`](say).
    fn hear(&mut self) -> String {
        let mut lines = (&mut self.stdout).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once("child: ")?.1.to_owned())).expect("the child ended early")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn say(text: &str) {
    println!("child: {text}");
}

fn wait_for_parent() {
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn wait_to_be_killed(last_words: &str) -> ! {
    say(last_words);
    wait_for_parent();
    exit(1)
}

fn dying_at(point: Point) -> Work<i32> {
    Work::returning(1).at(point, async || wait_to_be_killed("there"))
}

/// Kills a child that runs `doomed`, then delivers the order again.
async fn redeliver(backend: &impl Backend, doomed: impl Future, committed: bool) {
    if is_child() {
        doomed.await;
        exit(1);
    }
    Process::start(backend).hear();
    assert_eq!(backend.rows().await, if committed { ORDER } else { 0 });
    let outcome = order_when_free(backend, &operation("k", ""), 2).await.unwrap();
    let expected = if committed { (false, 1, 1) } else { (true, 1, 2) };
    assert_eq!((outcome.was_executed(), outcome.attempt(), outcome.into_value()), expected);
    assert_eq!(backend.rows().await, ORDER);
}

async fn killed_before_the_claim(backend: impl Backend) {
    redeliver(&backend, async { wait_to_be_killed(&backend.rows().await.to_string()) }, false).await;
}

async fn killed_between_claim_and_callback(backend: impl Backend) {
    redeliver(&backend, backend.order(&operation("k", ""), dying_at(Point::Claimed)), false).await;
}

async fn killed_during_the_callback(backend: impl Backend) {
    redeliver(&backend, backend.order(&operation("k", ""), dying_at(Point::HalfWritten)), false).await;
}

async fn killed_between_writes_and_completion(backend: impl Backend) {
    #[derive(Clone)]
    struct Dying;

    impl Codec<i32> for Dying {
        const NAME: &'static str = "json";

        fn encode(&self, _: &i32) -> Result<Vec<u8>, Box<dyn StdError + Send + Sync>> {
            wait_to_be_killed("encoding")
        }

        fn decode(&self, bytes: Vec<u8>) -> Result<i32, Box<dyn StdError + Send + Sync>> {
            Json.decode(bytes)
        }
    }

    redeliver(&backend, backend.order(&operation("k", "").with_codec(Dying), Work::returning(1)), false).await;
}

async fn killed_between_completion_and_commit(backend: impl Backend) {
    redeliver(&backend, backend.order(&operation("k", ""), dying_at(Point::Completed).joined()), false).await;
}

async fn killed_between_commit_and_response(backend: impl Backend) {
    let order = operation("k", "").with_listener(|_| wait_to_be_killed("committed"));
    redeliver(&backend, backend.order(&order, Work::returning(1)), true).await;
}

async fn killed_after_the_provider_took_the_charge(backend: impl Backend) {
    let order = operation("k", "");
    let charge = async || {
        execute_leased::<String, String, _>(backend.store(), &order, async |lease| {
            assert!(is_child(), "charged twice");
            wait_to_be_killed(lease.provider_key())
        })
        .await
    };
    if is_child() {
        charge().await.unwrap();
    }
    let charged = Process::start(&backend).hear();
    assert!(matches!(charge().await, Err(Error::InProgress(_))));
    backend.advance(HOUR).await;
    assert!(matches!(charge().await, Err(Error::Ambiguous(_))));
    let reconciled = reconcile::<_, String, _>(backend.store(), &order, async |record| {
        assert_eq!(record.provider_key.as_ref(), Some(&charged));
        Ok(Resolution::done("ch_1".to_owned(), "found at the provider"))
    });
    assert!(reconciled.await.unwrap());
    assert_eq!(charge().await.unwrap().value(), "ch_1");
}

async fn twelve_processes_race_and_each_order_is_written_once(backend: impl Backend) {
    const KEYS: i64 = 5;
    if is_child() {
        say("ready");
        wait_for_parent();
        for key in 0..KEYS {
            let placed = order_when_free(&backend, &operation(&key.to_string(), ""), std::process::id() as i32).await;
            say(&placed.unwrap().into_value().to_string());
        }
        return;
    }
    let mut racers = Vec::from_iter((0..12).map(|_| Process::start(&backend)));
    racers.iter_mut().for_each(|racer| drop(racer.hear()));
    racers.iter_mut().for_each(|racer| drop(racer.child.stdin.take()));
    for _ in 0..KEYS {
        let winners = Vec::from_iter(racers.iter_mut().map(Process::hear));
        assert!(winners.iter().all(|winner| *winner == winners[0]), "{winners:?}");
    }
    assert_eq!(backend.rows().await, KEYS * ORDER);
}
