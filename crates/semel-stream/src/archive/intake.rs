//! An input that waits to be issued, with what was found out about it.

use std::sync::Arc;

use semel_core::Digest;

use crate::OutputKey;
use crate::commit::{Commit, CommitError, Committer, Target, read_all};

/// The few files that an output keeps for whoever prepares its next run. They have fixed names under `.semel/intake/`,
/// need neither the ledger nor a run's place, and are all removed by any erasure.
pub struct Intake(Arc<dyn Committer>);

/// One of the files of an [`Intake`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Paper {
    /// The input. It is removed first, so whoever finds it gone after writing another paper must clear it again.
    Input,
    /// The records that would be rejected.
    Rejects,
    /// A document as it would be issued, numbered from 0 and below [`Intake::SAMPLES`].
    Sample(usize),
    /// Whatever else its user must remember.
    Notes,
}

impl Paper {
    fn name(self) -> OutputKey {
        OutputKey::reserved(&match self {
            Self::Input => ".semel/intake/input".into(),
            Self::Rejects => ".semel/intake/rejects.json".into(),
            Self::Sample(index) => format!(".semel/intake/sample-{}.pdf", index % Intake::SAMPLES),
            Self::Notes => ".semel/intake/notes.json".into(),
        })
    }
}

impl Intake {
    /// How many samples it holds.
    pub const SAMPLES: usize = 3;

    /// The intake of the output that `committer` writes to.
    pub fn new(committer: Arc<dyn Committer>) -> Self {
        Self(committer)
    }

    /// Whether the paper is there.
    pub fn has(&self, paper: Paper) -> Result<bool, CommitError> {
        Ok(self.0.sizes(&[&paper.name()])? != [None])
    }

    /// Its content, if it is there.
    pub fn get(&self, paper: Paper) -> Result<Option<Vec<u8>>, CommitError> {
        read_all(&*self.0, paper.name().as_str())
    }

    /// Replaces it, whole and durably.
    pub fn put(&self, paper: Paper, bytes: &[u8]) -> Result<(), CommitError> {
        let name = paper.name();
        let mut commit = Commit::new("", Target::new(self.0.scheme(), name.clone()), bytes, Digest::of(bytes));
        commit.replaces = self.0.digest(name.as_str())?;
        self.0.commit(commit)?.map(drop).map_err(|refusal| CommitError::storage("write", name, refusal))
    }

    /// Removes every paper.
    pub fn clear(&self) -> Result<(), CommitError> {
        let samples = (0..Self::SAMPLES).map(Paper::Sample);
        for name in [Paper::Input, Paper::Rejects].into_iter().chain(samples).chain([Paper::Notes]).map(Paper::name) {
            self.0.digest(name.as_str())?.map_or(Ok(()), |found| self.0.remove(&name, found))?;
        }
        Ok(())
    }
}
