//! Opens what `--out` and `--state` name.

use std::path::PathBuf;

use semel_stream::commit::{CommitError, Committer, FolderCommitter, S3Committer};
use semel_stream::ledger::{Access, Ledger};
use semel_stream::run::BoxError;

pub(crate) struct Output {
    pub committer: Box<dyn Committer>,
    own_ledger: Option<PathBuf>,
}

impl Output {
    /// Writes nothing.
    pub(crate) fn open(out: &str) -> Result<Self, CommitError> {
        if out.starts_with("s3://") {
            return Ok(Self { own_ledger: None, committer: Box::new(S3Committer::connect(out)?) });
        }
        let folder = FolderCommitter::new(out)?;
        Ok(Self { own_ledger: Some(folder.ledger_path()), committer: Box::new(folder) })
    }

    /// The ledger's file or URL.
    pub(super) fn state(&self, given: Option<&str>) -> Result<String, BoxError> {
        match (given, &self.own_ledger) {
            (Some(state), _) => Ok(state.into()),
            (None, Some(path)) => Ok(path.to_str().ok_or("the output's path is not UTF-8; give --state")?.into()),
            (None, None) => Err("a bucket cannot hold the ledger; add --state FILE or --state postgres://...".into()),
        }
    }

    pub(super) fn ledger(&self, state: &str, access: Access) -> Result<Ledger, BoxError> {
        Ok(if state.contains("://") {
            Ledger::connect(state, &self.committer.location(), access)?
        } else {
            Ledger::open(state, access)?
        })
    }
}
