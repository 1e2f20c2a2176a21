//! A job, with its options, its past and its result.

use bytes::Bytes;
use semel_wire::command::{NewJob, Write};
use semel_wire::job::{FailureReason, State, Step};
use semel_wire::limits::{ATTEMPTS, DAY_MS, ID_BYTES, PAYLOAD_BYTES, STACK_BYTES, YEAR_MS};
use semel_wire::msgpack::Value;

use super::Remarks;
use super::fields::{self, Fields, command, items};
use super::notes::Remark;
use crate::model::history::{FailedAttempt, History, KEPT, Return};
use crate::model::id::Id;
use crate::model::job::{Death, Job, Phase};
use crate::model::queue::QueueId;
use crate::model::{keys, lists};
use crate::rules::push::row;
use crate::rules::{Done, Ruled, Tx, calendar};

/// The fields of a stored job that a push spells the same way.
const OPTIONS: [&str; 22] = [
    "queue",
    "data",
    "durable",
    "tags",
    "dependsOn",
    "childrenIds",
    "parentId",
    "priority",
    "lifo",
    "removeOnComplete",
    "removeOnFail",
    "uniqueKey",
    "failParentOnFailure",
    "continueParentOnFailure",
    "ignoreDependencyOnFailure",
    "removeDependencyOnFailure",
    "groupId",
    "repeat",
    "stackTraceLimit",
    "keepLogs",
    "sizeLimit",
    "debounceId",
];
/// The numbers that an embedded bunqueue takes unchecked, with their bounds. A job is not given up over one of them.
const BOUNDED: [(&str, i64, i64); 6] = [
    ("maxAttempts", 1, ATTEMPTS as i64),
    ("backoff", 0, DAY_MS),
    ("timeout", 0, DAY_MS),
    ("stallTimeout", 0, DAY_MS),
    ("ttl", 0, YEAR_MS),
    ("debounceTtl", 0, YEAR_MS),
];
const INTERRUPTED: &str = "The job was running when its broker stopped, before an import";

/// The push that would have made this job.
fn as_pushed(row: &Fields<'_>, remarks: &mut Remarks) -> Ruled<NewJob> {
    let write = command("PUSH", |push| {
        row.copy(&OPTIONS, push);
        push.put_some("name", row.get("name").filter(|name| name.as_str() != Some("")));
        for (key, least, most) in BOUNDED {
            let Some(given) = row.number(key).map(|number| number.round() as i64) else { continue };
            let number = given.clamp(least, most);
            if number != given {
                remarks.push((Remark::OptionCut, format!("{}: {key} becomes {number}", row.label())));
            }
            match row.get("backoffConfig").and_then(|config| config.get("type")).filter(|_| key == "backoff") {
                Some(kind) => _ = push.map(key).put("type", kind).put("delay", number),
                None => _ = push.put(key, number),
            }
        }
        let mut dedup = push.map("dedup");
        dedup.put_some("ttl", row.get("deduplicationTtl"));
        dedup.put("extend", row.flag("deduplicationExtend")).put("replace", row.flag("deduplicationReplace"));
    })?;
    match write {
        Write::Push(mut push) if push.jobs.len() == 1 => Ok(push.jobs.swap_remove(0)),
        _ => refuse!("it is not a job"),
    }
}

fn step(value: Value<'_>) -> Option<Step> {
    Some(Step {
        state: State::from_name(value.get("state")?.as_str()?)?,
        timestamp: fields::time(value.get("timestamp")?)?,
        attempt: value.get("attempt").and_then(Value::as_i64).and_then(|attempt| attempt.try_into().ok()),
        error: value.get("error").and_then(fields::text),
    })
}

fn reason_in(map: Value<'_>) -> FailureReason {
    map.get("reason").and_then(Value::as_str).and_then(FailureReason::from_name).unwrap_or(FailureReason::Unknown)
}

fn failure(value: Value<'_>, failed_at: i64) -> FailedAttempt {
    FailedAttempt {
        attempt: value.get("attempt").and_then(Value::as_f64).unwrap_or(0.0) as u32,
        started_at: value.get("startedAt").and_then(fields::time),
        failed_at: value.get("failedAt").and_then(fields::time).unwrap_or(failed_at),
        reason: reason_in(value),
        error: value.get("error").and_then(fields::text),
    }
}

/// Splits the timeline: the job's row takes the part since it last joined its queue, and the history what came before.
fn history_of(row: &Fields<'_>, job: &mut Job) -> History {
    let mut steps: Vec<Step> = items(row.get("timeline")).filter_map(step).collect();
    let is_joining = |step: &Step| !matches!(step.state, State::Active | State::Completed | State::Failed);
    let failed_last = steps.iter().rposition(|step| step.state == State::Failed);
    (job.queued_at, job.queued_as) = (job.created_at, State::Waiting);
    if let Some(at) =
        steps.iter().rposition(is_joining).filter(|&at| job.phase != Phase::Failed && Some(at) > failed_last)
    {
        (job.queued_at, job.queued_as) = (steps[at].timestamp, steps[at].state);
        steps.truncate(at);
    } else if let Some(last) = steps.last() {
        job.queued_at = last.timestamp;
    }

    let (entry, ended_at) = (row.get("entry").filter(|_| job.phase == Phase::Failed), job.ended_at.unwrap_or(0));
    let attempts = entry.or(row.get("retryState")).and_then(|past| past.get("attempts"));
    let mut failures: Vec<_> = items(attempts).map(|attempt| failure(attempt, ended_at)).collect();
    if let Some(last) = entry.map(|entry| FailedAttempt { attempt: job.attempts, ..failure(entry, ended_at) })
        && failures.last().is_none_or(|known| known.error != last.error)
    {
        failures.push(last);
    }
    steps.drain(..steps.len().saturating_sub(KEPT));
    failures.drain(..failures.len().saturating_sub(KEPT));

    let mut room = STACK_BYTES;
    let fits = |line: &String| room.checked_sub(line.len() + 1).map(|left| room = left).is_some();
    let stack =
        row.get("stacktrace").map(|lines| items(Some(lines)).filter_map(fields::text).take_while(fits).collect());
    let returned_for = if job.attempts > 0 && !failures.is_empty() { Return::Retry } else { Return::Other };
    History {
        steps,
        failures,
        stack,
        progress_message: row.text("progressMessage"),
        returned_for,
        ..History::default()
    }
}

impl Tx<'_> {
    /// The row of a job under its old id. It has yet to be saved.
    pub(super) fn imported_row(&mut self, id: &str, queue: QueueId, new: &NewJob) -> Ruled<Job> {
        if id.is_empty() || id.len() > ID_BYTES {
            refuse!("its id must have 1 to {ID_BYTES} bytes");
        }
        self.db.meta.last_job += 1;
        let key = self.db.meta.last_job;
        self.db.put_record(keys::custom_id(id), &key);
        Ok(row(new, (key, Id::Custom(id.into())), queue, self.now))
    }

    pub(super) fn import_result(&mut self, job: &mut Job, row: &Fields<'_>) -> Ruled<()> {
        let result = row.get("result").filter(|result| *result == Value::NIL || !result.is_nil());
        if result.is_some_and(|result| result.bytes().len() > PAYLOAD_BYTES) {
            refuse!("its result has more than {PAYLOAD_BYTES} bytes");
        }
        job.result = result.map(|result| self.keep_result(job.key(), &Bytes::copy_from_slice(result.bytes())));
        Ok(())
    }

    pub(super) fn import_job(&mut self, row: &Fields<'_>, remarks: &mut Remarks) -> Ruled<()> {
        let new = as_pushed(row, remarks)?;
        let queue = self.open_queue(&new.queue)?;
        let mut job = self.imported_row(&row.id("id"), queue, &new)?;
        self.db.add_body(job.key(), new.body);
        job.created_at = row.time("createdAt").unwrap_or(self.now);
        job.run_at = row.time("runAt").unwrap_or(job.created_at);
        job.heartbeat_at = row.time("lastHeartbeat").unwrap_or(job.created_at);
        [job.attempts, job.stalls] = ["attempts", "stallCount"].map(|key| row.count(key).min(1 << 30) as u32);

        let state = row.text("state").unwrap_or_default();
        job.phase = match State::from_name(&state) {
            Some(State::Waiting | State::Prioritized | State::Delayed) => job.queued_phase(self.now),
            Some(State::WaitingChildren) => Phase::Blocked,
            Some(State::Active) => Phase::Active,
            Some(State::Completed) => Phase::Completed,
            Some(State::Failed) => Phase::Failed,
            Some(State::Paused) | None => refuse!("its state {state:?} is unknown"),
        };
        job.started_at = row.time("startedAt").filter(|_| !job.phase.is_pending());
        if !job.phase.is_unfinished() {
            let entered_at = row.get("entry").and_then(|entry| fields::time(entry.get("enteredAt")?));
            job.ended_at = entered_at.or(row.time("completedAt")).or(Some(self.now));
        }
        self.import_extras(&mut job, row)?;
        self.import_repeat(&mut job, row, remarks)?;

        let mut history = history_of(row, &mut job);
        if job.phase == Phase::Active {
            remarks.push((self.interrupt(&mut job, &mut history)?, row.label()));
        }
        let History { steps, failures, stack, progress_message, .. } = &history;
        if !steps.is_empty() || !failures.is_empty() || stack.is_some() || progress_message.is_some() {
            self.edit_history(&mut job, |stored, _| *stored = history)?;
        }
        if job.phase.is_unfinished() {
            self.import_dedup_key(&job, row)?;
        }
        let key = job.key();
        let keeps_group_order = job.phase == Phase::Ready && job.group().is_some() && row.flag("inGroupOrder");
        self.save(job)?;
        if keeps_group_order {
            // Its due time has no say, so the order of the rows decides.
            let mut job = self.job_at(key)?;
            job.position.rank = lists::ready_rank(job.priority, true, false, key, 0);
            self.db.put_job(job);
        }
        Ok(())
    }

    /// Progress, the result, and what automatic retries have been made.
    fn import_extras(&mut self, job: &mut Job, row: &Fields<'_>) -> Ruled<()> {
        if job.phase == Phase::Completed {
            return self.import_result(job, row);
        }
        if let Some(progress) = row.number("progress").filter(|&progress| progress != 0.0) {
            job.extra_mut().progress = progress;
        }
        let past = row.get("entry").filter(|_| job.phase == Phase::Failed).or(row.get("retryState"));
        let time = |key| fields::time(past?.get(key)?);
        let retries = past.and_then(|past| past.get("retryCount")?.as_f64()).unwrap_or(0.0) as u32;
        if retries > 0 {
            (job.extra_mut().auto_retries, job.extra_mut().last_auto_retry_at) = (retries, time("lastRetryAt"));
        }
        if job.phase == Phase::Failed {
            let config = self.db.queue(job.queue)?.dlq;
            let retry_at =
                time("nextRetryAt").filter(|_| config.auto_retry && u64::from(retries) < config.max_auto_retries);
            job.extra_mut().death = Some(Death { reason: past.map_or(FailureReason::Unknown, reason_in), retry_at });
        }
        Ok(())
    }

    fn import_repeat(&mut self, job: &mut Job, row: &Fields<'_>, remarks: &mut Remarks) -> Ruled<()> {
        let Some(mut repeat) = job.settings().repeat.clone() else { return Ok(()) };
        if job.phase == Phase::Completed {
            // Its successor has a row of its own, and a retry must not start a second chain.
            job.extra_mut().repeated = true;
        } else if repeat.timing.pattern().is_some() {
            repeat.tz = repeat.tz.take().or_else(|| self.local.config.timezone.clone());
            if let Err(problem) = calendar::first(&repeat.timing, repeat.tz.as_deref(), self.now) {
                refuse!("Invalid repeat pattern: {problem}");
            }
            remarks.extend(repeat.tz.is_none().then(|| (Remark::RepeatWithoutZone, row.label())));
            job.settings_mut().repeat = Some(repeat);
        }
        Ok(())
    }

    /// Its worker cannot report to this store, and may have done the work. So the run counts, as it would at bunqueue's
    /// own restart, and a job that is allowed only one does not get a second. It keeps its place in the queue.
    fn interrupt(&mut self, job: &mut Job, history: &mut History) -> Done<Remark> {
        (job.attempts, job.stalls) = (job.attempts + 1, job.stalls + 1);
        history.fail(job, self.now, FailureReason::Stalled, Some(INTERRUPTED.into()));
        let max_stalls = self.db.queue(job.queue)?.stall.unwrap_or_default().max_stalls;
        if job.attempts >= job.settings().max_attempts || (1..=job.stalls.into()).contains(&max_stalls) {
            job.extra_mut().death = Some(Death { reason: FailureReason::Stalled, retry_at: None });
            (job.phase, job.ended_at) = (Phase::Failed, Some(self.now));
            return Ok(Remark::InterruptedForGood);
        }
        (job.phase, job.started_at, job.run_at) = (Phase::Ready, None, job.run_at.min(self.now));
        (job.queued_at, job.queued_as, history.returned_for) = (self.now, job.state(), Return::Retry);
        Ok(Remark::Interrupted)
    }

    /// Of several unfinished jobs with one key, the newest holds it.
    fn import_dedup_key(&mut self, job: &Job, row: &Fields<'_>) -> Done {
        let settings = job.settings();
        let Some(key) = &settings.unique_key else { return Ok(()) };
        // Where the end of a key is not stored, one that can be extended may have been so a moment ago.
        let since = if settings.dedup.extend { self.now } else { job.created_at };
        let until = row.time("uniqueExpiresAt").or(settings.dedup.ttl.map(|ttl| since + ttl));
        let is_newest = self.dedup_holder(job.queue, key)?.is_none_or(|holder| holder.created_at <= job.created_at);
        if is_newest && until.is_none_or(|until| until > self.now) {
            self.hold_dedup_key(job, until);
        }
        Ok(())
    }
}
