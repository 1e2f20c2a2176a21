use semel_client::{Connection, Error, Group, Queue, RateLimit};
use serde_json::json;

use super::Target;
use crate::exit;
use crate::terminal::{Format, Table, when};
use crate::work::parse_rate;

/// Show or change the limits of a queue or group, which hold across all workers
///
/// A group's own limit replaces the one that its workers set with --group-rate or --group-concurrency, and counts only
/// for workers that set one of that kind.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel queue limits emails
  semel queue limits emails --rate 100/1m --concurrency 8
  semel queue limits emails --group acme --no-rate")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,
    /// Hand out at most this many jobs in this time, such as 100/1m
    #[arg(long, value_parser = parse_rate, value_name = "JOBS/DURATION")]
    rate: Option<RateLimit>,
    /// Remove the rate limit
    #[arg(long, conflicts_with = "rate")]
    no_rate: bool,
    /// Let at most this many jobs run at once
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    concurrency: Option<u32>,
    /// Remove the concurrency limit
    #[arg(long, conflicts_with = "concurrency")]
    no_concurrency: bool,
    /// End the wait that the group's rate limit, or a hold, now imposes
    #[arg(long, requires = "group")]
    lift: bool,
}

type Limits = (Option<RateLimit>, Option<u32>);

pub(super) async fn run(connection: &Connection, args: Args, format: Format) -> exit::Outcome {
    let queue = super::expected(connection, &args.target.queue).await?;
    let (rate, concurrency) = match &args.target.group {
        Some(group) => apply_to_group(&queue.group(group), &args).await?,
        None => apply_to_queue(&queue, &args).await?,
    };
    let mut table = Table::fields();
    table.row(&[&"rate", &rate.map_or("unlimited".into(), |rate| format!("{}/{}", rate.max, when::exact(rate.per)))]);
    table.row(&[&"concurrency", &concurrency.map_or("unlimited".into(), |jobs| jobs.to_string())]);
    let Target { queue, group } = args.target;
    format.show(&json!({"queue": queue, "group": group, "rateLimit": rate, "concurrencyLimit": concurrency}), table)
}

async fn apply_to_queue(queue: &Queue, args: &Args) -> Result<Limits, Error> {
    match args.rate {
        Some(rate) => queue.set_rate_limit(rate, None).await?,
        None if args.no_rate => queue.clear_rate_limit().await?,
        None => {}
    }
    match args.concurrency {
        Some(jobs) => queue.set_concurrency(jobs).await?,
        None if args.no_concurrency => queue.clear_concurrency().await?,
        None => {}
    }
    queue.limits().await.map(|limits| (limits.rate_limit, limits.concurrency_limit))
}

async fn apply_to_group(group: &Group, args: &Args) -> Result<Limits, Error> {
    match args.rate {
        Some(rate) => group.set_rate_limit(rate).await?,
        None if args.no_rate => group.clear_rate_limit().await.map(drop)?,
        None => {}
    }
    match args.concurrency {
        Some(jobs) => group.set_concurrency(jobs).await?,
        None if args.no_concurrency => group.clear_concurrency().await.map(drop)?,
        None => {}
    }
    if args.lift {
        group.lift().await?;
    }
    tokio::try_join!(group.rate_limit(), group.concurrency())
}
