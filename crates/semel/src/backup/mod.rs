//! `semel backup`: copies a broker's SQLite file while it runs, once or on a schedule.

#[cfg(feature = "s3")]
mod bucket;
mod schedule;

use std::error::Error;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use semel_broker::{Backup, Backups};

use crate::exit::Outcome;
use crate::terminal::{counted, say};

const EXAMPLES: &str = "Examples:
  semel backup queue-2026-12-31.db
  semel backup --db /var/lib/semel/queue.db /backups --keep 14
  semel backup --db /var/lib/semel/queue.db s3://backups/queue --every 1h --keep 48 --http 127.0.0.1:6791

To restore, start a broker on a copy of the backup, under a name of its own:
  cp /backups/queue.db restored.db && semel serve --db restored.db";

/// Copy a broker's SQLite file, as of one moment, without stopping the broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The file to write, which must not exist; or a folder or s3://BUCKET/PREFIX, where the copy is named by its time
    copy: PathBuf,
    /// The broker's file
    #[arg(long, env = "SEMEL_DB", hide_env_values = true, default_value = "semel.db", value_name = "FILE")]
    db: PathBuf,
    /// Keep running, and take a backup this often, such as 15m or 6h
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    every: Option<Duration>,
    /// After each backup, delete all but this many of the backups of this file [default: delete none]
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Serve /healthz, /readyz and /metrics here, with the time of the last success
    #[arg(long, value_name = "HOST:PORT", requires = "every", value_parser = crate::serve::address)]
    http: Option<SocketAddr>,
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(366 * 86_400);
    Some(crate::duration::parse(text)?).filter(|every| allowed.contains(every)).ok_or("give 1s to 366d".into())
}

pub(crate) fn run(Args { copy, db, every, keep, http }: Args) -> Outcome {
    if db.to_string_lossy().contains("://") {
        return Err("this copies SQLite files; back up PostgreSQL with `pg_dump --schema NAMESPACE`".into());
    }
    let backups = match copy.to_str().filter(|copy| copy.contains("://")) {
        #[cfg(feature = "s3")]
        Some(url) => Backups::on_shelf(&db, bucket::Bucket::connect(url)?),
        #[cfg(not(feature = "s3"))]
        Some(_) => return Err("this semel was built without the feature s3; back up to a folder".into()),
        None if copy.is_dir() => Backups::in_folder(&db, &copy),
        None if every.is_some() || keep.is_some() || copy.to_string_lossy().ends_with('/') => {
            return Err(format!("{} is not a folder; create it, or give s3://BUCKET/PREFIX", copy.display()).into());
        }
        None => {
            let bytes = semel_broker::backup(&db, &copy)?;
            eprintln!("copied {} to {} ({:.1} MB)", db.display(), copy.display(), bytes as f64 / 1e6);
            return Ok(ExitCode::SUCCESS);
        }
    };
    let plan = Plan { backups, db, keep };
    match every {
        Some(every) => schedule::run(&plan, every, http),
        None => plan.take(|_| {}).map(|()| ExitCode::SUCCESS),
    }
}

struct Plan {
    backups: Backups,
    db: PathBuf,
    keep: Option<NonZeroUsize>,
}

impl Plan {
    /// `stored` hears of the backup even if older ones cannot then be deleted.
    fn take(&self, stored: impl FnOnce(&Backup)) -> Result<(), Box<dyn Error + Send + Sync>> {
        let backup = self.backups.take()?;
        stored(&backup);
        say(&format!("copied {} to {} ({:.1} MB)", self.db.display(), backup.location, backup.bytes as f64 / 1e6));
        if let Some(deleted @ 1..) = self.keep.map(|keep| self.backups.thin_out(&backup, keep)).transpose()? {
            say(&format!("deleted {}", counted(deleted as u64, "older backup")));
        }
        Ok(())
    }
}
