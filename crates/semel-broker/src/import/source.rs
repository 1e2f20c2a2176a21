//! Finding out what a source is, and that nobody is using it.

use semel_once::postgres::redact;
use tokio::runtime::Handle;

use super::bunqueue::{self, Dialect};
use super::{Import, ImportError};
use crate::Storage;
use crate::store::bulk::{Imported, Origin};
use crate::store::{postgres, sqlite};

/// How many namespaces a message lists.
const LISTED: usize = 20;

pub(super) struct Source {
    pub origin: Box<dyn Origin>,
    /// `None` for a store of ours.
    pub dialect: Option<&'static Dialect>,
}

impl Source {
    pub(super) fn open(import: &Import, runtime: &Handle) -> Imported<Self> {
        if let Some(url) = import.source.to_str().filter(|source| source.contains("://")) {
            return Self::on_postgres(url, import, runtime);
        }
        let mut file = sqlite::bulk::Reader::untouched(&import.source)?;
        if file.is_ours()? {
            return Ok(Self { origin: Box::new(file), dialect: None });
        }
        let dialect = &bunqueue::sqlite::DIALECT;
        if !dialect.is_spoken_by(&mut file)? {
            return Err(ImportError::Unknown { place: file.place().to_owned() });
        }
        dialect.check_version(&mut file)?;
        Ok(Self { origin: Box::new(file), dialect: Some(dialect) })
    }

    /// Nothing is chosen by default: after a move, bunqueue's stale tables often lie beside a live namespace of ours.
    fn on_postgres(url: &str, import: &Import, runtime: &Handle) -> Imported<Self> {
        let (mut database, dialect) = (postgres::bulk::Reader::connect(url, runtime)?, &bunqueue::postgres::DIALECT);
        let is_target = |name: &String| match &import.target {
            Storage::Postgres { url: other, namespace } => namespace == name && redact(other) == redact(url),
            _ => false,
        };
        let mut found = Vec::new();
        if dialect.is_spoken_by(&mut database)? {
            found.extend(database.texts(bunqueue::postgres::NAMESPACES)?.into_iter().map(|name| ("bunqueue", name)));
        }
        found.extend(database.namespaces()?.into_iter().filter(|name| !is_target(name)).map(|name| ("semel", name)));

        let place = database.place().to_owned();
        let label = |(kind, name): &(&str, String)| format!("{kind}:{name}");
        let is_meant = |one: &&(&str, String)| {
            import.source_namespace.as_ref().is_none_or(|named| *named == one.1 || *named == label(one))
        };
        match found.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [("semel", name)] => {
                database.enter(name)?;
                database.check_no_broker()?;
                database.freeze(None)?;
                Ok(Self { origin: Box::new(database), dialect: None })
            }
            [(_, name)] => {
                database.select(name);
                dialect.check_version(&mut database)?;
                database.freeze(Some(bunqueue::postgres::STAMP))?;
                if let Some(broker) = database.texts(bunqueue::postgres::LIVE_BROKERS)?.pop() {
                    return Err(ImportError::Heartbeat { place: database.place().to_owned(), broker });
                }
                Ok(Self { origin: Box::new(database), dialect: Some(dialect) })
            }
            _ if found.is_empty() => Err(ImportError::Unknown { place }),
            _ => Err(ImportError::Choice { place, found: found.iter().take(LISTED).map(label).collect() }),
        }
    }
}
