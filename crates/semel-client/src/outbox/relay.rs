//! Moving committed rows to the broker: push under each row's key, then delete.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::future::{FutureExt, maybe_done};
use semel_once::StoreError;
use semel_once::sql::Driver;
use semel_wire::options::check_queue;
use tokio::time::sleep;

use super::Error;
use super::table::{self, Entry};
use crate::{Connection, JobOptions, NewJob, Payload};

/// How long the search for rows may go on after a request to stop.
const READING_GRACE: Duration = Duration::from_secs(1);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// What a relay tells [`Relay::on_event`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum RelayEvent<'a> {
    /// A row cannot become a job as it is. It stays in the table with the reason, and is offered again every minute.
    #[non_exhaustive]
    Refused {
        /// The row's `id`.
        row: i64,
        /// Why.
        reason: &'a str,
    },
    /// The broker or the database is away. The relay keeps trying.
    Waiting(&'a Error),
}

/// What a relay has done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RelayStats {
    /// Rows that the broker has confirmed, repeats included.
    pub relayed: u64,
    /// Refused rows that are still in the table. Only [`Relay::drain`] counts them.
    pub refused: u64,
}

/// Moves an outbox's rows to a broker, each as one job.
///
/// A relay holds no lock and no position, so any number may run and any may be killed: a row that is pushed twice
/// has the same operation key, and the broker adds it once. The broker remembers a key for 24 hours.
#[must_use = "a relay does nothing until it is run"]
pub struct Relay<D> {
    database: D,
    broker: Connection,
    interval: Duration,
    listener: Box<dyn Fn(RelayEvent<'_>) + Send + Sync>,
    on_round: Box<dyn Fn(RelayStats) + Send + Sync>,
    stats: RelayStats,
}

impl<D> fmt::Debug for Relay<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("broker", &self.broker).finish_non_exhaustive()
    }
}

impl<D: Driver> Relay<D> {
    /// A relay from `database`, a pool or a connection outside any transaction. It logs through `tracing`.
    pub fn new(database: D, broker: Connection) -> Self {
        let listener = Box::new(|event: RelayEvent<'_>| match event {
            RelayEvent::Refused { row, reason } => tracing::error!(row, reason, "an outbox row was refused"),
            RelayEvent::Waiting(error) => tracing::warn!(%error, "the outbox relay is waiting"),
        });
        let (interval, on_round) = (Duration::from_millis(100), Box::new(drop));
        Self { database, broker, interval, listener, on_round, stats: RelayStats::default() }
    }

    /// How long to wait after finding the outbox empty. The default is 100 ms, and the least is 1 ms.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_millis(1)), ..self }
    }

    /// Calls `listener` instead of logging.
    pub fn on_event(self, listener: impl Fn(RelayEvent<'_>) + Send + Sync + 'static) -> Self {
        Self { listener: Box::new(listener), ..self }
    }

    /// Calls `listener` with the totals so far after each round that ends well, also one that finds no row.
    pub fn on_round(self, listener: impl Fn(RelayStats) + Send + Sync + 'static) -> Self {
        Self { on_round: Box::new(listener), ..self }
    }

    /// Relays until nothing is due, and stops at the first failure of the broker or the database.
    pub async fn drain(mut self) -> Result<RelayStats, Error> {
        loop {
            let rows = table::due(&mut self.database).await?;
            if !self.relay_batch(rows).await? {
                break;
            }
        }
        Ok(RelayStats { refused: table::backlog(&mut self.database).await?.refused, ..self.stats })
    }

    /// Relays for good. It rides out a broker or database that is away, and fails only for what waiting cannot mend:
    /// a bad token or certificate, a missing table, or a broker without operation keys.
    pub async fn run(self) -> Result<RelayStats, Error> {
        self.run_until(std::future::pending::<()>()).await
    }

    /// Like [`run`](Self::run), until `shutdown` completes. A batch under way is finished first.
    pub async fn run_until(mut self, shutdown: impl Future) -> Result<RelayStats, Error> {
        let (mut shutdown, mut pauses) = (pin!(maybe_done(shutdown.map(drop))), BACKOFF.build());
        loop {
            // Until rows are read nothing is under way, so a database that does not answer cannot hold up the end.
            let rows = tokio::select! {
                biased;
                rows = table::due(&mut self.database) => rows,
                () = shutdown.as_mut().then(|()| sleep(READING_GRACE)) => return Ok(self.stats),
            };
            let pause = match async { self.relay_batch(rows?).await }.await {
                Ok(found) => {
                    pauses = BACKOFF.build();
                    if found { Duration::ZERO } else { self.interval }
                }
                Err(error) if may_pass(&error) => {
                    (self.listener)(RelayEvent::Waiting(&error));
                    pauses.next().unwrap_or(self.interval)
                }
                Err(error) => return Err(error),
            };
            tokio::select! {
                biased;
                () = &mut shutdown => return Ok(self.stats),
                () = sleep(pause) => {}
            }
        }
    }

    /// Returns whether there were rows.
    async fn relay_batch(&mut self, rows: Vec<(i64, Result<Entry, StoreError>)>) -> Result<bool, Error> {
        let found = !rows.is_empty();
        let (mut row_jobs, mut verdicts) = (Vec::new(), Verdicts::default());
        for (row, entry) in rows {
            match entry.map_err(|error| error.to_string()).and_then(|entry| RowJob::new(row, entry)) {
                Ok(row_job) => row_jobs.push(row_job),
                Err(reason) => verdicts.refused.push((row, reason)),
            }
        }
        let pushed = push_all(&self.broker, &row_jobs, &mut verdicts).await;
        // Also after a failure, which may last longer than the broker remembers keys.
        if !verdicts.confirmed.is_empty() {
            table::delete(&mut self.database, &verdicts.confirmed).await?;
            self.stats.relayed += verdicts.confirmed.len() as u64;
        }
        for (row, reason) in verdicts.refused {
            table::set_aside(&mut self.database, row, &reason).await?;
            (self.listener)(RelayEvent::Refused { row, reason: &reason });
        }
        pushed?;
        (self.on_round)(self.stats);
        Ok(found)
    }
}

struct RowJob {
    row: i64,
    queue: String,
    job: NewJob<Payload>,
}

impl RowJob {
    fn new(row: i64, entry: Entry) -> Result<Self, String> {
        let data = Payload::from_json(&entry.data).map_err(|error| format!("data: {error}"))?;
        let options = match entry.options.as_deref().map(str::trim) {
            // PHP writes an empty map as a list.
            None | Some("null" | "[]") => JobOptions::new(),
            Some(json) => JobOptions::from_json(json).map_err(|error| format!("options: {error}"))?,
        };
        let job = NewJob { name: entry.name, data, options, operation_key: entry.key };
        check_queue(&entry.queue).map_err(Into::into).and_then(|()| job.check()).map_err(|error| error.to_string())?;
        Ok(Self { row, queue: entry.queue, job })
    }
}

#[derive(Default)]
struct Verdicts {
    confirmed: Vec<i64>,
    refused: Vec<(i64, String)>,
}

/// Pushes a bulk a queue. One bad job refuses a whole bulk, so that is halved until the bad jobs stand alone.
async fn push_all(broker: &Connection, row_jobs: &[RowJob], verdicts: &mut Verdicts) -> Result<(), crate::Error> {
    let mut by_queue: BTreeMap<&str, Vec<&RowJob>> = BTreeMap::new();
    for row_job in row_jobs {
        by_queue.entry(&row_job.queue).or_default().push(row_job);
    }
    let (mut pending, mut doubtful) = (Vec::from_iter(by_queue.values().map(Vec::as_slice)), Vec::<&RowJob>::new());
    while let Some(bulk) = pending.pop() {
        let jobs = Vec::from_iter(bulk.iter().map(|row_job| row_job.job.clone()));
        match broker.queue(&bulk[0].queue).add_bulk(jobs).await {
            Ok(_) => verdicts.confirmed.extend(bulk.iter().map(|row_job| row_job.row)),
            Err(error) if !is_about_a_job(&error) => return Err(error),
            Err(_) if bulk.len() == 1 => doubtful.extend(bulk),
            Err(_) => {
                let (earlier, later) = bulk.split_at(bulk.len() / 2);
                pending.extend([later, earlier]);
            }
        }
    }
    // Once more, in the order of their rows: a job may depend on an earlier one of a queue whose turn came later.
    doubtful.sort_unstable_by_key(|row_job| row_job.row);
    for row_job in doubtful {
        match broker.queue(&row_job.queue).add_job(row_job.job.clone()).await {
            Ok(_) => verdicts.confirmed.push(row_job.row),
            Err(error) if is_about_a_job(&error) => verdicts.refused.push((row_job.row, error.to_string())),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn is_about_a_job(error: &crate::Error) -> bool {
    use crate::Error::{Option, Payload, Refused, TooLarge};
    matches!(error, Option(_) | Payload(_) | TooLarge { .. } | Refused { .. }) && !error.is_transient()
}

fn may_pass(error: &Error) -> bool {
    match error {
        Error::Client(error) => error.is_transient() || error.is_ambiguous(),
        Error::Store(error) => matches!(error, StoreError::Contended(_) | StoreError::Other(_)),
        Error::TooLarge(_) => false,
    }
}
