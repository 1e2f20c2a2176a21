//! Sets of documents, served on a broker's HTTP address. This is `semel serve --documents` as a library.
//!
//! [Open](Set::open) each [`Set`], put them together as [`Sets`], and give their [mount](Sets::mount) to
//! [`Broker::start_with`](semel_broker::Broker::start_with). The broker does the listening, the tokens and the OpenAPI
//! description, and [`OnDemand`](semel_documents::OnDemand) the issuing.

mod documents;
mod office;
mod pages;
mod problem;
mod set;

use std::sync::Arc;
use std::time::Duration;

use semel_broker::mount::{Call, Mount, Problem};
use tokio::sync::Semaphore;

use self::pages::Offices;
pub use self::set::{Set, Tools, Workshop};

/// How long a request waits for one of the threads below.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a document that is being rendered may take once the server is stopping.
const GRACE: Duration = Duration::from_secs(5);
/// The threads, of all sets together, that issue or preview, that read, and that send.
const ISSUING: usize = 384;
const READING: usize = 16;
const SENDING: usize = 8;

/// The sets that one server has. It is cheap to clone.
#[derive(Clone)]
pub struct Sets {
    sets: Arc<[Arc<Set>]>,
    issuing: Arc<Semaphore>,
    reading: Arc<Semaphore>,
    sending: Arc<Semaphore>,
    offices: Arc<Offices>,
}

impl Sets {
    /// Their names must differ.
    pub fn new(sets: impl IntoIterator<Item = Set>) -> Self {
        let [issuing, reading, sending] = [ISSUING, READING, SENDING].map(|count| Arc::new(Semaphore::new(count)));
        let sets: Arc<[_]> = sets.into_iter().map(Arc::new).collect();
        Self { offices: Offices::new(&sets), sets, issuing, reading, sending }
    }

    /// Their routes and pages.
    pub fn mount(&self) -> Mount {
        self.offices.mount(documents::mount(Mount::new(), self))
    }

    /// Calls `shut_down`, which must stop the broker, and then completes each set's proof. A render that holds that up
    /// is cut short after a few seconds.
    pub fn close(self, shut_down: impl FnOnce()) {
        let (done, is_done) = std::sync::mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let sets = &self;
            scope.spawn(move || {
                let _ = is_done.recv_timeout(GRACE);
                sets.iter().for_each(|set| set.interrupt());
            });
            self.offices.close(GRACE);
            shut_down();
            drop(done);
        });
        self.iter().for_each(|set| set.on_demand.close());
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Set>> {
        self.sets.iter()
    }

    pub(crate) fn get(&self, name: &str) -> Result<Arc<Set>, Problem> {
        let missing = || Problem::not_found(format!("There is no set {name:?}. /api/v1/documents lists the sets."));
        self.iter().find(|set| set.name == name).cloned().ok_or_else(missing)
    }

    /// The set that the path names.
    pub(crate) fn of(&self, call: &Call) -> Result<Arc<Set>, Problem> {
        self.get(call.text("set").unwrap_or_default())
    }
}

/// Does `work` on a thread that may block, to its end even if the client leaves.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let lost = |_| Err(Problem::new(500, "failed", "The request ended without an answer. The server's log says why."));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(lost)
}

/// The same on one of a limited number of `threads`, for which it waits at most for `patience`.
pub(crate) async fn on_one_of<T: Send + 'static>(
    (threads, patience): (Arc<Semaphore>, Duration),
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let permit = tokio::time::timeout(patience, threads.acquire_owned()).await.ok().and_then(Result::ok);
    let permit = permit.ok_or_else(|| problem::busy("Too many such requests are in hand. Try again shortly."))?;
    blocking(move || {
        let _permit = permit;
        work()
    })
    .await
}
