//! Opening an output and its ledger together, and keeping both for one run.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use semel_core::Digest;

use super::marker::{self, Identity, MARKER_FILE, MARKER_VERSION, Marker, Standing};
use super::store::{Book, Table};
use super::turns::RUN_PATIENCE;
use super::{Access, Binding, Changes, Ledger, LedgerError, Role, RunId};
use crate::OutputKey;
use crate::commit::{Commit, CommitError, Committer, RunLock, Target};
use crate::key::fold;
use crate::sums::SumsFile;

const IDENTITY_ROW: &str = "identity";
/// Present from when the ledger is found to be behind until it has caught up. True if it may have missed deliveries.
pub(super) const BEHIND_ROW: &str = "behind";
/// Where there are no locks, a run shows that it lives by writing a marker this often.
const SIGN_OF_LIFE: Duration = Duration::from_secs(3);
/// How long a run with another ledger watches for that sign. If it wrongly sees none, the marker fences the first out.
const WATCH: Duration = Duration::from_secs(12);
const WATCH_PAUSE: Duration = Duration::from_millis(500);
const MAX_MARKER_BYTES: u64 = 64 << 10;

/// Where an output's ledger is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// A SQLite file inside the output, which moves with it.
    Inside(PathBuf),
    /// A SQLite file elsewhere, which may serve many outputs.
    File(PathBuf),
    /// A PostgreSQL URL. The database may serve many outputs.
    #[cfg(feature = "postgres")]
    Postgres(String),
}

/// A run's hold on its output.
pub(super) struct Owner {
    committer: Arc<dyn Committer>,
    lock: RunLock,
    is_remote: bool,
    /// As the ledger has it.
    identity: Identity,
    /// Of the marker as the output has it.
    stored: Option<Digest>,
    marked_at: Instant,
}

/// A marker file. One that is damaged has no marker, and counts as written by an unknown ledger.
struct Stored {
    digest: Digest,
    marker: Option<Marker>,
}

impl Ledger {
    /// The ledger of the output that `committer` writes to, tied to it by a marker under `.semel/`.
    ///
    /// Unlike [`open`](Self::open), it keeps the outputs of one ledger apart, finds an output that has moved, refuses a
    /// second run that comes with another ledger, and notices a ledger that was restored from an older copy. It blocks,
    /// and must not be used on an async runtime's own threads.
    pub fn of_output(committer: Arc<dyn Committer>, address: &Address, access: Access) -> Result<Self, LedgerError> {
        Self::of_output_as(access.into(), committer, address, RUN_PATIENCE)
    }

    /// The same for a guest, which waits for its turn instead of keeping runs out.
    pub(crate) fn as_guest(
        committer: Arc<dyn Committer>,
        address: &Address,
        patience: Duration,
    ) -> Result<Self, LedgerError> {
        Self::of_output_as(Role::Guest, committer, address, patience)
    }

    fn of_output_as(
        role: Role,
        committer: Arc<dyn Committer>,
        address: &Address,
        patience: Duration,
    ) -> Result<Self, LedgerError> {
        let (mut ledger, location, is_remote) = match address {
            Address::Inside(path) => (Self::in_file(path, role)?, String::new(), false),
            Address::File(path) => (Self::in_file(path, role)?, committer.location(), false),
            #[cfg(feature = "postgres")]
            Address::Postgres(url) => (Self::in_postgres(url, role)?, committer.location(), true),
        };
        let first = read_marker(&*committer)?.and_then(|stored| stored.marker);
        let book = ledger.find_book(&*committer, first.as_ref(), &location, is_remote)?;
        ledger.take_book(book, patience)?;

        let lock = if role == Role::Reader { RunLock::Unsupported } else { committer.lock_run()? };
        let stored = read_marker(&*committer)?;
        let marker = stored.as_ref().and_then(|stored| stored.marker.as_ref());
        let identity = ledger.get_one::<Identity>(Table::Output, IDENTITY_ROW)?;
        let standing = match (&stored, marker) {
            (Some(_), None) => Standing::Behind { has_missed_deliveries: true },
            _ => marker::standing(identity.as_ref(), marker),
        };
        let is_other_output = marker.map(|marker| &marker.output) != first.as_ref().map(|marker| &marker.output);
        let is_busy = match (&lock, standing) {
            // It may have got its first marker from whoever had the turn before.
            _ if is_other_output && standing != Standing::Current => true,
            (RunLock::Busy, Standing::Current) => !ledger.may_share_folder(is_remote)?,
            (RunLock::Busy, _) => true,
            (RunLock::Unsupported, Standing::Behind { .. }) if role != Role::Reader => {
                marker.is_some_and(|marker| marker.is_running) && changes_soon(&*committer, stored.as_ref())?
            }
            _ => false,
        };
        if is_busy {
            return Err(LedgerError::OutputBusy(committer.location()));
        }
        ledger.note_standing(&*committer, standing, identity.as_ref(), marker, &location)?;
        if role == Role::Reader {
            return Ok(ledger);
        }

        let next = marker::opening(identity.as_ref(), marker, RunId::random().as_str());
        let mut changes = Changes::new();
        changes.put(Table::Directory, &by_id(&next.output), &book).put(Table::Directory, &by_place(&location), &book);
        if let Some(old) = identity.filter(|old| old.location != location)
            && ledger.get_one(Table::Directory, &by_place(&old.location))? == Some(book)
        {
            changes.remove(Table::Directory, &by_place(&old.location));
        }
        if let Standing::Behind { has_missed_deliveries } = standing {
            let had_missed = ledger.get_one(Table::Output, BEHIND_ROW)? == Some(true);
            changes.put(Table::Output, BEHIND_ROW, &(has_missed_deliveries || had_missed));
        }
        let identity = Identity { location, seen: marker.cloned(), next };
        ledger.commit(changes.put(Table::Output, IDENTITY_ROW, &identity))?;
        let stored = stored.map(|stored| stored.digest);
        let mut owner = Owner { committer, lock, is_remote, identity, stored, marked_at: Instant::now() };
        owner.publish(false)?;
        ledger.owner = Some(owner);
        Ok(ledger)
    }

    /// Call it between a delivery's claim and its effect. It fails if this run has been fenced out, and otherwise
    /// makes sure that no copy of the ledger from before the claim can pass for a current one.
    pub fn announce_delivery(&mut self) -> Result<(), LedgerError> {
        self.advance(Changes::new(), |marker| marker.delivery = Some((marker.run.clone(), marker.counter)))
    }

    /// Tells later runs that this one has ended, which spares one with another ledger a wait on S3.
    pub fn close(mut self) -> Result<(), LedgerError> {
        if self.shows_life() { self.advance(Changes::new(), |marker| marker.is_running = false) } else { Ok(()) }
    }

    /// Fails if another run has taken the ledger or the output.
    pub(crate) fn check_hold(&mut self) -> Result<(), LedgerError> {
        self.commit_held(Changes::new())
    }

    /// Commits `changes` and moves the marker on, so that no copy of the ledger without them passes for a current one.
    pub(crate) fn commit_held(&mut self, changes: Changes) -> Result<(), LedgerError> {
        self.advance(changes, |_| ())
    }

    /// Whether the run that has the folder's lock is no rival: it has made way for this guest, or it has lost its
    /// connection to the ledger, which we hold, and is now fenced out.
    fn may_share_folder(&mut self, is_remote: bool) -> Result<bool, LedgerError> {
        Ok(is_remote || self.has_host()?)
    }

    /// A guest has the folder's lock only for its turn.
    pub(super) fn leave_output(&mut self) {
        if let Some(Owner { lock: lock @ RunLock::Held(_), .. }) =
            self.owner.as_mut().filter(|_| self.role == Role::Guest)
        {
            *lock = RunLock::Busy;
        }
    }

    /// Goes on from the marker that the last writer left, if that was written with this ledger.
    pub(super) fn rejoin_output(&mut self) -> Result<(), LedgerError> {
        let (identity, is_guest) = (self.get_one::<Identity>(Table::Output, IDENTITY_ROW)?, self.is_guest());
        let Some(owner) = &mut self.owner else { return Ok(()) };
        if is_guest {
            owner.lock = owner.committer.lock_run()?;
        }
        let stored = read_marker(&*owner.committer)?.ok_or(LedgerError::Fenced)?;
        let is_current = marker::standing(identity.as_ref(), stored.marker.as_ref()) == Standing::Current;
        let identity = identity.filter(|it| is_current && it.next.ledger == owner.identity.next.ledger);
        (owner.identity, owner.stored) = (identity.ok_or(LedgerError::Fenced)?, Some(stored.digest));
        let (is_locked_out, is_remote) = (is_guest && matches!(owner.lock, RunLock::Busy), owner.is_remote);
        let location = owner.committer.location();
        if is_locked_out && !self.may_share_folder(is_remote)? {
            Err(LedgerError::OutputBusy(location))
        } else {
            Ok(())
        }
    }

    pub(crate) fn show_life(&mut self) -> Result<(), LedgerError> {
        let is_due = self.owner.as_ref().is_some_and(|owner| owner.marked_at.elapsed() >= SIGN_OF_LIFE);
        if is_due && self.shows_life() { self.check_hold() } else { Ok(()) }
    }

    fn shows_life(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| matches!(owner.lock, RunLock::Unsupported))
    }

    fn advance(&mut self, changes: Changes, change: impl FnOnce(&mut Marker)) -> Result<(), LedgerError> {
        let Some(mut owner) = self.owner.take() else { return self.commit(&changes) };
        let advanced = owner.advance(self, changes, change);
        self.owner = Some(owner);
        advanced
    }

    /// By the output's identity, or else by its place. A ledger of version 1 knows neither, and has one book.
    fn find_book(
        &mut self,
        committer: &dyn Committer,
        marker: Option<&Marker>,
        location: &str,
        is_remote: bool,
    ) -> Result<Book, LedgerError> {
        if let Some(marker) = marker
            && let Some(book) = self.get_one(Table::Directory, &by_id(&marker.output))?
        {
            return Ok(book);
        }
        // An output that comes with an identity of its own is not the one that was here before.
        if (marker.is_none() || location.is_empty())
            && let Some(book) = self.get_one(Table::Directory, &by_place(location))?
        {
            return Ok(book);
        }
        let usual = if is_remote { Book::of(location) } else { Book::FIRST };
        self.store.turn_to(usual);
        let is_taken = self.get_one::<Identity>(Table::Output, IDENTITY_ROW)?.is_some()
            || (!is_remote && !location.is_empty() && self.is_stranger_to(committer)?);
        Ok(if is_taken { Book::of(RunId::random().as_str()) } else { usual })
    }

    /// Whether both the output and this book list documents, and the two have none in common.
    fn is_stranger_to(&mut self, committer: &dyn Committer) -> Result<bool, LedgerError> {
        let Some(sums) = SumsFile::read(committer)? else { return Ok(false) };
        let mut is_stranger = false;
        for (name, sha256) in sums.entries().flatten() {
            let listing = self.get_one::<Binding>(Table::Name, &fold(name))?.and_then(|binding| binding.issued);
            if listing.is_some_and(|listing| listing.sha256 == sha256) {
                return Ok(false);
            }
            is_stranger = true;
        }
        Ok(is_stranger && self.has_names()?)
    }

    fn note_standing(
        &mut self,
        committer: &dyn Committer,
        standing: Standing,
        identity: Option<&Identity>,
        marker: Option<&Marker>,
        location: &str,
    ) -> Result<(), LedgerError> {
        let out = committer.location();
        let is_own_past = identity.zip(marker).is_some_and(|(ours, marker)| ours.next.ledger == marker.ledger);
        let notice = match standing {
            Standing::Behind { .. } if is_own_past => {
                format!("the ledger is an older copy: {out} has been used since it was made")
            }
            Standing::Behind { .. } => {
                format!("{out} was last used with another ledger, or with a later state of this one")
            }
            Standing::Ahead => format!("{out} is an older copy: the ledger has seen later runs into it"),
            Standing::Unmarked if !location.is_empty() && self.has_names()? && SumsFile::read(committer)?.is_none() => {
                format!(
                    "the ledger has documents for {out}, which holds no list of them. They stay issued, and are not \
                     delivered again. If this is meant to be a new output, give it another name or another ledger"
                )
            }
            Standing::Unmarked | Standing::Current => return Ok(()),
        };
        self.notices.push(notice);
        Ok(())
    }
}

impl Owner {
    fn advance(
        &mut self,
        ledger: &mut Ledger,
        mut changes: Changes,
        change: impl FnOnce(&mut Marker),
    ) -> Result<(), LedgerError> {
        // After a failed write the output may hold either marker, and the ledger must go on knowing both.
        if self.stored != Some(Digest::of(encode(&self.identity.next))) {
            self.publish(false)?;
        }
        let mut next = self.identity.next.clone();
        (next.counter, next.is_running) = (next.counter.saturating_add(1), true);
        change(&mut next);
        let identity = Identity { seen: Some(self.identity.next.clone()), next, ..self.identity.clone() };
        // A database that has failed over to a lagging copy has lost commits that this run relies on.
        let held = ledger.get_one::<Identity>(Table::Output, IDENTITY_ROW)?;
        if !held.is_some_and(|held| held == self.identity || held.seen == identity.seen) {
            return Err(LedgerError::Fenced);
        }
        ledger.commit(changes.put(Table::Output, IDENTITY_ROW, &identity))?;
        self.identity = identity;
        self.publish(ledger.is_guest())
    }

    /// Replaces only the marker that this run last saw, so of two runs with two ledgers at most one goes on.
    fn publish(&mut self, is_hurried: bool) -> Result<(), LedgerError> {
        let bytes = encode(&self.identity.next);
        let sha256 = Digest::of(&bytes);
        let target = Target::new(self.committer.scheme(), OutputKey::reserved(MARKER_FILE));
        let mut commit = Commit::new("", target, &bytes, sha256);
        commit.replaces = self.stored;
        // A marker fits a disk's sector. One that is torn all the same is unknown, which only makes a run ask.
        let in_place = self.stored.filter(|_| is_hurried || self.identity.next.delivery.is_some());
        let is_written = in_place.map_or(Ok(false), |old| self.committer.overwrite(MARKER_FILE, old, &bytes))?
            || match self.committer.commit(commit) {
                // A server that can create conditionally and not replace so.
                Err(CommitError::Unusable { .. }) if self.stored.is_some() => self.publish_in_two_steps(&bytes)?,
                answer => answer?.is_ok(),
            };
        if !is_written {
            return Err(LedgerError::OutputBusy(self.committer.location()));
        }
        (self.stored, self.marked_at) = (Some(sha256), Instant::now());
        Ok(())
    }

    fn publish_in_two_steps(&self, bytes: &[u8]) -> Result<bool, CommitError> {
        let file = tempfile::NamedTempFile::new().and_then(|file| std::fs::write(&file, bytes).map(|()| file));
        let file = file.map_err(|error| CommitError::storage("write", MARKER_FILE, error))?;
        self.committer.publish_over(MARKER_FILE, file.path(), self.stored)
    }
}

fn by_id(output: &str) -> String {
    format!("id:{output}")
}

pub(super) fn by_place(location: &str) -> String {
    format!("at:{location}")
}

fn encode(marker: &Marker) -> Vec<u8> {
    format!("{}\n", super::to_json(marker)).into_bytes()
}

fn read_marker(committer: &dyn Committer) -> Result<Option<Stored>, LedgerError> {
    let Some(file) = committer.read(MARKER_FILE)? else { return Ok(None) };
    let mut bytes = Vec::new();
    let read = file.take(MAX_MARKER_BYTES).read_to_end(&mut bytes);
    read.map_err(|error| CommitError::storage("read", MARKER_FILE, error))?;
    let fields: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    if let Some(version) = fields["format_version"].as_u64().filter(|&version| version > MARKER_VERSION.into()) {
        let reason =
            format!("its marker has format version {version}, and this semel reads {MARKER_VERSION}; upgrade semel");
        return Err(CommitError::Unusable { location: committer.location(), reason }.into());
    }
    Ok(Some(Stored { digest: Digest::of(&bytes), marker: serde_json::from_value(fields).ok() }))
}

fn changes_soon(committer: &dyn Committer, stored: Option<&Stored>) -> Result<bool, LedgerError> {
    let started = Instant::now();
    while started.elapsed() < WATCH {
        thread::sleep(WATCH_PAUSE);
        if committer.digest(MARKER_FILE)? != stored.map(|stored| stored.digest) {
            return Ok(true);
        }
    }
    Ok(false)
}
