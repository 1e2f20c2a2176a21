//! What the planner refuses, at the exact boundary.

use semel_wire::flow::{Flow, FlowError, FlowJob, JobFault, MAX_DEPTH, MAX_JOBS, Plan};
use semel_wire::options::{JobOptions, OnFailure};
use serde_json::{Value, json};

use crate::options::parsed;

fn leaf() -> FlowJob {
    FlowJob::new("q", "n", &json!({}))
}

fn with_id(id: &str) -> FlowJob {
    leaf().options(JobOptions::new().id(id))
}

fn size(flow: impl Into<Flow>) -> Result<usize, FlowError> {
    Plan::new(&flow.into()).map(|plan| plan.jobs().len())
}

fn fault(flow: impl Into<Flow>) -> JobFault {
    match size(flow) {
        Err(FlowError::Job { fault, .. }) => fault,
        other => panic!("{other:?}"),
    }
}

fn refused_option(job: FlowJob) -> String {
    match fault(job) {
        JobFault::Option(error) => error.option,
        other => panic!("{other:?}"),
    }
}

#[test]
fn depth_and_size_are_limited() {
    let tower = |levels| (1..levels).fold(leaf(), |child, _| leaf().children([child]));
    assert_eq!(size(tower(MAX_DEPTH)), Ok(100));
    assert_eq!(size(tower(MAX_DEPTH + 1)), Err(FlowError::TooDeep));
    assert_eq!(size(tower(50_000)), Err(FlowError::TooDeep));

    let leaves = |count| vec![leaf(); count];
    assert_eq!(size(Flow::chain(leaves(MAX_JOBS))), Ok(10_000));
    assert_eq!(size(Flow::chain(leaves(MAX_JOBS + 1))), Err(FlowError::TooManyJobs));
    assert_eq!(size(Flow::fan_in(leaves(MAX_JOBS), leaf())), Err(FlowError::TooManyJobs));
    assert_eq!(size(leaf().children(leaves(MAX_JOBS))), Err(FlowError::TooManyJobs));
}

#[test]
fn names_and_queues_are_checked() {
    let job = |queue: &str, name: &str| FlowJob::new(queue, name, &json!({}));
    assert_eq!(size(job(&"q".repeat(256), &"é".repeat(256))), Ok(1));
    assert_eq!(size(job("Az09_-.:", "any text at all")), Ok(1));
    for queue in ["", "a b", "é", "a/b", &"q".repeat(257)] {
        assert_eq!(refused_option(job(queue, "n")), "queue name");
    }
    for name in ["", &"n".repeat(257)] {
        assert_eq!(refused_option(job("q", name)), "name");
    }
    let error = size(leaf().children([job("a b", "culprit")])).unwrap_err();
    assert!(error.to_string().starts_with(r#"flow job "culprit": queue name "a b""#), "{error}");
}

#[test]
fn ids_are_bounded_colon_free_and_unique() {
    assert_eq!(size(with_id(&"é".repeat(512))), Ok(1));
    for id in ["", "a:b", &"é".repeat(513)] {
        assert_eq!(refused_option(with_id(id)), "jobId");
    }
    let twins = Err(FlowError::DuplicateId("a".into()));
    assert_eq!(size(with_id("a").children([leaf().children([with_id("a")])])), twins);
    assert_eq!(size(Flow::Trees(vec![with_id("a"), with_id("a")])), twins);
    assert_eq!(size(Flow::fan_in([with_id("a")], with_id("a"))), twins);
}

#[test]
fn chosen_ids_follow_the_jobs_number() {
    let plan = Plan::with_ids(&Flow::chain([leaf(), with_id("own"), leaf()]), |number| [number as u8 * 5; 16]).unwrap();
    let ids: Vec<_> = plan.jobs().iter().map(|job| job.id()).collect();
    assert_eq!(ids, ["00".repeat(16).as_str(), "own", &"0a".repeat(16)]);
}

#[test]
fn each_planned_job_keeps_its_queue() {
    let plan = Plan::new(&Flow::chain(["first", "second"].map(|queue| FlowJob::new(queue, "n", &json!({}))))).unwrap();
    assert_eq!(plan.jobs().iter().map(|job| job.queue()).collect::<Vec<_>>(), ["first", "second"]);
}

#[test]
fn reserved_data_keys_and_options_are_refused() {
    let with_data = |data: Value| FlowJob::new("q", "n", &data);
    for key in ["name", "__parentId", "__", "__anything"] {
        assert_eq!(fault(with_data(json!({"fine": 1, key: 1}))), JobFault::ReservedKey(key.into()));
    }
    assert_eq!(size(with_data(json!({"_x": 1, "x__": 1, "names": 1, "nested": {"name": 1, "__x": 1}}))), Ok(1));
    for data in [json!(null), json!([]), json!("text")] {
        assert_eq!(fault(with_data(data)), JobFault::DataNotMap);
    }
    assert!(matches!(fault(with_data(json!({"id": u64::MAX}))), JobFault::Data(_)));

    let options = json!({
        "parentId": "p", "dependsOn": [], "childrenIds": [], "repeat": {"every": 1}, "deduplication": {"id": "k"},
        "debounce": {"id": "k", "ttl": 1}, "attempts": 0,
    });
    for (option, value) in options.as_object().unwrap() {
        assert_eq!(&refused_option(leaf().options(parsed(&json!({option: value})))), option);
    }
}

#[test]
fn a_failure_policy_needs_a_parent() {
    let strict = || leaf().options(JobOptions::new().on_failure(OnFailure::FailParent));
    assert_eq!(size(leaf().children([strict()])), Ok(2));
    assert_eq!(size(Flow::fan_in([strict()], leaf())), Ok(2));
    assert_eq!(fault(strict()), JobFault::PolicyWithoutParent("failParentOnFailure"));
    assert_eq!(fault(Flow::chain([leaf(), strict()])), JobFault::PolicyWithoutParent("failParentOnFailure"));
}

#[test]
fn only_a_tree_has_children() {
    let parent = || leaf().children([leaf()]);
    for flow in [Flow::chain([leaf(), parent()]), Flow::fan_in([parent()], leaf()), Flow::fan_in([leaf()], parent())] {
        assert_eq!(fault(flow), JobFault::UnexpectedChildren);
    }
}

#[test]
fn from_json_lists_must_be_lists_and_may_be_empty() {
    let read = |flow: Value| Flow::from_json(&flow.to_string());
    let step = |children: Value| json!({"queue": "q", "name": "n", "children": children});
    assert_eq!(size(read(json!({"chain": []})).unwrap()), Ok(0));
    assert_eq!(size(read(json!({"chain": [step(json!([]))]})).unwrap()), Ok(1));
    assert_eq!(size(read(json!({"fanIn": {"parallel": [], "last": step(json!([]))}})).unwrap()), Ok(1));
    assert_eq!(size(read(json!({"trees": [step(json!([step(json!([]))]))]})).unwrap()), Ok(2));

    let error = read(json!({"trees": [step(json!({"0": step(json!([]))}))]})).unwrap_err().to_string();
    assert!(error.starts_with("trees[0].children: invalid type: map"), "{error}");
    for flow in [json!({"chain": {}}), json!({"chain": [step(json!("none"))]}), json!({"chain": [["q", "n"]]})] {
        assert!(read(flow).is_err());
    }
    assert!(read(json!({"chain": [{"queue": "q", "name": "n", "opts": {}}]})).is_err());

    let given = json!({"queue": "q", "name": "n", "data": {"a": 1}, "options": {"lifo": false}});
    let plan = Plan::new(&read(json!({"chain": [given]})).unwrap()).unwrap();
    assert_eq!(crate::as_json(plan.jobs())[0]["input"], json!({"name": "n", "data": {"a": 1}, "lifo": false}));
}
