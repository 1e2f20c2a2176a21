//! The suite that every committer passes, and what only a folder can get wrong.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Arc;

use jiff::Timestamp;
use semel_core::{Digest, ManualClock};
use semel_stream::OutputKey;
use semel_stream::commit::{Commit, CommitError, Committer, FolderCommitter, PreviewCommitter, Refusal, Target};

fn key(name: &str) -> OutputKey {
    OutputKey::new(name).unwrap()
}

pub(crate) fn commit<'a>(committer: &dyn Committer, name: &str, bytes: &'a [u8]) -> Commit<'a> {
    Commit::new("job", Target::new(committer.scheme(), key(name)), bytes, Digest::of(bytes))
}

pub(crate) fn stored(committer: &dyn Committer, name: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    committer.read(name).unwrap()?.read_to_end(&mut bytes).unwrap();
    Some(bytes)
}

/// `empty` gives a committer on a new, empty place each time.
pub(crate) fn suite(mut empty: impl FnMut() -> Box<dyn Committer>) {
    let cases: [fn(&dyn Committer); 8] = [
        staging_changes_no_answer,
        equal_bytes_are_reused,
        a_refusal_does_not_stop_its_batch,
        only_the_expected_digest_is_replaced,
        only_the_expected_digest_is_removed,
        one_name_twice_in_a_batch_gets_one_content,
        of_racing_writers_one_wins,
        the_runs_own_files_are_replaced_and_listed,
    ];
    for case in cases {
        case(&*empty());
    }
}

fn equal_bytes_are_reused(committer: &dyn Committer) {
    let name = "2026/Müller & Söhne #1 100%.pdf";
    let first = committer.commit(commit(committer, name, b"one")).unwrap().unwrap();
    let again = committer.commit(commit(committer, name, b"one")).unwrap().unwrap();
    assert_eq!((first.reused, first.size_bytes, first.sha256), (false, 3, Digest::of(b"one")));
    assert_eq!((again.reused, &again.target), (true, &first.target));
    assert_eq!(stored(committer, name).unwrap(), b"one");
    assert_eq!(committer.sizes(&[&key("none.pdf"), &key(name)]).unwrap(), [None, Some(3)]);
    assert_eq!(committer.list().unwrap(), [name]);
    assert!(committer.is_durable());
}

fn staging_changes_no_answer(committer: &dyn Committer) {
    committer.commit(commit(committer, "taken.pdf", b"first")).unwrap().unwrap();
    let _staged = [b"one", b"two"].map(|bytes| committer.stage(bytes));
    assert_eq!(committer.list().unwrap(), ["taken.pdf"]);
    let batch = [("taken.pdf", b"two"), ("a.pdf", b"one"), ("b.pdf", b"one"), ("c.pdf", b"new")];
    let answers = committer.commit_batch(&batch.map(|(name, bytes)| commit(committer, name, bytes))).unwrap();
    assert_eq!(answers.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true, true, true]);
    let contents = batch.map(|(name, _)| String::from_utf8(stored(committer, name).unwrap()).unwrap());
    assert_eq!(contents, ["first", "one", "one", "new"]);
}

fn a_refusal_does_not_stop_its_batch(committer: &dyn Committer) {
    committer.commit(commit(committer, "taken.pdf", b"first")).unwrap().unwrap();
    let batch = [
        commit(committer, "taken.pdf", b"other"),
        Commit::new("job", Target::new(committer.scheme(), key("lie.pdf")), b"bytes", Digest::of(b"other")),
        Commit::new("job", Target::new("ftp", key("ftp.pdf")), b"bytes", Digest::of(b"bytes")),
        commit(committer, "good.pdf", b"good"),
    ];
    let answers = committer.commit_batch(&batch).unwrap();
    let codes: Vec<_> = answers.iter().map(|answer| answer.as_ref().err().map(Refusal::code)).collect();
    assert_eq!(codes, [Some("SPEC-COMMIT-409"), Some("SPEC-COMMIT-422"), Some("SPEC-COMMIT-400"), None]);
    assert_eq!(stored(committer, "taken.pdf").unwrap(), b"first");
    let mut names = committer.list().unwrap();
    names.sort();
    assert_eq!(names, ["good.pdf", "taken.pdf"]);
}

fn only_the_expected_digest_is_replaced(committer: &dyn Committer) {
    let replace =
        |bytes, old: &[u8]| committer.commit(commit(committer, "a.pdf", bytes).replacing(Digest::of(old))).unwrap();
    assert!(!replace(b"one", b"gone").unwrap().reused);
    assert!(!replace(b"two", b"one").unwrap().reused);
    assert!(replace(b"two", b"one").unwrap().reused);
    assert!(!replace(b"three", b"two").unwrap().reused);
    assert_eq!(replace(b"two", b"one"), Err(Refusal::Conflict { key: key("a.pdf"), found: Digest::of(b"three") }));
    assert_eq!(committer.digest("a.pdf").unwrap(), Some(Digest::of(b"three")));
}

fn only_the_expected_digest_is_removed(committer: &dyn Committer) {
    committer.commit(commit(committer, "a.pdf", b"one")).unwrap().unwrap();
    committer.remove(&key("a.pdf"), Digest::of(b"two")).unwrap();
    assert!(stored(committer, "a.pdf").is_some());
    for _ in 0..2 {
        committer.remove(&key("a.pdf"), Digest::of(b"one")).unwrap();
        assert_eq!(stored(committer, "a.pdf"), None);
    }
}

fn one_name_twice_in_a_batch_gets_one_content(committer: &dyn Committer) {
    let batch = [b"one", b"one", b"two"].map(|bytes| commit(committer, "a.pdf", bytes));
    let answers = committer.commit_batch(&batch).unwrap();
    let found = committer.digest("a.pdf").unwrap().unwrap();
    assert_eq!(answers.iter().flatten().filter(|receipt| !receipt.reused).count(), 1);
    for (commit, answer) in batch.iter().zip(answers) {
        assert_eq!(answer.is_ok(), commit.sha256 == found);
    }
}

fn of_racing_writers_one_wins(committer: &dyn Committer) {
    for expected in [None, Some(())] {
        let before = committer.digest("a.pdf").unwrap();
        let winners: Vec<_> = std::thread::scope(|scope| {
            let race = move |writer: u8| {
                let bytes = [writer, u8::from(expected.is_some())];
                let mut commit = commit(committer, "a.pdf", &bytes);
                commit.replaces = before;
                committer.commit(commit).unwrap().ok()
            };
            let writers: Vec<_> = (0..8).map(|writer| scope.spawn(move || race(writer))).collect();
            writers.into_iter().filter_map(|writer| writer.join().unwrap()).collect()
        });
        assert_eq!(winners.len(), 1);
        assert_eq!(committer.digest("a.pdf").unwrap(), Some(winners[0].sha256));
    }
}

fn the_runs_own_files_are_replaced_and_listed(committer: &dyn Committer) {
    assert_eq!(committer.list().unwrap(), [""; 0]);
    let content = tempfile::NamedTempFile::new().unwrap();
    for text in ["old", "new"] {
        fs::write(&content, text).unwrap();
        committer.publish("SHA256SUMS", content.path()).unwrap();
        assert_eq!(stored(committer, "SHA256SUMS").unwrap(), text.as_bytes());
    }
    assert_eq!(committer.list().unwrap(), ["SHA256SUMS"]);
}

#[test]
fn the_folder_committer_passes_the_suite() {
    let scratch = tempfile::tempdir().unwrap();
    let mut roots = (0..).map(|n| scratch.path().join(format!("new/out-{n}")));
    suite(|| Box::new(FolderCommitter::new(roots.next().unwrap()).unwrap()));
}

#[test]
fn a_reuse_writes_nothing_and_has_a_new_receipt() {
    let root = tempfile::tempdir().unwrap();
    let clock = Arc::new(ManualClock::new(Timestamp::UNIX_EPOCH));
    let folder = FolderCommitter::new(&root).unwrap().with_clock(clock.clone());
    let identity = || root.path().join("a.pdf").metadata().map(|m| (m.ino(), m.modified().unwrap())).unwrap();
    folder.commit(commit(&folder, "a.pdf", b"one")).unwrap().unwrap();
    let before = identity();
    let later = Timestamp::from_second(1000).unwrap();
    clock.set(later);
    assert_eq!(folder.commit(commit(&folder, "a.pdf", b"one")).unwrap().unwrap().committed_at, later);
    assert_eq!(identity(), before);
}

#[test]
fn a_staged_file_becomes_the_document_or_leaves_nothing_and_may_be_lost() {
    let root = tempfile::tempdir().unwrap();
    let [folder, rival] = [(); 2].map(|()| FolderCommitter::new(&root).unwrap());
    let inode = |path: std::path::PathBuf| path.metadata().unwrap().ino();
    let staged = || {
        let files = fs::read_dir(root.path().join(".semel/staging")).unwrap();
        files.map(|file| inode(file.unwrap().path())).collect::<Vec<_>>()
    };
    drop(folder.stage(b"early"));
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);

    folder.commit(commit(&folder, "a.pdf", b"one")).unwrap().unwrap();
    let (offer, before) = (folder.stage(b"two"), staged());
    folder.commit(commit(&folder, "other.pdf", b"other")).unwrap().unwrap();
    folder.commit(commit(&folder, "b.pdf", b"two")).unwrap().unwrap();
    drop(offer);
    assert_eq!(before, [inode(root.path().join("b.pdf"))]);

    drop(folder.stage(b"unwanted"));
    assert_eq!(staged().len(), 0);

    // To another process it looks like what a crash has left.
    let _offer = folder.stage(b"three");
    rival.commit(commit(&rival, "d.pdf", b"four")).unwrap().unwrap();
    assert_eq!(staged().len(), 0);
    folder.commit(commit(&folder, "c.pdf", b"three")).unwrap().unwrap();
    assert_eq!(stored(&folder, "c.pdf").unwrap(), b"three");
}

#[test]
fn links_and_clashes_of_files_with_folders_are_refused() {
    let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(outside.path().join("kept"), "kept").unwrap();
    symlink(outside.path(), root.path().join("folder")).unwrap();
    symlink(outside.path().join("kept"), root.path().join("link.pdf")).unwrap();
    symlink(outside.path().join("absent"), root.path().join("dangling.pdf")).unwrap();
    let folder = FolderCommitter::new(&root).unwrap();
    let batch = ["folder/a.pdf", "link.pdf", "dangling.pdf", "a", "a/b.pdf", "c/d.pdf", "c"]
        .map(|name| commit(&folder, name, b"new").replacing(Digest::of(b"kept")));
    for _ in 0..2 {
        let answers = folder.commit_batch(&batch).unwrap();
        let refused: Vec<_> = answers.iter().map(|answer| matches!(answer, Err(Refusal::Unsupported { .. }))).collect();
        assert_eq!(refused, [true, true, true, false, true, false, true]);
    }
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read(outside.path().join("kept")).unwrap(), b"kept");
    assert_eq!(stored(&folder, "link.pdf"), None);
}

#[test]
fn unsafe_roots_are_refused() {
    let temporary = std::env::temp_dir();
    for root in [temporary.clone(), temporary.join("."), "/".into(), "gs://bucket/out".into()] {
        assert!(matches!(FolderCommitter::new(&root), Err(CommitError::Unusable { .. })), "{root:?}");
    }
}

#[test]
fn a_lock_that_cannot_be_taken_fails_the_commit() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join(".semel/root.lock")).unwrap();
    let folder = FolderCommitter::new(&root).unwrap();
    assert!(folder.commit(commit(&folder, "a.pdf", b"one")).is_err());
    assert_eq!(stored(&folder, "a.pdf"), None);
}

#[test]
fn a_preview_creates_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let preview = PreviewCommitter::new(Box::new(FolderCommitter::new(scratch.path().join("out")).unwrap()));
    assert!(!preview.commit(commit(&preview, "a.pdf", b"one")).unwrap().unwrap().reused);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}
