//! Taking jobs, keeping them and settling them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Write;
use super::field::{Field, Fields, Parsed, is_defined};
use crate::limits;
use crate::msgpack::{Encode, MapWriter};

const DEFAULT_LEASE_MS: i64 = 30_000;
const DEFAULT_WAIT_MS: i64 = 30_000;

/// A job, and the lease that the sender claims to hold on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRef {
    /// The job's id.
    pub id: String,
    /// The lease's token.
    pub token: Option<String>,
}

/// At most so many deliveries in a window of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// How many.
    pub max: u64,
    /// The length of the window.
    pub duration: i64,
}

impl Encode for Rate {
    fn encode(&self, out: &mut Vec<u8>) {
        MapWriter::new(out).put("max", self.max).put("duration", self.duration);
    }
}

/// Limits that hold for each group by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupLimits {
    /// How many of its jobs may be active.
    pub concurrency: Option<u64>,
    /// How fast its jobs may be delivered.
    pub rate: Option<Rate>,
}

/// A request for jobs to run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pull {
    /// From which queue.
    pub queue: String,
    /// How many at most, for `PULLB`. `None` is `PULL`.
    pub count: Option<usize>,
    /// Who asks. Without one there are no tokens.
    pub owner: Option<String>,
    /// How long to wait for a job.
    pub timeout: i64,
    /// How long a lease lasts unless it is renewed.
    pub lock_ttl: i64,
    /// The limits of every group.
    pub group: GroupLimits,
    /// Whether the jobs stay active when the connection is lost.
    pub detach: bool,
}

/// A job that succeeded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ack {
    /// Which.
    pub job: JobRef,
    /// Its result, as MessagePack.
    pub result: Option<Bytes>,
    /// Removes the job even if its own options do not.
    pub remove: bool,
}

/// An attempt that failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// Of which job.
    pub job: JobRef,
    /// Why.
    pub error: Option<String>,
    /// Where, without blank lines.
    pub stack: Vec<String>,
    /// Whether no retry could help.
    pub unrecoverable: bool,
    /// Removes the job if this is final, even if its own options do not.
    pub remove: bool,
}

/// Which command a renewal came as, and so which reply it gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RenewStyle {
    /// `JobHeartbeat`.
    Heartbeat,
    /// `JobHeartbeatB`.
    Heartbeats,
    /// `ExtendLock`.
    Extend,
    /// `ExtendLocks`.
    ExtendMany,
}

/// A lease to renew.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Renew {
    /// Which.
    pub job: JobRef,
    /// For how long from now, if not as long as it was granted.
    pub duration: Option<i64>,
}

pub(super) fn parse(name: &str, fields: &Fields<'_>) -> Parsed<Option<Write>> {
    let renewal = || {
        let duration = fields.optional("duration", lease_time)?.flatten();
        job_ref(fields, "id").map(|job| vec![Renew { job, duration }])
    };
    Ok(Some(match name {
        "PULL" => Write::Pull(pull(fields, None)?),
        "PULLB" => {
            Write::Pull(pull(fields, Some(fields.need("count")?.millis(1..=limits::PULL_JOBS as i64)? as usize))?)
        }
        "ACK" => Write::Ack(Ack {
            job: job_ref(fields, "id")?,
            result: fields.nullable("result").map(Field::owned_payload).transpose()?,
            remove: fields.is_true("removeOnComplete"),
        }),
        "ACKB" => Write::AckMany(acks(fields)?),
        "FAIL" => Write::Fail(Failure {
            job: job_ref(fields, "id")?,
            error: fields.text("error"),
            stack: fields.get("stack").map(stack).unwrap_or_default(),
            unrecoverable: fields.flag("unrecoverable")?,
            remove: fields.is_true("removeOnFail"),
        }),
        "JobHeartbeat" => Write::Renew(RenewStyle::Heartbeat, renewal()?),
        "JobHeartbeatB" => Write::Renew(RenewStyle::Heartbeats, renewals(fields)?),
        "ExtendLock" => Write::Renew(RenewStyle::Extend, renewal()?),
        "ExtendLocks" => Write::Renew(RenewStyle::ExtendMany, renewals(fields)?),
        "WaitJob" => {
            let timeout = fields.optional("timeout", |timeout| timeout.millis(0..=limits::WAIT_MS))?;
            Write::WaitJob(fields.id("id")?, timeout.unwrap_or(DEFAULT_WAIT_MS))
        }
        _ => return Ok(None),
    }))
}

pub(super) fn job_ref(fields: &Fields<'_>, id_key: &str) -> Parsed<JobRef> {
    Ok(JobRef { id: fields.id(id_key)?, token: fields.id_if_any("token")? })
}

pub(super) fn rate(fields: &Fields<'_>) -> Parsed<Rate> {
    Ok(Rate { max: fields.need("max")?.positive()?, duration: fields.need("duration")?.interval()? })
}

/// `None` is the usual time, and a lease without end is the longest that there is.
fn lease_time(field: Field<'_>) -> Parsed<Option<i64>> {
    if field.number()? == f64::INFINITY { Ok(Some(limits::YEAR_MS)) } else { field.duration_if_any() }
}

fn pull(fields: &Fields<'_>, count: Option<usize>) -> Parsed<Pull> {
    let (queue, owner, group) = (fields.queue()?, fields.id_if_any("owner")?, fields.map("group")?);
    Ok(Pull {
        queue,
        count,
        detach: fields.flag("detach")? && owner.is_none(),
        owner,
        timeout: fields.optional("timeout", |timeout| timeout.millis(0..=limits::POLL_MS))?.unwrap_or(0),
        lock_ttl: fields.optional("lockTtl", lease_time)?.flatten().unwrap_or(DEFAULT_LEASE_MS),
        group: GroupLimits {
            concurrency: group.optional("concurrency", Field::positive)?,
            rate: group.optional("limit", |limit| rate(&limit.map()?))?,
        },
    })
}

/// Reads a list that runs beside `ids` into the entries that were made from those.
fn beside<'a, T>(
    fields: &Fields<'a>,
    key: &str,
    entries: &mut [T],
    mut read: impl FnMut(&mut T, Field<'a>) -> Parsed<()>,
) -> Parsed<()> {
    let Some(list) = fields.get(key) else { return Ok(()) };
    let items = list.items(limits::BATCH_JOBS)?;
    if items.len() != entries.len() {
        return Err(list.refuse("must have as many entries as ids"));
    }
    entries
        .iter_mut()
        .zip(items)
        .filter(|(_, item)| is_defined(item.value))
        .try_for_each(|(entry, item)| read(entry, item))
}

fn job_refs(fields: &Fields<'_>) -> Parsed<impl Iterator<Item = JobRef>> {
    let ids = fields.need("ids")?.items(limits::BATCH_JOBS)?;
    let mut jobs = Vec::with_capacity(ids.len());
    for id in ids {
        jobs.push(JobRef { id: id.id()?, token: None });
    }
    beside(fields, "tokens", &mut jobs, |job, token| token.id_if_any().map(|token| job.token = token))?;
    Ok(jobs.into_iter())
}

fn acks(fields: &Fields<'_>) -> Parsed<Vec<Ack>> {
    let mut acks: Vec<_> = job_refs(fields)?.map(|job| Ack { job, result: None, remove: false }).collect();
    beside(fields, "results", &mut acks, |ack, result| result.owned_payload().map(|result| ack.result = Some(result)))?;
    beside(fields, "removeOnCompletes", &mut acks, |ack, remove| {
        ack.remove = remove.value.as_bool() == Some(true);
        Ok(())
    })?;
    Ok(acks)
}

fn renewals(fields: &Fields<'_>) -> Parsed<Vec<Renew>> {
    let mut renewals: Vec<_> = job_refs(fields)?.map(|job| Renew { job, duration: None }).collect();
    beside(fields, "durations", &mut renewals, |renew, duration| {
        renew.duration = if duration.value.is_nil() { None } else { lease_time(duration)? };
        Ok(())
    })?;
    Ok(renewals)
}

fn stack(field: Field<'_>) -> Vec<String> {
    let mut bytes = 0;
    // Whatever else it is, it must not keep the job from failing.
    let lines = field.items(usize::MAX).into_iter().flatten();
    let lines = lines.filter(|line| line.value.as_text().is_some()).map(Field::text);
    let lines = lines.take_while(|line| {
        bytes += line.len() + 1;
        bytes <= limits::STACK_BYTES
    });
    lines.map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect()
}
