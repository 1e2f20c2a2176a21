//! `semel work`: any command as a worker.

mod activity;
mod command;
mod pass;
pub(crate) mod step;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{RateLimit, Worker, WorkerEvent};

use self::command::Runner;
use crate::connect::{self, BrokerArgs};
use crate::job_flags::with;
use crate::signal::Interruptions;
use crate::terminal::say;
use crate::{duration, exit};

/// Run a command for each job of a queue
///
/// The command is started without a shell. It gets the job's data as a line of JSON on stdin, and SEMEL_JOB_ID,
/// SEMEL_JOB_NAME, SEMEL_JOB_ATTEMPT and SEMEL_QUEUE in its environment. It is killed if the job is taken away.
///
/// Its exit code settles the job. 0: completed, with stdout as the result. 65: a dead letter at once. 75: try again in
/// five seconds, without spending an attempt. Any other: the attempt failed, with the end of stderr as its error.
///
/// A script can use `semel step` for what must happen once, and to sleep or wait for a signal.
///
/// Ctrl-C or SIGTERM lets the running commands finish. A second one kills them and hands their jobs back.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  semel work thumbnails --concurrency 4 -- ./resize.py
  semel work emails -- sh -c 'jq -r .to | xargs send-welcome'
  semel work imports --until-empty -- ./import.sh"#)]
pub(crate) struct Args {
    /// The queue
    queue: String,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// How many commands run at once
    #[arg(long, default_value_t = 1, value_name = "N")]
    concurrency: usize,
    /// Exit when no job is ready, with 1 if an attempt failed. It waits for jobs that a limit holds back, but not for
    /// delayed jobs, retries or what is paused
    #[arg(long)]
    until_empty: bool,
    /// Store stdout as text even when it is valid JSON
    #[arg(long)]
    text: bool,
    /// How soon after this worker dies its jobs go to another
    #[arg(long, value_parser = duration::parse, default_value = "30s", value_name = "DURATION")]
    lease: Duration,
    /// After a signal, kill the commands that are still running this much later
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    grace: Option<Duration>,
    /// Take no job of a group that has this many running, on any worker
    #[arg(long, value_name = "N")]
    group_concurrency: Option<u32>,
    /// Take no job of a group that has used up this rate, such as 100/1m
    #[arg(long, value_parser = parse_rate, value_name = "JOBS/DURATION")]
    group_rate: Option<RateLimit>,
    /// The name under which the broker lists this worker [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// Print no line for a job that completes
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// Reads `100/1m`, or `100/m`.
pub(crate) fn parse_rate(text: &str) -> Result<RateLimit, String> {
    let rate = text.split_once('/').and_then(|(max, per)| {
        let per = duration::parse(per).or_else(|_| duration::parse(&format!("1{per}"))).ok()?;
        Some(RateLimit::new(max.trim().parse().ok()?, per))
    });
    rate.filter(|rate| rate.max > 0 && !rate.per.is_zero()).ok_or("give jobs and a time, such as 100/1m or 5/s".into())
}

pub(crate) fn run(args: Args) -> exit::Outcome {
    connect::block_on(work(args))
}

async fn work(args: Args) -> exit::Outcome {
    let connection = args.broker.connection()?;
    connection.ping().await?;
    let program = std::path::Path::new(&args.command[0]).file_name().unwrap_or("command".as_ref());
    let name = args.name.unwrap_or_else(|| program.to_string_lossy().into_owned());
    let runner = Arc::new(Runner::new(args.command, args.text, args.broker, args.lease));
    let handler = {
        let runner = Arc::clone(&runner);
        move |job| Arc::clone(&runner).run(job)
    };
    let worker = Worker::new(&connection.queue(&args.queue), handler);
    // The worker has a socket of its own.
    drop(connection);
    let worker = worker.name(name).concurrency(args.concurrency).lease(args.lease).on_event(move |event| {
        if let Some(line) = describe(event, args.quiet) {
            say(&line);
        }
    });
    let worker = with(with(worker, args.grace, Worker::grace), args.group_rate, Worker::group_rate_limit);
    let worker = with(worker, args.group_concurrency, Worker::group_concurrency);
    let worker = if args.until_empty { worker.until_drained() } else { worker };

    let mut interruptions = Interruptions::listen()?;
    let signals = async {
        interruptions.next().await;
        runner.stop();
        say("stopping when the running jobs are done; a second signal kills them");
        interruptions.next().await;
        runner.kill();
        interruptions.next().await;
    };
    say(&format!("working on {}", args.queue));
    let stats = tokio::select! {
        stats = worker.run_until(runner.stopped()) => stats?,
        () = signals => return Err("stopped before the broker confirmed the last jobs; it will hand them out again".into()),
    };
    say(&format!("{} completed, {} failed, {} handed back", stats.completed, stats.failed, stats.handed_back));
    match runner.fault() {
        Some(fault) => Err(fault.into()),
        None if args.until_empty && stats.failed > 0 => Ok(ExitCode::from(exit::FINDINGS)),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn describe(event: WorkerEvent<'_>, quiet: bool) -> Option<String> {
    Some(match event {
        WorkerEvent::Completed { id, .. } if !quiet => format!("{id} completed"),
        WorkerEvent::Failed { id, error, .. } => format!("{id} failed: {error}"),
        WorkerEvent::HandedBack { id, reason, .. } => format!("{id} handed back: {reason}"),
        WorkerEvent::LeaseLost { id, .. } => format!("{id} timed out or was taken away"),
        WorkerEvent::Error { id: Some(id), error, .. } => format!("warning: {id}: {error}"),
        WorkerEvent::Error { error, .. } => format!("warning: {error}"),
        _ => return None,
    })
}
