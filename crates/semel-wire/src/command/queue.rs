//! Changes to a queue, to many of its jobs, or to one of its groups.

use super::field::{Field, Fields, Parsed, SAFE};
use super::lease::rate;
use super::{Rate, Refusal, Write};
use crate::job::{FailureReason, State};
use crate::limits;

const DEFAULT_RATE_WINDOW_MS: i64 = 1000;
const DEFAULT_CLEAN_LIMIT: u64 = 1000;

/// What to do to a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum QueueAction {
    /// `Pause` or `Resume`.
    SetPaused(bool),
    /// `Obliterate`.
    Obliterate,
    /// `RateLimit`: the rate, and how long until it lifts itself.
    SetRate(Rate, Option<i64>),
    /// `RateLimitClear`.
    ClearRate,
    /// `SetConcurrency` or `ClearConcurrency`.
    SetConcurrency(Option<u64>),
    /// `SetStallConfig`.
    SetStallConfig(StallPatch),
    /// `SetDlqConfig`.
    SetDlqConfig(DlqPatch),
    /// `RemoveDeduplicationKey`: the key.
    RemoveDeduplicationKey(String),
    /// `RemoveDlqJob`: the job's id.
    RemoveDeadLetter(String),
    /// `RetryDlq` or `RetryCompleted` for one job: the state that it must be in, and its id.
    RetryOne(State, String),
}

/// The stall settings to change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StallPatch {
    /// Whether a job without heartbeats stalls.
    pub enabled: Option<bool>,
    /// After how long.
    pub stall_interval: Option<i64>,
    /// Which stall makes it a dead letter.
    pub max_stalls: Option<u64>,
    /// How long after its start it cannot stall.
    pub grace_period: Option<i64>,
}

/// The dead-letter settings to change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DlqPatch {
    /// Whether dead letters are retried by themselves.
    pub auto_retry: Option<bool>,
    /// The first wait for that.
    pub auto_retry_interval: Option<i64>,
    /// How often.
    pub max_auto_retries: Option<u64>,
    /// How long a dead letter is kept. The inner `None` lifts the limit.
    pub max_age: Option<Option<i64>>,
    /// How many are kept. The inner `None` lifts the limit.
    pub max_entries: Option<Option<u64>>,
}

/// Which dead letters a command means. The default is all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeadFilter {
    /// Only those that died for this reason.
    pub reason: Option<FailureReason>,
    /// Only those that died at or before this time.
    pub older_than: Option<i64>,
    /// Only those that died at or after this time.
    pub newer_than: Option<i64>,
    /// Only those whose automatic retry is due.
    pub retriable: bool,
    /// Only those past the age limit.
    pub expired: bool,
    /// How many matches to pass over.
    pub offset: u64,
}

/// Work on any number of a queue's jobs, which a broker does a part at a time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sweep {
    /// The queue.
    pub queue: String,
    /// The work.
    pub action: SweepAction,
    /// The most jobs to do it to.
    pub limit: Option<u64>,
}

/// What a [`Sweep`] does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SweepAction {
    /// `Drain`.
    Drain,
    /// `Clean`: the state, if not ready and delayed, and the least age.
    Clean(Option<State>, i64),
    /// `PromoteJobs`.
    Promote,
    /// `RetryCompleted`: the latest completion time, if any.
    RetryCompleted(Option<i64>),
    /// `RetryDlq`.
    RetryDead(DeadFilter),
    /// `PurgeDlq`.
    PurgeDead,
}

/// A group of a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    /// The queue.
    pub queue: String,
    /// The group's id in it.
    pub id: String,
}

/// What to do to a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupAction {
    /// `SetGroupRateLimit` or `RemoveGroupRateLimit`.
    SetRate(Option<Rate>),
    /// `SetGroupConcurrency` or `RemoveGroupConcurrency`.
    SetConcurrency(Option<u64>),
    /// `PauseGroup` or `ResumeGroup`.
    SetPaused(bool),
    /// `RateLimitGroup`: how long to hold it.
    Hold(i64),
    /// `LiftGroupWait`.
    Lift,
}

pub(super) fn parse(name: &str, fields: &Fields<'_>) -> Parsed<Option<Write>> {
    if let Some(action) = queue_action(name, fields)? {
        return Ok(Some(Write::Queue(fields.queue()?, action)));
    }
    if let Some((action, limit)) = sweep_action(name, fields)? {
        return Ok(Some(Write::Sweep(Sweep { queue: fields.queue()?, action, limit })));
    }
    let action = match name {
        "SetGroupRateLimit" => GroupAction::SetRate(Some(rate(fields)?)),
        "RemoveGroupRateLimit" => GroupAction::SetRate(None),
        "SetGroupConcurrency" => GroupAction::SetConcurrency(Some(fields.need("concurrency")?.positive()?)),
        "RemoveGroupConcurrency" => GroupAction::SetConcurrency(None),
        "PauseGroup" => GroupAction::SetPaused(true),
        "ResumeGroup" => GroupAction::SetPaused(false),
        "RateLimitGroup" => GroupAction::Hold(fields.need("duration")?.interval()?),
        "LiftGroupWait" => GroupAction::Lift,
        _ => return Ok(None),
    };
    Ok(Some(Write::Group(group(fields)?, action)))
}

pub(super) fn group(fields: &Fields<'_>) -> Parsed<Group> {
    Ok(Group { queue: fields.queue()?, id: fields.need("groupId")?.name()? })
}

fn queue_action(name: &str, fields: &Fields<'_>) -> Parsed<Option<QueueAction>> {
    let limit = || match fields.get("limit").and_then(|limit| limit.number().ok()).filter(|limit| limit.is_finite()) {
        // bunqueue takes it for 0 and stops the queue, which nobody who writes -1 means.
        Some(..0.0) => Err(Refusal::new("limit must be at least 0")),
        Some(limit) if limit > SAFE as f64 => Err(Refusal::new(format!("limit must be at most {SAFE}"))),
        Some(limit) => Ok(limit),
        None => Err(Refusal::new("limit must be a finite number")),
    };
    let unless_zero = |key| Ok::<_, Refusal>(fields.optional(key, Field::duration_if_any)?.flatten());
    let interval = |field: Field<'_>| field.setting(limits::YEAR_MS);
    let retry_one = |state, key| Ok(fields.optional(key, Field::id)?.map(|id| QueueAction::RetryOne(state, id)));
    Ok(Some(match name {
        "Pause" => QueueAction::SetPaused(true),
        "Resume" => QueueAction::SetPaused(false),
        "Obliterate" => QueueAction::Obliterate,
        "RateLimit" => {
            let duration = unless_zero("duration")?.unwrap_or(DEFAULT_RATE_WINDOW_MS);
            QueueAction::SetRate(whole_rate(limit()?, duration), unless_zero("ttl")?)
        }
        "RateLimitClear" => QueueAction::ClearRate,
        "SetConcurrency" => QueueAction::SetConcurrency(Some(limit()?.ceil() as u64)),
        "ClearConcurrency" => QueueAction::SetConcurrency(None),
        "SetStallConfig" => {
            let config = fields.need("config")?.map()?;
            QueueAction::SetStallConfig(StallPatch {
                enabled: config.optional("enabled", Field::switch)?,
                stall_interval: config.optional("stallInterval", interval)?,
                max_stalls: config.optional("maxStalls", Field::amount)?,
                grace_period: config.optional("gracePeriod", Field::remaining)?,
            })
        }
        "SetDlqConfig" => {
            let config = fields.need("config")?.map()?;
            let bound = |key| config.get(key).filter(|bound| bound.value.as_f64() != Some(f64::INFINITY));
            let max_age = bound("maxAge").map(|age| age.setting(limits::LAST_TIME_MS)).transpose()?;
            let max_entries = bound("maxEntries").map(|max| max.setting(SAFE)).transpose()?.map(i64::unsigned_abs);
            QueueAction::SetDlqConfig(DlqPatch {
                auto_retry: config.optional("autoRetry", Field::switch)?,
                auto_retry_interval: config.optional("autoRetryInterval", interval)?,
                max_auto_retries: config.optional("maxAutoRetries", Field::amount)?,
                max_age: config.nullable("maxAge").map(|_| max_age),
                max_entries: config.nullable("maxEntries").map(|_| max_entries),
            })
        }
        "RemoveDeduplicationKey" => QueueAction::RemoveDeduplicationKey(fields.id("deduplicationId")?),
        "RemoveDlqJob" => QueueAction::RemoveDeadLetter(fields.id("jobId")?),
        "RetryDlq" => return retry_one(State::Failed, "jobId"),
        "RetryCompleted" => return retry_one(State::Completed, "id"),
        _ => return Ok(None),
    }))
}

/// The same pace in whole jobs: 2.5 a second is 2 in 800 ms, and 0.5 is 1 in 2 seconds.
fn whole_rate(jobs: f64, duration: i64) -> Rate {
    if jobs.fract() == 0.0 {
        return Rate { max: jobs as u64, duration };
    }
    let max = jobs.floor().max(1.0);
    Rate { max: max as u64, duration: ((duration as f64 * max / jobs).round() as i64).clamp(1, limits::YEAR_MS) }
}

fn sweep_action(name: &str, fields: &Fields<'_>) -> Parsed<Option<(SweepAction, Option<u64>)>> {
    let count = || fields.optional("count", Field::amount);
    Ok(Some(match name {
        "Drain" => (SweepAction::Drain, None),
        "Clean" => {
            let state = fields.get("state").filter(|state| state.value.as_str() != Some("")).map(state).transpose()?;
            let action = SweepAction::Clean(state, fields.need("grace")?.amount()? as i64);
            (action, Some(fields.optional("limit", Field::amount)?.unwrap_or(DEFAULT_CLEAN_LIMIT)))
        }
        "PromoteJobs" => (SweepAction::Promote, count()?),
        "RetryCompleted" => (SweepAction::RetryCompleted(fields.optional("timestamp", Field::time)?), count()?),
        "RetryDlq" => {
            let (filter, limit) = dead_filter(fields)?;
            (SweepAction::RetryDead(filter), limit)
        }
        "PurgeDlq" => (SweepAction::PurgeDead, None),
        _ => return Ok(None),
    }))
}

pub(super) fn state(field: Field<'_>) -> Parsed<State> {
    field.choice(|name| if name == "wait" { Some(State::Waiting) } else { State::from_name(name) }, State::ALL)
}

/// The filter, and the most dead letters that the command means.
pub(super) fn dead_filter(fields: &Fields<'_>) -> Parsed<(DeadFilter, Option<u64>)> {
    let named = |reason: Field<'_>| reason.choice(FailureReason::from_name, FailureReason::ALL);
    dead_filter_for(fields, fields.map("filter")?.optional("reason", named)?)
}

pub(super) fn dead_filter_for(fields: &Fields<'_>, reason: Option<FailureReason>) -> Parsed<(DeadFilter, Option<u64>)> {
    let filter = fields.map("filter")?;
    let limit = filter.optional("limit", Field::amount)?.filter(|&limit| limit > 0);
    let time = |field: Field<'_>| field.millis(0..=SAFE);
    let parsed = DeadFilter {
        reason,
        older_than: filter.optional("olderThan", time)?,
        newer_than: filter.optional("newerThan", time)?,
        retriable: filter.flag("retriable")?,
        expired: filter.flag("expired")?,
        offset: filter.optional("offset", Field::amount)?.unwrap_or(0),
    };
    let of_another_queue = filter.optional("queue", Field::queue)?.is_some_and(|queue| Ok(queue) != fields.queue());
    let limits = [limit, fields.optional("count", Field::amount)?, of_another_queue.then_some(0)];
    Ok((parsed, limits.into_iter().flatten().min()))
}
