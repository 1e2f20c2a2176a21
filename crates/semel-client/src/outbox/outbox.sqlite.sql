-- Jobs on their way to a broker, version 1. Insert queue and data, and if you like name, options and key.
CREATE TABLE IF NOT EXISTS semel_outbox (
    id          INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, so a slow relay cannot delete a newer row
    created_at  TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    retry_at_ms INTEGER NOT NULL DEFAULT 0,        -- when a refused job is offered again
    failure     TEXT,                              -- why it was refused
    bytes       INTEGER GENERATED ALWAYS AS (length(CAST(data || coalesce(options, '') AS BLOB))) STORED,
    queue       TEXT NOT NULL,
    name        TEXT NOT NULL DEFAULT 'default',
    key         TEXT NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    options     TEXT,
    data        TEXT NOT NULL,
    CONSTRAINT queue_is_a_valid_name CHECK (length(queue) BETWEEN 1 AND 256 AND queue NOT GLOB '*[^A-Za-z0-9_.:-]*'),
    CONSTRAINT name_has_1_to_256_characters CHECK (length(name) BETWEEN 1 AND 256),
    CONSTRAINT key_has_1_to_256_characters CHECK (length(key) BETWEEN 1 AND 256),
    CONSTRAINT options_are_json CHECK (options IS NULL OR json_valid(options)),
    CONSTRAINT data_is_json CHECK (json_valid(data)),
    CONSTRAINT job_is_at_most_10_mib CHECK (bytes <= 10485760)
) STRICT;
CREATE INDEX IF NOT EXISTS semel_outbox_due ON semel_outbox (retry_at_ms);
CREATE TABLE IF NOT EXISTS semel_outbox_version (version INTEGER PRIMARY KEY);
INSERT INTO semel_outbox_version VALUES (1) ON CONFLICT DO NOTHING;
