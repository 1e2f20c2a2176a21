//! Properties of any valid flow, against a model that shares no code with the planner.

use std::collections::{BTreeMap, HashSet};

use proptest::prelude::*;
use proptest::sample::Index;
use semel_wire::flow::{Flow, FlowJob, Plan, SnapshotError, without_markers};
use semel_wire::payload::Payload;
use serde_json::{Value, json};

use crate::options::{parsed, plain_options, renamed};

/// Job `n` of a flow is named `n`. Its id, if it has its own, is `id-n`.
#[derive(Debug, Clone)]
struct Node {
    queue: String,
    own_id: bool,
    data: BTreeMap<String, i32>,
    options: Value,
    /// In a forest: which earlier node is its parent.
    parent: Option<Index>,
}

fn nodes() -> impl Strategy<Value = Vec<Node>> {
    let data = prop::collection::btree_map("_?[a-c]_{0,2}", any::<i32>(), 0..3);
    let node = ("[a-c]", any::<bool>(), data, plain_options(), prop::option::weighted(0.9, any::<Index>()));
    let node = node.prop_map(|(queue, own_id, data, options, parent)| Node { queue, own_id, data, options, parent });
    prop::collection::vec(node, 1..10)
}

fn job(nodes: &[Node], n: usize) -> FlowJob {
    let options = parsed(&nodes[n].options);
    let options = if nodes[n].own_id { options.id(format!("id-{n}")) } else { options };
    FlowJob::new(&nodes[n].queue, n.to_string(), &nodes[n].data).options(options)
}

fn parent(nodes: &[Node], n: usize) -> Option<usize> {
    nodes[n].parent.filter(|_| n > 0).map(|index| index.index(n))
}

fn children(nodes: &[Node], of: Option<usize>) -> Vec<usize> {
    (0..nodes.len()).filter(|&n| parent(nodes, n) == of).collect()
}

fn trees(nodes: &[Node], under: Option<usize>) -> Vec<FlowJob> {
    children(nodes, under).into_iter().map(|n| job(nodes, n).children(trees(nodes, Some(n)))).collect()
}

/// A plan as the broker reads it.
struct Sent(Vec<Value>);

impl Sent {
    fn new(flow: &Flow) -> Self {
        Self(crate::as_json(Plan::new(flow).unwrap().jobs()).as_array().unwrap().clone())
    }

    fn place(&self, n: usize) -> usize {
        let name = n.to_string();
        self.0.iter().position(|job| job["input"]["name"] == name).unwrap()
    }

    fn id(&self, n: usize) -> Value {
        self.0[self.place(n)]["id"].clone()
    }

    /// Job `n` must be its node, with exactly these links beside its options and these markers beside its data.
    fn assert_job(&self, nodes: &[Node], n: usize, links: &[(&str, Value)]) {
        let mut input = renamed(&nodes[n].options);
        (input["name"], input["data"]) = (n.to_string().into(), json!(nodes[n].data));
        if nodes[n].own_id {
            assert_eq!(self.id(n), format!("id-{n}"));
            input["customId"] = self.id(n);
        }
        for (key, value) in links.iter().filter(|(_, value)| *value != json!([])) {
            let map = if key.starts_with("__") { &mut input["data"] } else { &mut input };
            map[key] = value.clone();
        }
        assert_eq!(self.0[self.place(n)], json!({"id": self.id(n), "queue": nodes[n].queue, "input": input}));
    }

    fn under(&self, nodes: &[Node], parent: usize) -> Vec<(&str, Value)> {
        vec![
            ("parentId", self.id(parent)),
            ("__parentId", self.id(parent)),
            ("__parentQueue", json!(nodes[parent].queue)),
        ]
    }

    fn over(&self, children: impl IntoIterator<Item = usize>) -> Vec<(&str, Value)> {
        let ids: Value = children.into_iter().map(|child| self.id(child)).collect();
        ["childrenIds", "dependsOn", "__childrenIds"].map(|key| (key, ids.clone())).into()
    }
}

fn check(plan: &Plan, snapshots: &Value) -> Result<Vec<Value>, SnapshotError> {
    let encoded = Payload::new(snapshots).unwrap();
    Ok(plan.check_snapshots(encoded.value())?.into_iter().map(crate::as_json).collect())
}

fn snapshots(plan: &Plan) -> Vec<Value> {
    plan.jobs().iter().map(|job| json!({"id": job.id(), "queue": job.queue(), "attempts": 0})).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 4, ..crate::seeded() })]

    #[test]
    fn every_tree_edge_is_reciprocal_and_children_come_first(nodes in nodes()) {
        let sent = Sent::new(&Flow::Trees(trees(&nodes, None)));
        prop_assert_eq!(sent.0.len(), nodes.len());
        for n in 0..nodes.len() {
            let mut links = sent.over(children(&nodes, Some(n)));
            if let Some(parent) = parent(&nodes, n) {
                prop_assert!(sent.place(n) < sent.place(parent));
                links.extend(sent.under(&nodes, parent));
            }
            sent.assert_job(&nodes, n, &links);
        }
    }

    #[test]
    fn a_chain_step_depends_on_its_predecessor_alone(nodes in nodes()) {
        let sent = Sent::new(&Flow::chain((0..nodes.len()).map(|n| job(&nodes, n))));
        prop_assert_eq!(sent.0.len(), nodes.len());
        sent.assert_job(&nodes, 0, &[]);
        for n in 1..nodes.len() {
            prop_assert_eq!(sent.place(n), n);
            sent.assert_job(&nodes, n, &[("dependsOn", json!([sent.id(n - 1)])), ("__flowParentId", sent.id(n - 1))]);
        }
    }

    #[test]
    fn a_fan_in_ends_with_the_job_that_owns_all_others(nodes in nodes()) {
        let last = nodes.len() - 1;
        let sent = Sent::new(&Flow::fan_in((0..last).map(|n| job(&nodes, n)), job(&nodes, last)));
        prop_assert_eq!((sent.0.len(), sent.place(last)), (nodes.len(), last));
        (0..last).for_each(|n| sent.assert_job(&nodes, n, &sent.under(&nodes, last)));
        let mut links = sent.over(0..last);
        links.push(("__flowParentIds", links[0].1.clone()));
        sent.assert_job(&nodes, last, &links);
    }

    #[test]
    fn removing_the_markers_gives_the_producers_data(nodes in nodes()) {
        let sent = Sent::new(&Flow::Trees(trees(&nodes, None)));
        for (n, node) in nodes.iter().enumerate() {
            let linked = parent(&nodes, n).is_some() || !children(&nodes, Some(n)).is_empty();
            let data = Payload::new(&sent.0[sent.place(n)]["input"]["data"]).unwrap();
            prop_assert_eq!(without_markers(data.value()), linked.then(|| Payload::new(&node.data).unwrap()));
        }
    }

    #[test]
    fn generated_ids_are_fresh_lowercase_hex(nodes in nodes()) {
        let flow = Flow::Trees(trees(&nodes, None));
        let mut seen = HashSet::new();
        for sent in [Sent::new(&flow), Sent::new(&flow)] {
            for n in (0..nodes.len()).filter(|&n| !nodes[n].own_id) {
                let id = sent.id(n).as_str().unwrap().to_owned();
                prop_assert!(id.len() == 32 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')));
                prop_assert!(seen.insert(id));
            }
        }
    }

    #[test]
    fn snapshots_in_any_order_come_back_in_the_plans(nodes in nodes(), swaps: [(Index, Index); 4]) {
        let plan = Plan::new(&Flow::Trees(trees(&nodes, None))).unwrap();
        let mut shuffled = snapshots(&plan);
        swaps.iter().for_each(|(a, b)| shuffled.swap(a.index(nodes.len()), b.index(nodes.len())));
        prop_assert_eq!(check(&plan, &shuffled.into()), Ok(snapshots(&plan)));
    }

    #[test]
    fn any_one_wrong_snapshot_fails_the_check(nodes in nodes(), place: Index) {
        let plan = Plan::new(&Flow::Trees(trees(&nodes, None))).unwrap();
        let (good, planned, place) = (snapshots(&plan), nodes.len(), place.index(nodes.len()));
        let id = plan.jobs()[place].id();
        let with = |snapshot: Value| {
            let mut changed = good.clone();
            changed[place] = snapshot;
            check(&plan, &changed.into()).unwrap_err()
        };
        prop_assert_eq!(with(json!({"id": id, "queue": "other"})), SnapshotError::WrongQueue(id.into()));
        prop_assert_eq!(with(json!({"id": "stray", "queue": "a"})), SnapshotError::Unknown("stray".into()));
        for malformed in [json!(null), json!([id, "a"]), json!({"id": id}), json!({"id": 1, "queue": "a"})] {
            prop_assert_eq!(with(malformed), SnapshotError::Malformed(place));
        }
        if let Some(twin) = good.get(place + 1) {
            prop_assert_eq!(with(twin.clone()), SnapshotError::Duplicate(plan.jobs()[place + 1].id().into()));
        }
        let (fewer, more) = (json!(good[1..]), json!([&good[..], &good[..1]].concat()));
        prop_assert_eq!(check(&plan, &fewer), Err(SnapshotError::Count { planned, returned: planned - 1 }));
        prop_assert_eq!(check(&plan, &more), Err(SnapshotError::Count { planned, returned: planned + 1 }));
        let keyed = good.iter().enumerate().map(|(index, job)| (index.to_string(), job.clone())).collect();
        prop_assert_eq!(check(&plan, &keyed), Err(SnapshotError::NotList));
    }
}
