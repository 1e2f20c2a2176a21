//! The dashboard's Documents: its files, and the routes that only it needs.

mod batch;
mod picture;
mod runs;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use semel_broker::mount::{Call, Mount, Problem, Response};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::office::{Office, OfficeError};
use crate::{PATIENCE, Set, on_one_of};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("documents/", $name), include_str!(concat!("../dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = &files![
    "check.js",
    "document.js",
    "documents.css",
    "find.js",
    "month-end.js",
    "page.js",
    "picture.js",
    "pieces.js",
    "questions.js",
    "runs.js",
    "status.js",
    "words.js",
];

/// How many requests of the pages read or write at once. Others wait their turn.
const AT_ONCE: usize = 16;

/// Every set's office.
pub(crate) struct Offices {
    by_set: BTreeMap<String, Arc<Office>>,
    threads: Arc<Semaphore>,
}

type Handler = fn(&Arc<Office>, &Call) -> Result<Response, OfficeError>;
type Answer = std::pin::Pin<Box<dyn Future<Output = Result<Response, Problem>> + Send>>;

impl Offices {
    pub(crate) fn new(sets: &[Arc<Set>]) -> Arc<Self> {
        let by_set = sets.iter().map(|set| (set.name.clone(), Arc::new(Office::new(Arc::clone(set))))).collect();
        Arc::new(Self { by_set, threads: Arc::new(Semaphore::new(AT_ONCE)) })
    }

    pub(crate) fn mount(self: &Arc<Self>, mount: Mount) -> Mount {
        let mount = FILES.iter().fold(mount, |mount, (name, text)| mount.file(name, text));
        mount
            .section("documents", "Documents", "documents/page.js")
            .components(include_str!("components.json"))
            .operations(batch::operations(self))
            .operations(runs::operations(self))
            .operations([search::operation(self)])
            .operations(picture::operations(self))
    }

    /// Has each task finish what it has in hand, and waits for that at most for `grace`.
    pub(crate) fn close(&self, grace: Duration) {
        let threads: Vec<_> = self.by_set.values().filter_map(|office| office.close()).collect();
        let deadline = Instant::now() + grace;
        while Instant::now() < deadline && !threads.iter().all(JoinHandle::is_finished) {
            sleep(Duration::from_millis(10));
        }
    }

    /// Runs `handler` for the set in the path, to its end even if the client leaves.
    fn serve(self: &Arc<Self>, handler: Handler) -> impl Fn(Call) -> Answer + Send + Sync + use<> {
        let offices = Arc::clone(self);
        move |call: Call| -> Answer {
            let name = call.text("set").unwrap_or_default();
            let office = offices.by_set.get(name).cloned();
            let office =
                office.ok_or_else(|| Problem::not_found(format!("There is no set of documents called {name:?}.")));
            Box::pin(on_one_of((Arc::clone(&offices.threads), PATIENCE), move || Ok(handler(&office?, &call)?)))
        }
    }
}

fn body<T: DeserializeOwned>(call: &Call) -> Result<T, OfficeError> {
    serde_json::from_slice(call.bytes()).map_err(|error| OfficeError::Invalid(format!("The body is wrong: {error}.")))
}

/// How many items to pass over, and how many to give.
fn window(call: &Call) -> (usize, usize) {
    let number = |name, usual| call.number(name).map_or(usual, |it| usize::try_from(it).unwrap_or(usize::MAX));
    (number("offset", 0), number("limit", 50))
}
