use std::io::Read;
use std::path::Path;

use jiff::Timestamp;
use semel_core::Digest;

use super::{Commit, CommitError, Committer, Receipt, Refusal};
use crate::OutputKey;

/// Answers as another committer would, and writes nothing: the committer of a dry run.
pub struct PreviewCommitter(Box<dyn Committer>);

impl PreviewCommitter {
    /// A preview of what `real` would do.
    pub fn new(real: Box<dyn Committer>) -> Self {
        Self(real)
    }
}

impl Committer for PreviewCommitter {
    fn scheme(&self) -> &str {
        self.0.scheme()
    }

    fn location(&self) -> String {
        self.0.location()
    }

    fn is_durable(&self) -> bool {
        false
    }

    fn commit_batch(&self, commits: &[Commit<'_>]) -> Result<Vec<Result<Receipt, Refusal>>, CommitError> {
        let preview = |commit: &Commit<'_>| {
            let found = self.digest(commit.target.key.as_str())?;
            let action = commit.check(self.scheme()).and_then(|()| commit.decide(found));
            Ok(action.map(|action| commit.receipt(action, Timestamp::now())))
        };
        commits.iter().map(preview).collect()
    }

    fn sizes(&self, keys: &[&OutputKey]) -> Result<Vec<Option<u64>>, CommitError> {
        self.0.sizes(keys)
    }

    fn remove(&self, _: &OutputKey, _: Digest) -> Result<(), CommitError> {
        Ok(())
    }

    fn read(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>, CommitError> {
        self.0.read(name)
    }

    fn list(&self) -> Result<Vec<String>, CommitError> {
        self.0.list()
    }

    fn publish(&self, _: &str, _: &Path) -> Result<(), CommitError> {
        Ok(())
    }
}
