//! A series of backups of one SQLite file, in a folder or on a [`Shelf`].
//!
//! A backup's name has a mark of the file that it was taken from, and only names with that mark are ever deleted. The
//! mark changes when the file is made anew, so the backups of an empty store never push out those of a lost one.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, fs, io};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use sha2::{Digest, Sha256};

use crate::{Error, backup};

type Cause = Box<dyn std::error::Error + Send + Sync>;

const TIME_FORMAT: &str = "%Y-%m-%dT%H-%M-%S%.3fZ";

/// A place for backups that is not a folder of this machine, such as a prefix in a bucket.
pub trait Shelf: Send + Sync {
    /// What to call it in a message.
    fn location(&self) -> String;

    /// The names of all that is there.
    fn list(&self) -> Result<Vec<String>, Cause>;

    /// Stores a file. The name must appear only once all of it is stored.
    fn put(&self, name: &str, file: &Path) -> Result<(), Cause>;

    /// Deletes what has this name, if anything does.
    fn delete(&self, name: &str) -> Result<(), Cause>;
}

fn system_time(at: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at.as_millisecond().max(0).unsigned_abs())
}

enum Place {
    Folder(PathBuf),
    Shelf(Box<dyn Shelf>),
}

/// The backups of one broker's file.
pub struct Backups {
    database: PathBuf,
    place: Place,
}

/// A backup that has been checked and stored.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Backup {
    /// Its path or address.
    pub location: String,
    /// Its size.
    pub bytes: u64,
    /// It holds all that was acknowledged before this time.
    pub at: SystemTime,
    series: Series,
    name: String,
}

/// How the names of one file's backups start.
#[derive(Debug, Clone)]
struct Series(String);

impl Series {
    fn of(database: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(database)?;
        let file = path.metadata()?;
        let birth = file.created().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        #[cfg(unix)]
        let birth = birth.map_or(std::os::unix::fs::MetadataExt::ino(&file).into(), |birth| birth.as_nanos());
        #[cfg(not(unix))]
        let birth = birth.map_or(0, |birth| birth.as_nanos());
        let mark = Sha256::new().chain_update(birth.to_be_bytes()).chain_update(path.as_os_str().as_encoded_bytes());
        Ok(Self(format!("semel-{}-", hex::encode(&mark.finalize()[..4]))))
    }

    fn name(&self, at: Timestamp) -> String {
        format!("{}{}.db", self.0, at.strftime(TIME_FORMAT))
    }

    /// When the backup with exactly this name was taken, if it is one of the series.
    fn time_of(&self, name: &str) -> Option<Timestamp> {
        let time = DateTime::strptime(TIME_FORMAT, name.strip_prefix(&self.0)?.strip_suffix(".db")?).ok()?;
        Offset::UTC.to_timestamp(time).ok().filter(|&at| self.name(at) == name)
    }

    /// Those of the series that are older than `latest`, but for the newest, so that `keep` are left.
    ///
    /// A newer one is spared, or two processes could each delete the backup that the other has just taken.
    fn surplus(&self, mut others: Vec<String>, latest: &str, keep: NonZeroUsize) -> Vec<String> {
        others.retain(|name| name.as_str() < latest && self.time_of(name).is_some());
        others.sort();
        others.truncate(others.len().saturating_sub(keep.get() - 1));
        others
    }
}

impl Backups {
    /// Backups of `database` in a folder that exists.
    pub fn in_folder(database: impl Into<PathBuf>, folder: impl Into<PathBuf>) -> Self {
        Self { database: database.into(), place: Place::Folder(folder.into()) }
    }

    /// Backups of `database` on a shelf. Each is first written to the system's temporary folder.
    pub fn on_shelf(database: impl Into<PathBuf>, shelf: impl Shelf + 'static) -> Self {
        Self { database: database.into(), place: Place::Shelf(Box::new(shelf)) }
    }

    /// When the newest backup of this file was taken, by any process.
    pub fn latest(&self) -> Result<Option<SystemTime>, Error> {
        let series = self.series()?;
        Ok(self.list()?.iter().filter_map(|name| series.time_of(name)).max().map(system_time))
    }

    /// Takes one, as [`backup`] does.
    pub fn take(&self) -> Result<Backup, Error> {
        let (series, now) = (self.series()?, Timestamp::now());
        let name = series.name(now);
        let bytes = match &self.place {
            Place::Folder(folder) => backup(&self.database, &folder.join(&name))?,
            Place::Shelf(shelf) => {
                let scratch = tempfile::Builder::new().prefix("semel-backup-").tempdir();
                let scratch = scratch.map_err(|error| self.failed(error.into()))?;
                let copy = scratch.path().join(&name);
                let bytes = backup(&self.database, &copy)?;
                shelf.put(&name, &copy).map(|()| bytes).map_err(|source| self.failed(source))?
            }
        };
        let location = format!("{}/{name}", self.location().trim_end_matches('/'));
        Ok(Backup { location, bytes, at: system_time(now), series, name })
    }

    /// Deletes the oldest backups of the same file as `latest`, until `keep` are left, and returns how many it deleted.
    ///
    /// It takes a backup that has just succeeded, and always leaves that one.
    pub fn thin_out(&self, latest: &Backup, keep: NonZeroUsize) -> Result<usize, Error> {
        let names = self.list()?;
        if !names.contains(&latest.name) {
            return Err(self.failed(format!("{} is not listed there, so nothing was deleted", latest.name).into()));
        }
        let surplus = latest.series.surplus(names, &latest.name, keep);
        for name in &surplus {
            let deleted = match &self.place {
                Place::Folder(folder) => fs::remove_file(folder.join(name)).map_err(Cause::from),
                Place::Shelf(shelf) => shelf.delete(name),
            };
            deleted
                .map_err(|source| self.failed(format!("the old backup {name} cannot be deleted: {source}").into()))?;
        }
        Ok(surplus.len())
    }

    fn series(&self) -> Result<Series, Error> {
        let unusable =
            |error: io::Error| Error::Storage { place: self.database.display().to_string(), source: error.into() };
        Series::of(&self.database).map_err(unusable)
    }

    fn list(&self) -> Result<Vec<String>, Error> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = match &self.place {
            Place::Folder(folder) => fs::read_dir(folder).and_then(|all| all.map(name).collect()).map_err(Cause::from),
            Place::Shelf(shelf) => shelf.list(),
        };
        names.map_err(|source| self.failed(source))
    }

    fn location(&self) -> String {
        match &self.place {
            Place::Folder(folder) => folder.display().to_string(),
            Place::Shelf(shelf) => shelf.location(),
        }
    }

    fn failed(&self, source: Cause) -> Error {
        Error::Backup { file: self.location().into(), source }
    }
}

impl fmt::Debug for Backups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backups").field("database", &self.database).field("location", &self.location()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_backup_just_taken_nor_a_later_one_is_surplus() {
        let series = Series("semel-0a0a0a0a-".into());
        let names = [1, 2, 3, 4].map(|day| series.name(Timestamp::from_second(day * 86_400).unwrap()));
        for (keep, surplus) in [(1, 2), (2, 1), (3, 0), (9, 0)] {
            let listed = names.iter().rev().cloned().collect();
            assert_eq!(series.surplus(listed, &names[2], NonZeroUsize::new(keep).unwrap()), names[..surplus]);
        }
    }
}
