//! The responses that are not simply a command's reply. Each gets the replies in the order of its route's commands.

use semel_wire::msgpack::{ArrayWriter, MapWriter, Value};

use super::client::{Reply, at, copy, sum};
use super::packed;
use super::route::Input;

/// How many workers and schedules the overview lists.
const LISTED: usize = 100;
const QUEUES_IN_PAGE: f64 = 100.0;
const MOST_QUEUES_IN_PAGE: f64 = 500.0;

/// Sums the reply to `DashboardQueues`. Its `waiting` leaves out the jobs with a priority, and takes in paused ones.
pub(super) fn write_counts(to: &mut MapWriter<'_>, queues: &Reply) {
    for state in ["waiting", "prioritized", "delayed", "active", "completed", "dlq", "waiting-children"] {
        to.put(state, sum(queues.list("data.queues"), state));
    }
}

/// From the replies to `DashboardOverview` and `DashboardQueues`.
pub(super) fn write_stats(to: &mut MapWriter<'_>, overview: &Reply, queues: &Reply) {
    write_counts(to, queues);
    copy(to, overview.at("data.stats"), "totalPushed totalPulled totalCompleted totalFailed uptime");
    copy(to, overview.at("data.throughput"), "pushPerSec pullPerSec completePerSec failPerSec");
    to.put("cronJobs", overview.list("data.crons").len());
}

pub(super) fn is_live(worker: &Value<'_>) -> bool {
    at(*worker, "status").as_str() == Some("active")
}

fn ok(fields: impl FnOnce(&mut MapWriter<'_>)) -> Vec<u8> {
    packed(|map| fields(map.put("ok", true)))
}

fn write_list<'a>(to: &mut MapWriter<'_>, key: &str, items: impl Iterator<Item = Value<'a>>) {
    let mut list = to.array(key);
    items.for_each(|item| _ = list.push(item));
}

/// The fields of the reply's `data`, a level higher.
pub(super) fn data(_: &Input, replies: &[Reply]) -> Vec<u8> {
    ok(|map| replies[0].at("data").as_map().unwrap_or_default().named().for_each(|(key, item)| _ = map.put(key, item)))
}

pub(super) fn summary(_: &Input, replies: &[Reply]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut list = ArrayWriter::new(&mut bytes);
    for queue in replies[0].list("data.queues") {
        let mut entry = list.map();
        copy(&mut entry, queue, "name paused");
        copy(
            entry.map("counts").put("failed", at(queue, "dlq")),
            queue,
            "waiting prioritized active completed delayed",
        );
    }
    drop(list);
    bytes
}

pub(super) fn workers_of_queue(input: &Input, replies: &[Reply]) -> Vec<u8> {
    let serves = |worker: &Value<'_>| {
        at(*worker, "queues").as_array().unwrap_or_default().any(|queue| queue.as_str() == input.queue())
    };
    ok(|map| write_list(map, "workers", replies[0].list("data.workers").filter(is_live).filter(serves)))
}

pub(super) fn dead_letters(_: &Input, replies: &[Reply]) -> Vec<u8> {
    ok(|map| copy(map.put("total", replies[1].at("data.stats.total")), replies[0].all(), "entries truncated"))
}

pub(super) fn stats(_: &Input, replies: &[Reply]) -> Vec<u8> {
    ok(|map| {
        write_stats(&mut map.map("stats"), &replies[0], &replies[1]);
        copy(map, replies[0].at("data"), "memory collections");
    })
}

pub(super) fn overview(_: &Input, replies: &[Reply]) -> Vec<u8> {
    let overview = &replies[0];
    ok(|map| {
        write_stats(&mut map.map("stats"), overview, &replies[1]);
        copy(map, overview.at("data"), "throughput latency memory collections timestamp");
        map.put("storage", replies[2].at("data"));
        for (key, all) in [("workers", overview.list("data.workers.list")), ("crons", overview.list("data.crons"))] {
            let mut part = map.map(key);
            part.put("total", all.len()).put("truncated", all.len() > LISTED);
            copy(&mut part, at(overview.at("data"), key), "active");
            write_list(&mut part, "list", all.take(LISTED));
        }
    })
}

pub(super) fn page_of_queues(input: &Input, replies: &[Reply]) -> Vec<u8> {
    let limit = input.number("limit").filter(|limit| *limit != 0.0).unwrap_or(QUEUES_IN_PAGE);
    let limit = limit.clamp(1.0, MOST_QUEUES_IN_PAGE) as usize;
    let (offset, queues) = (input.number("offset").unwrap_or(0.0) as usize, replies[0].list("data.queues"));
    ok(|map| {
        map.put("total", queues.len()).put("limit", limit).put("offset", offset);
        write_list(map.put("timestamp", replies[0].at("data.timestamp")), "queues", queues.skip(offset).take(limit));
    })
}
