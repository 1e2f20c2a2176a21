//! Taking turns at one book: a run, which has it from start to end, and guests, for whom the run makes way.
//!
//! The latches only keep order. The epoch is the guarantee: whoever finds that another has had a turn raises it, which
//! fences out anyone who still believes that the turn is theirs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::store::{Book, EPOCH_ROW, Latch, Table};
use super::{Changes, Ledger, LedgerError, Role, RunId, parse, to_json};

/// How long a run waits for a guest, which may itself be waiting out an outage.
pub(super) const RUN_PATIENCE: Duration = Duration::from_secs(300);
/// A turn may last as long as the wait for it did, up to this, so that each side gets about half of the time.
const LONGEST_SHARE: Duration = Duration::from_millis(250);
/// How often a writer looks whether someone waits.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Turn {
    pub stop: Arc<AtomicBool>,
    /// Until then, nobody is taken to be waiting.
    undisturbed_until: Option<Instant>,
    is_wanted: bool,
}

/// Raised by each opening. The run tells apart two that raised it from the same number, in copies of one database.
#[derive(Serialize, Deserialize)]
struct Epoch {
    number: u64,
    run: RunId,
    /// If a guest raised it, the last run to do so before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<RunId>,
}

impl Epoch {
    fn read(json: &str) -> Result<Self, LedgerError> {
        parse(Table::Output.name(), EPOCH_ROW, json.as_bytes())
    }

    fn last_run(&self) -> &RunId {
        self.host.as_ref().unwrap_or(&self.run)
    }

    /// Whether only guests have raised the epoch since `earlier`.
    fn continues(&self, earlier: &Self) -> bool {
        self.number > earlier.number && self.last_run() == earlier.last_run()
    }
}

impl Ledger {
    /// Lets those who wait with single documents have their turn, and returns whether any has written. Call it often,
    /// whenever this run has no document that is planned and not yet booked. It is cheap if nobody waits.
    pub fn make_way(&mut self) -> Result<bool, LedgerError> {
        if self.is_wanted()? { self.aside(|| ()).map(|((), has_changed)| has_changed) } else { Ok(false) }
    }

    /// Does `work`, for which anyone may have a turn meanwhile. Also returns whether any has written.
    pub fn aside<T>(&mut self, work: impl FnOnce() -> T) -> Result<(T, bool), LedgerError> {
        self.end_turn()?;
        let value = work();
        self.resume(RUN_PATIENCE, false).map(|has_changed| (value, has_changed))
    }

    /// Whether it was opened for single documents, so that a run may be going on too.
    pub fn is_guest(&self) -> bool {
        self.role == Role::Guest
    }

    /// Whether a run is going on. Only a guest may ask.
    pub(crate) fn has_host(&mut self) -> Result<bool, LedgerError> {
        Ok(self.is_guest() && self.store.has_run()?)
    }

    /// Whether someone waits, and this turn has had its share.
    pub(crate) fn is_wanted(&mut self) -> Result<bool, LedgerError> {
        if !self.turn.is_wanted && self.turn.undisturbed_until.is_none_or(|until| until <= Instant::now()) {
            let looked = self.store.try_latch(Latch::Queue);
            self.turn.is_wanted = match looked.and_then(|is_free| self.store.unlatch(Latch::Queue).map(|()| !is_free)) {
                // An outage ends no run that is only waiting, as for its rate.
                Err(LedgerError::Storage { .. }) => false,
                is_wanted => is_wanted?,
            };
            self.turn.undisturbed_until = Some(Instant::now() + LOOK_INTERVAL);
        }
        Ok(self.turn.is_wanted)
    }

    pub(crate) fn end_turn(&mut self) -> Result<(), LedgerError> {
        self.leave_output();
        self.store.unlatch(Latch::Turn)
    }

    /// Gets another turn, and returns whether anyone has written since the last. It fails as fenced if the ledger or
    /// the output is no longer the same, and also if another run has opened them, unless it `accepts_runs`.
    pub(crate) fn resume(&mut self, patience: Duration, accepts_runs: bool) -> Result<bool, LedgerError> {
        self.wait_for_turn(patience)?;
        let resumed = self.rejoin(accepts_runs);
        if resumed.is_err() {
            let _ = self.end_turn();
        }
        resumed
    }

    fn rejoin(&mut self, accepts_runs: bool) -> Result<bool, LedgerError> {
        let Some(ours) = self.epoch.clone().filter(|_| self.role != Role::Reader) else { return Ok(false) };
        let stored = self.stored_epoch()?.filter(|_| !self.store.is_replaced()).ok_or(LedgerError::Fenced)?;
        let has_changed = stored != ours;
        if has_changed {
            let (ours, theirs) = (Epoch::read(&ours)?, Epoch::read(&stored)?);
            if !(accepts_runs || theirs.continues(&ours)) {
                return Err(LedgerError::Fenced);
            }
            self.raise_epoch(ours.run, Some(&theirs), Some(&stored))?;
        }
        // A run has kept its lock on the output.
        if has_changed || self.is_guest() {
            self.rejoin_output()?;
        }
        Ok(has_changed)
    }

    /// Locks the book and raises its epoch, which fences out any run that still believes that it has the lock.
    pub(super) fn take_book(&mut self, book: Book, patience: Duration) -> Result<(), LedgerError> {
        self.book = book;
        self.store.turn_to(book);
        if self.role == Role::Run {
            self.store.lock()?;
        }
        self.wait_for_turn(patience)?;
        let last = self.stored_epoch()?.as_deref().map(Epoch::read).transpose()?;
        self.raise_epoch(RunId::random(), last.as_ref(), None)
    }

    fn stored_epoch(&mut self) -> Result<Option<String>, LedgerError> {
        Ok(self.store.get(Table::Output, &[EPOCH_ROW])?.pop().flatten())
    }

    fn raise_epoch(&mut self, run: RunId, last: Option<&Epoch>, fence: Option<&str>) -> Result<(), LedgerError> {
        let host = last.filter(|_| self.is_guest()).map(|last| last.last_run().clone());
        let epoch = Epoch { number: last.map_or(0, |last| last.number).saturating_add(1), run, host };
        self.store.write(&Changes::new().put(Table::Output, EPOCH_ROW, &epoch).writes, fence)?;
        self.epoch = Some(to_json(&epoch));
        Ok(())
    }

    /// Whoever has just ended a turn must pass the queue too, and so cannot overtake the one who waits there.
    fn wait_for_turn(&mut self, patience: Duration) -> Result<(), LedgerError> {
        let started = Instant::now();
        let has_turn = loop {
            if self.store.try_latch(Latch::Queue)? && self.store.try_latch(Latch::Turn)? {
                break true;
            }
            // A run that is stopping still has its proof to write, so it gives a guest a moment.
            let is_stopped = self.turn.stop.load(Ordering::Relaxed) && started.elapsed() > LONGEST_SHARE * 20;
            if is_stopped || started.elapsed() >= patience {
                break false;
            }
            thread::sleep((started.elapsed() / 8).clamp(LONGEST_PAUSE / 10, LONGEST_PAUSE));
        };
        self.store.unlatch(Latch::Queue)?;
        self.turn.undisturbed_until = Some(Instant::now() + started.elapsed().min(LONGEST_SHARE));
        self.turn.is_wanted = false;
        if has_turn { Ok(()) } else { Err(LedgerError::NoTurn) }
    }
}
