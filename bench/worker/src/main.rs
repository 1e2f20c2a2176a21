//! Drains a queue through a handler that does nothing, and prints the jobs completed and the seconds taken.
//!
//!     semel-bench-worker HOST:PORT QUEUE CONCURRENCY

use std::time::Instant;

use semel_client::{Connection, Job, Worker};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, queue, concurrency] = &arguments[..] else { return Err("give HOST:PORT QUEUE CONCURRENCY".into()) };
    // The data is decoded in full, as BullMQ decodes it.
    let worker = Worker::new(&Connection::new(address).queue(queue), async |_: Job| Ok(()));
    let start = Instant::now();
    let stats = worker.concurrency(concurrency.parse()?).until_empty().run().await?;
    println!("{} {}", stats.completed, start.elapsed().as_secs_f64());
    Ok(())
}
