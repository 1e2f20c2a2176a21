//! Publishing bytes exactly once.
//!
//! A [`Committer`] is the guarantee that everything else rests on: whatever is rendered twice, lost or retried, a name
//! gets one content, appears whole, and is never replaced by accident.

pub(crate) mod disk;
mod folder;
mod preview;
#[cfg(feature = "s3")]
mod s3;
mod staging;

use std::io::Read;
use std::path::Path;

use jiff::Timestamp;
use semel_core::Digest;
use serde::{Deserialize, Serialize};

pub use folder::FolderCommitter;
pub use preview::PreviewCommitter;
#[cfg(feature = "s3")]
pub use s3::S3Committer;

use crate::finish::{Companion, Finish};
use crate::{Failure, OutputKey, code};

/// A place where documents are published. Several threads and processes may use one place at once.
pub trait Committer: Send + Sync {
    /// The scheme of the targets that it serves, such as `file` or `s3`.
    fn scheme(&self) -> &str;

    /// The place, as a user would name it.
    fn location(&self) -> String;

    /// Whether a receipt still holds after the process or the machine is lost.
    fn is_durable(&self) -> bool;

    /// Commits each document or refuses it, and answers in the same order.
    ///
    /// The digest is computed anew. A name appears whole or not at all, equal bytes are reused without a write, and
    /// other bytes are replaced only as [`Commit::replacing`] allows. Every receipt is durable when this returns.
    /// After an error any of the batch may be in place, and committing it again is safe.
    fn commit_batch(&self, commits: &[Commit<'_>]) -> Result<Vec<Result<Receipt, Refusal>>, CommitError>;

    /// Commits one document.
    fn commit(&self, commit: Commit<'_>) -> Result<Result<Receipt, Refusal>, CommitError> {
        self.commit_batch(&[commit])?
            .pop()
            .ok_or_else(|| CommitError::storage("commit to", self.location(), "no answer"))
    }

    /// Does ahead what it can for a commit of `bytes` that may follow while the result lives. Nothing gets a name, and
    /// dropping the result leaves nothing. This changes only the speed.
    fn stage(&self, _bytes: &[u8]) -> Option<Box<dyn Send>> {
        None
    }

    /// The size of each document, or `None` where there is none.
    fn sizes(&self, keys: &[&OutputKey]) -> Result<Vec<Option<u64>>, CommitError>;

    /// Durably removes a document if it has the expected digest, and otherwise leaves it.
    fn remove(&self, key: &OutputKey, expected: Digest) -> Result<(), CommitError>;

    /// Opens a document or one of the run's own files, by the name that [`Self::list`] gives.
    fn read(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>, CommitError>;

    /// The digest of what is stored under `name`, from its bytes.
    fn digest(&self, name: &str) -> Result<Option<Digest>, CommitError> {
        let digest = self.read(name)?.map(Digest::of_reader).transpose();
        digest.map_err(|error| CommitError::storage("read", format!("{}/{name}", self.location()), error))
    }

    /// Names everything stored, outside `.semel/`, in any order.
    fn list(&self) -> Result<Vec<String>, CommitError>;

    /// Names everything in `.semel/archive/`. An erasure finds there the copies that a lost ledger knew of.
    fn list_superseded(&self) -> Result<Vec<String>, CommitError> {
        Ok(Vec::new())
    }

    /// Atomically and durably replaces one of the run's own files, such as `SHA256SUMS`, with a copy of `content`.
    fn publish(&self, name: &str, content: &Path) -> Result<(), CommitError>;

    /// Like [`publish`](Self::publish), if the file has the digest `expected`, or is absent for `None`. Returns whether
    /// it had. The default compares and publishes in two steps.
    fn publish_over(&self, name: &str, content: &Path, expected: Option<Digest>) -> Result<bool, CommitError> {
        if self.digest(name)? == expected { self.publish(name, content).map(|()| true) } else { Ok(false) }
    }

    /// Durably adds to one of the run's own files, if it has `size_bytes` and this place can do so without copying it.
    /// Returns whether it did. A crash may leave a part of `bytes`.
    fn append(&self, _name: &str, _size_bytes: u64, _bytes: &[u8]) -> Result<bool, CommitError> {
        Ok(false)
    }

    /// Durably writes over one of the run's own files where it is, if it has the digest `expected` and the length of
    /// `bytes`, and this place can do so faster than replace it. Returns whether it did. A crash may leave a mix of both.
    fn overwrite(&self, _name: &str, _expected: Digest, _bytes: &[u8]) -> Result<bool, CommitError> {
        Ok(false)
    }

    /// Keeps other runs out of this place for as long as the result lives, if the place has locks. It does not wait.
    fn lock_run(&self) -> Result<RunLock, CommitError> {
        Ok(RunLock::Unsupported)
    }
}

pub(crate) const ARCHIVE_FOLDER: &str = ".semel/archive";

pub(crate) fn read_all(committer: &dyn Committer, name: &str) -> Result<Option<Vec<u8>>, CommitError> {
    let Some(mut file) = committer.read(name)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|error| CommitError::storage("read", name, error))?;
    Ok(Some(bytes))
}

/// The digest of each name, read on several threads.
pub(crate) fn digests(committer: &dyn Committer, names: &[&str]) -> Result<Vec<Option<Digest>>, CommitError> {
    in_parallel(names, |name| committer.digest(name))
}

/// What `read` gives for each item, in their order.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    read: impl Fn(&T) -> Result<R, CommitError> + Sync,
) -> Result<Vec<R>, CommitError> {
    /// Enough to hide the latency of an object store, and to fill the cores on a local disk.
    const PARALLEL_READS: usize = 16;
    let read = |items: &[T]| items.iter().map(&read).collect::<Result<Vec<_>, _>>();
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(PARALLEL_READS).max(1));
        let readers: Vec<_> = shares.map(|items| scope.spawn(|| read(items))).collect();
        let joined = readers.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(joined.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    })
}

/// The answer of [`Committer::lock_run`].
#[non_exhaustive]
pub enum RunLock {
    /// The lock is ours until this is dropped, or the process ends.
    Held(Box<dyn Send>),
    /// Another run has it.
    Busy,
    /// The place has no locks.
    Unsupported,
}

/// Where a document goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Target {
    /// The kind of place: `file` or `s3`.
    pub scheme: String,
    /// The path inside it.
    pub key: OutputKey,
}

impl Target {
    /// The target `key` in a place of the kind `scheme`.
    pub fn new(scheme: impl Into<String>, key: OutputKey) -> Self {
        Self { scheme: scheme.into(), key }
    }
}

/// One document to publish.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit<'a> {
    /// Copied into the receipt.
    pub job_id: &'a str,
    /// Where it goes.
    pub target: Target,
    /// Its content.
    pub bytes: &'a [u8],
    /// The digest declared for `bytes`.
    pub sha256: Digest,
    /// The only other content that it may replace.
    pub replaces: Option<Digest>,
}

impl<'a> Commit<'a> {
    /// A commit that replaces nothing.
    pub fn new(job_id: &'a str, target: Target, bytes: &'a [u8], sha256: Digest) -> Self {
        Self { job_id, target, bytes, sha256, replaces: None }
    }

    /// Allows it to replace content with the digest `expected`, and no other, so a late writer cannot undo a newer one.
    pub fn replacing(self, expected: Digest) -> Self {
        Self { replaces: Some(expected), ..self }
    }

    /// The checks that every committer makes before it looks at what is stored.
    pub fn check(&self, scheme: &str) -> Result<(), Refusal> {
        let (key, actual) = (self.target.key.clone(), Digest::of(self.bytes));
        if self.target.scheme != scheme {
            let reason = format!("its scheme is `{}`, and this output takes `{scheme}`", self.target.scheme);
            Err(Refusal::Unsupported { key, reason })
        } else if actual != self.sha256 {
            Err(Refusal::Integrity { key, declared: self.sha256, actual })
        } else {
            Ok(())
        }
    }

    /// What to do, given the digest found under its name.
    pub fn decide(&self, found: Option<Digest>) -> Result<Action, Refusal> {
        match found {
            None => Ok(Action::Create),
            Some(found) if found == self.sha256 => Ok(Action::Reuse),
            Some(found) if Some(found) == self.replaces => Ok(Action::Replace),
            Some(found) => Err(Refusal::Conflict { key: self.target.key.clone(), found }),
        }
    }

    /// The receipt for having done `action`.
    pub fn receipt(&self, action: Action, committed_at: Timestamp) -> Receipt {
        Receipt {
            job_id: self.job_id.into(),
            target: self.target.clone(),
            sha256: self.sha256,
            size_bytes: self.bytes.len() as u64,
            reused: action == Action::Reuse,
            committed_at,
            xml: None,
            finish: None,
            edition: None,
        }
    }
}

/// What a commit that is not refused comes down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The name is free.
    Create,
    /// The same bytes are there already.
    Reuse,
    /// The bytes that it may replace are there.
    Replace,
}

/// Proof that a document is durably in place. Reading its JSON refuses a missing, unknown or malformed field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Receipt {
    /// The job that asked for it.
    pub job_id: String,
    /// Where it is.
    pub target: Target,
    /// The digest of its bytes.
    pub sha256: Digest,
    /// How many bytes it has.
    pub size_bytes: u64,
    /// Whether the same bytes were there already, so that nothing was written.
    pub reused: bool,
    /// When this receipt was made, also for a reused document.
    pub committed_at: Timestamp,
    /// The e-invoice that is in place beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xml: Option<Companion>,
    /// How it was finished, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
    /// The renderer's [edition](crate::Manifest::edition) that made it, if that is known. Version 0.1 had only the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<u32>,
}

impl Receipt {
    /// Whether both speak for the same bytes under the same names.
    pub(crate) fn has_files_of(&self, other: &Self) -> bool {
        (&self.target.key, self.sha256, &self.xml) == (&other.target.key, other.sha256, &other.xml)
    }
}

/// Why one document was not committed. The rest of its batch is not affected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// [`code::COMMIT_INTEGRITY`].
    #[error("{key} has the SHA-256 {actual}, not the declared {declared}")]
    Integrity {
        /// The target.
        key: OutputKey,
        /// The digest that came with the bytes.
        declared: Digest,
        /// The digest that they have.
        actual: Digest,
    },
    /// [`code::COMMIT_CONFLICT`].
    #[error("{key} already exists with other content; move it away, or overwrite it on purpose")]
    Conflict {
        /// The target.
        key: OutputKey,
        /// The digest of what is there.
        found: Digest,
    },
    /// [`code::COMMIT_TARGET`].
    #[error("{key} cannot be written: {reason}")]
    Unsupported {
        /// The target.
        key: OutputKey,
        /// What is in the way.
        reason: String,
    },
}

impl Refusal {
    /// Its stable code.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Integrity { .. } => code::COMMIT_INTEGRITY,
            Self::Conflict { .. } => code::COMMIT_CONFLICT,
            Self::Unsupported { .. } => code::COMMIT_TARGET,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.code(), refusal.to_string())
    }
}

/// The place itself failed, or cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CommitError {
    /// The place is not one that documents can safely be committed to.
    #[error("cannot use {location} as the output: {reason}")]
    Unusable {
        /// The place.
        location: String,
        /// Why, and what to do.
        reason: String,
    },
    /// A read or write failed, as on a full disk.
    #[error("could not {action} {location}: {source}")]
    Storage {
        /// What was being done.
        action: &'static str,
        /// To what.
        location: String,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl CommitError {
    /// A [`CommitError::Storage`].
    pub fn storage(
        action: &'static str,
        location: impl ToString,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::Storage { action, location: location.to_string(), source: source.into() }
    }
}
