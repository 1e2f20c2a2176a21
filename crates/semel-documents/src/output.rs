//! Finding the output and the ledger that a spec names.

use std::path::{Path, PathBuf};

use semel_stream::commit::{Committer, FolderCommitter};
use semel_stream::ledger::Address;

use crate::Error;

/// An output, before anything is locked or written.
pub(crate) struct Output {
    pub committer: Box<dyn Committer>,
    own_ledger: Option<PathBuf>,
}

/// The committer for a folder or `s3://BUCKET/PREFIX`, as [`verify`](semel_stream::audit::verify) and a fleet's workers
/// need it. It writes nothing.
pub fn open_output(out: &str) -> Result<Box<dyn Committer>, Error> {
    Output::open(out).map(|output| output.committer)
}

impl Output {
    pub(crate) fn open(out: &str) -> Result<Self, Error> {
        if out.is_empty() {
            return Err(Error::NoOutput);
        }
        #[cfg(feature = "s3")]
        if out.starts_with("s3://") {
            let bucket = semel_stream::commit::S3Committer::connect(out)?;
            return Ok(Self { own_ledger: None, committer: Box::new(bucket) });
        }
        let folder = FolderCommitter::new(out)?;
        Ok(Self { own_ledger: Some(folder.ledger_path()), committer: Box::new(folder) })
    }

    /// The ledger's address, and the same as text.
    pub(crate) fn ledger(&self, state: Option<&str>) -> Result<(Address, String), Error> {
        let is_own = |state: &str, own: &Path| {
            std::path::absolute(state).is_ok_and(|path| path == own)
                || Path::new(state).canonicalize().is_ok_and(|path| own.canonicalize().is_ok_and(|own| own == path))
        };
        Ok(match (state, &self.own_ledger) {
            (Some(url), _) if url.contains("://") => (Address::Postgres(url.into()), url.into()),
            (Some(file), Some(own)) if is_own(file, own) => (Address::Inside(own.clone()), file.into()),
            (Some(file), _) => (Address::File(file.into()), file.into()),
            (None, Some(own)) => {
                (Address::Inside(own.clone()), own.to_str().ok_or_else(|| Error::NotUtf8(own.clone()))?.into())
            }
            (None, None) => return Err(Error::NoLedger),
        })
    }
}
