use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use crate::{Connection, Error, Event, EventKind, Events, Outcome, Queue, time};

/// How many jobs are looked up at once.
const LOOKUPS: usize = 32;
/// Some endings have no event, such as an expiry or a drain, so all jobs are looked up again after this much silence.
const QUIET: Duration = Duration::from_secs(5);

type Lookup = BoxFuture<'static, (String, Result<Option<Outcome>, Error>)>;

/// The outcomes of any number of jobs in one queue, each given once, in the order in which they become known.
///
/// It follows the queue's events, and looks a job up when it is first watched and after any gap in them. So it makes
/// no difference whether a job ended before it was watched, or while the broker was out of reach.
///
/// ```no_run
/// # async fn example(queue: semel_client::Queue, ids: Vec<String>) -> Result<(), semel_client::Error> {
/// let mut results = queue.results().await?;
/// results.watch(ids);
/// while let Some((id, outcome)) = results.next().await? {
///     println!("{id}: {outcome:?}");
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Results {
    connection: Connection,
    events: Events,
    watched: HashSet<String>,
    /// Jobs that may not exist yet, and so cannot be looked up, with whether each will need to be.
    announced: HashMap<String, bool>,
    unchecked: VecDeque<String>,
    lookups: FuturesUnordered<Lookup>,
    next_lookup: Instant,
    next_sweep: Instant,
}

impl<T> Queue<T> {
    /// A way to wait for many of this queue's jobs at once.
    pub async fn results(&self) -> Result<Results, Error> {
        Ok(Results {
            connection: self.connection().clone(),
            events: self.events().await?,
            watched: HashSet::new(),
            announced: HashMap::new(),
            unchecked: VecDeque::new(),
            lookups: FuturesUnordered::new(),
            next_lookup: Instant::now(),
            next_sweep: time::after(QUIET),
        })
    }
}

impl Results {
    /// Watches jobs that have been added. One that the broker does not have is [`Gone`](Outcome::Gone).
    pub fn watch(&mut self, ids: impl IntoIterator<Item = String>) {
        let needs_lookup = |id: &String| self.announced.remove(id).unwrap_or_else(|| self.watched.insert(id.clone()));
        self.unchecked.extend(ids.into_iter().filter(needs_lookup));
    }

    /// Starts listening for jobs before they are added, which saves [`watch`](Self::watch) a request for each.
    ///
    /// The ids must be new ones, and each must still be given to `watch` once its job has been added.
    pub fn announce(&mut self, ids: impl IntoIterator<Item = String>) {
        self.announced.extend(ids.into_iter().filter(|id| self.watched.insert(id.clone())).map(|id| (id, false)));
    }

    /// How many watched jobs have no outcome yet.
    pub fn pending(&self) -> usize {
        self.watched.len()
    }

    /// The id and outcome of the next job to end, or `None` when no job is watched.
    ///
    /// Neither an error nor dropping this future loses an outcome: call again to go on.
    pub async fn next(&mut self) -> Result<Option<(String, Outcome)>, Error> {
        while !self.watched.is_empty() {
            let may_look_up = !self.unchecked.is_empty() && self.lookups.len() < LOOKUPS;
            if may_look_up && self.next_lookup <= Instant::now() {
                self.look_up_next();
                continue;
            }
            // Events come first: for a job that is removed when it ends, only the event has the outcome.
            let ended = tokio::select! {
                biased;
                event = self.events.next() => self.on_event(event?),
                Some((id, outcome)) = self.lookups.next() => self.on_lookup(id, outcome)?,
                () = sleep_until(self.next_lookup), if may_look_up => None,
                () = sleep_until(self.next_sweep) => self.look_up_all(),
            };
            if let Some(ended) = ended.filter(|(id, _)| self.watched.remove(id)) {
                self.next_sweep = time::after(QUIET);
                return Ok(Some(ended));
            }
        }
        Ok(None)
    }

    fn look_up_next(&mut self) {
        let Some(id) = self.unchecked.pop_front().filter(|id| self.watched.contains(id)) else { return };
        if let Some(needs_lookup) = self.announced.get_mut(&id) {
            *needs_lookup = true;
            return;
        }
        let job = self.connection.job(&id);
        // A task, so that the call's deadline does not run out while the application is not polling.
        let lookup = tokio::spawn(async move { job.outcome().await });
        self.lookups.push(Box::pin(async move { (id, lookup.await.unwrap_or(Ok(None))) }));
    }

    fn look_up_all(&mut self) -> Option<(String, Outcome)> {
        self.unchecked = self.watched.iter().cloned().collect();
        // The pause grows with the sweep, to keep an idle watcher at 100 lookups a second.
        self.next_sweep = time::after(QUIET.max(Duration::from_millis(10 * self.watched.len() as u64)));
        None
    }

    fn on_lookup(
        &mut self,
        id: String,
        found: Result<Option<Outcome>, Error>,
    ) -> Result<Option<(String, Outcome)>, Error> {
        match found {
            Ok(outcome) => Ok(outcome.map(|outcome| (id, outcome))),
            Err(error) => {
                self.unchecked.push_back(id);
                self.next_lookup = time::after(Duration::from_secs(1));
                Err(error)
            }
        }
    }

    fn on_event(&mut self, event: Event) -> Option<(String, Outcome)> {
        if event.kind == EventKind::Gap {
            return self.look_up_all();
        }
        let id = event.job_id.filter(|id| self.watched.contains(id))?;
        match (event.kind, event.terminal) {
            (EventKind::Completed, _) => Some((id, Outcome::Completed(event.data.unwrap_or_default()))),
            (EventKind::Failed, Some(true)) => Some((id, Outcome::Failed(event.error.unwrap_or_default()))),
            (EventKind::Failed, None) | (EventKind::Removed | EventKind::Stalled, _) => {
                self.unchecked.push_back(id);
                None
            }
            _ => None,
        }
    }
}
