-- Operation records, version 1. Times are milliseconds since 1970, by the database's clock.
-- IF NOT EXISTS alone fails when two sessions get here together.
SELECT pg_advisory_xact_lock(hashtextextended('semel_operations', 0));
CREATE TABLE IF NOT EXISTS semel_operations (
    scope          text COLLATE "C" NOT NULL,
    key            text COLLATE "C" NOT NULL,
    state          text NOT NULL, -- running, done, retryable, failed or ambiguous
    attempt        bigint NOT NULL,
    owner          bigint NOT NULL,
    fingerprint    bytea NOT NULL,
    provider_key   text,
    retention_ms   bigint,        -- null: for ever
    started_at_ms  bigint NOT NULL,
    updated_at_ms  bigint NOT NULL,
    lease_until_ms bigint NOT NULL,
    expires_at_ms  bigint,
    metadata       text,          -- a JSON object
    failure        text,
    note           text,
    codec          text NOT NULL,
    result         bytea,
    PRIMARY KEY (scope, key)
) WITH (fillfactor = 85); -- room to complete a record on its own page, which spares the indexes
CREATE INDEX IF NOT EXISTS semel_operations_expiry ON semel_operations (expires_at_ms) WHERE expires_at_ms IS NOT NULL;
CREATE TABLE IF NOT EXISTS semel_operations_version (version bigint PRIMARY KEY);
INSERT INTO semel_operations_version VALUES (1) ON CONFLICT DO NOTHING;
