//! Finds data that semel 0.1.0 stored elsewhere, because it ignored `PGDATABASE` and its like.

use std::io;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::attempts::{self, Established, Failure, last_row, within};
use super::settings::Settings;
use super::transport::Plain;
use super::{ConnectError, Connector};
use crate::error::BoxError;

/// The earlier place may never have existed, and must not hold up every start for long.
const TIMEOUT: Duration = Duration::from_secs(3);

impl Connector {
    /// Fails if this address led semel 0.1.0 to another `table`, and that one has rows. Going on without them could
    /// repeat what they record. `table` is SQL, and so must not come from a user unchecked.
    ///
    /// It connects only if a variable or a service file changes where the URL leads.
    pub async fn check_not_moved(&self, table: &str) -> Result<(), ConnectError> {
        let now = &self.0.settings;
        let Some((options, ignored)) = now.options.as_first_released(&self.0.url) else { return Ok(()) };
        let Ok(mut earlier) = Settings::new(options) else { return Ok(()) };
        earlier.timeout = earlier.timeout.min(TIMEOUT);
        let history = format!("semel 0.1.0 ignored {ignored} and took this address for {}", self.quotable(&earlier));
        let found = match identify(&earlier, table).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(()),
            Err(error) => {
                tracing::warn!("{history}, which cannot be checked for records ({error}); write it all into the URL");
                return Ok(());
            }
        };
        if identify(now, table).await.map_err(|error| self.error(error))?.as_ref() == Some(&found) {
            return Ok(());
        }
        Err(self.error(format!(
            "{history}, where {table} has rows. It now leads to {}, which would miss them. Write the host, port, user, \
             database and options that you mean into the URL itself, once each",
            self.quotable(now)
        )))
    }

    fn quotable(&self, settings: &Settings) -> String {
        if super::url::is_ambiguous(&self.0.url) { "...".into() } else { settings.place() }
    }
}

/// What tells this table from any other, if it can be reached and has rows.
async fn identify(settings: &Settings, table: &str) -> Result<Option<[String; 3]>, BoxError> {
    let Established { client, connection, .. } = match attempts::establish(settings, &Plain, None).await {
        Ok(established) => established,
        Err(failures) => {
            return failures.iter().find(|it| !is_absence(it)).map_or(Ok(None), |it| Err(it.to_string().into()));
        }
    };
    tokio::spawn(connection);
    let sql = format!(
        "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database(), tableoid FROM {table} LIMIT 1"
    );
    let asking = async {
        match client.simple_query(&sql).await {
            Ok(messages) => Ok(Some(last_row::<3>(&messages)).filter(|[started, ..]| !started.is_empty())),
            Err(error) => match error.code() {
                Some(&SqlState::UNDEFINED_TABLE | &SqlState::INSUFFICIENT_PRIVILEGE) => Ok(None),
                _ => Err(error),
            },
        }
    };
    within(settings.timeout, asking).await
}

/// Whether the failure shows that this user has no such database, rather than that it is out of reach just now.
fn is_absence(failure: &Failure) -> bool {
    failure.is_unauthorized()
        || failure.lacks_password()
        || matches!(failure.code(), Some(&SqlState::INVALID_CATALOG_NAME | &SqlState::INSUFFICIENT_PRIVILEGE))
        || failure
            .io_error()
            .is_some_and(|error| matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound))
}
