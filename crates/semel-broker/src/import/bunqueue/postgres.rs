//! bunqueue's tables in PostgreSQL. All of its namespaces share them, and `$1` is the one that is read.

use semel_queue::import::Table;

use super::Dialect;

/// One that has never held anything leaves no trace, and is taken to have the usual name.
pub(in crate::import) const NAMESPACES: &str = "
    WITH used AS (SELECT namespace FROM bunqueue_jobs UNION SELECT namespace FROM bunqueue_queue_state
                  UNION SELECT namespace FROM bunqueue_crons UNION SELECT namespace FROM bunqueue_brokers)
    SELECT namespace FROM used UNION SELECT 'default' WHERE NOT EXISTS (SELECT FROM used) ORDER BY 1";

/// A broker takes its row away when it stops. With long leases its heartbeats are rare, so its connections count too.
pub(in crate::import) const LIVE_BROKERS: &str = "
    SELECT broker_id FROM bunqueue_brokers WHERE namespace = $1
    AND (heartbeat_at > extract(epoch FROM clock_timestamp()) * 1000 - 30000
         OR left('bunqueue:' || broker_id, 63) IN
            (SELECT application_name FROM pg_stat_activity WHERE datname = current_database()))";

/// Changes when a broker is there, or has been there and done something.
pub(in crate::import) const STAMP: &str = "
    SELECT concat_ws(' ', (SELECT (count(*), sum(version)) FROM bunqueue_jobs WHERE namespace = $1),
                          (SELECT max(id) FROM bunqueue_events WHERE namespace = $1),
                          (SELECT (count(*), max(updated_at)) FROM bunqueue_crons WHERE namespace = $1),
                          (SELECT (count(*), max(heartbeat_at)) FROM bunqueue_brokers WHERE namespace = $1))";

pub(in crate::import) static DIALECT: Dialect = Dialect {
    recognise: "SELECT count(to_regclass('bunqueue_schema_migrations')) AS n",
    version: "SELECT max(version) AS n FROM bunqueue_schema_migrations",
    supported: 21,
    counts: "SELECT what, count(*) AS n FROM (
                 SELECT CASE WHEN state NOT IN ('waiting', 'prioritized', 'delayed') THEN state
                             WHEN run_at > {now} THEN 'delayed' ELSE 'waiting' END AS what
                 FROM bunqueue_jobs WHERE namespace = $1
                 UNION ALL SELECT 'schedules' FROM bunqueue_crons WHERE namespace = $1
                 UNION ALL SELECT 'paused queues' FROM bunqueue_queue_state WHERE namespace = $1 AND paused
             ) AS everything GROUP BY what",
    rows: &[
        (
            Table::Queue,
            r#"SELECT queue, paused, rate_limit AS "limit", rate_duration_ms AS duration,
                      rate_expires_at AS "rateExpiresAt", rate_window_started_at AS "windowStartedAt",
                      rate_count AS "windowCount", concurrency_limit AS concurrency, stall_config AS more,
                      dlq_config AS "dlqConfig"
               FROM bunqueue_queue_state WHERE namespace = $1 ORDER BY queue"#,
        ),
        (
            Table::Group,
            r#"SELECT queue, group_id AS "groupId", paused, rate_limit AS "limit", rate_duration_ms AS duration,
                      concurrency_limit AS concurrency, manual_rate_limit_until AS "heldUntil",
                      rate_window_started_at AS "windowStartedAt", rate_count AS "windowCount",
                      rate_effective_duration_ms AS "windowDuration"
               FROM bunqueue_group_state WHERE namespace = $1 ORDER BY queue, group_id"#,
        ),
        (
            Table::Schedule,
            r#"SELECT name, next_run AS "nextRun", executions, payload AS more
               FROM bunqueue_crons WHERE namespace = $1 ORDER BY name"#,
        ),
        // bunqueue breaks ties by id, and within a group by its own order first.
        (
            Table::Job,
            r#"SELECT id, queue, state, priority, lifo, run_at AS "runAt", completed_at AS "completedAt", result,
                      unique_expires_at AS "uniqueExpiresAt", dlq_entry AS entry, dlq_retry_state AS "retryState",
                      payload AS more
               FROM bunqueue_jobs WHERE namespace = $1 AND group_id IS NULL ORDER BY id"#,
        ),
        (
            Table::Job,
            r#"SELECT id, queue, state, priority, false AS lifo, run_at AS "runAt", completed_at AS "completedAt",
                      unique_expires_at AS "uniqueExpiresAt", dlq_entry AS entry, dlq_retry_state AS "retryState",
                      result, payload AS more
               FROM bunqueue_jobs WHERE namespace = $1 AND group_id IS NOT NULL ORDER BY group_order, id"#,
        ),
        (
            Table::Completion,
            "SELECT job_id AS id, queue, result FROM bunqueue_completions AS done WHERE namespace = $1
             AND NOT EXISTS (SELECT FROM bunqueue_jobs WHERE namespace = $1 AND id = done.job_id) ORDER BY job_id",
        ),
        (
            Table::ChildFailure,
            r#"SELECT child_id AS id, child_queue AS queue, parent_id AS "parentId", mode, error
               FROM bunqueue_flow_failures WHERE namespace = $1 ORDER BY parent_id, child_id"#,
        ),
        // Only its payload names the children that a job has had. The bytes are an empty `childrenIds`.
        (
            Table::Links,
            "SELECT id, queue, ARRAY(SELECT dependency_id FROM bunqueue_dependencies
                                     WHERE namespace = $1 AND job_id = job.id ORDER BY 1) AS awaiting
             FROM bunqueue_jobs AS job WHERE namespace = $1
             AND id IN (SELECT job_id FROM bunqueue_dependencies WHERE namespace = $1
                        UNION SELECT id FROM bunqueue_jobs WHERE namespace = $1
                              AND position('\\xab6368696c6472656e49647390'::bytea IN payload) = 0
                        UNION SELECT parent_id FROM bunqueue_jobs WHERE namespace = $1 AND parent_id IS NOT NULL)
             ORDER BY id",
        ),
        (
            Table::LogLine,
            "SELECT job_id AS id, timestamp, level, message FROM bunqueue_job_logs AS line WHERE namespace = $1
             ORDER BY job_id, line.id",
        ),
        (
            Table::Total,
            "SELECT queue, metric_type AS type, total_count AS count, prev_ts AS at
             FROM bunqueue_metric_totals WHERE namespace = $1 ORDER BY queue, metric_type",
        ),
        (
            Table::Minute,
            "SELECT queue, metric_type AS type, minute, count
             FROM bunqueue_metric_buckets WHERE namespace = $1 ORDER BY queue, minute, metric_type",
        ),
    ],
    omitted: &[
        (
            "repeat_links",
            "A completed repeating job no longer leads to its successor, so update that under its own id",
            Some("SELECT count(*) AS n FROM bunqueue_repeat_links WHERE namespace = $1"),
        ),
        (
            "workers",
            "Registered workers stay behind, and register again when they connect",
            Some("SELECT count(*) AS n FROM bunqueue_workers WHERE namespace = $1"),
        ),
        (
            "events",
            "Past events stay behind, as semel keeps no journal of them",
            Some("SELECT count(*) AS n FROM bunqueue_events WHERE namespace = $1"),
        ),
    ],
};
