use std::collections::BTreeMap;
use std::time::Duration;

use semel_client::{Error, Flow, FlowJob, Job, JobOptions, JobState, OnFailure, Outcome, Worker};
use serde::Deserialize;
use serde_json::json;

use super::{HOUR, work_off};
use crate::brokers::{Broker, eventually, on_every_broker};

on_every_broker!(
    a_tree_runs_from_its_leaves_across_queues,
    a_chain_runs_in_order_and_a_fan_in_collects,
    a_repeated_flow_collides_and_adds_nothing,
    a_flow_under_an_operation_key_is_replayed,
    each_failure_policy_steers_the_parent,
    a_parent_can_stop_waiting,
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Term {
    value: u32,
}

fn term(queue: &str, value: u32) -> FlowJob {
    FlowJob::new(queue, "term", &json!({"value": value}))
}

fn named(id: &str) -> FlowJob {
    term("work", 0).options(JobOptions::new().id(id))
}

fn adder(broker: &Broker, queue: &str) -> semel_client::RunningWorker {
    let sum = async |job: Job<Term>| Ok(job.data.value + job.children_results::<u32>().await?.values().sum::<u32>());
    Worker::new(&broker.connection.queue(queue), sum).concurrency(4).poll_timeout(Duration::from_millis(50)).spawn()
}

async fn a_tree_runs_from_its_leaves_across_queues(broker: &Broker) {
    let tree = term("top", 1000).children([term("work", 100).children([term("top", 10), term("work", 1)])]);
    let jobs = broker.connection.flows().add(tree).await.unwrap();
    assert_eq!(jobs[2].children_ids, [jobs[0].id.clone(), jobs[1].id.clone()]);
    assert_eq!(jobs[2].data.to_json(), r#"{"value":100}"#);
    let root = broker.connection.job(&jobs[3].id);
    assert_eq!(root.state().await.unwrap(), Some(JobState::WaitingChildren));

    let _workers = (adder(broker, "top"), adder(broker, "work"));
    assert_eq!(root.wait(HOUR).await.unwrap(), Some(Outcome::Completed(1111)));
}

async fn a_chain_runs_in_order_and_a_fan_in_collects(broker: &Broker) {
    let flows = broker.connection.flows();
    let chain = flows.add(Flow::chain((0..5).map(|n| term("chain", n)))).await.unwrap();
    assert_eq!(broker.connection.queue::<()>("chain").counts().await.unwrap().waiting_children, 4);
    let (report, mut reported) = tokio::sync::mpsc::unbounded_channel();
    let note = move |job: Job<Term>| std::future::ready(report.send(job.data.value).map_err(Into::into));
    let _worker = Worker::new(&broker.connection.queue("chain"), note).concurrency(5).spawn();
    for step in 0..chain.len() as u32 {
        assert_eq!(reported.recv().await, Some(step));
    }

    let fan_in = flows.add(Flow::fan_in((1..=4).map(|n| term("work", n)), term("work", 100))).await.unwrap();
    let _worker = adder(broker, "work");
    assert_eq!(broker.connection.job(&fan_in[4].id).wait(HOUR).await.unwrap(), Some(Outcome::Completed(110)));
}

async fn a_repeated_flow_collides_and_adds_nothing(broker: &Broker) {
    let flows = broker.connection.flows();
    flows.add(named("parent").children([named("child")])).await.unwrap();
    let overlapping = flows.add(named("parent").children([named("fresh")])).await;
    assert!(matches!(overlapping, Err(Error::FlowExists { id }) if id == "parent"));
    assert_eq!(broker.connection.job("fresh").state().await.unwrap(), None);
}

async fn a_flow_under_an_operation_key_is_replayed(broker: &Broker) {
    let add = async |key| {
        let jobs = broker.connection.flows().add_once(key, term("work", 1).children([term("work", 2)])).await?;
        Ok(jobs.into_iter().map(|job| job.id).collect::<Vec<_>>())
    };
    if broker.is_semel {
        assert_eq!(add("key").await.unwrap(), add("key").await.unwrap());
        assert_ne!(add("key").await.unwrap(), add("other key").await.unwrap());
        assert_eq!(broker.queue::<()>().count().await.unwrap(), 2);
    } else {
        assert!(matches!(add("key").await, Err(Error::Unsupported(_))));
    }
}

async fn each_failure_policy_steers_the_parent(broker: &Broker) {
    let policies = [
        (OnFailure::FailParent, JobState::Failed),
        (OnFailure::ContinueParent, JobState::Waiting),
        (OnFailure::IgnoreDependency, JobState::Waiting),
        (OnFailure::RemoveDependency, JobState::Waiting),
    ];
    for (policy, state) in policies {
        let child = FlowJob::new("work", "child", &json!({"fail": "no"})).options(JobOptions::new().on_failure(policy));
        let jobs = broker.connection.flows().add(term("top", 0).children([child])).await.unwrap();
        work_off(&broker.queue()).await;
        let parent = broker.connection.job(&jobs[1].id);
        eventually(async || parent.state().await.unwrap() == Some(state)).await;

        let errors = BTreeMap::from([(format!("work:{}", jobs[0].id), "no".to_owned())]);
        match policy {
            OnFailure::ContinueParent => assert_eq!(parent.failed_children().await.unwrap(), errors),
            OnFailure::IgnoreDependency => assert_eq!(parent.ignored_children().await.unwrap(), errors),
            _ => {}
        }
    }
}

async fn a_parent_can_stop_waiting(broker: &Broker) {
    let job = |id| broker.connection.job(id);
    broker.connection.flows().add(named("parent").children([named("kept"), named("cancelled")])).await.unwrap();
    assert!(job("kept").detach_from_parent().await.unwrap());
    job("parent").cancel_children().await.unwrap();
    assert_eq!(job("kept").state().await.unwrap(), Some(JobState::Waiting));
    assert_eq!(job("cancelled").state().await.unwrap(), None);
}
