//! Delivering each revision of a document once, as a leased operation in the ledger's database.

mod carrier;
mod tally;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use semel_once::{Database, Failure, Filter, Lease, Operation, Record, Resolution, Retention, State, codec};
use semel_stream::archive::NO_ADDRESS;
use semel_stream::commit::Committer;
use semel_stream::ledger::Ledger;
use semel_stream::run::{BoxError, CommittedDocument, Delivery, Summary};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::carrier::Carrier;
pub use self::carrier::Envelope;
use self::carrier::{Setback, no_address};
pub use self::tally::{Ambiguity, Deliveries};
use self::tally::{Tally, Verdict};
use crate::event::{Event, Listener};
use crate::{Error, Spec};

/// A carrier that takes this long is mentioned, so that one which hangs does not do so in silence.
const SLOW: Duration = Duration::from_secs(60);

/// A delivery that is claimed asks the ledger's thread for leave to start, and is dropped if there is none.
type Leave = mpsc::UnboundedSender<oneshot::Sender<()>>;

pub(crate) struct Dispatcher {
    runtime: Runtime,
    database: Database,
    scope: String,
    committer: Arc<dyn Committer>,
    carrier: Carrier,
    at_once: usize,
    keep_going: bool,
    stop: Arc<AtomicBool>,
    termination: Arc<AtomicBool>,
    listener: Listener,
    tally: RefCell<Tally>,
    /// The provider keys of the operations that this run left unknown, by their keys.
    unknown: RefCell<BTreeMap<String, String>>,
}

impl Dispatcher {
    /// Call it with the ledger in hand. Every delivery still marked as running then belongs to a run that has died or
    /// is fenced out.
    pub(crate) fn open(
        spec: &Spec,
        carrier: Carrier,
        (state, scope): (&str, String),
        committer: Arc<dyn Committer>,
        [stop, termination]: [Arc<AtomicBool>; 2],
        listener: Listener,
    ) -> Result<Self, Error> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // The simulation's outages outlast a lease without anyone waiting for one.
        #[cfg(test)]
        runtime.start_paused(true);
        let runtime = runtime.enable_all().build().map_err(failed)?;
        let dispatcher = Self {
            database: runtime.block_on(Database::open_or_create(state)).map_err(failed)?,
            runtime,
            scope,
            committer,
            carrier,
            at_once: spec.then_jobs.map_or(1, |jobs| jobs.get().into()),
            keep_going: spec.keep_going,
            stop,
            termination,
            listener,
            tally: RefCell::default(),
            unknown: RefCell::default(),
        };
        dispatcher.revoke_running()?;
        Ok(dispatcher)
    }

    /// Adds what only the end of a run can tell: every ambiguous delivery, and the documents that were never offered.
    pub(crate) fn finish(self, ledger: &mut Ledger, summary: &Summary) -> Result<Deliveries, Error> {
        let mut deliveries = self.tally.take().deliveries;
        deliveries.sent_before += summary.assumed_delivered;
        self.revoke_running()?;
        for key in &summary.unoffered {
            let operation = ledger.revision(key)?.map(|(revision, sha256)| Ledger::delivery_key(key, revision, sha256));
            let record = operation.map(|operation| self.runtime.block_on(self.record(&operation))).transpose();
            if !matches!(record.map_err(failed)?.flatten().map(|it| it.state), Some(State::Done | State::Ambiguous)) {
                let is_absent = summary.held_back.binary_search(key).is_err() || !ledger.is_committed(key)?;
                if is_absent { &mut deliveries.not_in_input } else { &mut deliveries.held_back }.push(key.clone());
            }
        }
        let mut unknown = self.unknown.take();
        let listed = self.list(State::Ambiguous)?.into_iter();
        unknown.extend(listed.map(|record| (record.id.key, record.provider_key.unwrap_or_default())));
        let ambiguity = |(operation, provider_key)| Ambiguity { scope: self.scope.clone(), operation, provider_key };
        deliveries.ambiguous = unknown.into_iter().map(ambiguity).collect();
        Ok(deliveries)
    }

    /// Whatever happens, the document gets a verdict.
    async fn attempt(&self, document: &CommittedDocument, leave: &Leave) -> Verdict {
        let CommittedDocument { manifest, receipt, revision, .. } = document;
        let key = Ledger::delivery_key(manifest.key(), *revision, receipt.sha256);
        match self.earlier_verdict(&key, document).await {
            Ok(Some(verdict)) => return verdict,
            _ if self.stop.load(Ordering::Relaxed) => return Verdict::NotStarted,
            Ok(None) => {}
            Err(error) => return Verdict::Blocked(error.to_string()),
        }
        // A run reuses a file by its size. That is too little for a delivery, which cannot be taken back.
        let xml = receipt.xml.iter().map(|xml| (&xml.key, xml.sha256));
        for (name, sha256) in [(&receipt.target.key, receipt.sha256)].into_iter().chain(xml) {
            match self.committer.digest(name.as_str()) {
                Ok(found) if found == Some(sha256) => {}
                Ok(None) => return Verdict::Failed(format!("{name} is missing")),
                Ok(_) => {
                    return Verdict::Failed(format!(
                        "{name} is not what was issued; move it away, and it is made again"
                    ));
                }
                Err(error) => return Verdict::Blocked(error.to_string()),
            }
        }
        let operation = Operation::new(&self.scope, &key, receipt.sha256.into())
            .and_then(|operation| operation.with_retention(Retention::Forever));
        let operation = match operation {
            Ok(operation) => operation.with_codec(codec::Bytes),
            Err(error) => return Verdict::Failed(error.to_string()),
        };

        let mut provider_key = None;
        let outcome = semel_once::execute_leased(self.database.clone(), &operation, async |lease| {
            provider_key = Some(lease.provider_key().to_owned());
            self.carry(document, lease, leave).await
        })
        .await;
        match (outcome, provider_key) {
            (Ok(outcome), _) if outcome.was_executed() => Verdict::Sent,
            (Ok(_), _) => Verdict::SentBefore,
            (Err(semel_once::Error::Callback(Setback::NotStarted)), _) => Verdict::NotStarted,
            (Err(semel_once::Error::Callback(Setback::NoAddress(_))), _) => Verdict::NoAddress,
            (Err(semel_once::Error::Callback(Setback::Refused(_))), _) => Verdict::Refused,
            (Err(semel_once::Error::Callback(Setback::Failed(error))), _) => Verdict::Failed(error.to_string()),
            (Err(error), Some(provider_key)) => {
                self.unknown.borrow_mut().insert(key, provider_key);
                Verdict::Unknown(error.to_string())
            }
            (Err(semel_once::Error::InProgress(_)), None) => {
                Verdict::Blocked("something else holds the ledger's database locked".into())
            }
            (Err(error), None) => Verdict::Blocked(error.to_string()),
        }
    }

    /// `None` if the document is due.
    async fn earlier_verdict(
        &self,
        key: &str,
        document: &CommittedDocument,
    ) -> Result<Option<Verdict>, semel_once::Error> {
        let Some(record) = self.record(key).await? else { return Ok(None) };
        Ok(match (record.state, record.failure.unwrap_or_default()) {
            (State::Done, _) => Some(Verdict::SentBefore),
            (State::Ambiguous | State::Running, _) => Some(Verdict::StillUnknown),
            (State::Failed, failure) if failure == no_address(&document.manifest.variables) => Some(Verdict::NoAddress),
            (State::Failed, failure) if failure.starts_with(NO_ADDRESS) => {
                let resolution = Resolution::not_done("its record has changed");
                semel_once::resolve(self.database.clone(), &self.scope, key, resolution).await?;
                None
            }
            (State::Failed, _) => Some(Verdict::Refused),
            _ => None,
        })
    }

    async fn carry(
        &self,
        CommittedDocument { manifest, receipt, revision, .. }: &CommittedDocument,
        lease: &Lease<'_, codec::Bytes>,
        leave: &Leave,
    ) -> Result<Vec<u8>, Failure<Setback>> {
        let (grant, granted) = oneshot::channel();
        let _ = leave.send(grant);
        granted.await.map_err(|_| Failure::Retryable(Setback::NotStarted))?;
        let path = |name| format!("{}/{name}", self.committer.location().trim_end_matches('/'));
        let envelope = Envelope {
            key: manifest.key().into(),
            path: path(&receipt.target.key),
            xml_path: receipt.xml.as_ref().map(|xml| path(&xml.key)),
            revision: *revision,
            receipt: receipt.clone(),
            record: Arc::clone(&manifest.variables),
            provider_key: lease.provider_key().into(),
        };
        let mut carrying = pin!(self.carrier.carry(envelope, lease, &self.termination));
        if let Ok(carried) = tokio::time::timeout(SLOW, &mut carrying).await {
            return carried;
        }
        (self.listener)(Event::Warning(&format!("the delivery of {} has been running for a minute", manifest.key())));
        carrying.await
    }

    fn count(&self, document: &CommittedDocument, verdict: &Verdict) {
        let key = document.manifest.key();
        match verdict {
            Verdict::Failed(cause) | Verdict::Blocked(cause) => (self.listener)(Event::NotDelivered { key, cause }),
            Verdict::Unknown(cause) => {
                (self.listener)(Event::Warning(&format!("{key} may or may not have been delivered: {cause}")));
            }
            _ => {}
        }
        let mut tally = self.tally.borrow_mut();
        if let Some(reason) = tally.count(key, verdict).filter(|_| !self.keep_going) {
            tally.deliveries.gave_up.get_or_insert(reason);
            self.stop.store(true, Ordering::Relaxed);
        }
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, semel_once::StoreError> {
        semel_once::get(self.database.clone(), &self.scope, key).await
    }

    fn revoke_running(&self) -> Result<(), Error> {
        for record in self.list(State::Running)? {
            let revoking = semel_once::revoke(self.database.clone(), &self.scope, &record.id.key);
            self.runtime.block_on(revoking).map_err(failed)?;
        }
        Ok(())
    }

    fn list(&self, state: State) -> Result<Vec<Record>, Error> {
        let mut records: Vec<Record> = Vec::new();
        loop {
            let filter = Filter::default().scope(&self.scope).state(state);
            let filter = if let Some(last) = records.last() { filter.after(last) } else { filter };
            match self.runtime.block_on(semel_once::list(self.database.clone(), &filter)).map_err(failed)? {
                page if page.is_empty() => return Ok(records),
                page => records.extend(page),
            }
        }
    }
}

impl Delivery for Dispatcher {
    /// The ledger blocks and may have a runtime of its own, so ours is left each time that deliveries ask for leave.
    /// Those that ask together share one announcement.
    fn deliver(&mut self, documents: &[CommittedDocument], ledger: &mut Ledger) -> Result<(), BoxError> {
        let (leave, mut asking) = mpsc::unbounded_channel();
        let attempt = async |document| self.count(document, &self.attempt(document, &leave).await);
        let mut attempts = pin!(stream::iter(documents).for_each_concurrent(self.at_once, &attempt));
        let mut announced = Ok(());
        while let Some(first) = self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = &mut attempts => None,
                first = asking.recv() => first,
            }
        }) {
            let grants: Vec<_> = [first].into_iter().chain(std::iter::from_fn(|| asking.try_recv().ok())).collect();
            announced = announced.and_then(|()| ledger.announce_delivery());
            match announced {
                Ok(()) => grants.into_iter().for_each(|grant| _ = grant.send(())),
                Err(_) => self.stop.store(true, Ordering::Relaxed),
            }
        }
        Ok(announced?)
    }
}

fn failed(error: impl Into<BoxError>) -> Error {
    Error::Deliveries(error.into())
}
