//! The committer for a local folder.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use semel_core::{Clock, Digest, SystemClock};

use super::disk::{Disk, RealDisk};
use super::staging::Staging;
use super::{Action, Commit, CommitError, Committer, Receipt, Refusal, RunLock};
use crate::OutputKey;
use crate::file_lock::FileLock;

const PRIVATE_FOLDER: &str = ".semel";

/// Commits into a folder on one machine, a batch at a time under the folder's lock.
///
/// No name appears before its bytes are durable, and no receipt before its name is. Temporary files stay in `.semel/`.
/// Nothing is created until the first write.
pub struct FolderCommitter {
    root: PathBuf,
    clock: Arc<dyn Clock>,
    disk: Box<dyn Disk>,
    staging: Staging,
    prepared: OnceLock<()>,
}

/// What stands at a path, found without following links.
enum Occupant {
    Nothing,
    File { size_bytes: u64 },
    Obstacle(&'static str),
}

impl FolderCommitter {
    /// A committer for `root`, which must not be or hold the system's temporary folder, where anyone can plant links.
    pub fn new(root: impl AsRef<Path>) -> Result<Self, CommitError> {
        let given = root.as_ref();
        let unusable =
            |reason: &str| CommitError::Unusable { location: given.display().to_string(), reason: reason.into() };
        if given.to_string_lossy().contains("://") {
            return Err(unusable("that scheme is not supported; give a folder or s3://BUCKET/PREFIX"));
        }
        let root = resolve(given).map_err(failed("find", given))?;
        if root.is_file() {
            return Err(unusable("it is a file; give a folder"));
        }
        let temporary = [std::env::temp_dir(), "/tmp".into()];
        if temporary.iter().filter_map(|folder| folder.canonicalize().ok()).any(|folder| folder.starts_with(&root)) {
            return Err(unusable("it is or holds the system's temporary folder; give a folder of its own"));
        }
        if root.join(PRIVATE_FOLDER).is_symlink() {
            return Err(unusable("its `.semel` is a symbolic link; remove the link"));
        }
        let staging = Staging::new(root.join(PRIVATE_FOLDER).join("staging"));
        Ok(Self { root, clock: Arc::new(SystemClock), disk: Box::new(RealDisk), staging, prepared: OnceLock::new() })
    }

    /// Takes the time on receipts from `clock`.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    #[cfg(test)]
    pub(crate) fn with_disk(self, disk: impl Disk + 'static) -> Self {
        Self { disk: Box::new(disk), ..self }
    }

    /// Where this folder's own ledger is kept: `.semel/ledger.db`.
    pub fn ledger_path(&self) -> PathBuf {
        self.root.join(PRIVATE_FOLDER).join("ledger.db")
    }

    /// Locks the root until the result is dropped, and clears the staging folder.
    fn lock(&self) -> Result<File, CommitError> {
        let staging = &self.staging.folder;
        fs::create_dir_all(staging).map_err(failed("create", staging))?;
        if self.prepared.get().is_none() {
            // The root may be new, or left unsynced by a run that was killed. A folder that we may not open, or whose
            // file system cannot sync, is not one that we made.
            for folder in self.root.ancestors().skip(1) {
                let _ = self.disk.sync_folder(folder);
            }
            self.prepared.get_or_init(|| ());
        }
        let lock = self.lock_in_place()?;
        if staging.is_symlink() {
            return Err(CommitError::storage("use", staging.display(), "it is a symbolic link; remove the link"));
        }
        self.staging.clear().map_err(failed("clear", staging))?;
        Ok(lock)
    }

    /// The lock alone, for changing a file that has been committed.
    fn lock_in_place(&self) -> Result<File, CommitError> {
        let path = self.root.join(PRIVATE_FOLDER).join("root.lock");
        let lock = File::options().create(true).append(true).open(&path).map_err(failed("open", &path))?;
        lock.lock().map_err(failed("lock", &path))?;
        Ok(lock)
    }

    fn occupant(&self, name: &str) -> Result<Occupant, CommitError> {
        let folders = name.match_indices('/').map(|(end, _)| (&name[..end], true));
        for (part, must_be_folder) in folders.chain([(name, false)]) {
            let path = self.root.join(part);
            let metadata = match path.symlink_metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                other => other.map_err(failed("inspect", &path))?,
            };
            return Ok(match must_be_folder {
                _ if metadata.is_symlink() => Occupant::Obstacle("its path leads through a symbolic link"),
                true if metadata.is_dir() => continue,
                true => Occupant::Obstacle("a file stands where its folder should be"),
                false if metadata.is_file() => Occupant::File { size_bytes: metadata.len() },
                false => Occupant::Obstacle("a folder or special file has its name"),
            });
        }
        Ok(Occupant::Nothing)
    }

    /// Decides every commit as if those before it in the batch were already in place.
    fn decide(&self, commits: &[Commit<'_>]) -> Result<Vec<Result<Action, Refusal>>, CommitError> {
        let mut staged = HashMap::new();
        let mut staged_folders = BTreeSet::new();
        let mut actions = Vec::with_capacity(commits.len());
        for commit in commits {
            let name = commit.target.key.as_str();
            let folders = name.match_indices('/').map(|(end, _)| &name[..end]);
            let obstacle =
                |reason: &str| Refusal::Unsupported { key: commit.target.key.clone(), reason: reason.into() };
            let action = match (commit.check(self.scheme()), self.occupant(name)?) {
                (Err(refusal), _) => Err(refusal),
                (_, Occupant::Obstacle(reason)) => Err(obstacle(reason)),
                _ if staged_folders.contains(name) || folders.clone().any(|folder| staged.contains_key(folder)) => {
                    Err(obstacle("one name is needed for both a file and a folder"))
                }
                _ if staged.contains_key(name) => commit.decide(staged.get(name).copied()),
                (_, Occupant::Nothing) => commit.decide(None),
                (_, Occupant::File { .. }) => commit.decide(self.digest(name)?),
            };
            if let Ok(Action::Create | Action::Replace) = action {
                staged.insert(name, commit.sha256);
                staged_folders.extend(folders);
            }
            actions.push(action);
        }
        Ok(actions)
    }

    /// Write, sync, rename, sync the folders. A reused file is synced too: whoever wrote it may have died first.
    fn place(&self, lock: &File, accepted: &[(&Commit<'_>, Action)]) -> Result<(), CommitError> {
        let mut to_sync = Vec::new();
        let mut renames = Vec::new();
        let mut folders = BTreeSet::new();
        for (index, &(commit, action)) in accepted.iter().enumerate() {
            let path = self.root.join(commit.target.key.as_str());
            folders.extend(
                path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root)).map(PathBuf::from),
            );
            if action != Action::Reuse {
                let temporary = self.staging.folder.join(index.to_string());
                if !self.staging.take(commit.sha256, &temporary) {
                    self.disk.write(&temporary, commit.bytes).map_err(failed("write", &path))?;
                    to_sync.push(temporary.clone());
                }
                renames.push((temporary, path, action == Action::Replace));
            } else if !renames.iter().any(|(_, staged, _)| *staged == path) {
                to_sync.push(path);
            }
        }
        self.disk.sync_files(lock, &to_sync).map_err(failed("sync", &self.root))?;
        for folder in folders.iter().skip(1) {
            // Earlier revisions and reports are for the output's owner alone.
            let mode = if folder.starts_with(self.root.join(PRIVATE_FOLDER)) { 0o700 } else { 0o777 };
            fs::DirBuilder::new().recursive(true).mode(mode).create(folder).map_err(failed("create", folder))?;
        }
        for (temporary, path, may_replace) in &renames {
            self.disk.rename(temporary, path, *may_replace).map_err(failed("name", path))?;
        }
        folders.iter().try_for_each(|folder| self.disk.sync_folder(folder).map_err(failed("sync", folder)))
    }

    fn replace(&self, lock: &File, name: &str, content: &Path) -> Result<(), CommitError> {
        let (temporary, path) = (self.staging.folder.join("0"), self.root.join(name));
        // Not `fs::copy`, which would carry over the private mode of a temporary file.
        File::open(content)
            .and_then(|mut content| io::copy(&mut content, &mut File::create_new(&temporary)?))
            .and_then(|_| self.disk.sync_files(lock, std::slice::from_ref(&temporary)))
            .and_then(|()| self.disk.rename(&temporary, &path, true))
            .and_then(|()| self.disk.sync_folder(&self.root))
            .inspect_err(|_| drop(self.staging.clear()))
            .map_err(failed("write", &path))
    }
}

impl Committer for FolderCommitter {
    fn scheme(&self) -> &str {
        "file"
    }

    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn commit_batch(&self, commits: &[Commit<'_>]) -> Result<Vec<Result<Receipt, Refusal>>, CommitError> {
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        let lock = self.lock()?;
        let actions = self.decide(commits)?;
        let accepted: Vec<_> = commits
            .iter()
            .zip(&actions)
            .filter_map(|(commit, action)| Some((commit, *action.as_ref().ok()?)))
            .collect();
        // On a full disk, the room that a failed batch took is given back at once.
        self.place(&lock, &accepted).inspect_err(|_| drop(self.staging.clear()))?;
        let now = self.clock.now();
        Ok(commits.iter().zip(actions).map(|(commit, action)| Ok(commit.receipt(action?, now))).collect())
    }

    fn stage(&self, bytes: &[u8]) -> Option<Box<dyn Send>> {
        Some(Box::new(self.staging.offer(Digest::of(bytes), |path| {
            let folder = File::open(&self.staging.folder)?;
            self.disk.write(path, bytes).and_then(|()| self.disk.sync_files(&folder, &[path.into()]))
        })))
    }

    fn sizes(&self, keys: &[&OutputKey]) -> Result<Vec<Option<u64>>, CommitError> {
        let size = |key: &&OutputKey| match self.occupant(key.as_str())? {
            Occupant::File { size_bytes } => Ok(Some(size_bytes)),
            Occupant::Nothing | Occupant::Obstacle(_) => Ok(None),
        };
        keys.iter().map(size).collect()
    }

    fn remove(&self, key: &OutputKey, expected: Digest) -> Result<(), CommitError> {
        let _lock = self.lock()?;
        let path = self.root.join(key.as_str());
        match self.digest(key.as_str())? {
            Some(found) if found == expected => fs::remove_file(&path).map_err(failed("remove", &path))?,
            None if path.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder)) => {}
            _ => return Ok(()),
        }
        // A folder's name may be a customer's.
        let is_gone = |folder: &&Path| *folder != self.root && fs::remove_dir(folder).is_ok();
        let folder = path.ancestors().skip(1).find(|folder| !is_gone(folder)).unwrap_or(&self.root);
        self.disk.sync_folder(folder).map_err(failed("sync the folder of", &path))
    }

    fn read(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>, CommitError> {
        if name.split('/').any(|part| matches!(part, "" | "..")) {
            return Ok(None);
        }
        let Occupant::File { .. } = self.occupant(name)? else { return Ok(None) };
        let path = self.root.join(name);
        Ok(Some(Box::new(File::open(&path).map_err(failed("read", &path))?)))
    }

    fn list(&self) -> Result<Vec<String>, CommitError> {
        let mut names = Vec::new();
        let mut folders = Vec::from_iter(self.root.exists().then(|| self.root.clone()));
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).map_err(failed("list", &folder))? {
                let (kind, path) =
                    entry.and_then(|entry| Ok((entry.file_type()?, entry.path()))).map_err(failed("list", &folder))?;
                let name = path.strip_prefix(&self.root).unwrap_or(&path).to_string_lossy().into_owned();
                match kind.is_dir() {
                    true if name == PRIVATE_FOLDER => {}
                    true => folders.push(path),
                    false => names.push(name),
                }
            }
        }
        Ok(names)
    }

    fn list_superseded(&self) -> Result<Vec<String>, CommitError> {
        let folder = self.root.join(super::ARCHIVE_FOLDER);
        let name = |entry: fs::DirEntry| format!("{}/{}", super::ARCHIVE_FOLDER, entry.file_name().display());
        match fs::read_dir(&folder).and_then(|entries| entries.map(|entry| entry.map(name)).collect()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            names => names.map_err(failed("list", &folder)),
        }
    }

    fn publish(&self, name: &str, content: &Path) -> Result<(), CommitError> {
        let lock = self.lock()?;
        self.replace(&lock, name, content)
    }

    fn publish_over(&self, name: &str, content: &Path, expected: Option<Digest>) -> Result<bool, CommitError> {
        let lock = self.lock()?;
        if self.digest(name)? == expected { self.replace(&lock, name, content).map(|()| true) } else { Ok(false) }
    }

    fn append(&self, name: &str, size_bytes: u64, bytes: &[u8]) -> Result<bool, CommitError> {
        let (_lock, path) = (self.lock_in_place()?, self.root.join(name));
        if !may_change_in_place(&path, size_bytes) {
            return Ok(false);
        }
        let Ok(mut file) = File::options().append(true).open(&path) else { return Ok(false) };
        file.write_all(bytes).and_then(|()| file.sync_all()).map_err(failed("write", &path))?;
        Ok(true)
    }

    fn overwrite(&self, name: &str, expected: Digest, bytes: &[u8]) -> Result<bool, CommitError> {
        let (_lock, path) = (self.lock_in_place()?, self.root.join(name));
        if !may_change_in_place(&path, bytes.len() as u64) || self.digest(name)? != Some(expected) {
            return Ok(false);
        }
        let Ok(mut file) = File::options().write(true).open(&path) else { return Ok(false) };
        file.write_all(bytes).and_then(|()| file.sync_data()).map_err(failed("write", &path))?;
        Ok(true)
    }

    fn lock_run(&self) -> Result<RunLock, CommitError> {
        let folder = self.root.join(PRIVATE_FOLDER);
        fs::create_dir_all(&folder).map_err(failed("create", &folder))?;
        let path = folder.join("run.lock");
        let lock = File::options().create(true).append(true).open(&path).map_err(failed("open", &path))?;
        let lock = FileLock(lock);
        Ok(if lock.try_take().map_err(failed("lock", &path))? { RunLock::Held(Box::new(lock)) } else { RunLock::Busy })
    }
}

/// A second link is a backup's, which must not change.
fn may_change_in_place(path: &Path, size_bytes: u64) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1 && it.len() == size_bytes)
}

/// The real path of a folder that need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (result, ..) => result,
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> CommitError {
    move |error| CommitError::storage(action, path.display(), error)
}
