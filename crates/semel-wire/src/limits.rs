//! The bounds that a broker holds commands to. Past one it refuses the command, unless the bound says "cut".

/// One day.
pub const DAY_MS: i64 = 24 * 60 * 60 * 1000;
/// The longest delay, time to live, lease or interval.
pub const YEAR_MS: i64 = 365 * DAY_MS;
/// The latest time that a command may name: the start of the year 2100.
pub const LAST_TIME_MS: i64 = 4_102_444_800_000;

/// The name of a queue, job, group, schedule or worker, and an operation key.
pub const NAME_CHARS: usize = 256;
/// A job id, a deduplication key or a request id.
pub const ID_BYTES: usize = 1024;
/// A job's data or result, as MessagePack.
pub const PAYLOAD_BYTES: usize = 10 * 1024 * 1024;
/// An error, a progress message, a log line or a line of a stack. Cut.
pub const TEXT_BYTES: usize = 8 * 1024;
/// All the lines of a stack. Cut.
pub const STACK_BYTES: usize = 64 * 1024;
/// A URL or a cron pattern.
pub const LINE_BYTES: usize = 2048;
/// The fields of a command, or of a map of options in it.
pub const FIELDS: usize = 256;
/// How deeply maps and arrays may nest in a command. Replies wrap a payload in further levels, and must stay within
/// [`MAX_DEPTH`](crate::msgpack::MAX_DEPTH).
pub const DEPTH: usize = 200;
/// A job's tags, or a worker's queues.
pub const LABELS: usize = 1000;

/// The entries of `ACKB` or a batch of renewals.
pub const BATCH_JOBS: usize = 100_000;
/// The jobs of one `PUSHB`. They are added all or none, and other commands wait meanwhile.
pub const PUSH_JOBS: usize = 10_000;
/// The dependencies of all the jobs of one push.
pub const PUSH_LINKS: usize = 20_000;
/// The jobs of one flow, the jobs that one job waits for, and the jobs that wait for one job.
pub const FLOW_JOBS: usize = 10_000;
/// The jobs of one `PULLB`.
pub const PULL_JOBS: usize = 1000;
/// The jobs in one page of a listing. Cut.
pub const PAGE_JOBS: usize = 10_000;
/// How long a pull may wait.
pub const POLL_MS: i64 = 60_000;
/// How long `WaitJob` may wait.
pub const WAIT_MS: i64 = 600_000;

/// The steps and signals of one job.
pub const JOB_STEPS: usize = 1000;
/// What the steps of one job may hold before no further one begins.
pub const JOB_STEP_BYTES: usize = 16 * 1024 * 1024;
/// A step's result or a signal's data, as MessagePack.
pub const STEP_VALUE_BYTES: usize = 1024 * 1024;

/// How far a priority may be from zero, outside a group.
pub const PRIORITY: i32 = 1_000_000;
/// The highest priority number in a group.
pub const GROUP_PRIORITY: i32 = (1 << 21) - 1;
/// The runs that a job may be allowed.
pub const ATTEMPTS: u32 = 1000;
