//! `PUSH`, `PUSHB` and `PUSHF`.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::field::{Field, Fields, Parsed, SAFE, is_defined};
use super::{Refusal, Write, topology};
use crate::job::{Backoff, BackoffKind, Body, Dedup, Repeat, Settings, Timing};
use crate::limits::{self, DAY_MS, YEAR_MS};
use crate::msgpack::{self, Value};

/// Which command a push came as, and so which reply it gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PushStyle {
    /// `PUSH`.
    One,
    /// `PUSHB`.
    Batch,
    /// `PUSHF`. Every job has an id and comes with all that it depends on, and there is no cycle.
    Flow,
}

/// Jobs to add, all or none.
#[derive(Debug, Clone)]
pub struct Push {
    /// Which command it was.
    pub style: PushStyle,
    /// The jobs, in the order sent.
    pub jobs: Vec<NewJob>,
    /// Makes a repeat of the whole command a replay.
    pub operation_key: Option<String>,
}

/// A job to add.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NewJob {
    /// Its queue.
    pub queue: Arc<str>,
    /// Its id, if the producer chose one.
    pub custom_id: Option<String>,
    /// A packed [`Body`].
    pub body: Bytes,
    /// Whether that names a parent or a dependency.
    pub linked: bool,
    /// Its options, unless they are [`Settings::DEFAULT`].
    pub settings: Option<Arc<Settings>>,
    /// Its priority.
    pub priority: i32,
    /// Whether it goes ahead of older jobs.
    pub lifo: bool,
    /// How long after its creation it is due.
    pub delay: i64,
    /// Its creation time, if not now.
    pub timestamp: Option<i64>,
    /// Refuses the push if its group has this many pending jobs.
    pub group_max_size: Option<u64>,
    /// Makes a repeat of this one entry of a batch a replay.
    pub operation_key: Option<String>,
    /// Made while parsing if a key will need it, so that the commands behind this one do not wait for it.
    body_digest: Option<[u8; 32]>,
}

impl NewJob {
    /// A job with no links and no options.
    pub fn new(queue: Arc<str>, body: Bytes) -> Self {
        let (custom_id, settings, timestamp, group_max_size, operation_key) = Default::default();
        let (linked, priority, lifo, delay, body_digest) = Default::default();
        Self {
            queue,
            custom_id,
            body,
            linked,
            settings,
            priority,
            lifo,
            delay,
            timestamp,
            group_max_size,
            operation_key,
            body_digest,
        }
    }

    /// A digest of the name, data, tags and links that it was sent with.
    ///
    /// It does not depend on how they were written: on the order of a map's keys, or on the width of a number.
    pub fn body_digest(&self) -> [u8; 32] {
        self.body_digest.unwrap_or_else(|| {
            let Body { name, tags, depends_on, children_ids, parent_id, data, durable: _ } =
                Body::unpack(&self.body).unwrap_or_default();
            msgpack::digest([name, tags, depends_on, children_ids, parent_id, data])
        })
    }
}

pub(super) fn parse(name: &str, fields: &Fields<'_>) -> Parsed<Option<Write>> {
    let (style, mut jobs) = match name {
        "PUSH" => {
            let mut job = new_job(fields.queue()?.into(), fields.entries.iter().copied(), "jobId", None)?;
            job.operation_key = None;
            (PushStyle::One, vec![job])
        }
        "PUSHB" => {
            let queue: Arc<str> = fields.queue()?.into();
            let entry = |entry: Field<'_>, previous: Option<&NewJob>| {
                new_job(queue.clone(), entry.entries()?.named(), "customId", previous)
            };
            (PushStyle::Batch, each_job(fields, limits::PUSH_JOBS, entry)?)
        }
        "PUSHF" => {
            let jobs = each_job(fields, limits::FLOW_JOBS, flow_job)?;
            topology::check(&jobs)?;
            (PushStyle::Flow, jobs)
        }
        _ => return Ok(None),
    };
    let operation_key = fields.optional("opKey", Field::name)?;
    for job in jobs.iter_mut().filter(|job| operation_key.is_some() || job.operation_key.is_some()) {
        job.body_digest = Some(job.body_digest());
    }
    Ok(Some(Write::Push(Push { style, jobs, operation_key })))
}

fn each_job(
    fields: &Fields<'_>,
    max: usize,
    read: impl Fn(Field<'_>, Option<&NewJob>) -> Parsed<NewJob>,
) -> Parsed<Vec<NewJob>> {
    let entries = fields.need("jobs")?.items(max)?;
    let (mut jobs, mut links) = (Vec::with_capacity(entries.len()), 0);
    for (index, entry) in entries.enumerate() {
        let job = read(Field { key: "job", ..entry }, jobs.last());
        let job = job.map_err(|refusal| Refusal::new(format!("jobs[{index}]: {refusal}")))?;
        links += job.linked.then(|| Body::unpack(&job.body)).flatten().map_or(0, |body| body.dependencies().count());
        if links > limits::PUSH_LINKS {
            return Err(Refusal::new(format!(
                "jobs must have at most {} dependencies in all; let many wait for one job that waits for the rest",
                limits::PUSH_LINKS
            )));
        }
        jobs.push(job);
    }
    Ok(jobs)
}

fn flow_job(entry: Field<'_>, previous: Option<&NewJob>) -> Parsed<NewJob> {
    let fields = Fields { within: "", ..entry.map()? };
    let id = fields.id("id")?;
    if id.is_empty() || id.contains(':') {
        return Err(Refusal::new("id must be non-empty and cannot contain a colon"));
    }
    let mut job = new_job(fields.queue()?.into(), fields.need("input")?.entries()?.named(), "customId", previous)?;
    if job.custom_id.as_ref().is_some_and(|custom| *custom != id) {
        return Err(Refusal::new("customId must be the same as id"));
    }
    let settings = job.settings.as_deref().unwrap_or(&Settings::DEFAULT);
    if settings.repeat.is_some() || settings.unique_key.is_some() || settings.debounce_id.is_some() {
        return Err(Refusal::new("a flow job cannot use repeat, deduplication or debounce"));
    }
    (job.custom_id, job.operation_key) = (Some(id), None);
    Ok(job)
}

/// Reads a job in one walk over its fields. It shares the settings of the `previous` job if they are the same.
pub(super) fn new_job<'a>(
    queue: Arc<str>,
    entries: impl Iterator<Item = (&'a str, Value<'a>)>,
    id_key: &str,
    previous: Option<&NewJob>,
) -> Parsed<NewJob> {
    let mut job = NewJob::new(queue, Bytes::new());
    let (mut depends_on, mut children_ids, mut parent_id) = (None, None, None);
    let (mut body, mut settings) = (Body::default(), Settings::DEFAULT);
    let (mut name, mut priority) = (None, None);
    for (key, value) in entries {
        let field = Field { within: "", key, value };
        match key {
            "data" if is_defined(value) => body.data = field.payload()?,
            _ if value.is_nil() => {}
            "name" => name = Some(field.name_str().map(|_| value)?),
            "durable" => body.durable = Value::trusted(if field.switch()? { &[0xc3] } else { &[0xc2] }),
            "tags" => body.tags = tags(field)?,
            "dependsOn" => (depends_on, job.linked) = (Some(ids(field)?), true),
            "childrenIds" => children_ids = Some(ids(field)?),
            "parentId" if value.as_str() == Some("") => {}
            "parentId" => (parent_id, job.linked) = (Some(id(field)?), true),
            "priority" => priority = Some(field),
            "lifo" => job.lifo = field.switch()?,
            "delay" => job.delay = field.delay()?,
            "timestamp" => job.timestamp = Some(field.time()?),
            "groupMaxSize" => job.group_max_size = Some(field.positive()?),
            "opKey" => job.operation_key = Some(field.name()?),
            _ if key == id_key => job.custom_id = field.id_if_any()?,
            _ => read_setting(&mut settings, field)?,
        }
    }
    body.depends_on = depends_on.as_deref().map_or(body.depends_on, Value::trusted);
    body.children_ids = children_ids.as_deref().map_or(body.children_ids, Value::trusted);
    body.parent_id = parent_id.as_deref().map_or(body.parent_id, Value::trusted);
    if let Some(name) = name.or_else(|| name_in_data(body.data)) {
        body.name = name;
    }
    if let Some(priority) = priority {
        let range = match settings.group {
            Some(_) => 0..=limits::GROUP_PRIORITY.into(),
            None => i64::from(-limits::PRIORITY)..=limits::PRIORITY.into(),
        };
        job.priority = priority.integer(range)? as i32;
    }
    if settings.repeat.is_some() {
        if job.custom_id.is_some() {
            return Err(Refusal::new("a repeating job cannot have a custom id; use repeat.jobId"));
        }
        if !body.parent_id.is_nil() || body.dependencies().chain(body.children()).next().is_some() {
            return Err(Refusal::new("a repeating job cannot have a parent, children or dependencies"));
        }
    }
    job.body = body.pack();
    if settings != Settings::DEFAULT {
        let shared = previous.and_then(|job| job.settings.as_ref()).filter(|shared| ***shared == settings);
        job.settings = Some(shared.cloned().unwrap_or_else(|| Arc::new(settings)));
    }
    Ok(job)
}

/// Protocol 2 clients put the name in the data, and look for it there, so it is copied and not moved.
fn name_in_data(data: Value<'_>) -> Option<Value<'_>> {
    data.get("name").filter(|&value| Field { within: "data", key: "name", value }.name_str().is_ok())
}

/// Tags are only echoed, so they may be numbers or anything else.
fn tags(field: Field<'_>) -> Parsed<Value<'_>> {
    let size = |tag: Value<'_>| tag.as_str().map_or(tag.bytes().len(), str::len);
    match field.items(limits::LABELS)?.find(|tag| size(tag.value) > limits::ID_BYTES) {
        Some(tag) => Err(entry_of(tag).refuse(format_args!("must be at most {} bytes", limits::ID_BYTES))),
        None => Ok(field.value),
    }
}

/// An id, encoded anew if it is a number.
fn id(field: Field<'_>) -> Parsed<Cow<'_, [u8]>> {
    let id = field.id()?;
    Ok(if field.value.as_str().is_some() { field.value.bytes().into() } else { msgpack::to_vec(id).into() })
}

/// A list of ids, encoded anew if one of them is a number.
fn ids(field: Field<'_>) -> Parsed<Cow<'_, [u8]>> {
    if field.items(limits::FLOW_JOBS)?.all(|id| id.value.as_str().is_some_and(|id| id.len() <= limits::ID_BYTES)) {
        return Ok(field.value.bytes().into());
    }
    let ids: Vec<_> = field.items(limits::FLOW_JOBS)?.map(|id| entry_of(id).id()).collect::<Parsed<_>>()?;
    Ok(msgpack::to_vec(ids).into())
}

fn entry_of(item: Field<'_>) -> Field<'_> {
    Field { within: item.key, key: "entry", ..item }
}

fn read_setting(settings: &mut Settings, field: Field<'_>) -> Parsed<()> {
    // Zero means "no limit" to the clients that send it.
    let limit = |max| Ok::<_, Refusal>(Some(field.millis(0..=max)?).filter(|&limit| limit > 0));
    match field.key {
        "maxAttempts" => settings.max_attempts = field.integer(1..=limits::ATTEMPTS.into())? as u32,
        "backoff" => settings.backoff = backoff(field)?,
        "timeout" => settings.timeout = limit(DAY_MS)?,
        "ttl" => settings.ttl = limit(YEAR_MS)?,
        "stallTimeout" if field.number()? < 0.0 => {}
        "stallTimeout" => settings.stall_timeout = limit(DAY_MS)?,
        "removeOnComplete" => settings.remove_on_complete = field.switch()?,
        "removeOnFail" => settings.remove_on_fail = field.switch()?,
        "uniqueKey" => settings.unique_key = field.id_if_any()?,
        "dedup" => {
            let dedup = field.map()?;
            let ttl = dedup.optional("ttl", Field::duration_if_any)?.flatten();
            settings.dedup = Dedup { ttl, extend: dedup.flag("extend")?, replace: dedup.flag("replace")? };
        }
        "failParentOnFailure" => settings.on_failure.fail_parent = field.switch()?,
        "continueParentOnFailure" => settings.on_failure.continue_parent = field.switch()?,
        "ignoreDependencyOnFailure" => settings.on_failure.ignore = field.switch()?,
        "removeDependencyOnFailure" => settings.on_failure.remove = field.switch()?,
        "groupId" => settings.group = Some(field.name()?),
        "repeat" => settings.repeat = Some(Box::new(repeat(&field.map()?)?)),
        "stackTraceLimit" => settings.stack_trace_limit = field.amount()?.try_into().unwrap_or(u32::MAX),
        "keepLogs" => settings.keep_logs = Some(field.amount()? as i64),
        "sizeLimit" => settings.size_limit = Some(field.amount()? as i64),
        "debounceId" => settings.debounce_id = field.id_if_any()?,
        "debounceTtl" => settings.debounce_ttl = Some(field.remaining()?),
        _ => {}
    }
    Ok(())
}

fn backoff(field: Field<'_>) -> Parsed<Backoff> {
    let delay = |field: Field<'_>| field.millis(0..=DAY_MS);
    if field.value.as_map().is_none() {
        return Ok(Backoff { delay: delay(field)?, ..Settings::DEFAULT.backoff });
    }
    let fields = field.map()?;
    let kind = fields.get("type").and_then(|kind| BackoffKind::from_name(kind.value.as_str()?));
    Ok(Backoff {
        kind: Some(kind.ok_or_else(|| Refusal::new("backoff.type must be 'fixed' or 'exponential'"))?),
        delay: fields.optional("delay", delay)?.unwrap_or(Settings::DEFAULT.backoff.delay),
        max_delay: fields.optional("maxDelay", delay)?,
    })
}

pub(super) fn pattern(field: Field<'_>) -> Parsed<Option<Timing>> {
    let pattern = field.bounded(limits::LINE_BYTES)?;
    Ok((!pattern.trim().is_empty()).then(|| Timing::Pattern(pattern.to_owned())))
}

fn repeat(fields: &Fields<'_>) -> Parsed<Repeat> {
    let every = fields.optional("every", Field::interval)?.map(Timing::Every);
    let timing = every.xor(fields.optional("pattern", pattern)?.flatten());
    let count = |field: Field<'_>| Ok(field.amount()? as i64);
    Ok(Repeat {
        timing: timing.ok_or_else(|| Refusal::new("repeat requires exactly one of every or pattern"))?,
        tz: fields.id_if_any("tz")?,
        limit: fields.optional("limit", count)?,
        count: fields.optional("count", count)?.unwrap_or(0),
        start_date: fields.optional("startDate", Field::time)?,
        end_date: fields.optional("endDate", |end| end.millis(0..=SAFE))?,
        prev_millis: fields.optional("prevMillis", Field::time)?,
        offset: fields.optional("offset", |offset| offset.millis(-YEAR_MS..=YEAR_MS))?,
        immediately: fields.optional("immediately", Field::switch)?,
        job_id: fields.id_if_any("jobId")?,
    })
}
