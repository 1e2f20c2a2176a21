use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use semel_client::{Connection, Error, Flow, FlowJob, JobOptions, Repeat, SnapshotError};
use serde_json::{Value, json};

use super::{Server, exchange, job, skip};

fn step(id: &str) -> FlowJob {
    FlowJob::new("q", "n", &json!({})).options(JobOptions::new().id(id))
}

fn pair() -> FlowJob {
    step("parent").children([step("child")])
}

/// A flow of the given shape whose job at `place` is `odd`.
fn shaped(shape: u8, size: usize, place: usize, odd: FlowJob) -> Flow {
    let mut jobs: Vec<_> = (0..size).map(|n| step(&n.to_string())).collect();
    jobs.insert(place % (size + 1), odd);
    match shape % 4 {
        0 => Flow::Chain(jobs),
        1 => Flow::Trees(jobs),
        2 => jobs.into_iter().reduce(|child, parent| parent.children([child])).unwrap().into(),
        _ => Flow::fan_in(jobs.split_off(1), jobs.remove(0)),
    }
}

fn faulty() -> impl Strategy<Value = FlowJob> {
    let with = |options| step("odd").options(options);
    prop::sample::select(vec![
        FlowJob::new("no spaces", "n", &json!({})),
        FlowJob::new("q", "", &json!({})),
        FlowJob::new("q", "n", &json!([])),
        FlowJob::new("q", "n", &json!({"name": 1})),
        FlowJob::new("q", "n", &json!({"__parentId": "0"})),
        FlowJob::new("q", "n", &json!({"n": u64::MAX})),
        step("0"),
        step("a:b"),
        with(JobOptions::new().attempts(0)),
        with(JobOptions::new().depends_on(["0"])),
        with(JobOptions::new().repeat(Repeat::cron("@daily"))),
    ])
}

fn block_on<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        failure_persistence: None,
        rng_seed: match ProptestConfig::default().rng_seed {
            RngSeed::Random => RngSeed::Fixed(5),
            chosen => chosen,
        },
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_invalid_flow_causes_no_io(shape: u8, size in 1..20_usize, place: usize, odd in faulty()) {
        block_on(async {
            let server = Server::start().await;
            let added = server.connection().flows().add(shaped(shape, size, place, odd)).await;
            assert!(matches!(added, Err(Error::Flow(_))), "{added:?}");
            server.assert_untouched().await;
        });
    }

    #[test]
    fn a_flow_is_exactly_one_command_whatever_the_answer(shape: u8, size in 0..20_usize, accept: bool) {
        block_on(async {
            let server = Server::start().await;
            let serve = async {
                let mut peer = server.accept().await;
                let request = peer.expect("PUSHF").await;
                let sent = request["jobs"].as_array().unwrap();
                let jobs: Vec<_> = sent.iter().map(|sent| job(sent["id"].as_str().unwrap())).collect();
                peer.reply(&request, if accept { json!({"data": {"jobs": jobs}}) } else { json!({"error": "no"}) }).await;
                peer.expect_closed().await;
                sent.len()
            };
            let add = async { server.connection().flows().add(shaped(shape, size, 0, step("odd"))).await };
            let (sent, added) = tokio::join!(serve, add);
            assert_eq!(sent, size + 1);
            assert_eq!(added.ok().map(|jobs| jobs.len()), accept.then_some(sent));
            server.assert_untouched().await;
        });
    }
}

#[tokio::test]
async fn an_empty_flow_sends_nothing() {
    let server = Server::start().await;
    assert!(server.connection().flows().add(Flow::chain([])).await.unwrap().is_empty());
    server.assert_untouched().await;
}

#[tokio::test]
async fn a_timeout_is_ambiguous_and_the_collision_on_retry_is_surfaced() {
    let server = Server::start().await;
    let flows = server.connection().flows();
    let swallow = async {
        let mut peer = server.accept().await;
        let request = peer.expect("PUSHF").await;
        skip(Duration::from_secs(30)).await;
        peer.expect_closed().await;
        request
    };
    let (first, added) = tokio::join!(swallow, flows.add(pair()));
    assert!(added.unwrap_err().is_ambiguous());
    server.assert_untouched().await;

    let collide =
        async { server.accept().await.answer("PUSHF", json!({"error": "Flow job child already exists"})).await };
    let (second, added) = tokio::join!(collide, flows.add(pair()));
    assert_eq!(first["jobs"], second["jobs"]);
    assert!(matches!(added, Err(Error::FlowExists { id }) if id == "child"));
}

#[tokio::test]
async fn snapshots_that_differ_from_the_plan_fail_the_call() {
    let add = async |broker: Connection| broker.flows().add(pair()).await;
    let answer = |jobs: Value| json!({"data": {"jobs": jobs}});
    let jobs = exchange(add, answer(json!([job("parent"), job("child")]))).await.1.unwrap();
    assert_eq!([&jobs[0].id, &jobs[1].id], ["child", "parent"]);

    assert!(matches!(exchange(add, json!({})).await.1, Err(Error::Snapshot(SnapshotError::NotList))));
    let error = exchange(add, answer(json!([job("child"), job("child")]))).await.1.unwrap_err();
    assert!(matches!(error, Error::Snapshot(SnapshotError::Duplicate(_))) && error.is_ambiguous());
}
