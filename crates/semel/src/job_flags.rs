//! Job options as flags, for the commands that create jobs.

use std::time::Duration;

use semel_client::{Backoff, Deduplication, JobOptions};

use crate::duration;

/// The options that both a pushed and a scheduled job can have.
#[derive(clap::Args)]
#[command(next_help_heading = "Job options")]
pub(crate) struct JobFlags {
    /// Wait this long before the first run, such as 30s, 5m or 2d
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    delay: Option<Duration>,
    /// Higher runs first, from -1000000 to 1000000 [default: 0]
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    priority: Option<i32>,
    /// How often the job may run, the first run included [default: 3]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// The base of the wait between attempts, which doubles with each [default: 1s]
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    backoff: Option<Duration>,
    /// Fail an attempt that takes longer
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Add nothing while an unfinished job of the queue has this key
    #[arg(long, value_name = "KEY")]
    dedup: Option<String>,
    /// Delete the job when it completes
    #[arg(long)]
    remove_on_complete: bool,
    /// Any other option, as JSON: {"lifo": true, "tags": ["a"]}. Flags take precedence
    #[arg(long, value_parser = JobOptions::from_json, value_name = "JSON")]
    options: Option<JobOptions>,
}

/// Sets an option if its flag was given.
pub(crate) fn with<T, V>(target: T, value: Option<V>, set: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => set(target, value),
        None => target,
    }
}

impl JobFlags {
    pub(crate) fn into_options(self) -> JobOptions {
        let options = with(self.options.unwrap_or_default(), self.delay, JobOptions::delay);
        let options = with(options, self.priority, JobOptions::priority);
        let options = with(options, self.attempts, JobOptions::attempts);
        let options = with(options, self.backoff.map(Backoff::exponential), JobOptions::backoff);
        let options = with(options, self.timeout, JobOptions::timeout);
        let options = with(options, self.dedup.map(Deduplication::new), JobOptions::deduplication);
        with(options, self.remove_on_complete.then_some(true), JobOptions::remove_on_complete)
    }
}
