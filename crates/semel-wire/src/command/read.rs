//! Commands that change nothing.

use std::ops::RangeInclusive;

use super::field::{Field, Fields, Parsed, SAFE};
use super::queue::{dead_filter, group, state};
use super::{DeadFilter, Group};
use crate::job::State;
use crate::limits;

const DEFAULT_PAGE_JOBS: u64 = 100;
const DEFAULT_PREVIEW_JOBS: u64 = 10;
const MAX_PREVIEW_JOBS: u64 = 50;

/// A question, sorted by its subject.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Read {
    /// About the job with this id.
    Job(String, JobQuery),
    /// About the queue with this name.
    Queue(String, QueueQuery),
    /// About a group.
    Group(Group, GroupQuery),
    /// About the whole broker.
    Broker(BrokerQuery),
}

/// A question about a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JobQuery {
    /// `GetJob`.
    Job,
    /// `GetJobByCustomId`, and the queue that it must be in.
    ByCustomId(Option<String>),
    /// `GetState`.
    State,
    /// `GetResult`.
    Result,
    /// `GetProgress`.
    Progress,
    /// `GetLogs`: which lines. An index that is negative as an `isize` counts back from the end, where -1 is the last.
    Logs(RangeInclusive<usize>),
    /// `GetChildrenValues`.
    ChildrenValues,
    /// `GetFailedChildrenValues`.
    FailedChildren,
    /// `GetIgnoredChildrenFailures`.
    IgnoredChildren,
    /// `Why`.
    Why,
}

/// A part of a listing of jobs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    /// The states to list. Empty means all.
    pub states: Vec<State>,
    /// How many jobs to pass over.
    pub offset: usize,
    /// The most jobs to give.
    pub limit: usize,
    /// Whether to start with the first.
    pub ascending: bool,
}

/// A question about a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum QueueQuery {
    /// `GetJobs`.
    Jobs(Page),
    /// `GetJobCounts`.
    Counts,
    /// `GetCountsPerPriority`.
    CountsPerPriority,
    /// `Count`.
    Count,
    /// `IsPaused`.
    IsPaused,
    /// `GetQueueLimits`, with its `maxJobs`.
    Limits(Option<u64>),
    /// `GetStallConfig`.
    StallConfig,
    /// `GetDlqConfig`.
    DlqConfig,
    /// `Dlq`: which dead letters, how many at most, and whether the oldest come first.
    DeadLetters(DeadFilter, usize, bool),
    /// `GetDlqStats`.
    DlqStats,
    /// `GetDeduplicationJobId`: the key.
    DeduplicationHolder(String),
    /// `GetGroupsJobsCount`.
    GroupedCount,
    /// `Metrics` for a queue: [`State::Completed`] or [`State::Failed`], and which minutes, counted back from the last.
    Metrics(State, RangeInclusive<usize>),
    /// `TrimEvents`. Events are not stored, so there is nothing to change.
    TrimEvents,
    /// `DashboardQueue`, and how many jobs of each state to show, if any.
    Dashboard(Option<usize>),
}

/// A question about a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupQuery {
    /// `GetGroupJobsCount`.
    Pending,
    /// `GetGroupActiveCount`.
    Active,
    /// `GetGroupRateLimit`.
    Rate,
    /// `GetGroupRateLimitTtl`, with its `maxJobs`.
    RateTtl(Option<u64>),
    /// `GetGroupConcurrency`.
    Concurrency,
    /// `IsGroupPaused`.
    IsPaused,
}

/// A question about the whole broker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BrokerQuery {
    /// `ListQueues`.
    Queues,
    /// `QueueOverview`, of one queue or all.
    Overview(Option<String>),
    /// `Throughput`, of one queue or all, and for how many minutes.
    Throughput(Option<String>, i64),
    /// `CronGet`: the schedule's name.
    Schedule(String),
    /// `CronList`.
    Schedules,
    /// `ListWorkers`.
    Workers,
    /// `ListWebhooks`.
    Webhooks,
    /// `Stats`.
    Stats,
    /// `Metrics` without a queue.
    Metrics,
    /// `Prometheus`.
    Prometheus,
    /// `DashboardOverview`.
    DashboardOverview,
    /// `DashboardQueues`.
    DashboardQueues,
}

pub(super) fn parse(name: &str, fields: &Fields<'_>) -> Parsed<Option<Read>> {
    let job = |query| Ok(Some(Read::Job(fields.id("id")?, query)));
    let queue = |query| Ok(Some(Read::Queue(fields.queue()?, query)));
    let group = |query| Ok(Some(Read::Group(group(fields)?, query)));
    let broker = |query| Ok(Some(Read::Broker(query)));
    let any_queue = || fields.optional("queue", Field::queue);
    let max_jobs = || fields.optional("maxJobs", Field::amount);
    match name {
        "GetJob" => job(JobQuery::Job),
        "GetJobByCustomId" => Ok(Some(Read::Job(fields.id("customId")?, JobQuery::ByCustomId(any_queue()?)))),
        "GetState" => job(JobQuery::State),
        "GetResult" => job(JobQuery::Result),
        "GetProgress" => job(JobQuery::Progress),
        "GetLogs" => job(JobQuery::Logs(lines(fields)?)),
        "GetChildrenValues" => job(JobQuery::ChildrenValues),
        "GetFailedChildrenValues" => job(JobQuery::FailedChildren),
        "GetIgnoredChildrenFailures" => job(JobQuery::IgnoredChildren),
        "Why" => job(JobQuery::Why),

        "GetJobs" => queue(QueueQuery::Jobs(page(fields)?)),
        "GetJobCounts" => queue(QueueQuery::Counts),
        "GetCountsPerPriority" => queue(QueueQuery::CountsPerPriority),
        "Count" => queue(QueueQuery::Count),
        "IsPaused" => queue(QueueQuery::IsPaused),
        "GetQueueLimits" => queue(QueueQuery::Limits(max_jobs()?)),
        "GetStallConfig" => queue(QueueQuery::StallConfig),
        "GetDlqConfig" => queue(QueueQuery::DlqConfig),
        "Dlq" => {
            let (filter, limit) = dead_filter(fields)?;
            queue(QueueQuery::DeadLetters(filter, page_size(limit.unwrap_or(u64::MAX)), ascending(fields)?))
        }
        "GetDlqStats" => queue(QueueQuery::DlqStats),
        "GetDeduplicationJobId" => queue(QueueQuery::DeduplicationHolder(fields.id("deduplicationId")?)),
        "GetGroupsJobsCount" => queue(QueueQuery::GroupedCount),
        "Metrics" if fields.get("queue").is_some() => {
            const ENDS: [State; 2] = [State::Completed, State::Failed];
            let end =
                fields.need("type")?.choice(|name| State::from_name(name).filter(|end| ENDS.contains(end)), &ENDS)?;
            queue(QueueQuery::Metrics(end, range(fields)?))
        }
        "TrimEvents" => fields.need("maxLength")?.count().and_then(|_| queue(QueueQuery::TrimEvents)),
        "DashboardQueue" => {
            let jobs =
                fields.optional("jobsLimit", Field::amount)?.unwrap_or(DEFAULT_PREVIEW_JOBS).min(MAX_PREVIEW_JOBS);
            queue(QueueQuery::Dashboard(fields.flag("includeJobs")?.then_some(jobs as usize)))
        }

        "GetGroupJobsCount" => group(GroupQuery::Pending),
        "GetGroupActiveCount" => group(GroupQuery::Active),
        "GetGroupRateLimit" => group(GroupQuery::Rate),
        "GetGroupRateLimitTtl" => group(GroupQuery::RateTtl(max_jobs()?)),
        "GetGroupConcurrency" => group(GroupQuery::Concurrency),
        "IsGroupPaused" => group(GroupQuery::IsPaused),

        "ListQueues" => broker(BrokerQuery::Queues),
        "QueueOverview" => broker(BrokerQuery::Overview(any_queue()?)),
        "Throughput" => {
            let minutes = fields.need("minutes")?.integer(1..=limits::DAY_MS / 60_000)?;
            broker(BrokerQuery::Throughput(any_queue()?, minutes))
        }
        "CronGet" => broker(BrokerQuery::Schedule(fields.id("name")?)),
        "CronList" => broker(BrokerQuery::Schedules),
        "ListWorkers" => broker(BrokerQuery::Workers),
        "ListWebhooks" => broker(BrokerQuery::Webhooks),
        "Stats" => broker(BrokerQuery::Stats),
        "Metrics" => broker(BrokerQuery::Metrics),
        "Prometheus" => broker(BrokerQuery::Prometheus),
        "DashboardOverview" => broker(BrokerQuery::DashboardOverview),
        "DashboardQueues" => broker(BrokerQuery::DashboardQueues),
        _ => Ok(None),
    }
}

/// `start` to `end`, both included. A negative `end` means no end.
fn range(fields: &Fields<'_>) -> Parsed<RangeInclusive<usize>> {
    let start = fields.optional("start", Field::count)?.unwrap_or(0);
    let end = fields.optional("end", |end| end.integer(-SAFE..=SAFE))?.unwrap_or(-1);
    Ok(start.try_into().unwrap_or(usize::MAX)..=end.try_into().unwrap_or(usize::MAX))
}

fn lines(fields: &Fields<'_>) -> Parsed<RangeInclusive<usize>> {
    let index = |key, default| Ok(fields.optional(key, Field::number)?.map_or(default, |at| at as isize) as usize);
    Ok(index("start", 0)?..=index("end", -1)?)
}

pub(super) fn ascending(fields: &Fields<'_>) -> Parsed<bool> {
    Ok(fields.optional("asc", Field::switch)?.unwrap_or(true))
}

fn page_size(wanted: u64) -> usize {
    wanted.min(limits::PAGE_JOBS as u64) as usize
}

pub(super) fn page(fields: &Fields<'_>) -> Parsed<Page> {
    let named: Vec<_> = match fields.get("state").filter(|state| state.value.as_str() != Some("")) {
        Some(list) if list.value.as_array().is_some() => list.items(limits::FIELDS)?.collect(),
        one => one.into_iter().collect(),
    };
    named.iter().try_for_each(|name| name.str().map(drop))?;
    // No job is in a state that only BullMQ has, such as `repeat`.
    let states: Vec<_> = named.iter().filter_map(|&name| state(name).ok()).collect();
    let limit = match fields.optional("limit", Field::number)? {
        _ if states.is_empty() && !named.is_empty() => 0,
        // Clients compute it as `end - start`, and an `end` of -1 means all.
        Some(..0.0) => u64::MAX,
        Some(limit) => limit as u64,
        None => DEFAULT_PAGE_JOBS,
    };
    Ok(Page {
        states,
        offset: fields.optional("offset", Field::amount)?.unwrap_or(0).try_into().unwrap_or(usize::MAX),
        limit: page_size(limit),
        ascending: ascending(fields)?,
    })
}
