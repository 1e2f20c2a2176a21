//! What this broker knows of the others in its namespace, and owes them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use semel_queue::store::StoreError;
use tokio_postgres::{Row, Statement};

use super::link::{Link, NOW};
use super::write::Writes;
use crate::news::News;

const HEARTBEAT: Duration = Duration::from_secs(5);

pub(super) struct OtherBrokers {
    pub(super) id: i64,
    /// The last commit that this broker made or heard of. `None` until it has first looked.
    revision: Option<i64>,
    /// Whether anyone else may have committed since this broker last began.
    pub(super) stale: bool,
    pub(super) heard: Vec<News>,
    pub(super) to_tell: Option<Vec<u8>>,
    /// The queues that other brokers watch. `None` when there is no other.
    pub(super) watched: Option<Arc<HashSet<String>>>,
    brokers_changed: bool,
    watches: Vec<String>,
    registered: bool,
    next_heartbeat: Instant,
}

impl OtherBrokers {
    pub(super) fn new(id: i64) -> Self {
        Self {
            id,
            revision: None,
            stale: true,
            heard: Vec::new(),
            to_tell: None,
            watched: None,
            brokers_changed: true,
            watches: Vec::new(),
            registered: false,
            next_heartbeat: Instant::now(),
        }
    }

    /// A new connection may reach a standby that was promoted without the last commits, or a restored backup.
    pub(super) fn reconnected(&mut self, link: &Link) -> Result<(), StoreError> {
        let sql = "SELECT coalesce(max(revision), 0) FROM news";
        let latest = link.wait(link.client.query_one_scalar::<i64, _>(sql, &[]))?;
        if self.revision.is_some_and(|known| known > latest) {
            self.heard.push(News::gap());
        }
        self.revision = Some(self.revision.map_or(latest, |known| known.min(latest)));
        (self.stale, self.brokers_changed, self.next_heartbeat) = (true, true, Instant::now());
        Ok(())
    }

    /// SQL that fails if anyone else has committed since this broker last did. `None` unless it seems to be alone.
    pub(super) fn check_of_solitude(&self) -> Option<String> {
        let revision = self.revision.filter(|_| self.watched.is_none() && !self.stale && !self.brokers_changed)?;
        Some(format!("SELECT 1 / (count(*) = 0)::int FROM news WHERE revision > {revision}"))
    }

    /// The query for the time and for what is new, and its parameter. It gives at least one row, newest first.
    pub(super) fn question(&self, link: &mut Link) -> Result<(Statement, i64), StoreError> {
        let sql = format!(
            "SELECT {NOW}, revision, brokers_changed, content FROM (SELECT) AS once LEFT JOIN
             (SELECT * FROM news WHERE revision > $1 ORDER BY revision DESC LIMIT 20000) AS news ON true"
        );
        Ok((link.prepare(&sql)?, self.revision.unwrap_or(0)))
    }

    /// Takes in the answer to [`question`](Self::question), and returns the database's time.
    pub(super) fn hear(&mut self, link: &mut Link, rows: &[Row]) -> Result<Option<i64>, StoreError> {
        for row in rows.iter().rev() {
            let Some(revision) = row.get::<_, Option<i64>>(1) else { continue };
            if self.revision.replace(revision) != Some(revision - 1) {
                self.heard.push(News::gap());
                self.brokers_changed = true;
            }
            self.stale = true;
            self.brokers_changed |= row.get::<_, bool>(2);
            self.heard.extend(row.get::<_, Option<&[u8]>>(3).map(News::decode));
        }
        if self.brokers_changed {
            self.load_brokers(link)?;
        }
        Ok(rows.first().map(|row| row.get(0)))
    }

    fn load_brokers(&mut self, link: &mut Link) -> Result<(), StoreError> {
        let statement = link.prepare("SELECT id, watches FROM broker")?;
        let rows = link.wait(link.client.query(&statement, &[]))?;
        let (own, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.get::<_, i64>(0) == self.id);
        let watches = others.iter().flat_map(|row| row.get::<_, Vec<String>>(1));
        self.watched = (!others.is_empty()).then(|| Arc::new(watches.collect()));
        if own.is_empty() && std::mem::take(&mut self.registered) {
            // The others took this broker for dead, and have not been telling it everything.
            self.heard.push(News::gap());
            self.next_heartbeat = Instant::now();
        }
        self.brokers_changed = false;
        Ok(())
    }

    pub(super) fn watch(&mut self, queues: Vec<String>) {
        self.watches = queues;
        self.next_heartbeat = Instant::now();
    }

    pub(super) fn beat_now(&mut self) {
        self.next_heartbeat = Instant::now();
    }

    pub(super) fn heartbeat_due(&self) -> bool {
        self.next_heartbeat <= Instant::now()
    }

    /// Commits `writes` as the next revision, with the news and, when it is due, the heartbeat.
    pub(super) fn commit(&mut self, link: &mut Link, mut writes: Writes<'_>, channel: &str) -> Result<(), StoreError> {
        let (revision, beat) = (self.revision.unwrap_or(0) + 1, self.heartbeat_due());
        if beat {
            let sql = "INSERT INTO broker VALUES ($1, clock_timestamp(), $2)
                       ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, watches = excluded.watches";
            writes.add(sql, vec![Box::new(self.id), Box::new(self.watches.clone())]);
            writes.add(
                "DELETE FROM broker WHERE seen < now() - interval '30 seconds' AND id <> $1",
                vec![Box::new(self.id)],
            );
            writes.add("DELETE FROM news WHERE at < now() - interval '30 seconds'", Vec::new());
        }
        if self.to_tell.is_some() {
            let parameters = [channel.to_owned(), self.id.to_string()];
            writes.add("SELECT pg_notify($1, $2)", parameters.map(|text| Box::new(text) as _).into());
        }
        // Should the lock ever fail us, the primary key stops two brokers from both making this revision.
        let sql = "INSERT INTO news (revision, brokers_changed, content) VALUES ($1, $2, $3)";
        writes.add(sql, vec![Box::new(revision), Box::new(beat), Box::new(self.to_tell.take())]);
        writes.commit(link)?;
        self.revision = Some(revision);
        if beat {
            (self.registered, self.brokers_changed, self.next_heartbeat) = (true, true, Instant::now() + HEARTBEAT);
        }
        Ok(())
    }
}
