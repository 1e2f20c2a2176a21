//! Checks the graph of a `PUSHF`, whichever client planned it.

use std::collections::{HashMap, HashSet};

use super::field::Parsed;
use super::{NewJob, Refusal};
use crate::job::Body;
use crate::msgpack::Value;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(Refusal::new(format!($($message)*)));
        }
    };
}

struct Node<'a> {
    id: &'a str,
    queue: &'a str,
    body: Body<'a>,
    children: HashSet<&'a str>,
}

pub(super) fn check(jobs: &[NewJob]) -> Parsed<()> {
    let mut nodes = Vec::with_capacity(jobs.len());
    let mut places = HashMap::with_capacity(jobs.len());
    for job in jobs {
        let (id, body) = (job.custom_id.as_deref().unwrap_or_default(), Body::unpack(&job.body).unwrap_or_default());
        require!(places.insert(id, nodes.len()).is_none(), "duplicate flow job id: {id}");
        let mut children = HashSet::new();
        require!(body.children().all(|child| children.insert(child)), "duplicate child in flow job: {id}");
        nodes.push(Node { id, queue: &job.queue, body, children });
    }

    let mut blockers = vec![0_usize; nodes.len()];
    let mut waiters = vec![Vec::new(); nodes.len()];
    for (place, node) in nodes.iter().enumerate() {
        let mut dependencies = HashSet::new();
        for dependency in node.body.dependencies() {
            require!(dependencies.insert(dependency), "duplicate dependency in flow job: {}", node.id);
            require!(places.contains_key(dependency), "flow dependency not found: {dependency}");
            waiters[places[dependency]].push(place);
        }
        blockers[place] = dependencies.len();
        if let Some(child) = node.body.children().find(|child| !dependencies.contains(child)) {
            return Err(Refusal::new(format!("flow child is missing from dependencies: {child}")));
        }
        check_family(node, |id| places.get(id).map(|&place| &nodes[place]))?;
    }

    let mut free: Vec<_> = (0..nodes.len()).filter(|&place| blockers[place] == 0).collect();
    while let Some(place) = free.pop() {
        for &waiter in &waiters[place] {
            blockers[waiter] -= 1;
            if blockers[waiter] == 0 {
                free.push(waiter);
            }
        }
    }
    require!(blockers.iter().all(|&count| count == 0), "flow contains a dependency cycle");
    Ok(())
}

/// Parent and child must name one another, and the markers in their data, where that is a map, must agree.
fn check_family<'a>(node: &Node<'a>, find: impl Fn(&str) -> Option<&'a Node<'a>>) -> Parsed<()> {
    let Node { id, body, .. } = node;
    let unmarked = body.data.as_map().is_none();
    for child in body.children() {
        let points_back = find(child).is_some_and(|child| child.body.parent_id.as_str() == Some(id));
        require!(points_back, "flow child {child} does not point back to parent {id}");
    }
    if !node.children.is_empty() {
        let marked = body.data.get("__childrenIds").and_then(Value::as_array).unwrap_or_default().map(Value::as_str);
        require!(
            unmarked || marked.eq(body.children().map(Some)),
            "flow parent {id} metadata does not match its children"
        );
    }
    if let Some(parent_id) = body.parent_id.as_str() {
        let parent = find(parent_id).ok_or_else(|| Refusal::new(format!("flow parent not found: {parent_id}")))?;
        require!(parent.children.contains(id), "flow parent {parent_id} does not own child {id}");
        let marker = |key| body.data.get(key).and_then(Value::as_str);
        let agrees = marker("__parentId") == Some(parent_id) && marker("__parentQueue") == Some(parent.queue);
        require!(unmarked || agrees, "flow child {id} metadata does not match parent {parent_id}");
    }
    Ok(())
}
