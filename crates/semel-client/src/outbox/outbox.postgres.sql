-- Jobs on their way to a broker, version 1. Insert queue and data, and if you like name, options and key.
-- IF NOT EXISTS alone fails when two sessions get here together.
SELECT pg_advisory_xact_lock(hashtextextended('semel_outbox', 0));
CREATE TABLE IF NOT EXISTS semel_outbox (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at  timestamptz NOT NULL DEFAULT now(),
    retry_at_ms bigint NOT NULL DEFAULT 0, -- when a refused job is offered again
    failure     text,                      -- why it was refused
    bytes       bigint GENERATED ALWAYS AS (octet_length(data) + coalesce(octet_length(options), 0)) STORED,
    queue       text NOT NULL,
    name        text NOT NULL DEFAULT 'default',
    key         text NOT NULL DEFAULT gen_random_uuid(),
    options     text,
    data        text NOT NULL,             -- text, because that takes a string, json and jsonb from any driver
    CONSTRAINT queue_is_a_valid_name CHECK (length(queue) <= 256 AND queue ~ '^[A-Za-z0-9_.:-]+$'),
    CONSTRAINT name_has_1_to_256_characters CHECK (length(name) BETWEEN 1 AND 256),
    CONSTRAINT key_has_1_to_256_characters CHECK (length(key) BETWEEN 1 AND 256),
    CONSTRAINT options_are_json CHECK (options IS NULL OR options::json IS NOT NULL),
    CONSTRAINT data_is_json CHECK (data::json IS NOT NULL),
    CONSTRAINT job_is_at_most_10_mib CHECK (bytes <= 10485760)
);
CREATE INDEX IF NOT EXISTS semel_outbox_due ON semel_outbox (retry_at_ms, id);
CREATE TABLE IF NOT EXISTS semel_outbox_version (version bigint PRIMARY KEY);
INSERT INTO semel_outbox_version VALUES (1) ON CONFLICT DO NOTHING;
