//! What is not a job: the settings of queues and groups, schedules, and statistics.

use semel_wire::command::{QueueAction, Rate, ReqId, ServiceAction, Write};
use semel_wire::limits::{DAY_MS, YEAR_MS};
use semel_wire::msgpack::{MapWriter, Value};

use super::Remarks;
use super::fields::{Fields, command};
use super::notes::Remark;
use crate::model::keys;
use crate::model::queue::{DlqConfig, Minute, StallConfig, Window};
use crate::rules::{Ruled, Tx};

/// How long and how many dead letters bunqueue keeps unless it is told otherwise.
const USUAL_DEAD_LETTER_BOUNDS: (Option<i64>, Option<u64>) = (Some(7 * DAY_MS), Some(10_000));

const SCHEDULE_FIELDS: [&str; 15] = [
    "name",
    "queue",
    "jobName",
    "data",
    "schedule",
    "repeatEvery",
    "priority",
    "timezone",
    "maxLimit",
    "uniqueKey",
    "dedup",
    "skipMissedOnRestart",
    "skipIfNoWorker",
    "preventOverlap",
    "jobOptions",
];

/// What has been spent of a rate's window, where that is stored.
fn window(row: &Fields<'_>, duration: i64) -> Window {
    let ends_at = row.time("windowStartedAt").map(|at| at + duration);
    ends_at.map_or(Window::default(), |ends_at| Window { ends_at, used: row.count("windowCount") })
}

impl Tx<'_> {
    /// A setting that is refused does not take the others with it.
    pub(super) fn import_queue(&mut self, row: &Fields<'_>, remarks: &mut Remarks) -> Ruled<()> {
        let id = self.imported_queue(row)?;
        self.db.queue_mut(id)?.paused = row.flag("paused");
        let (ttl, dlq) = (row.time("rateExpiresAt").map(|at| at - self.now), row.get("dlqConfig"));
        let stall = ["enabled", "stallInterval", "maxStalls", "gracePeriod"];
        type Setting<'a> = (&'a str, bool, &'a dyn Fn(&mut MapWriter<'_>));
        let settings: [Setting<'_>; 4] = [
            ("RateLimit", row.get("limit").is_some() && ttl.is_none_or(|ttl| ttl > 0), &|command| {
                row.copy(&["limit", "duration"], command.put_some("ttl", ttl))
            }),
            ("SetConcurrency", row.get("concurrency").is_some(), &|command| {
                _ = command.put("limit", row.get("concurrency"))
            }),
            ("SetStallConfig", row.get("enabled").is_some(), &|command| row.copy(&stall, &mut command.map("config"))),
            ("SetDlqConfig", dlq.and_then(Value::as_map).is_some(), &|command| _ = command.put("config", dlq)),
        ];
        for (name, _, fill) in settings.into_iter().filter(|(_, is_set, _)| *is_set) {
            let applied = self.attempt(|tx| {
                match command(name, |command| fill(command.put("queue", row.get("queue"))))? {
                    Write::Queue(_, QueueAction::SetStallConfig(patch)) => {
                        let usual = StallConfig::default();
                        let config = StallConfig {
                            enabled: patch.enabled.unwrap_or(usual.enabled),
                            interval: patch.stall_interval.unwrap_or(usual.interval),
                            max_stalls: patch.max_stalls.unwrap_or(usual.max_stalls),
                            grace_period: patch.grace_period.unwrap_or(usual.grace_period),
                        };
                        // bunqueue stores its defaults along with any other setting. Nobody chose them.
                        tx.db.queue_mut(id)?.stall = (config != usual).then_some(config);
                    }
                    Write::Queue(queue, action) => _ = tx.change_queue(&ReqId::default(), &queue, &action)?,
                    _ => {}
                }
                Ok(())
            })?;
            remarks.extend(
                applied.err().map(|refusal| (Remark::SettingRefused, format!("{name} of {}: {refusal}", row.label()))),
            );
        }
        let queue = self.db.queue_mut(id)?;
        if (queue.dlq.max_age, queue.dlq.max_entries) == USUAL_DEAD_LETTER_BOUNDS {
            queue.dlq = DlqConfig { max_age: None, max_entries: None, ..queue.dlq };
        }
        if let Some(limit) = &mut queue.rate {
            limit.window = window(row, limit.rate.duration);
        }
        Ok(())
    }

    pub(super) fn import_group(&mut self, row: &Fields<'_>) -> Ruled<()> {
        let Write::Group(which, _) = command("PauseGroup", |command| row.copy(&["queue", "groupId"], command))? else {
            return Ok(());
        };
        let queue = self.open_queue(&which.queue)?;
        let mut group = self.group(queue, &which.id)?;
        let duration = |key| row.number(key).map(|duration| (duration as i64).clamp(1, YEAR_MS));
        group.paused = row.flag("paused");
        group.held_until = row.time("heldUntil").unwrap_or(0);
        group.overrides.concurrency = row.number("concurrency").map(|limit| limit as u64);
        group.overrides.rate =
            row.number("limit").zip(duration("duration")).map(|(max, duration)| Rate { max: max as u64, duration });
        group.window = duration("windowDuration").map_or(Window::default(), |duration| window(row, duration));
        Ok(self.save_group(queue, &which.id, group, false).map(drop)?)
    }

    pub(super) fn import_schedule(&mut self, row: &Fields<'_>, remarks: &mut Remarks) -> Ruled<()> {
        let Write::Service(ServiceAction::PutSchedule(new)) =
            command("Cron", |command| row.copy(&SCHEDULE_FIELDS, command))?
        else {
            refuse!("it is not a schedule")
        };
        self.put_schedule(&ReqId::default(), &new)?;
        if new.timing.pattern().is_some() && new.timezone.is_none() && self.local.config.timezone.is_none() {
            remarks.push((Remark::ScheduleWithoutZone, new.name.clone()));
        }
        Ok(self.resume_schedule(&new.name, row.time("nextRun"), row.count("executions"))?)
    }

    pub(super) fn import_total(&mut self, row: &Fields<'_>) -> Ruled<()> {
        let id = self.imported_queue(row)?;
        let queue = self.db.queue_mut(id)?;
        let (total, last_at) = match row.id("type") == "completed" {
            true => (&mut queue.totals.completed, &mut queue.last_completed_at),
            false => (&mut queue.totals.failed, &mut queue.last_failed_at),
        };
        (*total, *last_at) = (row.count("count"), row.time("at").unwrap_or(0));
        Ok(())
    }

    pub(super) fn import_minute(&mut self, row: &Fields<'_>) -> Ruled<()> {
        let (id, number) = (self.imported_queue(row)?, row.time("minute").unwrap_or(0).min(self.now / 60_000));
        let minute = &mut self.db.queue_mut(id)?.minute;
        let past = (number > minute.number).then(|| std::mem::replace(minute, Minute { number, ..Minute::default() }));
        let count = if row.id("type") == "completed" { &mut minute.completed } else { &mut minute.failed };
        *count = count.saturating_add(row.count("count"));
        if let Some(past) = past.filter(|past| past.number > 0) {
            self.db.put_record(keys::minute(id, past.number.rem_euclid(Minute::KEPT) as u16), &past);
        }
        Ok(())
    }
}
