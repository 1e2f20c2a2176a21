//! The statements of `statements.sql`, put together for each dialect.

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

impl Statements {
    pub(super) fn of(dialect: Dialect) -> &'static Self {
        static FOR_SQLITE: LazyLock<Statements> = LazyLock::new(|| Statements::new("sqlite", "?"));
        static FOR_POSTGRES: LazyLock<Statements> = LazyLock::new(|| Statements::new("postgres", "$"));
        match dialect {
            Dialect::Sqlite => &FOR_SQLITE,
            Dialect::Postgres => &FOR_POSTGRES,
        }
    }

    /// `parameter` is what a parameter starts with.
    fn new(dialect: &str, parameter: &str) -> Self {
        let sql = |name| text(dialect, name).replace('$', parameter);
        Self {
            insert: sql("insert"),
            replace: sql("replace"),
            renew: sql("renew"),
            settle: sql("settle"),
            complete: sql("complete"),
            read: sql("read"),
            list_all: sql("list_all"),
            list_scope: sql("list_scope"),
            prune: sql("prune"),
            forget: sql("forget"),
        }
    }
}

fn text(dialect: &str, name: &str) -> String {
    let headings = [format!("-- name: {name}"), format!("-- name: {dialect}.{name}")];
    let lines = include_str!("statements.sql").lines();
    let lines = lines.skip_while(|line| headings.iter().all(|heading| heading != line)).skip(1);
    let body: Vec<_> = lines.take_while(|line| !line.is_empty() && !line.starts_with("--")).collect();
    let expand = |(index, part): (usize, &str)| if index % 2 == 1 { text(dialect, part) } else { part.to_owned() };
    body.join("\n").split(['{', '}']).enumerate().map(expand).collect()
}
