-- Operation records, version 1. Times are milliseconds since 1970, by the database's clock.
CREATE TABLE IF NOT EXISTS semel_operations (
    scope          TEXT NOT NULL,
    key            TEXT NOT NULL,
    state          TEXT NOT NULL, -- running, done, retryable, failed or ambiguous
    attempt        INTEGER NOT NULL,
    owner          INTEGER NOT NULL,
    fingerprint    BLOB NOT NULL,
    provider_key   TEXT,
    retention_ms   INTEGER,       -- null: for ever
    started_at_ms  INTEGER NOT NULL,
    updated_at_ms  INTEGER NOT NULL,
    lease_until_ms INTEGER NOT NULL,
    expires_at_ms  INTEGER,
    metadata       TEXT,          -- a JSON object
    failure        TEXT,
    note           TEXT,
    codec          TEXT NOT NULL,
    result         BLOB,
    PRIMARY KEY (scope, key)
) STRICT;
CREATE INDEX IF NOT EXISTS semel_operations_expiry ON semel_operations (expires_at_ms) WHERE expires_at_ms IS NOT NULL;
CREATE TABLE IF NOT EXISTS semel_operations_version (version INTEGER PRIMARY KEY);
INSERT INTO semel_operations_version VALUES (1) ON CONFLICT DO NOTHING;
