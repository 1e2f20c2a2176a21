//! The clerk's hold on the output: getting a turn, committing, and the proof that it owes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Shared;
use crate::Renderer;
use crate::archive::{Archive, ArchiveError};
use crate::audit::{extend_proof, rewrite_proof};
use crate::ledger::{Access, Ledger, LedgerError};
use crate::record::Totals;
use crate::run::Answer;
use crate::run::single::{Group, Memory, Placed};

/// How long a proof that must be written whole waits for more documents, or for the run that has promised it.
const PROOF_DELAY: Duration = Duration::from_secs(1);
/// It also waits this many times as long as the last one took.
const PROOF_REST: u32 = 9;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// A ledger that has not been needed for this long is closed, which leaves SQLite's one file whole.
const IDLE: Duration = Duration::from_secs(30);

pub(super) struct Office<'a> {
    shared: &'a Shared,
    open: Option<(Archive, Memory)>,
    pub has_turn: bool,
    used_at: Instant,
    /// When to see to the proof, if it may lack something.
    proof_due: Option<Instant>,
    rested_at: Instant,
    /// Zero, over the fields that the last record was added up by.
    pub totals: Option<Totals>,
}

impl<'a> Office<'a> {
    pub(super) fn new(shared: &'a Shared) -> Self {
        let now = Instant::now();
        let mut office =
            Self { shared, open: None, has_turn: false, used_at: now, proof_due: None, rested_at: now, totals: None };
        let is_unproved = || {
            let mut ledger = Ledger::of_output(Arc::clone(&shared.committer), &shared.address, Access::Preview)?;
            Ok::<_, LedgerError>(ledger.has_names()? && ledger.read_balance(&*shared.committer)?.is_none())
        };
        match is_unproved() {
            Ok(is_unproved) => office.proof_due = is_unproved.then_some(now),
            Err(error) => office.fail(&error.into()),
        }
        office
    }

    /// Only during a turn.
    pub(super) fn books(&mut self) -> (&mut Ledger, &mut Memory) {
        let (archive, memory) = self.open.as_mut().expect("a turn has the ledger open");
        (archive.ledger(), memory)
    }

    /// Returns whether it got a turn in time.
    pub(super) fn begin_turn(&mut self) -> Result<bool, ArchiveError> {
        let Shared { committer, address, options, .. } = self.shared;
        let resumed = self.open.as_mut().map(|(archive, _)| archive.ledger().resume(options.patience, true));
        let opened = match (resumed, self.open.take()) {
            (Some(Ok(true)), Some((mut archive, _))) => archive.recover().map(|()| archive),
            (Some(resumed @ (Ok(false) | Err(LedgerError::NoTurn))), open) => {
                (self.open, self.has_turn) = (open, resumed.is_ok());
                return Ok(self.has_turn);
            }
            // Opening tells what has happened to the ledger or the output.
            (_, stale) => {
                drop(stale);
                Archive::as_guest(Arc::clone(committer), address, options.patience)
            }
        };
        let mut archive = match opened {
            Err(ArchiveError::Ledger(LedgerError::NoTurn)) => return Ok(false),
            opened => opened?,
        };
        archive.take_notices().iter().for_each(|notice| (options.notify)(notice));
        let memory = Memory::of(archive.ledger(), &**committer)?;
        if archive.ledger().read_balance(&**committer)?.is_none() {
            self.owe_proof();
        }
        (self.open, self.has_turn) = (Some((archive, memory)), true);
        Ok(true)
    }

    pub(super) fn end_turn(&mut self) -> Result<(), ArchiveError> {
        (self.has_turn, self.used_at) = (false, Instant::now());
        Ok(self.books().0.end_turn()?)
    }

    /// Lets go of everything, and later finishes what was cut short.
    pub(super) fn fail(&mut self, error: &ArchiveError) {
        (self.shared.options.notify)(&error.to_string());
        (self.open, self.has_turn) = (None, false);
        self.proof_due = Some(Instant::now() + PAUSE_AFTER_FAILURE);
    }

    /// Call it before anything is added to a group.
    pub(super) fn load_balance(&mut self) -> Result<(), ArchiveError> {
        let (shared, wanted) = (self.shared, self.totals.clone());
        let (ledger, _) = self.books();
        let balance = ledger.read_balance(&*shared.committer)?;
        ledger.balance = balance.filter(|it| wanted.is_none() || it.totals.as_ref().map(Totals::zero) == wanted);
        Ok(())
    }

    /// The bookings come last, with the balance. Until then the intents account for what the lists have gained.
    ///
    /// The answers hold whatever happens next, but the ledger needs a sync before anything else is done.
    pub(super) fn commit(
        &mut self,
        group: Group<'_>,
        renderer: &mut dyn Renderer,
    ) -> Result<Vec<Answer>, ArchiveError> {
        let shared = self.shared;
        let (ledger, memory) = self.books();
        let Placed { answers, mut bookings, is_foretold } =
            group.commit((ledger, memory), renderer, &*shared.options.notify)?;
        let balance = ledger.balance.take();
        let is_proved = balance.map_or(Ok(false), |it| extend_proof(ledger, &*shared.committer, it, &mut bookings))?;
        if is_foretold && is_proved { ledger.commit_foretold(&bookings) } else { ledger.commit(&bookings) }?;
        if !is_proved {
            self.owe_proof();
        }
        Ok(answers)
    }

    /// In a folder the lists can be added to again once they are whole. Elsewhere they never can, so one writing
    /// serves many documents.
    fn owe_proof(&mut self) {
        let now = Instant::now();
        self.proof_due = match self.shared.committer.scheme() {
            "file" => Some(now),
            _ => self.proof_due.or(Some(self.rested_at.max(now + PROOF_DELAY))),
        };
    }

    pub(super) fn hasten_proof(&mut self) {
        self.proof_due = self.proof_due.map(|_| Instant::now());
    }

    /// It needs no turn, so a run is not disturbed for a proof that it will write itself.
    pub(super) fn is_proof_due(&mut self) -> Result<bool, ArchiveError> {
        let is_due = self.proof_due.is_some_and(|due| due <= Instant::now());
        match &mut self.open {
            Some((archive, _)) if is_due => {
                let is_promised = archive.ledger().is_proof_promised()?;
                if is_promised {
                    self.proof_due = Some(Instant::now() + PROOF_DELAY);
                }
                Ok(!is_promised)
            }
            _ => Ok(is_due),
        }
    }

    /// Only during a turn.
    pub(super) fn prove_if_due(&mut self) -> Result<(), ArchiveError> {
        let (started, committer, is_due) = (Instant::now(), &*self.shared.committer, self.is_proof_due()?);
        let Some((archive, _)) = self.open.as_mut().filter(|_| is_due) else { return Ok(()) };
        if archive.ledger().read_balance(committer)?.is_none() {
            archive.recover()?;
            archive.take_notices().iter().for_each(|notice| (self.shared.options.notify)(notice));
            if archive.ledger().has_names()? {
                rewrite_proof(archive.ledger(), committer, self.totals.clone())?;
            }
        }
        (self.proof_due, self.rested_at) = (None, Instant::now() + started.elapsed() * PROOF_REST);
        Ok(())
    }

    /// Between turns: closes a ledger that is idle, and says when there is next something to do.
    pub(super) fn rest(&mut self) -> Option<Instant> {
        self.open.take_if(|_| self.proof_due.is_none() && self.used_at.elapsed() >= IDLE);
        self.proof_due.or(self.open.as_ref().map(|_| self.used_at + IDLE))
    }
}
