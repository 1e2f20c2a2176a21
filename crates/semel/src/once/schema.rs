//! Printing a schema for the user's own migration tool.

use semel_once::sql::Schema;

use crate::{exit, terminal};

#[derive(clap::Args)]
pub(crate) struct SchemaArgs {
    /// The kind of database
    dialect: Dialect,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dialect {
    Sqlite,
    Postgres,
}

impl SchemaArgs {
    pub(crate) fn print(&self, schema: Schema) -> exit::Outcome {
        terminal::print_result(match self.dialect {
            Dialect::Sqlite => schema.sqlite,
            Dialect::Postgres => schema.postgres,
        })
    }
}
