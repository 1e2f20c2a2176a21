//! Producers and workers on two brokers that crash, fail to commit and lose replies, through outages that outlast
//! every lease. Workers freeze, and leave with jobs in hand.
//!
//! Clients know only what replies told them, and repeat a request until one comes. What they conclude is checked
//! against what the store says in the end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use semel_queue::store::Store;
use semel_queue::{Answer, Call, Config, Engine, Outcome};
use semel_wire::event::EventKind;
use serde_json::{Value, json};

use crate::blame::Blame;
use crate::workflows::Provider;
use crate::world::{MINUTE, World, call, decide, decode, items, leases, text, with};
use crate::{audit, for_each_seed};

const ORDERS: u64 = 60;
const CLIENTS: usize = 6;

#[derive(Default)]
pub(crate) struct Client {
    session: u64,
    /// How many workers have left before the one that it is now.
    exits: u64,
    /// What it has to say, starting with the request that awaits its reply.
    pub requests: VecDeque<(&'static str, Value)>,
    pub frozen_until: i64,
}

struct Broker {
    engine: Engine,
    /// Lost connections, and the later steps of dealing with them.
    chores: Vec<Call>,
}

pub(crate) struct Simulation {
    /// Holds the store and the clock. Its engine runs only for the final checks.
    pub world: World,
    pub random: Rng,
    brokers: Vec<Broker>,
    pub last_writer: usize,
    /// Client `n` uses broker `n % 2`.
    pub clients: Vec<Client>,
    last_session: u64,
    /// The ids that producers were told.
    promised: BTreeSet<String>,
    /// The token of each job's acknowledgement that its worker was told had succeeded.
    accepted: BTreeMap<String, Value>,
    /// The tokens whose acknowledgement was refused.
    rejected: BTreeSet<String>,
    /// From committed events: whether each job that has ended completed.
    ended: BTreeMap<String, bool>,
    /// Those that have ended at some time, since a late worker can take back a dead letter.
    ever_ended: BTreeSet<String>,
    blame: Blame,
    pub faults: BTreeMap<&'static str, u64>,
    /// There if the jobs are workflows, which have checks of their own.
    pub provider: Option<Provider>,
}

/// A push that is safe to repeat, and how many jobs it holds.
fn order(number: u64, random: &mut Rng) -> ((&'static str, Value), usize) {
    let mut job = || {
        json!({
            "data": number, "maxAttempts": random.u8(1..9), "backoff": 20, "timeout": 4000, "delay": random.u8(..),
            "priority": random.u8(..2), "groupId": random.bool().then(|| format!("g{}", number % 3)),
            "ignoreDependencyOnFailure": true,
        })
    };
    let key = format!("order-{number}");
    match number % 4 {
        0 => (("PUSH", with(job(), json!({"jobId": key}))), 1),
        1 => (("PUSH", with(job(), json!({"opKey": key, "removeOnComplete": true}))), 1),
        2 => (("PUSHB", json!({"opKey": key, "jobs": [job(), job(), job()]})), 3),
        _ => {
            let children = [format!("{key}-a"), format!("{key}-b")];
            let mut node = |id: &str, links| json!({"id": id, "queue": "q", "input": with(job(), links)});
            let mut jobs: Vec<_> = children.iter().map(|id| node(id, json!({"parentId": key}))).collect();
            jobs.push(node(&key, json!({"childrenIds": children, "dependsOn": children})));
            (("PUSHF", json!({"opKey": key, "jobs": jobs})), 3)
        }
    }
}

impl Simulation {
    pub(crate) fn new(seed: u64) -> Self {
        let (brokers, clients, promised, accepted, rejected, ended, ever_ended, blame, faults) = Default::default();
        let (world, random, last_writer, last_session) = (World::new(), Rng::with_seed(seed), 0, 0);
        let mut this = Self {
            world,
            random,
            brokers,
            last_writer,
            clients,
            last_session,
            promised,
            accepted,
            rejected,
            ended,
            ever_ended,
            blame,
            faults,
            provider: None,
        };
        this.world.ok("SetStallConfig", json!({"config": {"maxStalls": 8}}));
        this.brokers = (0..2).map(|_| this.new_broker()).collect();
        this.clients.resize_with(CLIENTS, Client::default);
        (0..CLIENTS).for_each(|client| this.reconnect(client));
        this
    }

    fn new_broker(&mut self) -> Broker {
        Broker { engine: Engine::new(Config::default(), self.random.u64(..)), chores: Vec::new() }
    }

    pub(crate) fn happens(&mut self, fault: &'static str, one_in: u32) -> bool {
        let happens = self.random.u32(..one_in) == 0;
        *self.faults.entry(fault).or_default() += u64::from(happens);
        happens
    }

    fn reconnect(&mut self, client: usize) {
        self.last_session += 1;
        self.clients[client].session = self.last_session;
    }

    fn crash(&mut self, broker: usize) {
        self.brokers[broker] = self.new_broker();
        (broker..CLIENTS).step_by(2).for_each(|client| self.reconnect(client));
        self.blame.outage(Some(broker));
        self.world.now += 1;
        self.last_writer = broker;
        let (_, outcome) = decide(&mut self.brokers[broker].engine, &mut self.world.store, self.world.now, &[]);
        self.commit(broker, &outcome, &[]);
    }

    /// The database is gone for longer than a lease. Some clients tire of waiting, and drop their connection.
    fn outage(&mut self) {
        let during = self.world.now..self.world.now + self.random.i64(2000..60_000);
        self.world.now = during.end;
        self.brokers.iter_mut().for_each(|broker| broker.engine.note_outage(during.clone()));
        self.blame.outage(None);
        let client = self.random.usize(..CLIENTS);
        self.hang_up(client);
    }

    pub(crate) fn hang_up(&mut self, client: usize) {
        self.brokers[client % 2].chores.push(Call::disconnected(self.clients[client].session));
        self.reconnect(client);
    }

    fn worker_id(&self, client: usize) -> String {
        format!("w{client}-{}", self.clients[client].exits)
    }

    fn commit(&mut self, broker: usize, outcome: &Outcome, exchanges: &[(&str, &Value, Value)]) {
        self.world.store.commit(&outcome.changes).unwrap();
        if self.provider.is_some() {
            return;
        }
        self.blame.check(broker, &outcome.events, exchanges);
        for event in &outcome.events {
            if event.kind == EventKind::Retried {
                assert_ne!(self.ended.remove(&event.job_id), Some(true), "{} completed and came back", event.job_id);
            } else if event.kind == EventKind::Completed || event.terminal == Some(true) {
                let before = self.ended.insert(event.job_id.clone(), event.kind == EventKind::Completed);
                assert_eq!(before, None, "{} ended twice", event.job_id);
                self.ever_ended.insert(event.job_id.clone());
            }
        }
    }

    /// One batch of one broker, with the next request of each of its clients.
    pub(crate) fn step(&mut self) {
        self.world.now += self.random.i64(1..120);
        if self.happens("an outage longer than a lease", 60) {
            self.outage();
        }
        let (index, now) = (self.random.usize(..2), self.world.now);
        let speaking: Vec<_> = (index..CLIENTS).step_by(2).filter(|&at| self.clients[at].frozen_until <= now).collect();
        let (mut calls, mut asked) = (Vec::new(), Vec::new());
        for &client in &speaking {
            let owner = self.worker_id(client);
            let Client { session, requests, .. } = &mut self.clients[client];
            if requests.is_empty() {
                requests.push_back(("PULLB", json!({"owner": owner, "count": 2, "lockTtl": 1500})));
            }
            calls.push(call(*session, requests[0].0, &requests[0].1));
            asked.push(requests[0].clone());
        }
        let broker = &mut self.brokers[index];
        calls.extend(broker.chores.iter().cloned());
        if std::mem::replace(&mut self.last_writer, index) != index {
            broker.engine.forget();
        }
        if self.happens("a batch that is abandoned half way", 30) {
            let mut batch = self.brokers[index].engine.begin(&mut self.world.store, now, &|_| false).unwrap();
            calls.iter().take(2).for_each(|call| _ = batch.apply(call).unwrap());
            return;
        }
        let (mut answers, outcome) = decide(&mut self.brokers[index].engine, &mut self.world.store, now, &calls);
        if self.happens("a crash before the commit", 40) {
            return self.crash(index);
        }
        if self.happens("a commit that fails", 20) {
            return self.brokers[index].engine.forget();
        }
        let reply =
            |answer: &Answer| if let Answer::Reply(frame) = answer { decode(frame) } else { panic!("{answer:?}") };
        let exchanges: Vec<_> =
            asked.iter().zip(&answers).map(|((cmd, fields), answer)| (*cmd, fields, reply(answer))).collect();
        self.commit(index, &outcome, &exchanges);
        if self.happens("a crash after the commit", 40) {
            return self.crash(index);
        }
        let rest = |answer| if let Answer::Again(rest) = answer { Some(rest) } else { None };
        self.brokers[index].chores = answers.drain(speaking.len()..).filter_map(rest).collect();
        for (client, (_, _, reply)) in speaking.into_iter().zip(exchanges) {
            if self.happens("a lost reply", 10) {
                self.hang_up(client);
            } else {
                self.hear(client, &reply);
            }
        }
    }

    fn hear(&mut self, client: usize, reply: &Value) {
        let (cmd, fields) = self.clients[client].requests.pop_front().unwrap();
        match cmd {
            _ if self.provider.is_some() => self.hear_in_workflow(client, cmd, &fields, reply),
            "PULLB" if !leases(reply).is_empty() && self.happens("a clean exit", 8) => {
                let worker = json!({"workerId": self.worker_id(client), "name": "w", "queues": ["q"]});
                self.clients[client]
                    .requests
                    .extend([("RegisterWorker", worker.clone()), ("UnregisterWorker", worker)]);
            }
            "UnregisterWorker" => {
                self.clients[client].exits += 1;
                self.hang_up(client);
            }
            "PULLB" => {
                items(&reply["jobs"]).iter().zip(leases(reply)).for_each(|(job, lease)| self.work(client, job, lease))
            }
            "ACK" | "ACKB" => {
                let id = text(&fields["id"]);
                if reply["ok"] == true && reply.get("data").is_none() {
                    assert_eq!(self.accepted.insert(id, fields["token"].clone()), None, "completed twice: {fields}");
                } else {
                    *self.faults.entry("an acknowledgement that came too late").or_default() += 1;
                    self.rejected.insert(text(&fields["token"]));
                }
            }
            "FAIL" | "JobHeartbeat" | "RegisterWorker" => {}
            _ => {
                assert_eq!(reply["ok"], true, "{cmd} {fields} got {reply}");
                let flow = items(&reply["data"]["jobs"]).iter().map(|job| &job["id"]);
                self.promised.extend(items(&reply["ids"]).iter().chain(reply.get("id")).chain(flow).map(text));
            }
        }
    }

    fn work(&mut self, client: usize, job: &Value, lease: Value) {
        assert!(!self.accepted.contains_key(&text(&job["id"])), "delivered after it completed: {job}");
        assert!(items(&job["childrenIds"]).iter().all(|id| self.ever_ended.contains(&text(id))), "too early: {job}");
        if self.happens("a frozen worker", 12) {
            self.clients[client].frozen_until = self.world.now + self.random.i64(1000..5000);
        }
        let (id, token) = (&lease["id"], &lease["token"]);
        let requests = &mut self.clients[client].requests;
        requests.extend((0..self.random.u8(..3)).map(|_| ("JobHeartbeat", lease.clone())));
        // The token is also the result, so that the store shows whose acknowledgement counted.
        requests.push_back(match self.random.u8(..4) {
            0 => ("FAIL", lease.clone()),
            1 => ("ACKB", with(&lease, json!({"ids": [id], "tokens": [token], "results": [token]}))),
            _ => ("ACK", with(&lease, json!({"result": token}))),
        });
    }

    fn run(&mut self) {
        let (mut jobs, mut steps) = (0, 0);
        for number in 0..ORDERS {
            let (request, size) = order(number, &mut self.random);
            self.clients[self.random.usize(..CLIENTS)].requests.push_back(request);
            jobs += size;
            (0..3).for_each(|_| self.step());
        }
        let is_waiting = |client: &Client| client.requests.iter().any(|(cmd, _)| *cmd != "PULLB");
        while self.ended.len() < jobs || self.clients.iter().any(is_waiting) {
            self.step();
            steps += 1;
            assert!(steps < 20_000, "{} of {jobs} jobs have ended", self.ended.len());
        }

        assert_eq!(self.promised.len(), jobs, "a repeated push got another id");
        assert!(self.promised.iter().eq(self.ended.keys()), "the jobs that ended are not those that were promised");
        let completed = self.ended.iter().filter(|(_, completed)| **completed).map(|(id, _)| id);
        assert!(completed.eq(self.accepted.keys()), "a job completed, and no worker was told");

        let w = &mut self.world;
        w.restart(0);
        assert_eq!(w.ok("Metrics", json!({"queue": null}))["metrics"]["totalPushed"], jobs);
        assert_eq!(w.count("failed"), (jobs - self.accepted.len()) as u64);
        for job in items(&w.ok("GetJobs", json!({"state": "completed", "limit": 1000}))["jobs"]) {
            assert_eq!(job["returnvalue"], self.accepted[&text(&job["id"])]);
            assert!(!self.rejected.contains(&text(&job["returnvalue"])));
        }
        w.pass(2 * MINUTE);
        assert_eq!(audit::rows(w) as u64, w.count("completed") + w.count("failed"));
        audit::leaves_nothing_behind(w);
    }
}

#[test]
fn no_job_is_lost_or_completed_twice_or_charged_for_an_outage_or_a_clean_exit() {
    let (mut faults, mut spared) = (BTreeSet::new(), [0; 2]);
    for_each_seed(0..12, |seed| {
        let mut simulation = Simulation::new(seed);
        simulation.run();
        faults.extend(simulation.faults.into_iter().filter(|&(_, count)| count > 0).map(|(fault, _)| fault));
        spared = [0, 1].map(|kind| spared[kind] + simulation.blame.spared[kind]);
    });
    assert!(faults.len() == 9 && !spared.contains(&0), "{faults:?} {spared:?}");
}
