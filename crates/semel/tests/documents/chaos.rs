//! Two brokers, three worker machines, PostgreSQL, S3 and the coordinator, each killed and frozen in turn.
//!
//! A worker machine runs a render worker and a bookkeeper, whose run-once handler writes a row for each job.

mod charges;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::Signal;
use semel_client::{Connection, Job, JobError, JobOptions, NewJob, Queue, RateLimit, Worker};
use semel_stream::commit::{Committer, S3Committer};
use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::buckets::objects;
use crate::servers::{Process, Service, block_on};
use crate::support::{Desk, Ran, records, wait_until};

const TEST: &str = "chaos::every_document_and_business_row_is_there_once";
/// Set to `BROKER DATABASE`, it makes that test's process a bookkeeper.
const BOOKKEEPER: &str = "SEMEL_TEST_BOOKKEEPER";
const OUT: &str = "s3://documents/run";
const RUN: &str = "render rows.jsonl --template t.typ --key id --sum amount --json";
/// The queue lets this many through a second, so that the run outlasts its faults on any machine.
const RATE: u32 = 16;
const RECORDS: usize = 500;
const BOOKINGS_A_FAULT: u64 = 30;
const LEASE: Duration = Duration::from_secs(3);
const SHORT_OUTAGE: Duration = Duration::from_millis(1500);
/// Every lease runs out during it.
const LONG_OUTAGE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
enum Victim {
    Coordinator,
    Broker(usize),
    Machine(usize),
    Postgres,
    S3,
}

struct Site {
    coordinator: Process,
    /// A render worker and a bookkeeper each.
    machines: [[Process; 2]; 3],
    brokers: [Process; 2],
    postgres: Service,
    s3: Service,
    bucket: S3Committer,
    desk: Desk,
    records: usize,
    bookings: u64,
}

async fn connect(url: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn book(job: Job<u64>, database: String) -> Result<(), JobError> {
    let (mut client, number) = (connect(&database).await?, i64::try_from(job.data)?);
    job.run_once(&mut client, async |transaction| {
        transaction.execute("INSERT INTO bookings VALUES ($1)", &[&number]).await?;
        // These two pauses are where a fault does most harm: before the commit, and before the acknowledgement.
        tokio::time::sleep(Duration::from_millis(150)).await;
        Ok(())
    })
    .await?;
    tokio::time::sleep(Duration::from_millis(150)).await;
    // Whatever the faults hit, some jobs come again after their commit.
    if number % 10 == 0 && job.info().attempts == 0 { Err("lost on purpose".into()) } else { Ok(()) }
}

fn rows(count: usize) -> Vec<Value> {
    let mut rows = records(count);
    for (n, row) in rows.iter_mut().enumerate() {
        (row["amount"], row["fault"]) = (json!(format!("{n}.05")), json!(if n % 41 == 7 { "fail" } else { "" }));
    }
    rows
}

impl Site {
    fn start() -> Self {
        let (desk, postgres, s3) = (Desk::with(&rows(RECORDS)), Service::postgres(), Service::s3());
        let database = postgres.postgres_url();
        block_on(async {
            let client = connect(&database).await.unwrap();
            // No constraint: only the handler keeps a row from being written twice.
            client.batch_execute("CREATE TABLE bookings (number bigint)").await.unwrap();
            semel_once::migrate(&client).await.unwrap();
        });
        let brokers = [(); 2].map(|()| Process::broker(&desk, &format!("--db {database}")));
        let render: Queue<Value> = Connection::new(brokers[0].address()).queue("render");
        block_on(render.set_rate_limit(RateLimit::new(RATE / 4, Duration::from_millis(250)), None)).unwrap();

        let semel = |words: &str, broker: &Process| {
            let mut command = desk.command(&format!("{words} --out {OUT} --broker {}", broker.address()));
            command.envs(s3.aws());
            Process::start(command)
        };
        let machines = [0, 1, 1].map(|broker| {
            let mut bookkeeper = Command::new(env::current_exe().unwrap());
            bookkeeper.args(["--ignored", "--exact", TEST]);
            bookkeeper.env(BOOKKEEPER, format!("{} {database}", brokers[broker].address()));
            [semel("render-worker --templates . --jobs 1", &brokers[broker]), Process::start(bookkeeper)]
        });
        let coordinator = semel(&format!("{RUN} --state {database} --in-flight 256"), &brokers[0]);
        let bucket = S3Committer::connect_with(OUT, s3.aws()).unwrap();
        Self { coordinator, machines, brokers, postgres, s3, bucket, desk, records: RECORDS, bookings: 0 }
    }

    fn queue<T>(&self, name: &str) -> Queue<T> {
        Connection::new(self.brokers[0].address()).queue(name)
    }

    fn processes(&mut self, victim: Victim) -> &mut [Process] {
        std::slice::from_mut(match victim {
            Victim::Machine(index) => return &mut self.machines[index],
            Victim::Coordinator => &mut self.coordinator,
            Victim::Broker(index) => &mut self.brokers[index],
            Victim::Postgres => &mut self.postgres.process,
            Victim::S3 => &mut self.s3.process,
        })
    }

    /// Whether the run has reached its end. It must ride out every fault but its own death.
    fn has_finished(&mut self) -> bool {
        let has_ended = self.coordinator.running.has_ended();
        let output = self.coordinator.output();
        assert!(!has_ended || output.contains(r#""ending":"complete""#), "the coordinator gave up: {output}");
        has_ended
    }

    /// Returns once documents are being issued and rows written, with more of both to come.
    fn get_busy(&mut self) {
        let documents = |site: &Self| site.bucket.list().unwrap().len();
        let before = documents(self);
        wait_until("documents are being issued", || {
            thread::sleep(Duration::from_millis(100));
            if self.has_finished() {
                self.records += RECORDS / 2;
                self.desk.write_rows(&rows(self.records));
                self.coordinator.restart();
            }
            // A coordinator that is only starting would fail at once without its servers, as it should.
            self.coordinator.output().contains("rejected: ") && documents(self) > before
        });

        let (queue, numbers) = (self.queue("bookings"), self.bookings..self.bookings + BOOKINGS_A_FAULT);
        let options = JobOptions::new().attempts(100).backoff(semel_client::Backoff::fixed(Duration::from_millis(300)));
        let job = |n| NewJob::new("book", n).options(options.clone()).operation_key(format!("booking-{n}"));
        wait_until("the bookings are pushed", || block_on(queue.add_bulk(numbers.clone().map(job))).is_ok());
        self.bookings = numbers.end;
        thread::sleep(Duration::from_millis(fastrand::u64(100..500)));
    }

    fn signal(&mut self, victim: Victim, signal: Signal) {
        self.processes(victim).iter_mut().for_each(|process| process.signal_all(signal));
    }

    fn booked(&self) -> Vec<u64> {
        let rows = block_on(async {
            let client = connect(&self.postgres.postgres_url()).await.unwrap();
            client.query("SELECT number FROM bookings ORDER BY number", &[]).await.unwrap()
        });
        rows.iter().map(|row| row.get::<_, i64>(0).unsigned_abs()).collect()
    }
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn every_document_and_business_row_is_there_once() {
    if let Ok(addresses) = env::var(BOOKKEEPER) {
        let (broker, database) = addresses.split_once(' ').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        let worker = Worker::new(&Connection::new(broker).queue("bookings"), move |job| book(job, database.clone()));
        block_on(worker.concurrency(3).lease(LEASE).run()).unwrap();
        return;
    }

    let (started, mut site) = (Instant::now(), Site::start());
    let victims = [Victim::Coordinator, Victim::Postgres, Victim::S3, Victim::Broker(0), Victim::Broker(1)];
    for victim in victims.into_iter().chain((0..3).map(Victim::Machine)) {
        for (fault, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
            site.get_busy();
            println!("{:>4.0?}: {victim:?} is {fault}", started.elapsed());
            site.signal(victim, signal);
            thread::sleep(if matches!(victim, Victim::Postgres | Victim::Broker(_)) {
                LONG_OUTAGE
            } else {
                SHORT_OUTAGE
            });
            match victim {
                _ if signal == Signal::KILL => site.processes(victim).iter_mut().for_each(Process::restart),
                // It stays frozen until its leases have run out and others have done its jobs.
                Victim::Machine(2) => {}
                _ => site.signal(victim, Signal::CONT),
            }
        }
    }

    block_on(site.queue::<Value>("render").clear_rate_limit()).unwrap();
    let local = Desk::with(&rows(site.records));
    local.run(&format!("{RUN} --out out")).assert(1, &[]);
    wait_until("the run has finished", || site.has_finished());
    site.signal(Victim::Machine(2), Signal::CONT);
    let bookings = site.queue::<u64>("bookings");
    wait_until("every booking is acknowledged", || {
        thread::sleep(Duration::from_millis(100));
        let counts = block_on(bookings.counts()).unwrap();
        assert_eq!(counts.failed, 0);
        counts.completed == site.bookings
    });
    for [worker, _] in &mut site.machines {
        assert!(!worker.running.has_ended(), "a worker gave up: {}", worker.output());
        worker.running.signal(Signal::TERM);
        wait_until("the worker has finished the jobs in hand", || worker.running.has_ended());
    }
    println!("{:>4.0?}: {} records and {} bookings", started.elapsed(), site.records, site.bookings);

    assert_eq!(site.booked(), Vec::from_iter(0..site.bookings));
    assert_eq!(objects(&site.bucket), local.files("out"));
    Ran::of(site.desk.command(&format!("verify {OUT}")).envs(site.s3.aws())).assert(0, &["0 missing, 0 altered"]);
}
