use std::sync::Arc;
use std::time::Duration;

use semel_client::{Connection, Error, Job, JobError, RunningWorker, Worker, WorkerEvent, WorkerStats};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{Peer, Server, job, skip};

type Verdict = Result<u32, JobError>;

/// A worker whose every handler hands its job to the test and returns what the test tells it to.
struct Rig {
    server: Server,
    peer: Peer,
    worker: RunningWorker,
    started: mpsc::UnboundedReceiver<(Job<()>, oneshot::Sender<Verdict>)>,
    events: mpsc::UnboundedReceiver<String>,
    /// The pull that is parked, if there is one.
    pull: Option<Value>,
    renewals: usize,
}

fn describe(event: WorkerEvent<'_>) -> String {
    match event {
        WorkerEvent::Completed { id, .. } => format!("completed {id}"),
        WorkerEvent::Failed { id, .. } => format!("failed {id}"),
        WorkerEvent::HandedBack { id, .. } => format!("handed back {id}"),
        WorkerEvent::LeaseLost { id, .. } => format!("lost {id}"),
        WorkerEvent::Error { id, error: Error::Protocol { .. }, .. } => format!("protocol error {}", id.unwrap_or("-")),
        WorkerEvent::Error { id, .. } => format!("error {}", id.unwrap_or("-")),
        _ => unreachable!(),
    }
}

impl Rig {
    async fn start(configure: impl FnOnce(Worker) -> Worker) -> Self {
        let server = Server::start().await;
        let ((start, started), (tell, events)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let queue = Connection::builder(server.address()).timeout(Duration::MAX).build().queue("q");
        let handler = move |job| {
            let (finish, verdict) = oneshot::channel();
            start.send((job, finish)).unwrap();
            async { verdict.await.unwrap() }
        };
        let worker = Worker::new(&queue, handler).on_event(move |event| {
            tell.send(describe(event)).unwrap();
            panic!("a faulty listener");
        });
        let worker = configure(worker).spawn();
        Self { peer: server.accept().await, server, worker, started, events, pull: None, renewals: 0 }
    }

    /// Serves the routine commands until `command` comes, or the socket closes. Any other command fails the test.
    async fn until(&mut self, command: &str) -> Value {
        loop {
            if let Some(pull) = self.pull.take_if(|_| command == "PULLB") {
                return pull;
            }
            let Some(request) = self.peer.next().await else { return Value::Null };
            match request["cmd"].as_str().unwrap() {
                wanted if wanted == command => return request,
                "PULLB" => self.pull = Some(request),
                "RegisterWorker" | "Heartbeat" | "UnregisterWorker" => self.peer.reply(&request, json!({})).await,
                "JobHeartbeatB" => {
                    self.renewals += 1;
                    let count = request["ids"].as_array().unwrap().len();
                    self.peer.reply(&request, json!({"data": {"count": count}})).await;
                }
                _ => panic!("waiting for {command}, got {request}"),
            }
        }
    }

    async fn answer(&mut self, command: &str, fields: Value) -> Value {
        let request = self.until(command).await;
        self.peer.reply(&request, fields).await;
        request
    }

    async fn deliver<const N: usize>(&mut self, ids: [&str; N]) -> [(Job<()>, oneshot::Sender<Verdict>); N] {
        let tokens = ids.map(|id| format!("token {id}"));
        self.answer("PULLB", json!({"jobs": ids.map(job)[..], "tokens": tokens[..]})).await;
        let mut runs = Vec::new();
        for _ in ids {
            runs.push(self.started.recv().await.unwrap());
        }
        runs.try_into().unwrap()
    }

    async fn event(&mut self) -> String {
        self.events.recv().await.unwrap()
    }

    /// Shuts the worker down, and gives its counters and the events not yet taken.
    async fn finish(mut self) -> (WorkerStats, Vec<String>) {
        let serve = async {
            while let Some(request) = match self.pull.take() {
                parked @ Some(_) => parked,
                None => self.peer.next().await,
            } {
                let routine = ["PULLB", "Heartbeat", "UnregisterWorker"].map(Value::from);
                assert!(routine.contains(&request["cmd"]), "{request}");
                self.peer.reply(&request, json!({"jobs": []})).await;
                if request["cmd"] == "UnregisterWorker" {
                    break;
                }
            }
        };
        let stats = tokio::join!(self.worker.shutdown(), serve).0.unwrap();
        (stats, std::iter::from_fn(|| self.events.try_recv().ok()).collect())
    }
}

#[tokio::test]
async fn registers_before_pulling_after_a_failure_and_after_a_reconnect() {
    let mut rig = Rig::start(|worker| worker).await;
    rig.peer.answer("RegisterWorker", json!({"error": "Internal server error"})).await;
    let first = rig.peer.answer("RegisterWorker", json!({})).await;
    rig.peer.answer("PULLB", json!({"jobs": []})).await;
    rig.peer.expect("PULLB").await;

    tokio::io::AsyncWriteExt::shutdown(&mut rig.peer.0).await.unwrap();
    rig.peer = rig.server.accept().await;
    let second = rig.peer.answer("RegisterWorker", json!({})).await;
    assert_eq!(first["workerId"], second["workerId"]);
    assert_eq!(rig.peer.expect("PULLB").await["owner"], first["workerId"]);
}

#[tokio::test]
async fn is_sequential_by_default() {
    let mut rig = Rig::start(|worker| worker).await;
    let pull = rig.until("PULLB").await;
    assert_eq!(pull["count"], 1);
    rig.pull = Some(pull);
    let [(job, finish)] = rig.deliver(["a"]).await;
    let (logged, _) = tokio::join!(job.log("still running"), rig.answer("AddLog", json!({})));
    logged.unwrap();
    assert_eq!(rig.pull, None, "it pulled while its one handler was running");
    finish.send(Ok(1)).unwrap();
    rig.answer("ACK", json!({})).await;
    assert_eq!(rig.until("PULLB").await["count"], 1);
}

#[tokio::test]
async fn every_command_carries_its_own_jobs_token() {
    let mut rig = Rig::start(|worker| worker.concurrency(3)).await;
    let [(a, finish_a), (b, finish_b), (_, finish_c)] = rig.deliver(["a", "b", "c"]).await;
    let mut requests = vec![
        tokio::join!(b.progress(50.0, None), rig.answer("Progress", json!({}))).1,
        tokio::join!(a.lease().extend(Duration::from_secs(60)), rig.answer("ExtendLock", json!({}))).1,
    ];
    finish_b.send(Err("no".into())).unwrap();
    requests.push(rig.answer("FAIL", json!({})).await);
    finish_c.send(Err(JobError::hand_back(Duration::ZERO, "not here"))).unwrap();
    requests.push(rig.answer("MoveToDelayed", json!({})).await);
    finish_a.send(Ok(1)).unwrap();
    requests.push(rig.answer("ACK", json!({})).await);

    for (request, id) in requests.iter().zip(["b", "a", "b", "c", "a"]) {
        assert_eq!((&request["id"], &request["token"]), (&json!(id), &json!(format!("token {id}"))));
    }
    let (stats, events) = rig.finish().await;
    assert_eq!(events, ["failed b", "handed back c", "completed a"]);
    assert_eq!((stats.completed, stats.failed, stats.handed_back), (1, 1, 1));
}

#[tokio::test]
async fn heartbeats_renew_every_held_lease_and_no_settled_one() {
    let mut rig = Rig::start(|worker| worker.concurrency(3).lease(Duration::from_secs(3600))).await;
    let [(_, finish_a), (_, finish_b), _running] = rig.deliver(["a", "b", "c"]).await;
    finish_a.send(Ok(1)).unwrap();
    rig.answer("ACK", json!({})).await;
    assert_eq!(rig.event().await, "completed a");
    finish_b.send(Ok(1)).unwrap();
    let _unanswered = rig.until("ACK").await;

    skip(Duration::from_secs(10)).await;
    let renewal = rig.until("JobHeartbeatB").await;
    let list = |key: &str| renewal[key].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
    let mut renewed: Vec<_> = list("ids").zip(list("tokens")).collect();
    renewed.sort_unstable();
    assert_eq!(renewed, [("b", "token b"), ("c", "token c")]);
}

#[tokio::test]
async fn heartbeats_can_be_off_and_the_lease_then_runs_out_unless_extended() {
    let hour = Duration::from_secs(3600);
    for interval in [Duration::ZERO, Duration::MAX] {
        let mut rig = Rig::start(|worker| worker.heartbeat(interval).lease(hour)).await;
        let [(job, finish)] = rig.deliver(["a"]).await;
        skip(hour / 2).await;
        tokio::join!(job.lease().extend(hour), rig.answer("ExtendLock", json!({}))).0.unwrap();
        skip(hour * 3 / 4).await;
        assert!(!job.lease().is_lost());
        skip(hour / 4).await;
        job.lease().lost().await;

        finish.send(Ok(1)).unwrap();
        rig.until("ACK").await;
        assert_eq!(rig.renewals, 0);
    }
}

#[tokio::test]
async fn a_heartbeat_does_not_shorten_an_extended_lease() {
    let hour = Duration::from_secs(3600);
    let mut rig = Rig::start(|worker| worker.lease(hour)).await;
    let [(job, _finish)] = rig.deliver(["a"]).await;
    tokio::join!(job.lease().extend(24 * hour), rig.answer("ExtendLock", json!({}))).0.unwrap();
    skip(hour / 2).await;
    rig.answer("JobHeartbeatB", json!({"data": {"count": 1}})).await;
    // Replies are read in order, so the heartbeat's has come by the end of this.
    tokio::join!(job.progress(1.0, None), rig.answer("Progress", json!({}))).0.unwrap();
    skip(2 * hour).await;
    assert!(!job.lease().is_lost());
}

#[tokio::test]
async fn neither_tiny_intervals_nor_instant_empty_pulls_make_a_busy_loop() {
    let eager = |worker: Worker| worker.concurrency(2).heartbeat(Duration::from_nanos(1)).poll_timeout(Duration::ZERO);
    let started = std::time::Instant::now();
    let mut rig = Rig::start(eager).await;
    let _running = rig.deliver(["a"]).await;
    for _ in 0..5 {
        rig.answer("PULLB", json!({"jobs": []})).await;
    }
    assert!(started.elapsed() >= Duration::from_millis(200));
    assert!(rig.renewals as u128 <= started.elapsed().as_millis() / 10);
}

#[tokio::test]
async fn a_handler_is_told_when_its_lease_is_lost_and_its_outcome_is_dropped() {
    let mut rig = Rig::start(|worker| worker.concurrency(2).lease(Duration::from_secs(3600))).await;
    let [(kept, finish_kept), (lost, finish_lost)] = rig.deliver(["kept", "lost"]).await;
    skip(Duration::from_secs(10)).await;
    rig.answer("JobHeartbeatB", json!({"data": {"count": 1}})).await;
    for _ in 0..2 {
        let request = rig.until("JobHeartbeat").await;
        let refusal = json!({"error": "Job not found or not active (or invalid token)"});
        rig.peer.reply(&request, if request["id"] == "lost" { refusal } else { json!({}) }).await;
    }
    lost.lease().lost().await;
    assert!(!kept.lease().is_lost());

    finish_lost.send(Ok(1)).unwrap();
    assert_eq!(rig.event().await, "lost lost");
    finish_kept.send(Ok(1)).unwrap();
    assert_eq!(rig.answer("ACK", json!({})).await["id"], "kept");
    assert_eq!(rig.finish().await.0.completed, 1);
}

#[tokio::test]
async fn a_handler_that_stops_for_a_lost_lease_has_not_failed_and_one_that_finishes_is_heard() {
    let hour = Duration::from_secs(3600);
    let mut rig = Rig::start(|worker| worker.concurrency(4).lease(hour).heartbeat(Duration::ZERO)).await;
    let [(stopped, stop), (renewed, stop_renewed), (_, fail), (_, finish)] = rig.deliver(["a", "b", "c", "d"]).await;
    skip(hour).await;
    tokio::join!(stopped.lease().lost(), renewed.lease().lost());
    stop.send(Err("stopped".into())).unwrap();
    assert_eq!(rig.event().await, "lost a");

    tokio::join!(renewed.lease().extend(hour), rig.answer("ExtendLock", json!({}))).0.unwrap();
    stop_renewed.send(Err("stopped".into())).unwrap();
    assert_eq!(rig.answer("MoveToDelayed", json!({})).await["id"], "b");
    fail.send(Err("broken".into())).unwrap();
    assert_eq!(rig.answer("FAIL", json!({})).await["id"], "c");
    finish.send(Ok(1)).unwrap();
    assert_eq!(rig.answer("ACK", json!({})).await["id"], "d");
}

#[tokio::test]
async fn an_outcome_counts_only_once_the_broker_has_applied_it() {
    let mut rig = Rig::start(|worker| worker).await;
    let [(job, finish)] = rig.deliver(["a"]).await;
    finish.send(Ok(7)).unwrap();
    let ack = rig.until("ACK").await;
    assert_eq!(ack["result"], 7);
    tokio::join!(job.log("a round trip later"), rig.answer("AddLog", json!({}))).0.unwrap();
    assert!(rig.events.is_empty() && rig.worker.stats() == WorkerStats::default());

    rig.peer.reply(&ack, json!({})).await;
    assert_eq!(rig.event().await, "completed a");
    assert_eq!(rig.worker.stats().completed, 1);
}

/// What is left after one run ends with `verdict` and the broker answers `command` with `fields`.
async fn aftermath(verdict: Verdict, command: &str, fields: Value) -> (WorkerStats, Vec<String>) {
    let mut rig = Rig::start(|worker| worker).await;
    let [(_, finish)] = rig.deliver(["a"]).await;
    finish.send(verdict).unwrap();
    rig.answer(command, fields).await;
    // A worker that still held the lease would not shut down.
    rig.finish().await
}

#[tokio::test]
async fn not_applied_releases_the_lease_in_silence() {
    let fields = json!({"data": {"applied": false, "reason": "already-finalized"}});
    assert_eq!(aftermath(Ok(1), "ACK", fields.clone()).await, (WorkerStats::default(), vec![]));
    assert_eq!(aftermath(Err("no".into()), "FAIL", fields).await, (WorkerStats::default(), vec![]));
}

#[tokio::test]
async fn unknown_evidence_is_a_protocol_error_and_a_refusal_counts_nothing() {
    for data in [json!({}), json!(true), json!({"applied": "yes"}), json!({"applied": false, "reason": "novel"})] {
        let expected = (WorkerStats::default(), vec!["protocol error a".to_owned()]);
        assert_eq!(aftermath(Ok(1), "ACK", json!({"data": data})).await, expected);
        assert_eq!(aftermath(Err("no".into()), "FAIL", json!({"data": data})).await, expected);
    }
    let refusal = json!({"error": "Invalid or expired lock token for job a"});
    assert_eq!(aftermath(Ok(1), "ACK", refusal).await, (WorkerStats::default(), vec!["error a".to_owned()]));
}

async fn merged_ack() -> (Rig, Value) {
    let mut rig = Rig::start(|worker| worker.concurrency(3)).await;
    for (result, (_, finish)) in (1..).zip(rig.deliver(["a", "b", "c"]).await) {
        finish.send(Ok(result)).unwrap();
    }
    let request = rig.until("ACKB").await;
    (rig, request)
}

#[tokio::test]
async fn acknowledgements_are_merged_and_judged_one_by_one() {
    let (mut rig, request) = merged_ack().await;
    assert_eq!(request["ids"], json!(["a", "b", "c"]));
    assert_eq!(request["tokens"], json!(["token a", "token b", "token c"]));
    assert_eq!(request["results"], json!([1, 2, 3]));
    rig.peer.reply(&request, json!({"data": {"ignoredIds": ["b"], "ignoredIndices": [1]}})).await;
    assert_eq!(rig.finish().await.1, ["completed a", "completed c"]);

    for data in [
        json!({"ignoredIds": ["b"], "ignoredIndices": [0]}),
        json!({"ignoredIds": ["b"], "ignoredIndices": [3]}),
        json!({}),
    ] {
        let (mut rig, request) = merged_ack().await;
        rig.peer.reply(&request, json!({"data": data})).await;
        assert_eq!(rig.finish().await.1, ["protocol error a", "protocol error b", "protocol error c"]);
    }
}

#[tokio::test]
async fn one_stale_lease_does_not_cost_a_batch_its_other_jobs() {
    let (mut rig, request) = merged_ack().await;
    let refusal = json!({"error": "Invalid or expired lock token for job b"});
    rig.peer.reply(&request, refusal.clone()).await;
    for _ in 0..3 {
        let single = rig.until("ACK").await;
        rig.peer.reply(&single, if single["id"] == "b" { refusal.clone() } else { json!({}) }).await;
    }
    assert_eq!(rig.finish().await.1, ["completed a", "error b", "completed c"]);
}

#[tokio::test]
async fn an_acknowledgement_whose_reply_is_lost_is_repeated_and_counted_once() {
    let mut rig = Rig::start(|worker| worker).await;
    let [(_, finish)] = rig.deliver(["a"]).await;
    finish.send(Ok(1)).unwrap();
    rig.until("ACK").await;
    tokio::io::AsyncWriteExt::shutdown(&mut rig.peer.0).await.unwrap();
    (rig.peer, rig.pull) = (rig.server.accept().await, None);
    assert_eq!(rig.answer("ACK", json!({})).await["token"], "token a");
    while rig.event().await != "completed a" {}
    assert_eq!(rig.worker.stats().completed, 1);
}

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct Nested {
    text: String,
    source: Option<Arc<Nested>>,
}

#[tokio::test]
async fn a_failure_has_a_bounded_stack_that_starts_where_it_was_raised() {
    let nested = |source| Some(Arc::new(Nested { text: "é".repeat(10_000), source }));
    let deep = (0..100).fold(None, |source, _| nested(source)).unwrap();
    let (line, raised) = (line!(), (|| -> Verdict { Err(deep)? })());

    let mut rig = Rig::start(|worker| worker.concurrency(2)).await;
    let [(_, finish_a), (_, finish_b)] = rig.deliver(["a", "b"]).await;
    finish_a.send(raised).unwrap();
    let request = rig.until("FAIL").await;
    let stack: Vec<_> = request["stack"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect();
    assert!(stack[0].starts_with(&format!("at {}:{line}:", file!())), "{}", stack[0]);
    assert!(stack[1].starts_with("caused by: é"));
    assert!(stack.len() == 32 && stack.iter().all(|line| line.len() <= 512));
    assert_eq!((request["error"].as_str().unwrap().len(), &request["unrecoverable"]), (8192, &json!(false)));

    finish_b.send(Err(JobError::unrecoverable("never"))).unwrap();
    assert_eq!(rig.until("FAIL").await["unrecoverable"], true);
}

#[tokio::test]
async fn a_pull_without_a_token_for_each_job_runs_nothing() {
    let mut rig = Rig::start(|worker| worker.concurrency(2)).await;
    rig.answer("PULLB", json!({"jobs": [job("a"), job("b")], "tokens": ["token a"]})).await;
    assert_eq!(rig.event().await, "protocol error -");
    assert!(rig.started.is_empty());
}

#[tokio::test]
async fn a_job_that_arrives_during_shutdown_is_handed_back() {
    let mut rig = Rig::start(|worker| worker).await;
    let pull = rig.until("PULLB").await;
    let serve = async {
        rig.peer.reply(&pull, json!({"jobs": [job("late")], "tokens": ["token"]})).await;
        assert_eq!(rig.peer.answer("MoveToDelayed", json!({})).await["delay"], 0);
        rig.peer.answer("UnregisterWorker", json!({})).await;
        rig.peer.expect_closed().await;
    };
    assert_eq!(tokio::join!(rig.worker.shutdown(), serve).0.unwrap().handed_back, 1);
    assert!(rig.started.is_empty());
}

#[tokio::test]
async fn a_bad_setting_or_token_ends_the_worker() {
    let server = Server::start().await;
    let broker = Connection::builder(server.address()).token("t").build();
    let worker = |queue| Worker::new(&broker.queue(queue), |_: Job| async { Ok(()) });
    for worker in [worker("no spaces"), worker("q").concurrency(0), worker("q").lease(Duration::ZERO)] {
        assert!(matches!(worker.run().await, Err(Error::Option(_))));
    }
    server.assert_untouched().await;

    let refuse = async {
        loop {
            server.accept().await.answer("Auth", json!({"error": "Invalid token"})).await;
        }
    };
    tokio::select! {
        ended = worker("q").run() => assert!(matches!(ended, Err(Error::Auth(_)))),
        () = refuse => {}
    }
}
