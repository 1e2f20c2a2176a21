-- The shapes of `semel_queue::store`. A run holds the rows of `len` jobs with consecutive keys, up to `last`. An index
-- entry ends with that key, which breaks ties.
CREATE TABLE run (last INTEGER PRIMARY KEY, len INTEGER, list INTEGER, rank INTEGER, states BLOB);
CREATE INDEX run_position ON run (list, rank);
CREATE TABLE body (key INTEGER PRIMARY KEY, bytes BLOB);
CREATE TABLE record (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;

-- Holds spare pages for a full disk, and for a moment a row that finds out whether there is room again.
CREATE TABLE probe (filler BLOB);

-- For operators. The engine stores numbers as varints: seven bits to a byte, the lowest first. SQL cannot take a blob's
-- byte as a number, so these read its two hex digits.
CREATE VIEW queues (id, name) AS
WITH place (at, shift) AS (VALUES (3, 0), (5, 7), (7, 14), (9, 21))
SELECT (SELECT sum((instr('123456789ABCDEF', substr(hex(value), at, 1)) % 8 * 16
                    + instr('123456789ABCDEF', substr(hex(value), at + 1, 1))) << shift)
        FROM place WHERE at < 2 * length(value)),
       CAST(substr(key, 2) AS TEXT)
FROM record WHERE key > x'6e' AND key < x'6f';

CREATE VIEW jobs (key, queue, state, body_bytes, body) AS
WITH named AS MATERIALIZED (SELECT * FROM queues),
     states (number, name) AS
         (VALUES (0, 'waiting'), (1, 'delayed'), (2, 'active'), (3, 'waiting-children'), (4, 'completed'), (5, 'failed'))
SELECT key, named.name, states.name, length(bytes), bytes
FROM run CROSS JOIN body ON key BETWEEN last - len + 1 AND last
JOIN named ON id = iif(list >> 62, list >> 34 & 0xfffffff, list >> 3)
JOIN states ON number = iif(list >> 62, 0, list & 7);
