//! The tree around a job: up through its parents, then down through all that each job waits for.

use std::collections::HashSet;

use super::engine::field;
use super::view::{items, object};
use super::{Answer, Call};
use crate::http::limits::{TREE_ANCESTORS, TREE_CHILDREN, TREE_JOBS};
use crate::http::problem::Problem;

/// Without the job's data, which may be large.
#[derive(Default)]
struct Node {
    name: Option<String>,
    queue: Option<String>,
    state: Option<String>,
    parent: Option<String>,
    children: Vec<String>,
}

impl Node {
    async fn load(call: &Call, id: &str) -> Result<Self, Problem> {
        let reply = call.job(id).await?;
        let job = reply.field("job");
        let text = |key| field(job, key).as_str().map(str::to_owned);
        let mut seen = HashSet::new();
        let linked = items(field(job, "childrenIds")).chain(items(field(job, "dependsOn")));
        let children = linked.filter_map(|id| id.as_str()).filter(|id| seen.insert(*id)).map(str::to_owned).collect();
        Ok(Self { name: text("name"), queue: text("queue"), state: text("state"), parent: text("parentId"), children })
    }

    async fn load_if_kept(call: &Call, id: &str) -> Result<Option<Self>, Problem> {
        match Self::load(call, id).await {
            Err(Problem::NotFound(_)) => Ok(None),
            loaded => loaded.map(Some),
        }
    }
}

/// The job, its parent, and so on.
async fn lineage(call: &Call, id: &str) -> Result<Vec<String>, Problem> {
    let (mut lineage, mut next) = (vec![id.to_owned()], Node::load(call, id).await?.parent);
    while let Some(id) = next.filter(|id| lineage.len() <= TREE_ANCESTORS && !lineage.contains(id)) {
        let Some(parent) = Node::load_if_kept(call, &id).await? else { break };
        lineage.push(id);
        next = parent.parent;
    }
    Ok(lineage)
}

/// Depth first. However large the flow, the job that was asked about is among those shown.
pub(super) async fn tree(call: Call) -> Answer {
    let lineage = lineage(&call, call.text("id").unwrap_or_default()).await?;
    let mut chosen: HashSet<String> = lineage.iter().cloned().collect();
    let mut pending: Vec<_> = lineage.last().map(|root| (root.clone(), 0_usize)).into_iter().collect();
    let mut rows: Vec<(String, usize, Node, usize)> = Vec::new();
    while let Some((id, depth)) = pending.pop() {
        let node = Node::load_if_kept(&call, &id).await?;
        // Such a token cannot tell a job that was removed from one in another's queue.
        if node.is_none() && !call.caller().grant().queues().is_everything() {
            rows.iter_mut().rev().find(|row| row.1 < depth).into_iter().for_each(|(.., omitted)| *omitted += 1);
            continue;
        }
        let mut node = node.unwrap_or_default();
        let heir = lineage.windows(2).find(|pair| pair[1] == id).map(|pair| &pair[0]);
        let mut children = std::mem::take(&mut node.children);
        // A child that was detached still names its parent.
        children.extend(heir.filter(|heir| !children.contains(heir)).cloned());
        let (all, mut room) = (children.len(), TREE_CHILDREN.min(TREE_JOBS - chosen.len()));
        children.retain(|child| {
            let is_new = room > 0 && chosen.insert(child.clone());
            room -= usize::from(is_new);
            is_new || Some(child) == heir
        });
        rows.push((id, depth, node, all - children.len()));
        pending.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
    }
    object(|map| {
        let mut list = map.array("jobs");
        for (id, depth, Node { name, queue, state, .. }, omitted) in &rows {
            let mut row = list.map();
            row.put("id", id).put("depth", depth).put("name", name).put("queue", queue);
            row.put("state", state.as_deref().unwrap_or("removed")).put("omittedChildren", omitted);
        }
    })
}
