//! Commands that change nothing, answered from a snapshot.

mod broker;
mod dead;
mod job;
mod listing;
mod metrics;
mod oldest;
mod queue;
mod throughput;
mod why;

use fastrand::Rng;
use semel_wire::command::{Extension, Read, ReqId};
use semel_wire::limits::PAGE_JOBS;
use semel_wire::reply;

use crate::overlay::Cache;
use crate::rules::{Done, Frame, Local, Ruled, Tx, refuse};
use crate::store::{Snapshot, StoreError};
use crate::{Config, Host};

/// Answers a question as of `now`, and returns the frame to send. It needs no [`Engine`](crate::Engine).
pub fn read(
    snapshot: &mut dyn Snapshot,
    now: i64,
    config: &Config,
    host: &Host,
    id: &ReqId,
    read: &Read,
) -> Result<Vec<u8>, StoreError> {
    answer(snapshot, now, config, host, id, |tx| match read {
        Read::Job(job, query) => tx.read_job(id, job, query),
        Read::Queue(queue, query) => tx.read_queue(id, queue, query),
        Read::Group(group, query) => tx.read_group(id, group, *query),
        Read::Broker(query) => tx.read_broker(id, host, query),
    })
}

/// The same for an extension that [only reads](Extension::only_reads).
pub fn read_extension(
    snapshot: &mut dyn Snapshot,
    now: i64,
    config: &Config,
    host: &Host,
    id: &ReqId,
    command: &Extension,
) -> Result<Vec<u8>, StoreError> {
    answer(snapshot, now, config, host, id, |tx| match command {
        Extension::ListJobs(queue, page) => {
            let queue = tx.queue_named(queue)?;
            let listed = tx.list_in_turn(&queue, page)?;
            tx.read_jobs(id, &queue, listed)
        }
        Extension::ListExhausted(which, oldest_first) => {
            let (queue, limit) = (tx.queue_named(&which.queue)?, which.limit.unwrap_or(u64::MAX).min(PAGE_JOBS as u64));
            let kind = Some(which.unrecoverable);
            let listed = tx.dead_letters(&queue, &which.filter, kind, limit as usize, *oldest_first)?;
            tx.read_dead_letters(id, &queue, listed)
        }
        Extension::Step(listing) if command.only_reads() => tx.step_command(id, listing),
        _ => refuse!("Unknown command"),
    })
}

/// The page that the `Prometheus` command gives, however large it is.
pub fn metrics(snapshot: &mut dyn Snapshot, now: i64, config: &Config, host: &Host) -> Result<String, StoreError> {
    look(snapshot, now, config, host, |tx| tx.prometheus(host))
}

fn answer(
    snapshot: &mut dyn Snapshot,
    now: i64,
    config: &Config,
    host: &Host,
    id: &ReqId,
    ask: impl FnOnce(&mut Tx<'_>) -> Ruled<Frame>,
) -> Done<Frame> {
    let answer = look(snapshot, now, config, host, |tx| tx.attempt(ask))?;
    Ok(answer.unwrap_or_else(|refusal| reply::error(id, refusal.as_str())))
}

/// Every read begins here, so none can forget to keep to the caller's queues.
fn look<T>(
    snapshot: &mut dyn Snapshot,
    now: i64,
    config: &Config,
    host: &Host,
    read: impl FnOnce(&mut Tx<'_>) -> Done<T>,
) -> Done<T> {
    let (mut cache, mut local) = (Cache::default(), Local::new(config.clone(), Rng::with_seed(0)));
    let mut tx = Tx::new(snapshot, &mut cache, &mut local, now, &|_| false)?;
    tx.scope = host.scope.clone();
    read(&mut tx)
}
