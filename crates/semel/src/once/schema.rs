//! Printing a schema for the user's own migration tool.

use std::io::{self, Write};

use semel_once::sql::Schema;

use crate::exit;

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
        let script = match self.dialect {
            Dialect::Sqlite => schema.sqlite,
            Dialect::Postgres => schema.postgres,
        };
        super::printed(io::stdout().write_all(script.as_bytes()))
    }
}
