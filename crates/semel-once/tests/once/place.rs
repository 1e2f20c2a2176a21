//! A database of a test's own: a temporary file or a schema.

use std::env;

use tempfile::TempDir;
use tokio_postgres::Client;

/// Set for a child process, which then shares its parent's database.
pub(crate) const INHERITED: &str = "SEMEL_TEST_PLACE";

pub(crate) struct Place {
    pub(crate) address: String,
    _folder: Option<TempDir>,
}

impl Place {
    pub(crate) fn file() -> Self {
        Self::inherited().unwrap_or_else(|| {
            let folder = TempDir::new().unwrap();
            let address = folder.path().join("shop.db").to_str().unwrap().to_owned();
            rusqlite::Connection::open(&address).unwrap().pragma_update(None, "journal_mode", "WAL").unwrap();
            Self { address, _folder: Some(folder) }
        })
    }

    pub(crate) async fn schema() -> Self {
        if let Some(place) = Self::inherited() {
            return place;
        }
        let server = env::var("SEMEL_TEST_POSTGRES").expect("SEMEL_TEST_POSTGRES");
        let schema = format!("once_{:x}", fastrand::u64(..));
        connect(&server).await.batch_execute(&format!("CREATE SCHEMA {schema}")).await.unwrap();
        let separator = if server.contains('?') { '&' } else { '?' };
        Self { address: format!("{server}{separator}options=-csearch_path%3D{schema}"), _folder: None }
    }

    fn inherited() -> Option<Self> {
        env::var(INHERITED).ok().map(|address| Self { address, _folder: None })
    }
}

pub(crate) async fn connect(url: &str) -> Client {
    let (client, connection) = semel_once::postgres::connect(url).await.unwrap();
    tokio::spawn(connection);
    client
}
