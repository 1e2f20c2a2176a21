//! The store that an import fills.

use std::io::ErrorKind;
use std::path::Path;

use semel_queue::import::Holdings;
use tokio::runtime::Handle;

use super::{ImportError, holdings, unreadable};
use crate::store::bulk::{Filling, Imported, Origin};
use crate::store::{postgres, sqlite};
use crate::{Error, Storage};

enum Address<'a> {
    File(&'a Path),
    Namespace { url: &'a str, name: &'a str },
}

pub(super) struct Target<'a> {
    pub place: String,
    address: Address<'a>,
    runtime: &'a Handle,
}

impl<'a> Target<'a> {
    pub(super) fn new(storage: &'a Storage, runtime: &'a Handle) -> Imported<Self> {
        let (place, address) = match storage {
            Storage::Sqlite(path) => (path.display().to_string(), Address::File(path)),
            Storage::Postgres { url, namespace: name } => {
                (format!("namespace {name} of {}", semel_once::postgres::redact(url)), Address::Namespace { url, name })
            }
            Storage::Memory => {
                let source = "it would be gone when the import ends".into();
                return Err(ImportError::Unwritable { place: "memory".into(), source });
            }
        };
        Ok(Self { place, address, runtime })
    }

    /// What it holds, found without creating it. It is refused if a broker is running on it and it could be filled.
    pub(super) fn look(&self) -> Imported<Holdings> {
        let is_vacant = |held: &Holdings| !held.is_occupied && held.imports.is_empty();
        let foreign = || Error::Foreign { place: self.place.clone() }.into();
        match self.address {
            Address::File(path) => {
                match path.metadata() {
                    Ok(file) if file.len() > 0 => {}
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(unreadable(&self.place)(error)),
                    // A dry run must fail where the import would: for a folder that is missing.
                    _ => {
                        let place = format!("the folder of {}", self.place);
                        let folder = path.with_file_name(".").metadata().map_err(unreadable(&place));
                        return folder.map(|_| Holdings::default());
                    }
                }
                let (mut reader, in_use) = match sqlite::bulk::Reader::untouched(path) {
                    Err(in_use @ ImportError::InUse { .. }) => (sqlite::bulk::Reader::shared(path)?, Some(in_use)),
                    Err(ImportError::Unknown { .. }) => return Err(foreign()),
                    reader => (reader?, None),
                };
                if !reader.is_ours()? {
                    return Err(foreign());
                }
                let held = holdings(&mut reader)?;
                in_use.filter(|_| is_vacant(&held)).map_or(Ok(held), Err)
            }
            Address::Namespace { url, name } => {
                postgres::check_name(name)?;
                let mut reader = postgres::bulk::Reader::connect(url, self.runtime)?;
                if !reader.namespaces()?.iter().any(|known| known == name) {
                    let tables = format!(
                        "SELECT '' FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid
                         WHERE nspname = '{name}' LIMIT 1"
                    );
                    return if reader.texts(&tables)?.is_empty() { Ok(Holdings::default()) } else { Err(foreign()) };
                }
                reader.enter(name)?;
                let held = Holdings::of(reader.snapshot()).map_err(unreadable(&self.place))?;
                if is_vacant(&held) {
                    reader.check_no_broker()?;
                }
                Ok(held)
            }
        }
    }

    pub(super) fn fill(&self) -> Imported<Box<dyn Filling>> {
        match self.address {
            Address::File(path) => sqlite::bulk::fill(path),
            Address::Namespace { url, name } => postgres::bulk::fill(url, name, self.runtime),
        }
    }
}
