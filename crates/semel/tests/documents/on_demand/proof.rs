//! A check of the proof that requests overlap.

use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use semel_core::Digest;
use semel_stream::OutputKey;
use semel_stream::audit::{VerifyError, verify};
use semel_stream::commit::{Commit, CommitError, Committer, FolderCommitter, Receipt, Refusal};

use super::{NUMBERED, Server, project, record};

/// An output that gains a document whenever it is listed, for as long as any are left.
struct Busy<'a> {
    folder: FolderCommitter,
    server: &'a Server,
    left: AtomicUsize,
}

impl Committer for Busy<'_> {
    fn list(&self) -> Result<Vec<String>, CommitError> {
        if self.left.load(Ordering::Relaxed) > 0 {
            let left = self.left.fetch_sub(1, Ordering::Relaxed);
            self.server.issue(&record(&format!("S{left}-{}", self.folder.list()?.len()))).expect(201);
        }
        self.folder.list()
    }

    fn read(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>, CommitError> {
        self.folder.read(name)
    }

    fn scheme(&self) -> &str {
        self.folder.scheme()
    }

    fn location(&self) -> String {
        self.folder.location()
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn sizes(&self, keys: &[&OutputKey]) -> Result<Vec<Option<u64>>, CommitError> {
        self.folder.sizes(keys)
    }

    fn commit_batch(&self, _: &[Commit<'_>]) -> Result<Vec<Result<Receipt, Refusal>>, CommitError> {
        unreachable!("a check writes nothing")
    }

    fn remove(&self, _: &OutputKey, _: Digest) -> Result<(), CommitError> {
        unreachable!("a check writes nothing")
    }

    fn publish(&self, _: &str, _: &Path) -> Result<(), CommitError> {
        unreachable!("a check writes nothing")
    }
}

#[test]
fn a_check_that_requests_overlap_finds_only_what_is_wrong() {
    let desk = project(&[], NUMBERED);
    let server = Server::start(&desk, "");
    server.issue(&record("A")).expect(201);
    let check = |left: usize| {
        verify(&Busy { folder: FolderCommitter::new(desk.path("out")).unwrap(), server: &server, left: left.into() })
    };
    let found = check(2).unwrap();
    assert!(found.is_clean() && found.intact == 3, "{found:?}");
    assert!(matches!(check(100), Err(VerifyError::Changing(_))));

    desk.write("out/A.pdf", "forged");
    desk.write("out/stray.pdf", "");
    let found = check(3).unwrap();
    assert_eq!((found.altered, found.extra), (vec!["A.pdf".to_owned()], vec!["stray.pdf".to_owned()]));
}
