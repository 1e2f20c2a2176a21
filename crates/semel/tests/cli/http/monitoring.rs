//! Health, readiness and metrics.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::{JSON, Site};
use crate::connections::proxy::Proxy;
use crate::harness::{Server, eventually, serve, setting};

impl Site {
    pub(super) fn run(serve: &mut Command) -> Self {
        let mut server = Server::run(serve.args(["--http", "127.0.0.1:0"]));
        Self { address: server.next_address(), server }
    }

    #[track_caller]
    fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").body;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in\n{text}")).parse().unwrap()
    }
}

#[test]
fn metrics_give_depth_age_rates_and_commits() {
    let site = Site::start(&[]);
    let mut client = site.server.connect();
    let an_hour_ago = jiff::Timestamp::now().as_millisecond() - 3_600_000;
    client.ok("PUSHB", json!({"queue": "mail", "jobs": vec![json!({"data": 1, "timestamp": an_hour_ago}); 3]}));
    let lease = client.take("mail");
    client.ok("ACK", lease);

    assert_eq!(site.metric(r#"semel_jobs{queue="mail",state="waiting"}"#), 2.0);
    assert!((3600.0..4000.0).contains(&site.metric(r#"semel_oldest_ready_job_age_seconds{queue="mail"}"#)));
    assert_eq!(site.metric(r#"semel_jobs_pushed_total{queue="mail"}"#), 3.0);
    assert_eq!(site.metric(r#"semel_jobs_completed_total{queue="mail"}"#), 1.0);
    assert!(site.metric("semel_commit_duration_seconds_count") >= 3.0);
    assert!(site.metric("semel_commit_duration_seconds_sum") > 0.0);
    assert_eq!(site.metric("semel_commit_batch_jobs_sum"), 5.0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_broker_whose_disk_is_full_is_alive_but_not_ready() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    let site = Site::start(&[]);
    let limit =
        |current| prlimit(Some(site.server.pid()), Resource::Fsize, Rlimit { current, ..getrlimit(Resource::Fsize) });
    assert_eq!((site.get("/readyz").status, site.metric("semel_storage_failing")), (200, 0.0));

    limit(Some(1 << 20)).unwrap();
    let job = json!({"data": "x".repeat(50_000)}).to_string();
    let mut pushes = std::iter::repeat_with(|| site.send("POST /api/v1/queues/q/jobs", &[JSON], &job));
    pushes.find(|response| response.status != 201).unwrap().is_problem(503, "unavailable");
    assert!(site.get("/readyz").is_problem(503, "unavailable").contains("full"));
    assert_eq!((site.get("/healthz").status, site.metric("semel_storage_failing")), (200, 1.0));

    limit(getrlimit(Resource::Fsize).current).unwrap();
    eventually("it is ready again", || site.get("/readyz").status == 200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn reads_over_many_queues_on_a_distant_postgresql_are_complete() {
    let namespace = format!("many_{}", fastrand::u64(..));
    let url = setting("SEMEL_TEST_POSTGRES");
    let server = url.split(['@', '/']).nth(3).unwrap();
    let link = Proxy::at_a_distance(server, Duration::from_millis(2));
    let site = Site::run(serve(url.replace(server, &link.address.to_string())).args(["--namespace", &namespace]));
    let (mut client, now) = (site.server.connect(), jiff::Timestamp::now().as_millisecond());
    let kinds = [json!({}), json!({"lifo": true}), json!({"priority": 3}), json!({"groupId": "g"})];
    let oldest = |queue: usize| now - 1000 * queue as i64;
    for queue in 0..300 {
        let mut jobs = kinds.clone();
        jobs.iter_mut().for_each(|job| job["data"] = 1.into());
        jobs[queue % 4]["timestamp"] = oldest(queue).into();
        client.send("PUSHB", json!({"queue": format!("q{queue:03}"), "jobs": jobs}));
    }
    client.count("q299", "waiting");

    let queues = site.get("/api/v1/queues").json()["queues"].take();
    assert!((0..300).all(|queue| queue == 0 || queues[queue]["oldestReadyAt"] == oldest(queue)), "{queues}");
    let page = site.get("/metrics").body;
    assert_eq!(page.lines().filter(|line| line.starts_with("semel_oldest_ready_job_age_seconds{")).count(), 300);
    assert!(page.contains("\nsemel_storage_failing 0\n"));
}
