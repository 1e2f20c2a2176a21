//! Whole namespaces: reading one as of one moment, and filling one in a single transaction.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use semel_once::postgres::Connector;
use semel_queue::store::{Changes, Snapshot, StoreError};
use semel_wire::msgpack::MapWriter;
use tokio::runtime::Handle;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::link::{Link, Server};
use super::read::{job_row, value};
use super::write::Writes;
use super::{lock, schema};
use crate::Error;
use crate::import::{ImportError, unreadable};
use crate::store::bulk::{Filling, Imported, Origin, Piece, Visit, put_blob};

/// A broker that has been silent for two of its heartbeats is taken for stopped.
const SILENCE_SECONDS: u32 = 10;
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// It changes with every commit of any broker.
const LAST_REVISION: &str = "SELECT coalesce(max(revision), 0)::text FROM news";
/// Reading or filling takes as long as it takes.
const PATIENT: &str = "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0";

fn server(url: &str, namespace: &str, runtime: &Handle) -> Imported<Server> {
    let connector = Connector::new(url).map_err(unreadable("the database"))?;
    Ok(Server { connector, namespace: namespace.into(), runtime: runtime.clone() })
}

pub(crate) struct Reader {
    link: Link,
    place: String,
    /// What every query gets as `$1`.
    namespace: Option<String>,
    /// A query for a text that changes whenever the data does, and what it gave at first.
    stamp: Option<(String, String)>,
}

impl Reader {
    /// A connection that cannot write, with the search path that the URL or the role gives.
    pub(crate) fn connect(url: &str, runtime: &Handle) -> Imported<Self> {
        let server = server(url, "public", runtime)?;
        let place = server.connector.describe();
        let link = Link::connect(&server, drop).map_err(unreadable(&place))?;
        let settings = format!("RESET ALL; {PATIENT}; SET default_transaction_read_only = on; SET jit = off");
        link.execute(&settings).map_err(unreadable(&place))?;
        Ok(Self { link, place, namespace: None, stamp: None })
    }

    /// The first column of each row, which must be text.
    pub(crate) fn texts(&self, sql: &str) -> Imported<Vec<String>> {
        let mut texts = Vec::new();
        self.each(sql, &mut |row| row.try_get(0).map(|text| texts.push(text)).map_err(unreadable(&self.place)))?;
        Ok(texts)
    }

    /// The namespaces of ours that the database has.
    pub(crate) fn namespaces(&self) -> Imported<Vec<String>> {
        self.texts(
            "SELECT nspname::text FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid
             WHERE relname = 'semel_format' ORDER BY 1",
        )
    }

    /// Turns to one of [`namespaces`](Self::namespaces). One of a later release is refused.
    pub(crate) fn enter(&mut self, namespace: &str) -> Imported {
        schema::check_name(namespace)?;
        self.place = format!("namespace {namespace} of {}", self.place);
        self.link.execute(&format!(r#"SET search_path = "{namespace}""#)).map_err(unreadable(&self.place))?;
        let (place, supported) = (self.place.clone(), schema::FORMAT_VERSION);
        match self.texts("SELECT version::text FROM semel_format")?.first().and_then(|version| version.parse().ok()) {
            Some(found) if found > supported => Err(Error::Newer { place, found, supported }.into()),
            Some(_) => Ok(()),
            None => Err(ImportError::Unknown { place }),
        }
    }

    /// Turns to one of bunqueue's namespaces, which share their tables.
    pub(crate) fn select(&mut self, namespace: &str) {
        self.place = format!("bunqueue's namespace {namespace} of {}", self.place);
        self.namespace = Some(namespace.to_owned());
    }

    /// A broker that stops leaves no word, so this waits until the last one commits again or has long been silent.
    pub(crate) fn check_no_broker(&self) -> Imported {
        let recent =
            format!("SELECT '' FROM broker WHERE seen > clock_timestamp() - interval '{SILENCE_SECONDS} seconds'");
        let first = self.texts(LAST_REVISION)?;
        while !self.texts(&recent)?.is_empty() {
            if self.texts(LAST_REVISION)? != first {
                return Err(ImportError::InUse { place: self.place.clone() });
            }
            std::thread::sleep(LOOK_INTERVAL);
        }
        Ok(())
    }

    /// From here on every read sees this moment. `stamp` is for [`check_unchanged`](Origin::check_unchanged), unless
    /// this is a namespace of ours.
    pub(crate) fn freeze(&mut self, stamp: Option<&str>) -> Imported {
        self.link.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").map_err(unreadable(&self.place))?;
        let sql = stamp.unwrap_or(LAST_REVISION);
        self.stamp = Some((sql.to_owned(), self.texts(sql)?.concat()));
        Ok(())
    }

    /// The server sends no faster than `visit` takes, so memory does not grow with the rows.
    fn each(&self, sql: &str, visit: Visit<'_, Row>) -> Imported {
        let (link, fault) = (&self.link, unreadable(&self.place));
        let parameters = self.namespace.as_slice().iter().filter(|_| sql.contains("$1")).collect::<Vec<_>>();
        let mut rows = pin!(link.wait(link.client.query_raw(sql, parameters)).map_err(&fault)?);
        while let Some(row) = link.wait(rows.try_next()).map_err(&fault)? {
            visit(row)?;
        }
        Ok(())
    }
}

fn pack(row: &Row) -> Result<Vec<u8>, tokio_postgres::Error> {
    let mut packed = Vec::with_capacity(row.raw_size_bytes() + 128);
    let mut map = MapWriter::new(&mut packed);
    for (index, column) in row.columns().iter().enumerate() {
        let name = column.name();
        match *column.type_() {
            Type::BOOL => _ = map.put_some(name, row.try_get::<_, Option<bool>>(index)?),
            Type::INT4 => _ = map.put_some(name, row.try_get::<_, Option<i32>>(index)?),
            Type::INT8 => _ = map.put_some(name, row.try_get::<_, Option<i64>>(index)?),
            Type::TEXT_ARRAY => _ = map.put_some(name, row.try_get::<_, Option<Vec<&str>>>(index)?),
            Type::BYTEA => {
                row.try_get::<_, Option<&[u8]>>(index)?.into_iter().for_each(|blob| put_blob(&mut map, name, blob))
            }
            _ => _ = map.put_some(name, row.try_get::<_, Option<&str>>(index)?),
        }
    }
    drop(map);
    Ok(packed)
}

impl Origin for Reader {
    fn place(&self) -> &str {
        &self.place
    }

    fn query(&mut self, sql: &str, visit: Visit<'_, Vec<u8>>) -> Imported {
        self.each(sql, &mut |row| visit(pack(&row).map_err(unreadable(&self.place))?))
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot {
        &mut self.link
    }

    fn each_piece(&mut self, visit: Visit<'_, Piece>) -> Imported {
        let job = |row: Row| job_row(&row).map(Piece::Job).map_err(unreadable(&self.place));
        self.each("SELECT position, state FROM job ORDER BY key", &mut |row| visit(job(row)?))?;
        self.each("SELECT key, bytes FROM body ORDER BY key", &mut |row| visit(Piece::Body(row.get(0), value(&row))))?;
        self.each("SELECT key, value FROM record ORDER BY key", &mut |row| {
            visit(Piece::Record((row.get(0), value(&row))))
        })
    }

    fn check_unchanged(&mut self) -> Imported {
        let Some((sql, before)) = self.stamp.take() else { return Ok(()) };
        self.link.execute("COMMIT").map_err(unreadable(&self.place))?;
        match self.texts(&sql)?.concat() == before {
            true => Ok(()),
            false => Err(ImportError::UsedMeanwhile { place: self.place.clone() }),
        }
    }
}

/// Creates the namespace if need be, and takes the lock under which brokers write to it.
pub(crate) fn fill(url: &str, namespace: &str, runtime: &Handle) -> Imported<Box<dyn Filling>> {
    schema::check_name(namespace)?;
    let server = server(url, namespace, runtime)?;
    let place = format!("namespace {namespace} of {}", server.connector.describe());
    let format_table = format!(r#""{namespace}".semel_format"#);
    runtime.block_on(server.connector.check_not_moved(&format_table)).map_err(unreadable(&place))?;
    schema::prepare(&server)?;
    let link = Link::connect(&server, drop).map_err(unreadable(&place))?;
    // An import that was killed may hold the lock until the server notices.
    link.execute(&format!("{PATIENT}; SET lock_timeout = '1min'")).map_err(unreadable(&place))?;
    link.execute(&lock()).map_err(unreadable(&place))?;
    Ok(Box::new(Writer(link)))
}

struct Writer(Link);

impl Filling for Writer {
    fn snapshot(&mut self) -> &mut dyn Snapshot {
        &mut self.0
    }

    fn clear(&mut self) -> Result<(), StoreError> {
        self.0.execute("DELETE FROM job; DELETE FROM body; DELETE FROM record")
    }

    fn add(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let absent: HashSet<_> = changes.put_records.iter().map(|(key, _)| key.clone()).collect();
        let mut writes = Writes::default();
        writes.add_changes(changes, &absent);
        writes.send(&mut self.0)
    }

    fn commit(mut self: Box<Self>) -> Result<(), StoreError> {
        // The gap in the revisions makes a broker that started meanwhile forget all that it knows.
        let mut writes = Writes::default();
        let sql = "INSERT INTO news (revision, brokers_changed) SELECT coalesce(max(revision), 0) + 2, true FROM news";
        writes.add(sql, Vec::new());
        writes.commit(&mut self.0)
    }
}
