//! Claiming a delivery, announcing it, and handing it to its carrier.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use semel_once::sql::{Dialect, Driver};
use semel_once::{
    Database, Failure, Filter, Lease, Operation, Record, Resolution, Retention, State, StoreError, codec,
};
use semel_stream::archive::Trail;
use semel_stream::commit::Committer;
use semel_stream::ledger::{Channel, Ledger, LedgerError};
use semel_stream::run::{BoxError, RunError, Turn};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::carrier::{Setback, unblocked};
use super::pace::Pace;
use super::rules::{Patience, doubt};
use super::{Carrier, Envelope, Load, Plan, Rate, Verdict, plan, standing};
use crate::{Controls, Error, Event};

/// A carrier or a rate that takes this long is mentioned, so that the run does not stand still in silence.
const SLOW: Duration = Duration::from_secs(60);
const STOP_POLL: Duration = Duration::from_millis(50);
/// How long an outcome waits for the next claim, with which it would share a sync.
const OUTCOME_DELAY: Duration = Duration::from_millis(10);
/// How often a run that waits for its carrier or its rate looks whether it should make way.
const TURN_POLL: Duration = Duration::from_millis(20);
/// The label of an attempt that a single request has made. Such a one may be going on beside a run.
pub(crate) const REQUEST_LABEL: &str = "request";
const OVERTAKEN: &str = "another has tried it meanwhile, and failed";
const REOPENED: &str = "it is tried again";

/// One delivery to attempt.
pub(crate) struct Errand {
    pub envelope: Envelope,
    /// The key of its operation.
    pub operation: String,
}

/// What a delivery tells the ledger's thread.
enum Call {
    /// It is claimed, and asks for leave to start. It is dropped if there is none.
    Claimed(oneshot::Sender<()>),
    Settled,
}

/// A delivery's operation, as its plan took it to be.
#[derive(Clone, Copy)]
struct Sighting {
    /// Its attempt and its state.
    record: Option<(u64, State)>,
    /// How often the dispatcher had made way by then.
    handovers: u64,
}

type Calls = mpsc::UnboundedSender<Call>;

pub(crate) struct Dispatcher {
    runtime: Runtime,
    database: Database,
    pub(super) scope: String,
    pub(super) committer: Arc<dyn Committer>,
    pub carrier: Carrier,
    pub(super) controls: Controls,
    pub at_once: usize,
    pub keep_going: bool,
    pub retries_refusals: bool,
    /// Names the single request that it serves.
    pub request: Option<String>,
    /// With its key in the ledger's state.
    pace: Option<(RefCell<Pace>, String)>,
    told_of_wait: RefCell<Option<Instant>>,
    patience: RefCell<Patience>,
    handovers: Cell<u64>,
    /// Has a clone for each claim that is being made. No way is made then, so nobody comes between its check and itself.
    claiming: Arc<()>,
    pub gave_up: RefCell<Option<String>>,
    /// The provider keys of the operations that this run left unknown, by their keys.
    pub(super) unknown: RefCell<BTreeMap<String, String>>,
}

impl Dispatcher {
    /// `state` is the address of `ledger`. If a run has that in hand, every delivery of a run that is still marked as
    /// running belongs to one that has died or is fenced out.
    pub(crate) fn open(
        carrier: Carrier,
        (ledger, state): (&Ledger, &str),
        committer: Arc<dyn Committer>,
        controls: Controls,
    ) -> Result<Self, Error> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // The simulation's outages outlast a lease without anyone waiting for one.
        #[cfg(test)]
        runtime.start_paused(true);
        let runtime = runtime.enable_all().build().map_err(failed)?;
        let mut database = runtime.block_on(Database::open_or_create(state)).map_err(failed)?;
        // An announcement follows each claim and each outcome, and its sync covers the log that the two share.
        if matches!(database.dialect(), Dialect::Sqlite) {
            runtime.block_on(async { database.run_script("PRAGMA synchronous = NORMAL").await }).map_err(failed)?;
        }
        let dispatcher = Self {
            database,
            runtime,
            scope: ledger.delivery_scope(),
            committer,
            carrier,
            controls,
            at_once: 1,
            keep_going: false,
            retries_refusals: false,
            request: None,
            pace: None,
            told_of_wait: RefCell::default(),
            patience: RefCell::default(),
            handovers: Cell::default(),
            claiming: Arc::default(),
            gave_up: RefCell::default(),
            unknown: RefCell::default(),
        };
        if !ledger.is_guest() {
            dispatcher.revoke_running()?;
        }
        Ok(dispatcher)
    }

    /// Counts what earlier runs with a rate have sent by `channel`.
    pub(crate) fn keep_to(&mut self, rate: Rate, channel: &Channel, ledger: &mut Ledger) -> Result<(), LedgerError> {
        let key = format!("semel:rate:{channel}");
        let spent = ledger.state().get(&key)?.and_then(|json| serde_json::from_value(json).ok());
        self.pace = Some((Pace::new(rate, spent.unwrap_or_default(), now_ms()).into(), key));
        Ok(())
    }

    /// Gives each errand a verdict, whatever happens.
    ///
    /// The ledger blocks and may have a runtime of its own, so ours is left each time that deliveries ask for leave.
    /// They share one announcement, for which the first waits at most as long as the last one took.
    pub(crate) fn deliver(
        &self,
        errands: &[Errand],
        turn: &mut dyn Turn,
        tell: impl Fn(&Envelope, Vec<String>, Verdict),
    ) -> Result<(), RunError> {
        let (calls, mut heard) = mpsc::unbounded_channel();
        let places = Semaphore::new(self.at_once);
        let in_hand = if self.carrier.holds_files() { 2 * self.at_once } else { self.at_once };
        let attempt = async |errand: &Errand| {
            // Places are asked for in the errands' order, and each is prepared while it waits for its own.
            let (_place, prepared) = tokio::join!(places.acquire(), self.prepare(errand));
            let (addresses, verdict) = self.attempt(errand, prepared, &calls).await;
            self.note(&errand.envelope.key, &verdict);
            tell(&errand.envelope, addresses, verdict);
        };
        let mut attempts = pin!(stream::iter(errands).for_each_concurrent(in_hand, &attempt));
        let (mut announced, mut is_over, mut took) = (Ok(()), false, Duration::ZERO);
        while !is_over {
            let (mut grants, mut due) = (Vec::new(), None::<Instant>);
            self.runtime.block_on(async {
                while !is_over && grants.len() < self.at_once {
                    let first = tokio::select! {
                        biased;
                        () = &mut attempts => None,
                        call = heard.recv() => call,
                        () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => break,
                        () = sleep(TURN_POLL), if due.is_none() => break,
                    };
                    is_over = first.is_none();
                    for call in first.into_iter().chain(std::iter::from_fn(|| heard.try_recv().ok())) {
                        let latest = Instant::now() + if matches!(call, Call::Settled) { OUTCOME_DELAY } else { took };
                        due = Some(due.map_or(latest, |due| due.min(latest)));
                        if let Call::Claimed(grant) = call {
                            grants.push(grant);
                        }
                    }
                }
            });
            // It comes first, so that no effect waits for it once it is announced.
            if Arc::strong_count(&self.claiming) == 1 {
                let made_way = announced.and_then(|()| turn.make_way());
                announced = made_way.map(|has| self.handovers.set(self.handovers.get() + u64::from(has)));
            }
            if due.is_some() {
                let started = std::time::Instant::now();
                announced = announced.and_then(|()| Ok(self.announce(turn.ledger())?));
                took = started.elapsed().min(STOP_POLL);
            }
            match announced {
                Ok(()) => grants.into_iter().for_each(|grant| _ = grant.send(())),
                Err(_) => self.controls.stop.store(true, Ordering::Relaxed),
            }
        }
        announced
    }

    fn announce(&self, ledger: &mut Ledger) -> Result<(), LedgerError> {
        if let Some((pace, key)) = &self.pace {
            ledger.state().put(key, &json!(pace.borrow().spent(now_ms())))?;
        }
        ledger.announce_delivery()
    }

    /// Tells of a verdict, and stops the run if that is one too many.
    pub(crate) fn note(&self, key: &str, verdict: &Verdict) {
        match verdict {
            Verdict::Failed(cause) | Verdict::Blocked(cause) => self.controls.tell(Event::NotDelivered { key, cause }),
            Verdict::Unknown { is_new: true, cause } => {
                self.controls.tell(Event::Warning(&format!("{key} may or may not have been delivered: {cause}")));
            }
            _ => {}
        }
        let reason = match verdict {
            Verdict::Halted(cause) => Some(cause.clone()),
            _ => self.patience.borrow_mut().note(verdict).filter(|_| !self.keep_going),
        };
        if let Some(reason) = reason {
            self.gave_up.borrow_mut().get_or_insert(reason);
            self.controls.stop.store(true, Ordering::Relaxed);
        }
    }

    /// Has no effect.
    async fn prepare(&self, Errand { envelope, operation }: &Errand) -> Result<(Plan, Sighting), StoreError> {
        let handovers = self.handovers.get();
        let earlier = semel_once::get(self.database.clone(), &self.scope, operation).await?;
        let planned = match plan(envelope, earlier.as_ref(), &self.carrier, self.retries_refusals) {
            Plan::Carry(mut load, trail) if self.carrier.holds_files() && !self.controls.is_stopping() => {
                let (envelope, committer) = (envelope.clone(), Arc::clone(&self.committer));
                let fetch = move || load.fetch(&envelope, &*committer).map(|()| Plan::Carry(load, trail));
                unblocked(fetch).await.unwrap_or_else(Plan::Leave)
            }
            planned => planned,
        };
        Ok((planned, Sighting { record: earlier.map(|record| (record.attempt, record.state)), handovers }))
    }

    async fn attempt(
        &self,
        errand: &Errand,
        prepared: Result<(Plan, Sighting), StoreError>,
        calls: &Calls,
    ) -> (Vec<String>, Verdict) {
        let is_stopping = self.controls.is_stopping();
        match prepared {
            Ok((Plan::Leave(verdict), _)) if !(is_stopping && matches!(verdict, Verdict::Failed(_))) => {
                (Vec::new(), verdict)
            }
            Ok((Plan::Skip(text, trail), seen)) if !is_stopping => {
                let skip = async |_: &Lease<'_, _>| Err(Failure::Final(Setback::Final(text.into())));
                (Vec::new(), self.perform(errand, trail, seen, calls, skip).await)
            }
            Ok((Plan::Carry(load, trail), seen)) if self.take_turn().await => {
                let (addresses, mut was_carried) = (trail.to.clone(), false);
                let verdict = match self.ready(load, &errand.envelope, trail).await {
                    Err(verdict) => verdict,
                    Ok((load, trail)) => {
                        was_carried = true;
                        let carry = async |lease: &Lease<'_, _>| self.carry(load, &errand.envelope, lease, calls).await;
                        self.perform(errand, trail, seen, calls, carry).await
                    }
                };
                self.pace.iter().for_each(|(pace, _)| pace.borrow_mut().end(now_ms(), was_carried));
                (addresses, verdict)
            }
            Err(error) if !is_stopping => (Vec::new(), Verdict::Blocked(error.to_string())),
            _ => (Vec::new(), Verdict::NotStarted),
        }
    }

    /// Waits for the rate, which comes before the claim so that a kill meanwhile leaves no doubt. False on a stop.
    async fn take_turn(&self) -> bool {
        while !self.controls.is_stopping() {
            let started = self.pace.as_ref().map_or(Ok(()), |(pace, _)| pace.borrow_mut().start(now_ms()));
            let Err(wait) = started.map_err(|ms| Duration::from_millis(ms.unsigned_abs())) else { return true };
            if wait >= SLOW && self.told_of_wait.borrow().is_none_or(|until| until < Instant::now()) {
                self.told_of_wait.replace(Some(Instant::now() + wait));
                let minutes = wait.as_secs().div_ceil(60);
                self.controls
                    .tell(Event::Warning(&format!("the rate is used up, and allows more in {minutes} minutes")));
            }
            sleep(wait.min(STOP_POLL)).await;
        }
        false
    }

    async fn ready(&self, mut load: Load, envelope: &Envelope, mut trail: Trail) -> Result<(Load, Trail), Verdict> {
        let (envelope, committer) = (envelope.clone(), Arc::clone(&self.committer));
        let ready = unblocked(move || load.ready(&envelope, &*committer, &mut trail).map(|()| (load, trail))).await?;
        if self.controls.is_stopping() { Err(Verdict::NotStarted) } else { Ok(ready) }
    }

    /// Runs `effect` under the errand's lease. An operation that has failed for good is opened first.
    async fn perform(
        &self,
        Errand { envelope, operation: key }: &Errand,
        mut trail: Trail,
        seen: Sighting,
        calls: &Calls,
        effect: impl AsyncFnOnce(&Lease<'_, codec::Bytes>) -> Result<Vec<u8>, Failure<Setback>>,
    ) -> Verdict {
        let claiming = Arc::clone(&self.claiming);
        if seen.handovers != self.handovers.get() {
            match semel_once::get(self.database.clone(), &self.scope, key).await {
                Ok(Some(now)) if Some((now.attempt, now.state)) != seen.record => {
                    return standing(&now, false).unwrap_or_else(|| Verdict::Failed(OVERTAKEN.into()));
                }
                Ok(_) => {}
                Err(error) => return Verdict::Blocked(error.to_string()),
            }
        }
        if matches!(seen.record, Some((_, State::Failed))) {
            trail.overlook(REOPENED);
            let reopening =
                semel_once::resolve(self.database.clone(), &self.scope, key, Resolution::not_done(REOPENED));
            if let Err(error) = reopening.await {
                return Verdict::Blocked(error.to_string());
            }
        }
        let in_doubt = trail.in_doubt();
        let operation = Operation::new(&self.scope, key, envelope.receipt.sha256.into())
            .and_then(|operation| operation.with_retention(Retention::Forever))
            .and_then(|operation| operation.with_metadata(Trail::LABEL, trail.into_label()))
            .and_then(|operation| match &self.request {
                Some(request) => operation.with_metadata(REQUEST_LABEL, request),
                None => Ok(operation),
            });
        let operation = match operation {
            Ok(operation) => operation.with_codec(codec::Bytes),
            Err(error) => return Verdict::Failed(error.to_string()),
        };
        let mut provider_key = None;
        let outcome = semel_once::execute_leased(self.database.clone(), &operation, async |lease| {
            drop(claiming);
            provider_key = Some(lease.provider_key().to_owned());
            effect(lease).await
        })
        .await;
        let _ = calls.send(Call::Settled);
        match (outcome, provider_key) {
            (Ok(outcome), _) if outcome.was_executed() => Verdict::Sent,
            (Ok(_), _) => Verdict::SentBefore,
            (Err(semel_once::Error::Callback(Setback::NotStarted)), _) => Verdict::NotStarted,
            (Err(semel_once::Error::Callback(Setback::Halted(cause))), _) => Verdict::Halted(cause),
            (Err(semel_once::Error::Callback(Setback::Final(cause))), _) => {
                Verdict::of_refusal(cause.to_string(), true)
            }
            (Err(semel_once::Error::Callback(Setback::Failed(cause))), _) => Verdict::Failed(cause.to_string()),
            (Err(error), Some(provider_key)) => {
                let cause = doubt(&error.to_string(), in_doubt, &provider_key);
                self.unknown.borrow_mut().insert(key.clone(), provider_key);
                Verdict::Unknown { is_new: true, cause }
            }
            (Err(semel_once::Error::InProgress(_)), None) => {
                Verdict::Blocked("something else holds the ledger's database locked".into())
            }
            (Err(error), None) => Verdict::Blocked(error.to_string()),
        }
    }

    async fn carry(
        &self,
        load: Load,
        envelope: &Envelope,
        lease: &Lease<'_, codec::Bytes>,
        calls: &Calls,
    ) -> Result<Vec<u8>, Failure<Setback>> {
        let (grant, granted) = oneshot::channel();
        let _ = calls.send(Call::Claimed(grant));
        granted.await.map_err(|_| Failure::Retryable(Setback::NotStarted))?;
        let mut carrying = pin!(load.carry(envelope, lease, &self.controls.termination));
        if let Ok(carried) = timeout(SLOW, &mut carrying).await {
            return carried;
        }
        self.controls.tell(Event::Warning(&format!("the delivery of {} has been running for a minute", envelope.key)));
        carrying.await
    }

    pub(super) fn record(&self, key: &str) -> Result<Option<Record>, Error> {
        self.runtime.block_on(semel_once::get(self.database.clone(), &self.scope, key)).map_err(failed)
    }

    /// That of a single request is left to its lease.
    pub(crate) fn revoke_running(&self) -> Result<(), Error> {
        for record in self.list(State::Running)?.iter().filter(|it| !it.metadata.contains_key(REQUEST_LABEL)) {
            let revoking = semel_once::revoke(self.database.clone(), &self.scope, &record.id.key);
            self.runtime.block_on(revoking).map_err(failed)?;
        }
        Ok(())
    }

    pub(super) fn list(&self, state: State) -> Result<Vec<Record>, Error> {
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

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

fn failed(error: impl Into<BoxError>) -> Error {
    Error::Deliveries(error.into())
}
