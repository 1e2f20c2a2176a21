//! Finding the output and the ledger that a spec names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use semel_stream::archive::Archive;
use semel_stream::commit::{Committer, FolderCommitter};
use semel_stream::ledger::{Access, Address, Ledger};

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

/// An output and the address of its ledger, which can be opened together any number of times.
pub(crate) struct Place {
    pub committer: Arc<dyn Committer>,
    pub address: Address,
    /// The ledger's file or URL.
    pub state: String,
}

impl Place {
    /// For reading, as it is stored.
    pub(crate) fn look(&self) -> Result<Archive, Error> {
        self.archive(Access::Preview)
    }

    /// For a run, real or dry, which first finishes any withdrawal that was cut short.
    pub(crate) fn open(&self, access: Access) -> Result<Archive, Error> {
        let mut archive = self.archive(access)?;
        archive.heed_withdrawals()?;
        Ok(archive)
    }

    fn archive(&self, access: Access) -> Result<Archive, Error> {
        let ledger = Ledger::of_output(Arc::clone(&self.committer), &self.address, access)?;
        Ok(Archive::new(ledger, Arc::clone(&self.committer)))
    }
}

impl Output {
    pub(crate) fn with_ledger(self, state: Option<&str>) -> Result<Place, Error> {
        let (address, state) = self.ledger(state)?;
        Ok(Place { committer: self.committer.into(), address, state })
    }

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
