//! `semel push`: jobs from an argument or from stdin.

mod lines;

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use semel_client::{JobOptions, NewJob, Payload, Queue, Submitted};

use self::lines::Line;
use crate::connect::{self, BrokerArgs};
use crate::job_flags::{JobFlags, with};
use crate::terminal::{self, harmless};
use crate::{duration, exit};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Add jobs to a queue, and print the id of each on a line
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  semel push emails '{"to": "ada@example.com"}'
  semel push reminders '{"user": 7}' --delay 2d --id reminder-7
  semel push orders --id-field order < orders.jsonl     # safe to run again after a failure"#)]
pub(crate) struct Args {
    /// The queue
    queue: String,
    /// The job's data. Without it, each line of stdin is a job, up to the first that is not valid
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    data: Option<String>,
    /// The job's name, by which a worker tells kinds of job apart
    #[arg(long, default_value = "default")]
    name: String,
    /// The job's id. While a job has it, pushing again adds nothing, and says so
    #[arg(long, conflicts_with = "id_field")]
    id: Option<String>,
    /// Take each job's id from this field of its data
    #[arg(long, value_name = "FIELD")]
    id_field: Option<String>,
    /// The job's group, such as a tenant. Groups take turns
    #[arg(long)]
    group: Option<String>,
    /// Drop the job if it has not started after this long
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    ttl: Option<Duration>,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// What all the jobs of one call share.
struct Template {
    name: String,
    options: JobOptions,
    id_field: Option<String>,
}

impl Template {
    fn job(&self, json: &str) -> Fallible<NewJob<Payload>> {
        let data = Payload::from_json(json)?;
        let id = self.id_field.as_deref().map(|field| id_in(&data, field)).transpose()?;
        let job = NewJob::new(&self.name, data).options(with(self.options.clone(), id, JobOptions::id));
        job.check()?;
        Ok(job)
    }
}

/// What became of the lines so far.
#[derive(Default)]
struct Tally {
    added: u64,
    duplicates: u64,
    /// Its line, and the id of the job that was there.
    first_duplicate: Option<(u64, String)>,
}

impl Tally {
    fn count(&mut self, line: &Line, job: &Submitted) {
        if job.duplicate {
            self.duplicates += 1;
            self.first_duplicate.get_or_insert_with(|| (line.number, harmless(&job.id)));
        } else {
            self.added += 1;
        }
    }

    fn total(&self) -> String {
        let remark = if self.duplicates > 0 { ", with those that were there already" } else { "" };
        format!("{}{remark}", self.added + self.duplicates)
    }

    fn report(&self) {
        let Self { added, duplicates, first_duplicate: Some((line, id)) } = self else { return };
        let added = if *added == 0 { "nothing was added".to_owned() } else { format!("{added} added") };
        eprintln!("note: {added}; {duplicates} there already, starting with the job {id} on line {line}");
    }
}

fn id_in(data: &Payload, field: &str) -> Fallible<String> {
    let value = data.decode::<HashMap<&str, Payload>>().ok().and_then(|mut fields| fields.remove(field));
    let id = value.and_then(|value| value.decode().ok().or(value.decode().map(|id: i64| id.to_string()).ok()));
    Ok(id.ok_or_else(|| format!("the field {field:?} is missing, or is neither text nor a whole number"))?)
}

pub(crate) fn run(args: Args) -> exit::Outcome {
    let options = with(args.flags.into_options(), args.id, JobOptions::id);
    let options = with(with(options, args.group, JobOptions::group), args.ttl, JobOptions::ttl);
    let template = Template { name: args.name, options, id_field: args.id_field };
    NewJob::new(&template.name, ()).options(template.options.clone()).check()?;
    let queue = args.broker.connection()?.queue(&args.queue);
    connect::block_on(async {
        match args.data {
            Some(json) => push_one(&queue, &template, &json).await?,
            None => push_lines(&queue, &template).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn push_one(queue: &Queue<Payload>, template: &Template, json: &str) -> Fallible<()> {
    let job = template.job(json).map_err(|error| match serde_json::from_str::<serde::de::IgnoredAny>(json) {
        Ok(_) => format!("the job's data: {error}"),
        Err(_) => format!(r#"the job's data is not JSON ({error}); write it like '{{"to": "Ada"}}' or '"text"'"#),
    })?;
    let job = queue.submit(job).await?;
    if job.duplicate {
        eprintln!("note: nothing was added, because the job {} is there already", harmless(&job.id));
    }
    print_ids(&[job])
}

async fn push_lines(queue: &Queue<Payload>, template: &Template) -> Fallible<()> {
    queue.connection().ping().await?;
    if io::stdin().is_terminal() {
        eprintln!("Type a job's JSON on each line, and Ctrl-D to end.");
    }
    let mut input = lines::Input::from_stdin();
    if let Some(option) = shared_identity(&template.options) {
        input
            .expect_one()
            .await
            .map_err(|()| format!("{option} names one job, but stdin has several; see --id-field"))?;
    }
    let mut tally = Tally::default();
    let outcome = push_batches(queue, template, input, &mut tally).await;
    tally.report();
    outcome
}

async fn push_batches(
    queue: &Queue<Payload>,
    template: &Template,
    mut input: lines::Input,
    tally: &mut Tally,
) -> Fallible<()> {
    while let Some(lines) = input.next_batch().await {
        let mut jobs = Vec::new();
        let fault = lines.iter().find_map(|Line { number, text }| {
            let job = text.as_deref().map_err(|problem| problem.as_str().into()).and_then(|json| template.job(json));
            job.map(|job| jobs.push(job)).err().map(|error| format!("line {number} of stdin: {error}"))
        });
        let (first, count) = (lines[0].number, jobs.len());
        let jobs = queue.submit_bulk(jobs).await.map_err(|error| {
            let rest = if error.is_ambiguous() { format!("the next {count} may have been") } else { "no more".into() };
            format!("{error}. Jobs added from before line {first}: {}; {rest}", tally.total())
        })?;
        lines.iter().zip(&jobs).for_each(|(line, job)| tally.count(line, job));
        print_ids(&jobs)?;
        if let Some(fault) = fault {
            return Err(
                format!("{fault}. Each line must be one job's JSON. Jobs added before it: {}", tally.total()).into()
            );
        }
    }
    Ok(())
}

/// The option by which the broker would take every line after the first for a duplicate.
fn shared_identity(options: &JobOptions) -> Option<&'static str> {
    let stated = serde_json::json!(options);
    [("jobId", "--id"), ("deduplication", "--dedup")]
        .into_iter()
        .find_map(|(key, flag)| stated.get(key).and(Some(flag)))
}

fn print_ids(jobs: &[Submitted]) -> Fallible<()> {
    // A reader that has seen enough ids does not cut the input short.
    let printed = terminal::print(jobs.iter().map(|job| harmless(&job.id) + "\n").collect::<String>());
    Ok(printed.map(drop).map_err(|error| format!("cannot print the ids: {error}"))?)
}
