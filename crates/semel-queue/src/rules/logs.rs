//! A job's log: a record a line, numbered by a range in its row.

use std::ops::RangeInclusive;

use semel_wire::command::ReqId;
use serde::{Deserialize, Serialize};

use super::{Done, Frame, NOT_FOUND, Ruled, Tx, ok_data, ok_with};
use crate::model::job::Job;
use crate::model::keys;
use crate::overlay::Wanted;

/// How many of the latest lines are kept, unless the job's `keepLogs` is lower.
const MAX_LINES: u64 = 1000;

#[derive(Serialize, Deserialize)]
struct Line {
    at: i64,
    level: String,
    message: String,
}

impl Tx<'_> {
    pub(super) fn add_log(&mut self, id: &ReqId, job: &str, level: &str, message: &str) -> Ruled<Frame> {
        let Some(job) = self.find(job)? else { refuse!("{NOT_FOUND}") };
        self.append_log(job, self.now, level, message)?;
        ok_data(id, "added", true)
    }

    pub(super) fn append_log(&mut self, mut job: Job, at: i64, level: &str, message: &str) -> Done {
        let line = Line { at, level: level.to_owned(), message: message.to_owned() };
        self.db.put_record(keys::log_line(job.key(), job.extra().log_lines.end), &line);
        job.extra_mut().log_lines.end += 1;
        let keep =
            job.settings().keep_logs.filter(|&keep| keep > 0).map_or(MAX_LINES, |keep| MAX_LINES.min(keep as u64));
        self.trim_logs(&mut job, keep);
        self.save(job)
    }

    pub(super) fn clear_logs(&mut self, job: &str, keep: u64) -> Ruled<()> {
        let Some(mut job) = self.find(job)? else { return Ok(()) };
        self.trim_logs(&mut job, keep);
        Ok(self.save(job)?)
    }

    /// Deletes all but the last `keep` lines. The job must be saved afterwards.
    pub(super) fn trim_logs(&mut self, job: &mut Job, keep: u64) {
        let lines = &job.extra().log_lines;
        for line in lines.start..lines.end.saturating_sub(keep) {
            self.db.delete_record(keys::log_line(job.key(), line));
            job.extra_mut().log_lines.start = line + 1;
        }
    }

    pub(crate) fn read_logs(&mut self, id: &ReqId, job: Option<&Job>, part: &RangeInclusive<usize>) -> Ruled<Frame> {
        let (key, all) = job.map(|job| (job.key(), job.extra().log_lines.clone())).unwrap_or_default();
        let place = |index: usize| match index as isize {
            back @ ..0 => (all.end - all.start) as isize + back,
            index => index,
        };
        let part = place(*part.start())..=place(*part.end());
        let wanted = all.clone().enumerate().filter(|(index, _)| part.contains(&(*index as isize)));
        let records: Vec<_> = wanted.map(|(_, line)| keys::log_line(key, line)).collect();
        self.db.fetch(Wanted { records: records.clone(), ..Wanted::default() })?;
        let mut lines = Vec::new();
        for key in &records {
            lines.extend(self.db.record::<Line>(key)?);
        }
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            let mut logs = data.put("count", all.end - all.start).array("logs");
            for line in lines {
                logs.map().put("timestamp", line.at).put("level", line.level).put("message", line.message);
            }
        })
    }
}
