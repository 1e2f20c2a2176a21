CREATE TABLE semel_format (version integer NOT NULL);

-- The shapes of `semel_queue::store`.
--
-- A position is its list, rank and key as 24 bytes that sort the same way. With three columns, PostgreSQL would not
-- end a scan before the end of the list.
--
-- Each step of a job leaves a dead row, so vacuum runs after a fixed number of them and not after a share of the table.
CREATE TABLE job (key bigint PRIMARY KEY, position bytea NOT NULL, state bytea NOT NULL)
    WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX job_position ON job (position);
CREATE TABLE body (key bigint PRIMARY KEY, bytes bytea NOT NULL);
CREATE TABLE record (key bytea PRIMARY KEY, value bytea NOT NULL)
    WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000);

-- A row for each recent commit. It tells the other brokers that their caches are stale, and what to tell their clients.
CREATE TABLE news (
    revision bigint PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    brokers_changed boolean NOT NULL,
    content bytea
);

-- The brokers that are alive, and the queues whose events they have subscribers for.
CREATE TABLE broker (id bigint PRIMARY KEY, seen timestamptz NOT NULL, watches text[] NOT NULL);

-- For operators. The engine stores numbers as varints: seven bits to a byte, the lowest first.
CREATE VIEW queues (id, name) AS
SELECT (SELECT sum((get_byte(value, at) & 127) << 7 * (at - 1)) FROM generate_series(1, length(value) - 1) AS at),
       encode(substr(key, 2), 'escape')
FROM record WHERE key > '\x6e' AND key < '\x6f';

CREATE VIEW jobs (key, queue, state, body_bytes, body) AS
SELECT key, name, (ARRAY['waiting', 'delayed', 'active', 'waiting-children', 'completed', 'failed'])[phase + 1],
       length(bytes), bytes
FROM job JOIN body USING (key),
     LATERAL (SELECT (('x' || encode(substr(position, 1, 8), 'hex'))::bit(64) << 1 >> 1)::bigint AS list) AS placed,
     LATERAL (SELECT CASE list >> 62 WHEN 1 THEN 0 ELSE list & 7 END AS phase) AS phased,
     queues
WHERE id = CASE list >> 62 WHEN 1 THEN list >> 34 & 268435455 ELSE list >> 3 END AND phase < 6;
