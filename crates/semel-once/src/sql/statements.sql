-- Every statement, written once, for this crate and for the Python package.
--
-- A text goes from its name to the next comment or empty line, and {NAME} in another stands for it. A dialect supplies
-- only its clock, its lock and its ways to insert and delete, under names that begin with its own.

-- name: sqlite.now
CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)
-- name: postgres.now
(date_part('epoch', statement_timestamp()) * 1000)::bigint

-- True unless another open transaction is claiming the scope $1 and key $2. SQLite only ever has one writer.
-- name: sqlite.uncontested
true
-- Without it a claim would wait for its rival's commit. The primary key, not this lock, is the guarantee.
-- name: postgres.uncontested
pg_try_advisory_xact_lock(hashtextextended($2, hashtextextended($1, 'semel_operations'::regclass::oid::bigint)))

-- A SELECT would make SQLite copy each page that it touches into a statement journal.
-- name: sqlite.new_row
VALUES ($1, $2, {entry_values})
-- name: postgres.new_row
SELECT $1, $2, {entry_values} WHERE {uncontested}

-- name: sqlite.expired_batch
rowid IN (SELECT rowid {expired})
-- name: postgres.expired_batch
ctid = ANY (ARRAY(SELECT ctid {expired} FOR UPDATE SKIP LOCKED))

-- name: named
scope = $1 AND key = $2

-- name: fenced
{named} AND owner = $3 AND attempt = $4 AND state = $5 AND lease_until_ms = coalesce($6, lease_until_ms)

-- name: entry_columns
state, attempt, owner, fingerprint, provider_key, codec, result, note, metadata, failure,
retention_ms, expires_at_ms, lease_until_ms, started_at_ms, updated_at_ms

-- name: entry_values
$3, $4, $5, $6, $7, $8, $9, $10, $11, NULL, $12, {now} + $12, {now} + $13, {now}, {now}

-- name: before_result
{now}, scope, key, state, attempt, owner, fingerprint, provider_key, codec

-- name: after_result
failure, note, metadata, started_at_ms, updated_at_ms, lease_until_ms, expires_at_ms

-- name: list
SELECT {before_result}, CAST(NULL AS text), {after_result} FROM semel_operations

-- name: page
($3 IS NULL OR $3 = CASE WHEN state = 'running' AND lease_until_ms <= {now} THEN 'ambiguous' ELSE state END)
ORDER BY scope, key LIMIT $4

-- name: expired
FROM semel_operations
WHERE expires_at_ms BETWEEN $2 AND {now} AND state NOT IN ('running', 'ambiguous')
    AND ($1 IS NULL OR scope = $1) AND ($4 IS NULL OR key = $4)
ORDER BY expires_at_ms LIMIT $3

-- name: insert
INSERT INTO semel_operations (scope, key, {entry_columns}) {new_row} ON CONFLICT DO NOTHING

-- name: replace
UPDATE semel_operations SET ({entry_columns}) = ({entry_values})
WHERE {named} AND owner = $14 AND attempt = $15 AND state = $16 AND lease_until_ms = coalesce($17, lease_until_ms)
    AND {uncontested}

-- name: renew
UPDATE semel_operations SET lease_until_ms = {now} + $7 WHERE {fenced}

-- name: settle
UPDATE semel_operations
SET state = $7, result = $8, failure = coalesce($9, failure), note = coalesce($10, note),
    provider_key = coalesce($11, provider_key), updated_at_ms = {now}, expires_at_ms = {now} + retention_ms
WHERE {fenced}

-- name: complete
UPDATE semel_operations SET state = 'done', result = $5, updated_at_ms = {now}
WHERE {named} AND owner = $3 AND attempt = $4 AND state = 'running'

-- name: read
SELECT {before_result}, result, {after_result} FROM semel_operations WHERE {named}

-- name: list_all
{list} WHERE (scope, key) > ($1, $2) AND {page}

-- name: list_scope
{list} WHERE scope = $1 AND key > $2 AND {page}

-- name: prune
DELETE FROM semel_operations WHERE {expired_batch} RETURNING expires_at_ms

-- name: forget
DELETE FROM semel_operations WHERE {named}
