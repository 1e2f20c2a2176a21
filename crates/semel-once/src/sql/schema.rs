use super::{Dialect, Driver};
use crate::StoreError;

/// The tables that hold operation records.
pub const OPERATIONS: Schema = Schema {
    version: 1,
    version_table: "semel_operations_version",
    read_version: "SELECT max(version) FROM semel_operations_version",
    sqlite: include_str!("operations.sqlite.sql"),
    postgres: include_str!("operations.postgres.sql"),
};

/// A versioned set of tables. The version has a table of its own, so they can share a database with anything.
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    /// The version that the scripts lead to.
    pub version: i64,
    /// The table in which the scripts, as their last step, record that version.
    pub version_table: &'static str,
    /// A query for the highest recorded version.
    pub read_version: &'static str,
    /// The script for SQLite. It is safe to run again, also after an interruption.
    pub sqlite: &'static str,
    /// The script for PostgreSQL. It is safe to run again.
    pub postgres: &'static str,
}

impl Schema {
    /// Runs the script unless the tables are up to date. Tables of a later version are refused untouched.
    pub async fn apply(&self, driver: &mut impl Driver) -> Result<(), StoreError> {
        if self.is_current(driver).await? {
            return Ok(());
        }
        driver.run_script(self.script(driver.dialect())).await
    }

    /// Whether the tables exist in this version. A later version is an error. It only reads.
    pub async fn is_current(&self, driver: &mut impl Driver) -> Result<bool, StoreError> {
        // Asking the catalogue first, because on PostgreSQL a failed query would abort the caller's transaction.
        let find_table = match driver.dialect() {
            Dialect::Sqlite => "SELECT name FROM sqlite_master WHERE name = ?1",
            Dialect::Postgres => "SELECT $1 WHERE to_regclass($1) IS NOT NULL",
        };
        let mut found = 0;
        if !driver.run_query(find_table, vec![self.version_table.into()]).await?.is_empty()
            && let Some(mut row) = driver.run_query(self.read_version, Vec::new()).await?.pop()
        {
            found = row.optional_integer("version")?.unwrap_or(0);
        }
        if found > self.version {
            return Err(StoreError::NewerSchema { table: self.version_table, found, known: self.version });
        }
        Ok(found == self.version)
    }

    /// The script for one dialect.
    pub fn script(&self, dialect: Dialect) -> &'static str {
        match dialect {
            Dialect::Sqlite => self.sqlite,
            Dialect::Postgres => self.postgres,
        }
    }
}
