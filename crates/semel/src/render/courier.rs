//! `--then`: a command for each committed document, as a leased operation in the ledger's database.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use semel_core::Digest;
use semel_once::command::{Command, CommandError};
use semel_once::{Database, Error, Filter, Operation, Retention, State, codec};
use semel_stream::commit::{Committer, Receipt};
use semel_stream::ledger::Ledger;
use semel_stream::run::{BoxError, Parcel};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::runtime::Runtime;

use super::args::Args;
use super::watcher::say;
use crate::terminal::shell_word;

const FAILURES_SHOWN: u64 = 10;
/// A command that has failed this often and never worked is broken, not unlucky.
const FAILURES_BEFORE_GIVING_UP: u64 = 50;

pub(super) struct Courier {
    runtime: Runtime,
    database: Database,
    state: String,
    scope: String,
    committer: Arc<dyn Committer>,
    command: String,
    at_once: usize,
    keep_going: bool,
    stop: Arc<AtomicBool>,
    deliveries: Deliveries,
}

#[derive(Default, Serialize)]
pub(super) struct Deliveries {
    /// By this run.
    pub sent: u64,
    pub sent_before: u64,
    /// The command said that it failed, or the file is damaged, so the next run tries again.
    pub failed: u64,
    pub ambiguous: Vec<Ambiguity>,
    /// Not started, because the run was stopped.
    pub skipped: u64,
    /// Keys that were issued and never delivered, and cannot be until their records come again.
    pub not_in_input: Vec<String>,
}

/// A delivery that may or may not have happened, and the commands that settle it.
#[derive(Serialize)]
pub(super) struct Ambiguity {
    pub operation: String,
    pub provider_key: String,
    pub if_sent: String,
    pub if_not_sent: String,
}

/// What the command reads on stdin.
#[derive(Serialize)]
struct Envelope<'a> {
    key: &'a str,
    path: &'a str,
    revision: u32,
    receipt: &'a Receipt,
    record: &'a RawValue,
}

impl Courier {
    /// Call it with the ledger locked. Every delivery still marked as running then belongs to a run that has died.
    pub(super) fn open(
        args: &Args,
        command: &str,
        state: &str,
        committer: Arc<dyn Committer>,
        stop: Arc<AtomicBool>,
    ) -> Result<Self, BoxError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // One PostgreSQL database may hold the ledgers of many outputs.
        let scope = if state.contains("://") {
            format!("delivery:{:.16}", Digest::of(committer.location()).to_string())
        } else {
            "delivery".into()
        };
        let courier = Self {
            database: runtime.block_on(Database::open_or_create(state))?,
            runtime,
            state: state.into(),
            scope,
            committer,
            command: command.into(),
            at_once: args.then_jobs.into(),
            keep_going: args.keep_going,
            stop,
            deliveries: Deliveries::default(),
        };
        for record in courier.list(State::Running)? {
            courier.runtime.block_on(semel_once::revoke(courier.database.clone(), &courier.scope, &record.id.key))?;
        }
        Ok(courier)
    }

    pub(super) fn deliver(&mut self, parcels: &[Parcel], bar: &ProgressBar) -> Result<(), BoxError> {
        let parcels = self.sound_and_unsent(parcels, bar)?;
        let attempts = stream::iter(&parcels).map(|parcel| self.attempt(parcel)).buffered(self.at_once);
        for (parcel, attempt) in parcels.iter().zip(self.runtime.block_on(attempts.collect::<Vec<_>>())) {
            let deliveries = &mut self.deliveries;
            match attempt {
                Ok(None) => deliveries.skipped += 1,
                Ok(Some(true)) => deliveries.sent += 1,
                Ok(Some(false)) => deliveries.sent_before += 1,
                Err(
                    error @ (Error::Callback(CommandError::Exited(_) | CommandError::NotStarted { .. })
                    | Error::Failed { .. }),
                ) => self.fail(parcel, &error.to_string(), bar),
                // These are listed at the end, from the database.
                Err(Error::Callback(_) | Error::Ambiguous(_) | Error::InProgress(_) | Error::Stale(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let Deliveries { sent, sent_before, failed, .. } = self.deliveries;
        if failed >= FAILURES_BEFORE_GIVING_UP && sent + sent_before == 0 && !self.keep_going {
            return Err(format!(
                "the --then command failed {failed} times and never worked; mend it, or add --keep-going"
            )
            .into());
        }
        Ok(())
    }

    /// A run reuses a file by its size. That is too little for a delivery, which cannot be taken back.
    fn sound_and_unsent<'a>(&mut self, parcels: &'a [Parcel], bar: &ProgressBar) -> Result<Vec<&'a Parcel>, BoxError> {
        let mut unsent = Vec::new();
        for parcel @ Parcel { manifest, receipt, revision, .. } in parcels {
            let name = &receipt.target.key;
            if self.state_of(manifest.key(), *revision, receipt.sha256)? == Some(State::Done) {
                self.deliveries.sent_before += 1;
            } else if self.committer.digest(name.as_str())? == Some(receipt.sha256) {
                unsent.push(parcel);
            } else {
                self.fail(parcel, &format!("{name} is not what was issued; move it away, and it is made again"), bar);
            }
        }
        Ok(unsent)
    }

    fn state_of(&self, key: &str, revision: u32, sha256: Digest) -> Result<Option<State>, BoxError> {
        let key = operation_key(key, revision, sha256);
        Ok(self.runtime.block_on(semel_once::get(self.database.clone(), &self.scope, &key))?.map(|record| record.state))
    }

    fn fail(&mut self, parcel: &Parcel, cause: &str, bar: &ProgressBar) {
        self.deliveries.failed += 1;
        if self.deliveries.failed <= FAILURES_SHOWN {
            say(bar, &format!("not delivered: {}: {cause}", parcel.manifest.key()));
        }
    }

    /// Whether the command ran now, or `None` if the run is stopping.
    async fn attempt(
        &self,
        Parcel { manifest, receipt, revision, .. }: &Parcel,
    ) -> Result<Option<bool>, Error<CommandError>> {
        if self.stop.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let key = operation_key(manifest.key(), *revision, receipt.sha256);
        let operation = Operation::new(&self.scope, key, receipt.sha256.into())?
            .with_retention(Retention::Forever)?
            .with_codec(codec::Bytes);
        let path = format!("{}/{}", self.committer.location().trim_end_matches('/'), receipt.target.key);
        let envelope =
            Envelope { key: manifest.key(), path: &path, revision: *revision, receipt, record: &manifest.variables };
        let mut stdin = serde_json::to_vec(&envelope).expect("an envelope has text keys and no fallible field");
        stdin.push(b'\n');
        let env = [
            ("SEMEL_DOCUMENT", path.clone()),
            ("SEMEL_DOCUMENT_KEY", manifest.key().into()),
            ("SEMEL_REVISION", revision.to_string()),
        ];
        let command =
            env.into_iter().fold(Command::shell(&self.command), |command, (name, value)| command.env(name, value));
        Ok(Some(command.stdin(stdin).run(self.database.clone(), &operation).await?.was_executed()))
    }

    pub(super) fn finish(mut self, ledger: &mut Ledger, vanished: &[String]) -> Result<Deliveries, BoxError> {
        for key in vanished {
            if let Some((revision, sha256)) = ledger.revision(key)?
                && !matches!(self.state_of(key, revision, sha256)?, Some(State::Done | State::Ambiguous))
            {
                self.deliveries.not_in_input.push(key.clone());
            }
        }
        let (database, scope) = (database_word(&self.state), &self.scope);
        for record in self.list(State::Ambiguous)? {
            let resolve =
                format!("semel once resolve --db {database} --scope {scope} --key={}", shell_word(&record.id.key));
            self.deliveries.ambiguous.push(Ambiguity {
                provider_key: record.provider_key.unwrap_or_default(),
                operation: record.id.key,
                if_sent: format!("{resolve} --as done"),
                if_not_sent: format!("{resolve} --as not-done"),
            });
        }
        Ok(self.deliveries)
    }

    fn list(&self, state: State) -> Result<Vec<semel_once::Record>, BoxError> {
        let mut records: Vec<semel_once::Record> = Vec::new();
        loop {
            let filter = Filter::default().scope(&self.scope).state(state);
            let filter = if let Some(last) = records.last() { filter.after(last) } else { filter };
            match self.runtime.block_on(semel_once::list(self.database.clone(), &filter))? {
                page if page.is_empty() => return Ok(records),
                page => records.extend(page),
            }
        }
    }
}

fn operation_key(key: &str, revision: u32, sha256: Digest) -> String {
    format!("{key}@{revision}-{:.12}", sha256.to_string())
}

/// The ledger's address for a command that is printed. One that holds a password is left to a variable.
fn database_word(state: &str) -> String {
    let has_password = state.split_once("://").is_some_and(|(_, rest)| {
        rest.contains("password") || rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    });
    if has_password { r#""${SEMEL_STATE:?set it to the --state URL}""#.into() } else { shell_word(state) }
}

#[cfg(test)]
mod tests {
    use super::database_word;

    #[test]
    fn a_printed_address_is_whole_or_has_no_password() {
        assert_eq!(
            database_word("postgres://app@db:5432/x?sslmode=require"),
            "'postgres://app@db:5432/x?sslmode=require'"
        );
        for url in ["postgres://app:s3cret@db/x", "postgres://app:s3@cret@db/x", "postgres://db/x?password=s3cret"] {
            assert!(database_word(url).starts_with("\"${SEMEL_STATE"), "{url}");
        }
    }
}
