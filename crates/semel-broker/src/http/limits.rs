//! The bounds on HTTP requests and connections. `docs/http.md` lists them.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A request's line and headers.
pub(super) const HEAD_BYTES: usize = 64 * KIB;
/// How long those may take, and so how long a connection may be idle.
pub(super) const HEAD_TIME: Duration = Duration::from_secs(10);
pub(super) const BODY_BYTES: usize = 10 * MIB;
pub(super) const BODY_TIME: Duration = Duration::from_secs(60);

/// Bodies and responses up to this size never wait for memory, so uploads cannot lock an operator out.
pub(super) const SMALL_BYTES: usize = crate::limits::OWN_BYTES;
/// Larger bodies of all connections together. Reading them pauses at the limit.
pub(super) const LARGE_BODIES_BYTES: usize = 64 * MIB;
/// Larger responses that their clients have yet to take. Further ones are refused.
pub(super) const LARGE_RESPONSES_BYTES: usize = 256 * MIB;

/// After this a connection takes no further request.
pub(super) const CONNECTION_TIME: Duration = Duration::from_secs(300);
/// And this much later it is closed, unless it waits for a job or its client is reading a stream of events.
pub(super) const LAST_REQUEST_TIME: Duration = Duration::from_secs(120);

/// How long `/metrics` waits before it asks whether the store answers at all, and then for that answer. Together they
/// are well within the ten seconds that Prometheus allows a scrape.
pub(super) const SCRAPE_TIME: Duration = Duration::from_secs(3);
pub(super) const PROBE_TIME: Duration = Duration::from_secs(3);
/// How long `/health` waits for its counts. `bunqueue healthcheck` gives up after five seconds.
pub(super) const COUNTING_TIME: Duration = Duration::from_secs(2);

/// Streams of server-sent events that are open at once.
pub(super) const EVENT_STREAMS: usize = 1000;
/// How many queues' counts one stream is sent in a second.
pub(super) const COUNTED_QUEUES: usize = 20;

/// The jobs in the tree of a flow, and those shown under any one of them.
pub(super) const TREE_JOBS: usize = 200;
pub(super) const TREE_CHILDREN: usize = 50;
/// How many ancestors of a job the tree goes back.
pub(super) const TREE_ANCESTORS: usize = 32;
/// A job's data or error in a listing.
pub(super) const PREVIEW_BYTES: usize = 200;
