//! The bound on every buffer, loop and wait of the broker. `docs/queue.md` lists those that a client can meet.

use std::time::Duration;

use semel_wire::frame;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// How long a connection may take over its TLS handshake, and then to authenticate.
pub(crate) const AUTHENTICATION_TIME: Duration = Duration::from_secs(10);
/// How many requests a connection may send before it has authenticated.
pub(crate) const ANONYMOUS_REQUESTS: usize = 64;

/// Requests up to this size are read without asking the shared pool, so a heartbeat never queues behind an upload.
/// A connection that has not authenticated can send no others.
pub(crate) const SMALL_FRAME_BYTES: usize = 16 * KIB;
/// Small requests of one connection that await their replies, in bytes. Reading pauses at the limit.
pub(crate) const SMALL_REQUESTS_BYTES: usize = 256 * KIB;
/// A larger request up to this size counts among the small ones if the shared room is taken, and so never waits for it.
pub(crate) const OWN_BYTES: usize = 64 * KIB;
/// What the broker holds for a request besides its frame.
pub(crate) const REQUEST_OVERHEAD_BYTES: usize = 256;
/// Large requests of all connections that await their replies, in bytes. Reading them pauses at the limit.
pub(crate) const LARGE_REQUESTS_BYTES: usize = 256 * MIB;
/// Requests up to [`OWN_BYTES`] that came by HTTP and await their replies, in bytes.
pub(crate) const SMALL_CALLS_BYTES: usize = 64 * MIB;
/// Long polls and `WaitJob` calls that one connection may have parked.
pub(crate) const PARKED_PER_CONNECTION: usize = 10_000;
/// Long polls and `WaitJob` calls that all connections together may have parked.
pub(crate) const PARKED: usize = 200_000;

/// Above this many unsent bytes a connection gets no more reads or pulls answered until it catches up.
pub(crate) const UNSENT_PAUSE_BYTES: usize = 8 * MIB;
/// Above this many unsent bytes a connection is closed.
pub(crate) const UNSENT_BYTES: usize = 2 * frame::MAX_BYTES + UNSENT_PAUSE_BYTES;
/// Above this many unsent bytes on all connections together, the one that is furthest behind is closed.
pub(crate) const UNSENT_TOTAL_BYTES: usize = 512 * MIB;
/// How long a peer may stay silent in the middle of a frame, or leave its replies unread.
pub(crate) const STALL_TIME: Duration = Duration::from_secs(60);
/// A large frame gets that time, and one more second for every so many bytes.
pub(crate) const SLOWEST_BYTES_PER_SECOND: usize = 256 * KIB;
/// How far a request may fall behind that rate while others wait for the room that it holds.
pub(crate) const CROWDED_PATIENCE: Duration = Duration::from_secs(2);

/// A batch takes no further request once it holds this many jobs or bytes.
pub(crate) const BATCH_JOBS: usize = 4096;
pub(crate) const BATCH_BYTES: usize = 16 * MIB;

/// How long a request waits for a database that cannot be reached, before it is refused.
pub(crate) const OUTAGE_PATIENCE: Duration = Duration::from_secs(8);
/// How many reads run at once, each on a database connection of its own.
pub(crate) const READERS: usize = 4;

/// How long a shutdown waits for clients to take their last replies.
pub(crate) const FLUSH_TIME: Duration = Duration::from_secs(3);
/// How long it waits before that for the webhook calls in flight.
pub(crate) const LAST_ATTEMPTS_TIME: Duration = Duration::from_secs(2);

const _: () = assert!(LARGE_REQUESTS_BYTES >= 2 * frame::MAX_BYTES && UNSENT_TOTAL_BYTES > UNSENT_BYTES);
const _: () = assert!(SMALL_REQUESTS_BYTES > OWN_BYTES + REQUEST_OVERHEAD_BYTES);
