//! `semel backup`: copies a broker's SQLite file while it runs.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::exit::Outcome;

const EXAMPLES: &str = "Examples:
  semel backup queue-2026-12-31.db
  semel backup --db /var/lib/semel/queue.db /backups/queue.db

To restore, start a broker on a copy of the backup, under a name of its own:
  cp /backups/queue.db restored.db && semel serve --db restored.db";

/// Copy a broker's SQLite file, as of one moment, without stopping the broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The file to write. It must not exist
    copy: PathBuf,
    /// The broker's file
    #[arg(long, env = "SEMEL_DB", hide_env_values = true, default_value = "semel.db", value_name = "FILE")]
    db: PathBuf,
}

pub(crate) fn run(Args { copy, db }: Args) -> Outcome {
    if db.to_string_lossy().contains("://") {
        return Err("this copies SQLite files; back up PostgreSQL with `pg_dump --schema NAMESPACE`".into());
    }
    let bytes = semel_broker::backup(&db, &copy)?;
    eprintln!("copied {} to {} ({:.1} MB)", db.display(), copy.display(), bytes as f64 / 1e6);
    Ok(ExitCode::SUCCESS)
}
