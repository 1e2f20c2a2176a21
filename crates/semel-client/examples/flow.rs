//! A flow across two queues: count the words of each page side by side, then add the counts up.
//!
//!     cargo run -p semel-client --example flow

use std::time::Duration;

use semel_client::broker::Storage;
use semel_client::{Connection, Error, Flow, FlowJob, Job, JobError, Outcome, Worker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Page {
    text: String,
}

#[derive(Serialize, Deserialize)]
struct Book {
    title: String,
}

async fn count_words(job: Job<Page>) -> Result<usize, JobError> {
    Ok(job.data.text.split_whitespace().count())
}

async fn add_up(job: Job<Book>) -> Result<usize, JobError> {
    Ok(job.children_results::<usize>().await?.values().sum())
}

pub(crate) async fn run(connection: &Connection) -> Result<Option<Outcome<usize>>, Error> {
    let counter = Worker::new(&connection.queue("pages"), count_words).concurrency(4).spawn();
    let adder = Worker::new(&connection.queue("books"), add_up).spawn();

    let pages = ["do the work", "at least once", "commit it once"];
    let pages = pages.map(|text| FlowJob::new("pages", "count", &Page { text: text.into() }));
    let book = FlowJob::new("books", "add up", &Book { title: "Once".into() });
    // All four jobs are created together. Under its key, the call is safe to repeat after a lost reply.
    let jobs = connection.flows().add_once("word count of Once", Flow::fan_in(pages, book)).await?;

    let words = connection.job(&jobs[3].id).wait(Duration::from_secs(60)).await?;
    tokio::try_join!(counter.shutdown(), adder.shutdown())?;
    Ok(words)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("{:?}", run(&Connection::embedded(Storage::Memory)?).await?);
    Ok(())
}
