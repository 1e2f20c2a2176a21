//! Delivering documents as a run commits them.

use std::cell::RefCell;
use std::sync::Arc;

use semel_once::State;
use semel_stream::ledger::Ledger;
use semel_stream::run::{BoxError, CommittedDocument, Delivery, Summary, Turn};

use super::{Ambiguity, Deliveries, Dispatcher, Envelope, Errand};
use crate::Error;

pub(crate) struct RunDeliveries {
    dispatcher: Dispatcher,
    tally: RefCell<Deliveries>,
}

impl RunDeliveries {
    pub(crate) fn new(dispatcher: Dispatcher) -> Self {
        Self { dispatcher, tally: RefCell::default() }
    }

    /// Adds what only the end of a run can tell: every ambiguous delivery, and the documents that were never offered.
    pub(crate) fn finish(self, ledger: &mut Ledger, summary: &Summary) -> Result<Deliveries, Error> {
        let (dispatcher, mut deliveries) = (self.dispatcher, self.tally.into_inner());
        deliveries.sent_before += summary.assumed_delivered;
        deliveries.gave_up = dispatcher.gave_up.take();
        dispatcher.revoke_running()?;
        for key in &summary.unoffered {
            let operation = ledger.revision(key)?.map(|(revision, sha256)| Ledger::delivery_key(key, revision, sha256));
            let record = operation.map(|operation| dispatcher.record(&operation)).transpose()?.flatten();
            if !matches!(record.map(|it| it.state), Some(State::Done | State::Ambiguous)) {
                let is_absent = summary.held_back.binary_search(key).is_err() || !ledger.is_committed(key)?;
                if is_absent { &mut deliveries.not_in_input } else { &mut deliveries.held_back }.push(key.clone());
            }
        }
        let mut unknown = dispatcher.unknown.take();
        let listed = dispatcher.list(State::Ambiguous)?.into_iter();
        unknown.extend(listed.map(|record| (record.id.key, record.provider_key.unwrap_or_default())));
        let ambiguity =
            |(operation, provider_key)| Ambiguity { scope: dispatcher.scope.clone(), operation, provider_key };
        deliveries.ambiguous = unknown.into_iter().map(ambiguity).collect();
        Ok(deliveries)
    }
}

impl Delivery for RunDeliveries {
    fn deliver(&mut self, documents: &[CommittedDocument], ledger: &mut Ledger) -> Result<(), BoxError> {
        self.deliver_in_turns(documents, ledger)
    }

    fn deliver_in_turns(&mut self, documents: &[CommittedDocument], turn: &mut dyn Turn) -> Result<(), BoxError> {
        let errand = |CommittedDocument { manifest, receipt, revision, .. }: &CommittedDocument| Errand {
            envelope: Envelope::new(
                &*self.dispatcher.committer,
                manifest.key(),
                *revision,
                receipt,
                Arc::clone(&manifest.variables),
            ),
            operation: Ledger::delivery_key(manifest.key(), *revision, receipt.sha256),
        };
        let errands: Vec<_> = documents.iter().map(errand).collect();
        Ok(self
            .dispatcher
            .deliver(&errands, turn, |envelope, _, verdict| self.tally.borrow_mut().count(&envelope.key, &verdict))?)
    }
}
