//! `semel once`: idempotent operations for shell scripts, and an operator's view of any store of them.

mod inspect;
mod run;
pub(crate) mod schema;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use semel_once::sql::OPERATIONS;
use semel_once::{Database, OpenError, Record, Resolution, State};

pub(crate) use self::run::{HINT, UNKNOWN};
use self::schema::SchemaArgs;
use crate::exit;
use crate::terminal::{print_result, shell_word};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Run a command once, and inspect or settle idempotent operations
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel once run --strict --db postgres://db/shop --scope payroll --key 2026-12 -- ./pay-salaries.sh
  semel once list --db postgres://db/shop --state ambiguous")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    location: Location,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(run::Args),
    List(inspect::ListArgs),
    Show(inspect::ShowArgs),
    Resolve(ResolveArgs),
    /// Delete the records whose retention has ended
    #[command(after_help = "Example:\n  semel once prune --db postgres://db/shop")]
    Prune {
        /// Only this scope
        #[arg(long)]
        scope: Option<String>,
        /// Only this key
        #[arg(long, requires = "scope")]
        key: Option<String>,
    },
    /// Delete one record, so that the operation would run again
    #[command(after_help = "Example:\n  semel once forget --scope payroll --key 2026-12")]
    Forget(Name),
    /// Print the SQL that creates the tables, for your own migration tool
    #[command(after_help = "Example:\n  semel once schema postgres > migrations/0042_semel_once.sql")]
    Schema(SchemaArgs),
}

#[derive(clap::Args)]
struct Location {
    /// Where operations are recorded [default: ~/.local/state/semel/once.db]
    #[arg(long, global = true, env = "SEMEL_ONCE_DB", hide_env_values = true, value_name = "FILE|postgres://...")]
    db: Option<String>,
}

#[derive(clap::Args)]
struct Name {
    /// The kind of operation, such as "payroll"
    #[arg(long)]
    scope: String,
    /// What every repeat has in common, such as "2026-12"
    #[arg(long)]
    key: String,
}

/// Say what became of an operation whose outcome is unknown, or retry one that failed for good
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel once resolve --scope payroll --key 2026-12 --as done --note 'on the bank statement'
  semel once resolve --scope charges --key order-42 --as not-done --note 'funds have arrived'")]
struct ResolveArgs {
    #[command(flatten)]
    name: Name,
    /// What happened
    #[arg(long = "as")]
    verdict: Verdict,
    /// How you know; it stays on the record
    #[arg(long, default_value = "resolved with semel once resolve")]
    note: String,
    /// What a repeat of a done operation gets: a command's stdout, or a program's result, usually as JSON
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    result: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verdict {
    /// It happened, and must not run again
    Done,
    /// It did not happen, and the next call runs it
    NotDone,
}

pub(crate) fn run(args: Args) -> exit::Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(dispatch(args));
    // A write to a stalled stdout must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(Args { command, location }: Args) -> exit::Outcome {
    match command {
        Command::Run(args) => run::run(args, location).await,
        Command::List(args) => inspect::list(args, location.open().await?).await,
        Command::Show(args) => inspect::show(args, location.open().await?).await,
        Command::Resolve(args) => resolve(args, location.open().await?).await,
        Command::Prune { scope, key } => {
            let database = location.open().await?;
            let count = match (&scope, &key) {
                (Some(scope), Some(key)) => semel_once::prune_one(database, scope, key).await?.into(),
                _ => semel_once::prune(database, scope.as_deref()).await?,
            };
            print_result(format!("{count} pruned\n"))
        }
        Command::Forget(name) => forget(name, location.open().await?).await,
        Command::Schema(schema) => schema.print(OPERATIONS),
    }
}

async fn resolve(args: ResolveArgs, database: Database) -> exit::Outcome {
    let record = args.name.find(database.clone()).await?;
    let (resolution, meaning) = match (args.verdict, args.result) {
        (Verdict::Done, result) => {
            let result = result.unwrap_or_default().into_bytes();
            (Resolution::done(result, args.note), "is done, and will not run again")
        }
        (Verdict::NotDone, None) => (Resolution::not_done(args.note), "will run at the next call"),
        (Verdict::NotDone, Some(_)) => return Err("--result goes only with --as done".into()),
    };
    match semel_once::resolve(database, &args.name.scope, &args.name.key, resolution).await {
        Err(error @ semel_once::Error::Codec(_)) => return Err(format!("{error}; give it with --result").into()),
        resolved => resolved?,
    }
    eprintln!("{} {meaning}", record.id);
    Ok(ExitCode::SUCCESS)
}

async fn forget(name: Name, database: Database) -> exit::Outcome {
    let record = name.find(database.clone()).await?;
    if record.state == State::Running {
        return Err(semel_once::Error::<String>::InProgress(record.id).into());
    }
    semel_once::forget(database, &name.scope, &name.key).await?;
    eprintln!("{} is forgotten, and will run at the next call", record.id);
    Ok(ExitCode::SUCCESS)
}

impl Name {
    async fn find(&self, database: Database) -> Fallible<Record> {
        let Self { scope, key } = self;
        let missing = || format!("there is no operation {key:?} in scope {scope:?}; `semel once list` shows them all");
        Ok(semel_once::get(database, scope, key).await?.ok_or_else(missing)?)
    }
}

impl Location {
    async fn open(&self) -> Fallible<Database> {
        Database::open_operations(&self.address()?).await.map_err(with_hint)
    }

    fn address(&self) -> Fallible<String> {
        match &self.db {
            Some(address) => Ok(address.clone()),
            None => Ok(default_folder()?.join("once.db").to_str().ok_or("give --db")?.to_owned()),
        }
    }

    fn address_to_create(&self) -> Fallible<String> {
        if self.db.is_none() {
            let folder = default_folder()?;
            fs::create_dir_all(&folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
        }
        self.address()
    }

    /// For a command line that we suggest. A URL may hold a password, so it is left for the user to fill in.
    fn as_flag(&self) -> String {
        match &self.db {
            Some(address) if address.contains("://") => " --db=URL".to_owned(),
            Some(file) => format!(" --db={}", shell_word(file)),
            None => String::new(),
        }
    }
}

/// Names the flag when the address is probably mistyped.
pub(crate) fn with_hint(error: OpenError) -> Box<dyn Error + Send + Sync> {
    match error {
        OpenError::Missing(_) | OpenError::NoOperations(_) => format!("{error}; check --db").into(),
        _ => error.into(),
    }
}

/// It depends on the user alone. Under cron, the working directory and `XDG_STATE_HOME` differ from a login's, and
/// a second database would mean a second run.
fn default_folder() -> Fallible<PathBuf> {
    Ok(env::home_dir().ok_or("there is no home folder for the default database; give --db")?.join(".local/state/semel"))
}
