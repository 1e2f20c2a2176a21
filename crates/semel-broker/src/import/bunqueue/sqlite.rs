//! bunqueue's SQLite file.
//!
//! A dead letter is a row of `dlq` and no longer one of `jobs`. That move is not always one transaction, so a kill can
//! leave both. The dead letter then counts, unless the job has completed or its id has been used again since.

use semel_queue::import::Table;

use super::Dialect;

/// Whether the row of `jobs` is the one that counts for its id.
macro_rules! job_counts {
    () => {
        "(jobs.state = 'completed'
          OR NOT EXISTS (SELECT 1 FROM dlq AS dead WHERE dead.job_id = jobs.id AND dead.entered_at >= jobs.created_at))"
    };
}

/// The same for a row of `dlq`.
macro_rules! dead_letter_counts {
    () => {
        concat!(
            "NOT EXISTS (SELECT 1 FROM dlq AS later WHERE later.job_id = dlq.job_id AND later.id > dlq.id)
             AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = dlq.job_id AND ",
            job_counts!(),
            ")"
        )
    };
}

macro_rules! jobs {
    ($columns:literal, $rest:literal) => {
        concat!(
            "SELECT id, queue, name, data, state, priority, lifo, created_at AS createdAt, run_at AS runAt,
                    started_at AS startedAt, jobs.completed_at AS completedAt, last_heartbeat AS lastHeartbeat,
                    attempts, max_attempts AS maxAttempts, backoff, ttl, timeout, stall_timeout AS stallTimeout,
                    nullif(stall_count, 0) AS stallCount, unique_key AS uniqueKey, depends_on AS dependsOn,
                    parent_id AS parentId, children_ids AS childrenIds, tags, progress, progress_msg AS progressMessage,
                    nullif(remove_on_complete, 0) AS removeOnComplete, nullif(remove_on_fail, 0) AS removeOnFail,
                    nullif(fail_parent_on_failure, 0) AS failParentOnFailure,
                    nullif(remove_dependency_on_failure, 0) AS removeDependencyOnFailure,
                    nullif(continue_parent_on_failure, 0) AS continueParentOnFailure,
                    nullif(ignore_dependency_on_failure, 0) AS ignoreDependencyOnFailure,
                    timeline, stacktrace, dlq_retry_state AS retryState, extended_options AS more, result",
            $columns,
            " FROM jobs LEFT JOIN job_results ON job_id = id AND state = 'completed' WHERE ",
            job_counts!(),
            $rest
        )
    };
}

pub(in crate::import) static DIALECT: Dialect = Dialect {
    recognise: "SELECT count(*) = 4 AS n FROM sqlite_master WHERE name IN ('migrations', 'jobs', 'dlq', 'cron_jobs')",
    version: "SELECT max(version) AS n FROM migrations",
    supported: 37,
    counts: "SELECT what, count(*) AS n FROM (
                 SELECT CASE WHEN state NOT IN ('waiting', 'prioritized', 'delayed') THEN state
                             WHEN run_at > {now} THEN 'delayed' ELSE 'waiting' END AS what
                 FROM jobs WHERE id NOT IN (SELECT job_id FROM dlq)
                 UNION ALL SELECT 'failed' FROM (SELECT DISTINCT job_id FROM dlq)
                 UNION ALL SELECT 'schedules' FROM cron_jobs
                 UNION ALL SELECT 'paused queues' FROM queue_state WHERE paused
             ) GROUP BY what",
    rows: &[
        (
            Table::Queue,
            r#"SELECT name AS queue, paused, rate_limit AS "limit", rate_limit_duration AS duration,
                      rate_limit_expires_at AS rateExpiresAt, concurrency_limit AS concurrency,
                      stall_enabled AS enabled, stall_interval AS stallInterval, max_stalls AS maxStalls,
                      stall_grace_period AS gracePeriod, dlq_config AS dlqConfig
               FROM queue_state ORDER BY name"#,
        ),
        (
            Table::Group,
            r#"SELECT queue, group_id AS groupId, paused, rate_limit AS "limit", rate_duration AS duration,
                      concurrency_limit AS concurrency
               FROM group_state ORDER BY queue, group_id"#,
        ),
        (
            Table::Schedule,
            "SELECT name, queue, job_name AS jobName, data, schedule, repeat_every AS repeatEvery, priority, timezone,
                    next_run AS nextRun, executions, max_limit AS maxLimit, unique_key AS uniqueKey, dedup,
                    skip_missed_on_restart AS skipMissedOnRestart, skip_if_no_worker AS skipIfNoWorker,
                    prevent_overlap AS preventOverlap, job_options AS jobOptions
             FROM cron_jobs ORDER BY name",
        ),
        // bunqueue breaks ties by id.
        (Table::Job, jobs!("", " AND group_id IS NULL ORDER BY id")),
        // Within a group it goes by `groupFifoOrder`, the last of the options. The bytes are that key, then come a
        // string's first byte and the digits.
        (
            Table::Job,
            jobs!(
                ", group_id AS groupId, 1 AS inGroupOrder",
                " AND group_id IS NOT NULL
                 ORDER BY CAST(substr(extended_options,
                                      nullif(instr(extended_options, x'ae67726f75704669666f4f72646572'), 0) + 16)
                               AS INTEGER), run_at, id"
            ),
        ),
        (
            Table::Job,
            concat!(
                "SELECT job_id AS id, queue, 'failed' AS state, entered_at AS completedAt, entry FROM dlq WHERE ",
                dead_letter_counts!(),
                " ORDER BY dlq.id"
            ),
        ),
        (
            Table::Completion,
            "SELECT job_id AS id, queue, result FROM dependency_completions AS done LEFT JOIN job_results USING (job_id)
             WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id = done.job_id)
               AND NOT EXISTS (SELECT 1 FROM dlq WHERE dlq.job_id = done.job_id)
             ORDER BY sequence",
        ),
        (
            Table::ChildFailure,
            "SELECT child_id AS id, child_queue AS queue, parent_id AS parentId, mode, error
             FROM flow_failures ORDER BY parent_id, child_id",
        ),
        (
            Table::Links,
            concat!(
                "SELECT id, queue, depends_on AS awaiting FROM jobs
                 WHERE (children_ids IS NOT NULL OR depends_on IS NOT NULL) AND ",
                job_counts!(),
                " ORDER BY id"
            ),
        ),
        (
            Table::Links,
            concat!("SELECT job_id AS id, queue FROM dlq WHERE ", dead_letter_counts!(), " ORDER BY dlq.id"),
        ),
        (
            Table::Total,
            "SELECT queue, type, total_count AS count, prev_ts AS at FROM queue_metrics_meta ORDER BY queue, type",
        ),
        (Table::Minute, "SELECT queue, type, minute, count FROM queue_metric_buckets ORDER BY queue, minute, type"),
    ],
    omitted: &[
        (
            "second_copies",
            "Jobs that bunqueue had stored twice come once",
            Some(
                "SELECT (SELECT count(*) - count(DISTINCT job_id) FROM dlq)
                        + (SELECT count(*) FROM jobs WHERE id IN (SELECT job_id FROM dlq)) AS n",
            ),
        ),
        (
            "stray_results",
            "Results of jobs that are gone or have not completed stay behind",
            Some(
                "SELECT count(*) AS n FROM job_results AS kept
                 WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id = job_id AND state = 'completed')
                   AND NOT EXISTS (SELECT 1 FROM dependency_completions AS done WHERE done.job_id = kept.job_id)",
            ),
        ),
        (
            "events",
            "Past events stay behind, as semel keeps no journal of them",
            Some("SELECT count(*) AS n FROM queue_events"),
        ),
        (
            "workflows",
            "The tables of bunqueue's workflow engine stay behind with its runs, so keep this file as its dataPath",
            Some("SELECT count(*) AS n FROM sqlite_master WHERE type = 'table' AND name GLOB 'workflow_executions*'"),
        ),
        ("logs", "On SQLite bunqueue does not store the logs of jobs, or how much of a rate limit is spent", None),
    ],
};
