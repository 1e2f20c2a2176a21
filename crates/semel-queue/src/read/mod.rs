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
use semel_wire::command::{Read, ReqId};
use semel_wire::reply;

use crate::overlay::Cache;
use crate::rules::{Local, Tx};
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
    let (mut cache, mut local) = (Cache::default(), Local::new(config.clone(), Rng::with_seed(0)));
    let mut tx = Tx::new(snapshot, &mut cache, &mut local, now, &|_| false)?;
    tx.scope = host.scope.clone();
    let answer = tx.attempt(|tx| match read {
        Read::Job(job, query) => tx.read_job(id, job, query),
        Read::Queue(queue, query) => tx.read_queue(id, queue, query),
        Read::Group(group, query) => tx.read_group(id, group, *query),
        Read::Broker(query) => tx.read_broker(id, host, query),
    })?;
    Ok(answer.unwrap_or_else(|refusal| reply::error(id, refusal.as_str())))
}

/// The page that the `Prometheus` command gives, however large it is.
pub fn metrics(snapshot: &mut dyn Snapshot, now: i64, config: &Config, host: &Host) -> Result<String, StoreError> {
    let (mut cache, mut local) = (Cache::default(), Local::new(config.clone(), Rng::with_seed(0)));
    let mut tx = Tx::new(snapshot, &mut cache, &mut local, now, &|_| false)?;
    tx.scope = host.scope.clone();
    tx.prometheus(host)
}
