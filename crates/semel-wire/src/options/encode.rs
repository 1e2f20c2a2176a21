//! Checking options and writing them as protocol fields.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::parts::Shape;
use super::{Deduplication, JobOptions};
use crate::msgpack::MapWriter;
use crate::payload::{self, Payload};

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
const YEAR_MS: u64 = 365 * DAY_MS;
const MAX_NAME_CHARS: usize = 256;
const MAX_ID_BYTES: usize = 1024;

/// The options that a schedule passes on to its jobs. Brokers drop any other in silence.
const SCHEDULE_OPTIONS: [&str; 9] = [
    "attempts",
    "backoff",
    "deduplication",
    "delay",
    "priority",
    "removeOnComplete",
    "removeOnFail",
    "stallTimeout",
    "timeout",
];

/// An option, name or id that no broker would accept.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{option} {problem}")]
#[non_exhaustive]
pub struct OptionError {
    /// The option's name, as in JSON.
    pub option: String,
    /// What is wrong with it.
    pub problem: String,
}

impl OptionError {
    /// An error that reads as `option`, a space, then `problem`.
    pub fn new(option: &str, problem: impl Display) -> Self {
        Self { option: option.to_owned(), problem: problem.to_string() }
    }
}

type Checked = Result<(), OptionError>;

/// The command that options are written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The top level of `PUSH`.
    Push,
    /// An entry of `PUSHB`.
    Bulk,
    /// The `input` of a `PUSHF` job.
    Flow,
    /// The top level of `Cron`.
    Schedule,
}

fn require(holds: bool, option: &str, problem: impl Display) -> Checked {
    if holds { Ok(()) } else { Err(OptionError::new(option, problem)) }
}

fn within<T: PartialOrd + Display>(option: &str, value: Option<T>, range: RangeInclusive<T>) -> Checked {
    let Some(value) = value else { return Ok(()) };
    require(
        range.contains(&value),
        option,
        format_args!("must be from {} to {}, not {value}", range.start(), range.end()),
    )
}

fn at_most(option: &str, millis: Option<u64>, limit_ms: u64) -> Checked {
    let hours = limit_ms / 3_600_000;
    let (count, unit) = if hours > 24 { (hours / 24, "days") } else { (hours, "hours") };
    require(millis.is_none_or(|millis| millis <= limit_ms), option, format_args!("must be at most {count} {unit}"))
}

/// Checks a job, group or schedule name: 1 to 256 characters. `what` names it in the error.
pub fn check_name(what: &str, name: &str) -> Checked {
    let fits = (1..=MAX_NAME_CHARS).contains(&name.encode_utf16().count());
    require(fits, what, format_args!("must have 1 to {MAX_NAME_CHARS} characters"))
}

/// Checks a queue name: 1 to 256 of `A-Z a-z 0-9 _ - . :`.
pub fn check_queue(name: &str) -> Checked {
    check_name("queue name", name)?;
    let allowed = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
    require(allowed, "queue name", format_args!("{name:?} may only have the letters A-Z, digits and _ - . :"))
}

/// Checks a job id or key: 1 to 1,024 bytes. `what` names it in the error.
pub fn check_id(what: &str, id: &str) -> Checked {
    require((1..=MAX_ID_BYTES).contains(&id.len()), what, format_args!("must have 1 to {MAX_ID_BYTES} bytes"))
}

impl JobOptions {
    /// Checks the options, then adds those that are set to `fields` under their protocol names.
    pub fn write(&self, target: Target, fields: &mut MapWriter<'_>) -> Checked {
        self.check_values()?;
        match target {
            Target::Flow => self.check_for_flow()?,
            Target::Schedule => self.check_for_schedule()?,
            Target::Push | Target::Bulk => {}
        }
        fields.put_some("priority", self.priority);
        if let Some(deduplication) = &self.deduplication {
            deduplication.write(fields);
        }
        match target {
            Target::Schedule => self.write_rest("customId", &mut fields.map("jobOptions")),
            Target::Push => self.write_rest("jobId", fields),
            Target::Bulk | Target::Flow => self.write_rest("customId", fields),
        }
    }

    fn write_rest(&self, id_key: &str, fields: &mut MapWriter<'_>) -> Checked {
        let backoff =
            self.backoff.as_ref().map(Payload::new).transpose().map_err(|error| OptionError::new("backoff:", error))?;
        let repeat =
            self.repeat.as_ref().map(Payload::new).transpose().map_err(|error| OptionError::new("repeat:", error))?;
        fields
            .put_some(id_key, self.job_id.as_ref())
            .put_some("lifo", self.lifo)
            .put_some("delay", self.delay)
            .put_some("timestamp", self.timestamp)
            .put_some("maxAttempts", self.attempts)
            .put_some("backoff", backoff)
            .put_some("timeout", self.timeout)
            .put_some("ttl", self.ttl)
            .put_some("stallTimeout", self.stall_timeout)
            .put_some("durable", self.durable)
            .put_some("removeOnComplete", self.remove_on_complete)
            .put_some("removeOnFail", self.remove_on_fail)
            .put_some("debounceId", self.debounce.as_ref().map(|debounce| &debounce.id))
            .put_some("debounceTtl", self.debounce.as_ref().map(|debounce| debounce.ttl))
            .put_some("repeat", repeat)
            .put_some("dependsOn", self.depends_on.as_ref())
            .put_some("childrenIds", self.children_ids.as_ref())
            .put_some("parentId", self.parent_id.as_ref())
            .put_some("groupId", self.group_id.as_ref())
            .put_some("groupMaxSize", self.group_max_size)
            .put_some("stackTraceLimit", self.stack_trace_limit)
            .put_some("tags", self.tags.as_ref())
            .put_some("keepLogs", self.keep_logs)
            .put_some("sizeLimit", self.size_limit);
        for (key, flag) in self.policy_flags() {
            fields.put_some(key, flag);
        }
        Ok(())
    }

    fn policy_flags(&self) -> [(&'static str, Option<bool>); 4] {
        [
            ("failParentOnFailure", self.fail_parent_on_failure),
            ("continueParentOnFailure", self.continue_parent_on_failure),
            ("ignoreDependencyOnFailure", self.ignore_dependency_on_failure),
            ("removeDependencyOnFailure", self.remove_dependency_on_failure),
        ]
    }

    /// The names of the parent-failure policies that are switched on.
    pub(crate) fn policies(&self) -> impl Iterator<Item = &'static str> {
        self.policy_flags().into_iter().filter(|(_, flag)| *flag == Some(true)).map(|(key, _)| key)
    }

    fn check_values(&self) -> Checked {
        self.job_id.iter().try_for_each(|id| check_id("jobId", id))?;
        self.parent_id.iter().try_for_each(|id| check_id("parentId", id))?;
        self.depends_on.iter().flatten().try_for_each(|id| check_id("an id in dependsOn", id))?;
        self.children_ids.iter().flatten().try_for_each(|id| check_id("an id in childrenIds", id))?;
        self.group_id.iter().try_for_each(|id| check_name("groupId", id))?;
        for tag in self.tags.iter().flatten().filter(|tag| !tag.is_empty()) {
            check_name("a tag", tag)?;
        }
        match self.group_id {
            Some(_) => within("priority in a group", self.priority, 0..=2_097_151)?,
            None => within("priority", self.priority, -1_000_000..=1_000_000)?,
        }
        within("attempts", self.attempts, 1..=1000)?;
        within("timestamp", self.timestamp, 0..=payload::MAX_INTEGER - 1)?;
        within("groupMaxSize", self.group_max_size, 1..=u32::MAX)?;
        within("stackTraceLimit", self.stack_trace_limit, 0..=10_000)?;
        within("keepLogs", self.keep_logs, 0..=1_000_000)?;
        within("sizeLimit", self.size_limit, 0..=payload::MAX_BYTES as u32)?;
        at_most("delay", self.delay, YEAR_MS)?;
        at_most("ttl", self.ttl, YEAR_MS)?;
        at_most("timeout", self.timeout, DAY_MS)?;
        at_most("stallTimeout", self.stall_timeout, DAY_MS)?;
        match self.backoff.map(|backoff| backoff.0) {
            Some(Shape::Delay(delay)) => at_most("backoff", Some(delay), DAY_MS)?,
            Some(Shape::Policy { delay, max_delay, .. }) => at_most("backoff", max_delay.max(Some(delay)), DAY_MS)?,
            None => {}
        }
        if let Some(deduplication) = &self.deduplication {
            check_id("deduplication.id", &deduplication.id)?;
            at_most("deduplication.ttl", deduplication.ttl, YEAR_MS)?;
        }
        if let Some(debounce) = &self.debounce {
            check_id("debounce.id", &debounce.id)?;
            at_most("debounce.ttl", Some(debounce.ttl), YEAR_MS)?;
        }
        if let Some(repeat) = &self.repeat {
            require(self.job_id.is_none(), "jobId", "cannot be combined with repeat; name the series in repeat.jobId")?;
            require(
                repeat.pattern.is_some() || repeat.every > Some(0),
                "repeat",
                "needs a pattern, or an interval above 0",
            )?;
        }
        let mut policies = self.policies();
        match (policies.next(), policies.next()) {
            (Some(first), Some(second)) => {
                Err(OptionError::new(second, format_args!("cannot be combined with {first}")))
            }
            _ => Ok(()),
        }
    }

    fn check_for_flow(&self) -> Checked {
        const LINK: &str = "cannot be set in a flow, which makes its own links";
        const UNSUPPORTED: &str = "cannot be used in a flow, whose jobs are all created or none";
        require(self.job_id.as_ref().is_none_or(|id| !id.contains(':')), "jobId", "cannot contain `:` in a flow")?;
        require(self.parent_id.is_none(), "parentId", LINK)?;
        require(self.depends_on.is_none(), "dependsOn", LINK)?;
        require(self.children_ids.is_none(), "childrenIds", LINK)?;
        require(self.repeat.is_none(), "repeat", UNSUPPORTED)?;
        require(self.deduplication.is_none(), "deduplication", UNSUPPORTED)?;
        require(self.debounce.is_none(), "debounce", UNSUPPORTED)
    }

    fn check_for_schedule(&self) -> Checked {
        let stated = Payload::new(self).map_err(|error| OptionError::new("an option:", error))?;
        stated.value().as_map().unwrap_or_default().named().try_for_each(|(option, _)| {
            require(SCHEDULE_OPTIONS.contains(&option), option, "is not passed on to the jobs of a schedule")
        })
    }
}

impl Deduplication {
    fn write(&self, fields: &mut MapWriter<'_>) {
        fields.put("uniqueKey", &self.id);
        if self.ttl.is_some() || self.extend.is_some() || self.replace.is_some() {
            fields
                .map("dedup")
                .put_some("ttl", self.ttl)
                .put_some("extend", self.extend)
                .put_some("replace", self.replace);
        }
    }
}
