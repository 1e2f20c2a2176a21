//! Every statement, written once. A dialect supplies only its clock, its lock and its ways to insert and delete.

use std::sync::LazyLock;

use super::Dialect;

pub(super) struct Statements {
    pub(super) insert: String,
    pub(super) replace: String,
    pub(super) renew: String,
    pub(super) settle: String,
    pub(super) complete: String,
    pub(super) read: String,
    pub(super) list_all: String,
    pub(super) list_scope: String,
    pub(super) prune: String,
    pub(super) forget: String,
}

struct Phrases {
    /// What a parameter starts with.
    parameter: &'static str,
    now: &'static str,
    /// True unless another open transaction is claiming the scope `$1` and key `$2`.
    uncontested: &'static str,
    /// Gives an `INSERT` the values `{row}`, if `{uncontested}`.
    new_row: &'static str,
    /// Deletes the rows that the query `{rows}`, from its `FROM` on, selects.
    delete_batch: &'static str,
}

const SQLITE: Phrases = Phrases {
    parameter: "?",
    now: "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
    // There is only ever one writer.
    uncontested: "true",
    // A `SELECT` would make SQLite copy each page that it touches into a statement journal.
    new_row: "VALUES ({row})",
    delete_batch: "rowid IN (SELECT rowid {rows})",
};

const POSTGRES: Phrases = Phrases {
    parameter: "$",
    now: "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
    // Without it a claim would wait for its rival's commit. The primary key, not this lock, is the guarantee.
    uncontested: "pg_try_advisory_xact_lock(
        hashtextextended($2, hashtextextended($1, 'semel_operations'::regclass::oid::bigint)))",
    new_row: "SELECT {row} WHERE {uncontested}",
    delete_batch: "ctid = ANY (ARRAY(SELECT ctid {rows} FOR UPDATE SKIP LOCKED))",
};

impl Statements {
    pub(super) fn of(dialect: Dialect) -> &'static Self {
        static FOR_SQLITE: LazyLock<Statements> = LazyLock::new(|| Statements::new(&SQLITE));
        static FOR_POSTGRES: LazyLock<Statements> = LazyLock::new(|| Statements::new(&POSTGRES));
        match dialect {
            Dialect::Sqlite => &FOR_SQLITE,
            Dialect::Postgres => &FOR_POSTGRES,
        }
    }

    fn new(&Phrases { parameter, now, uncontested, new_row, delete_batch }: &Phrases) -> Self {
        let sql = |text: String| text.replace('$', parameter);
        let named = "scope = $1 AND key = $2";
        let fence = |first: usize| {
            let [owner, attempt, state, lease] = [0, 1, 2, 3].map(|offset| first + offset);
            format!(
                "{named} AND owner = ${owner} AND attempt = ${attempt} AND state = ${state}
                 AND lease_until_ms = coalesce(${lease}, lease_until_ms)"
            )
        };
        let entry_columns = "state, attempt, owner, fingerprint, provider_key, codec, result, note, metadata, failure,
            retention_ms, expires_at_ms, lease_until_ms, started_at_ms, updated_at_ms";
        let entry_values =
            format!("$3, $4, $5, $6, $7, $8, $9, $10, $11, NULL, $12, {now} + $12, {now} + $13, {now}, {now}");
        let select = |result: &str| {
            format!(
                "SELECT {now}, scope, key, state, attempt, owner, fingerprint, provider_key, codec, {result}, failure,
                    note, metadata, started_at_ms, updated_at_ms, lease_until_ms, expires_at_ms
                 FROM semel_operations"
            )
        };
        let list = |range: &str| {
            format!(
                "{} WHERE {range} AND ($3 IS NULL OR $3 =
                    CASE WHEN state = 'running' AND lease_until_ms <= {now} THEN 'ambiguous' ELSE state END)
                 ORDER BY scope, key LIMIT $4",
                select("CAST(NULL AS text)")
            )
        };
        let expired = format!(
            "FROM semel_operations
             WHERE expires_at_ms BETWEEN $2 AND {now} AND state NOT IN ('running', 'ambiguous')
                AND ($1 IS NULL OR scope = $1) AND ($4 IS NULL OR key = $4)
             ORDER BY expires_at_ms LIMIT $3"
        );
        Self {
            insert: sql(format!(
                "INSERT INTO semel_operations (scope, key, {entry_columns}) {} ON CONFLICT DO NOTHING",
                new_row.replace("{row}", &format!("$1, $2, {entry_values}")).replace("{uncontested}", uncontested)
            )),
            replace: sql(format!(
                "UPDATE semel_operations SET ({entry_columns}) = ({entry_values}) WHERE {} AND {uncontested}",
                fence(14)
            )),
            renew: sql(format!("UPDATE semel_operations SET lease_until_ms = {now} + $7 WHERE {}", fence(3))),
            settle: sql(format!(
                "UPDATE semel_operations
                 SET state = $7, result = $8, failure = coalesce($9, failure), note = coalesce($10, note),
                    provider_key = coalesce($11, provider_key), updated_at_ms = {now},
                    expires_at_ms = {now} + retention_ms
                 WHERE {}",
                fence(3)
            )),
            complete: sql(format!(
                "UPDATE semel_operations SET state = 'done', result = $5, updated_at_ms = {now}
                 WHERE {named} AND owner = $3 AND attempt = $4 AND state = 'running'"
            )),
            read: sql(format!("{} WHERE {named}", select("result"))),
            list_all: sql(list("(scope, key) > ($1, $2)")),
            list_scope: sql(list("scope = $1 AND key > $2")),
            prune: sql(format!(
                "DELETE FROM semel_operations WHERE {} RETURNING expires_at_ms",
                delete_batch.replace("{rows}", &expired)
            )),
            forget: sql(format!("DELETE FROM semel_operations WHERE {named}")),
        }
    }
}
