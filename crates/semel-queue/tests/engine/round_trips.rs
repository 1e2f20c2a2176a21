//! A batch's calls to its store, each a round trip to a distant database, do not grow with its jobs, groups or queues.
//!
//! The commands and options are read from the parser's source, so a new one is tested, or missed, at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use semel_queue::store::{
    Found, JobRow, Keys, Loaded, MemoryStore, Position, Reads, Record, Scan, Snapshot, Store, StoreError,
};
use semel_queue::{Answer, Call, Config, Host};
use semel_wire::command::{Command, Extension, Request};
use serde_json::{Value, json};

use crate::world::{DAY, HOUR, MINUTE, START, World, body, call, decode, items, leases, text, with};

/// What a broker lets one batch weigh.
const BATCH_WEIGHT: usize = 4096;
/// A list that turns out long is read on in a few larger steps.
const SLACK: usize = 4;
/// A batch has room for five sweeps, which share no round trip.
const MOST_TRIPS: usize = 45;

struct Counting<'a> {
    store: &'a mut MemoryStore,
    trips: usize,
    rows: usize,
}

impl Snapshot for Counting<'_> {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        self.trips += 1;
        self.store.load(keys)
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        self.trips += 1;
        self.store.scan_jobs(scan)
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        self.trips += 1;
        self.store.count_jobs(span, limit)
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        self.trips += 1;
        self.store.scan_records(span, limit)
    }

    fn read_all(&mut self, reads: &Reads) -> Result<Found, StoreError> {
        let found = self.store.read_all(reads)?;
        self.trips += 1;
        self.rows += found.loaded.jobs.len() + found.loaded.records.len();
        self.rows += found.job_scans.iter().flatten().count() + found.record_scans.iter().flatten().count();
        Ok(found)
    }
}

pub(crate) struct Counted {
    pub trips: usize,
    /// The rows and records that were read.
    pub rows: usize,
    pub answers: Vec<Answer>,
    next_timer: Option<i64>,
}

/// Runs one batch with nothing cached, as after another broker's commit, and keeps its changes if asked to.
pub(crate) fn count(w: &mut World, calls: &[Call], keep: bool) -> Counted {
    w.engine.forget();
    let mut store = Counting { store: &mut w.store, trips: 0, rows: 0 };
    let mut batch = w.engine.begin(&mut store, w.now, &|_| true).unwrap();
    batch.prefetch(calls).unwrap();
    let answers = calls.iter().map(|call| batch.apply(call).unwrap()).collect();
    batch.webhook_round(&[], &|_| 0).unwrap();
    let outcome = batch.finish().unwrap();
    let Counting { trips, rows, .. } = store;
    if keep {
        w.store.commit(&outcome.changes).unwrap();
    }
    w.engine.forget();
    Counted { trips, rows, answers, next_timer: outcome.next_timer }
}

fn parser_source(only: Option<&str>) -> String {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../semel-wire/src/command")).unwrap();
    let files = folder.map(|entry| entry.unwrap().path()).filter(|path| only.is_none_or(|name| path.ends_with(name)));
    files.map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

/// The strings with which the arms of the parser's matches start.
fn matched_words(source: &str) -> BTreeSet<String> {
    let arms = source.lines().filter(|line| line.contains("=>"));
    arms.filter_map(|line| Some(line.trim_start().strip_prefix('"')?.split_once('"')?.0.to_owned())).collect()
}

pub(crate) fn commands() -> BTreeSet<String> {
    let mut words = matched_words(&parser_source(None));
    words.retain(|word| word.starts_with(char::is_uppercase));
    assert!(words.len() > 100, "{words:?}");
    words
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// With all that has a record of its own.
    Keyed,
    /// In a few groups, and not kept.
    Repeating,
    /// Each with a parent of its own.
    Children,
    /// With a signal, and once it has run, a step to undo.
    Steps,
}

#[derive(Debug, Clone, Copy)]
struct Layout {
    kind: Kind,
    many_queues: bool,
}

fn layouts() -> impl Iterator<Item = Layout> {
    let kinds = [Kind::Plain, Kind::Keyed, Kind::Repeating, Kind::Children, Kind::Steps];
    kinds.into_iter().flat_map(|kind| [false, true].map(|many_queues| Layout { kind, many_queues }))
}

impl Layout {
    fn queue(self, unit: usize) -> String {
        format!("q{}", if self.many_queues { unit } else { 0 })
    }

    /// The job of one unit that has this name, and its parent if it has one.
    fn jobs(self, name: &str, unit: usize) -> Vec<Value> {
        let (id, parent) = (format!("{name}-{unit}"), format!("parent-{name}-{unit}"));
        let policies = [
            "failParentOnFailure",
            "continueParentOnFailure",
            "ignoreDependencyOnFailure",
            "removeDependencyOnFailure",
        ];
        let job = json!({"data": {}, "delay": if name == "delayed" { 10 * MINUTE } else { 0 }});
        match self.kind {
            Kind::Plain | Kind::Steps => vec![job],
            Kind::Keyed => vec![with(
                job,
                json!({
                    "customId": id, "uniqueKey": id, "dedup": {"ttl": DAY, "extend": true, "replace": unit.is_multiple_of(2)},
                    "opKey": id, "priority": unit + 1, "groupId": format!("g{unit}"), "groupMaxSize": 100, "ttl": HOUR,
                    "name": "n", "durable": true, "tags": ["t"], "lifo": true, "timestamp": START, "maxAttempts": 2,
                    "backoff": 1, "timeout": HOUR, "stallTimeout": HOUR, "stackTraceLimit": 1, "keepLogs": 1,
                    "sizeLimit": 9, "debounceId": id, "debounceTtl": 1,
                }),
            )],
            Kind::Repeating => vec![with(
                job,
                json!({
                    "repeat": {"every": HOUR}, "groupId": format!("g{}", unit % 3), "removeOnComplete": true,
                    "removeOnFail": true,
                }),
            )],
            Kind::Children => vec![
                with(job, json!({"customId": id, "parentId": parent, policies[unit % 4]: true})),
                json!({"customId": parent, "data": 0, "dependsOn": [id], "childrenIds": [id], "delay": HOUR}),
            ],
        }
    }
}

/// So many units, each with a job in every state, a worker, a schedule and a connection.
struct Fixture {
    w: World,
    layout: Layout,
    units: usize,
    /// By state, the `id` and any `token` of each unit's job.
    jobs: BTreeMap<&'static str, Vec<Value>>,
    webhook: Value,
}

impl Fixture {
    fn new(layout: Layout, units: usize) -> Self {
        let mut config = Config::default();
        config.completed_max_count =
            (layout.kind == Kind::Keyed).then_some(if layout.many_queues { 1 } else { units as u64 });
        config.completed_max_age_ms = Some(DAY);
        let mut it = Self { w: World::with(config, START), layout, units, jobs: BTreeMap::new(), webhook: Value::Null };
        for state in ["completed", "failed", "lapsed", "active"] {
            it.push(state);
            let lock_ttl = if state == "lapsed" { 1000 } else { MINUTE };
            let pull = |unit| json!({"owner": format!("w{unit}"), "lockTtl": lock_ttl});
            let held: Vec<_> = it.each("PULL", pull).iter().flat_map(leases).collect();
            for cmd in ["BeginStep", "EndStep"].into_iter().filter(|_| layout.kind == Kind::Steps) {
                let step = json!({"name": "first", "call": 1, "undo": state != "failed", "outcome": "done"});
                it.each(cmd, |unit| with(&held[unit], &step));
            }
            if layout.kind == Kind::Steps && matches!(state, "active" | "lapsed") {
                it.each("BeginStep", |unit| with(&held[unit], json!({"name": format!("s{unit}"), "call": 1})));
            }
            match state {
                "completed" => _ = it.each("ACK", |unit| with(&held[unit], json!({"result": "x".repeat(300)}))),
                "failed" => _ = it.each("FAIL", |unit| with(&held[unit], json!({"unrecoverable": true}))),
                "active" => _ = it.each("Progress", |unit| with(&held[unit], json!({"message": "m"}))),
                _ => {}
            }
            it.jobs.insert(state, held);
        }
        it.w.pass(1000);
        ["ready", "delayed"].into_iter().for_each(|state| it.push(state));
        let named = |id: &dyn Fn(usize) -> String| (0..units).map(|unit| json!({"id": id(unit)})).collect();
        it.jobs.insert("blocked", named(&|unit| format!("parent-ready-{unit}")));
        it.jobs.insert("worker", named(&|unit| format!("w{unit}")));
        it.jobs.insert("gone", named(&|unit| format!("00000000-0000-7000-8000-{unit:012}")));
        it.each("RegisterWorker", |unit| json!({"workerId": format!("w{unit}"), "name": "w", "queues": ["q0"]}));
        it.each("Cron", |unit| json!({"name": format!("s{unit}"), "repeatEvery": 3 * HOUR, "priority": unit}));
        let hook = json!({"url": "https://hooks.invalid/", "events": ["job.failed"], "queue": null});
        it.webhook = it.w.ok("AddWebhook", hook)["data"]["webhookId"].take();
        it.jobs.insert("webhook", vec![json!({"id": it.webhook}); units]);
        it
    }

    fn calls(&self, cmd: &str, fields: impl Fn(usize) -> Value) -> Vec<Call> {
        let of = |unit| call(unit as u64, cmd, &with(json!({"queue": self.layout.queue(unit)}), fields(unit)));
        (0..self.units).map(of).collect()
    }

    fn each(&mut self, cmd: &str, fields: impl Fn(usize) -> Value) -> Vec<Value> {
        let reply = |answer: &Answer| match answer {
            Answer::Reply(frame) => decode(frame),
            other => panic!("{other:?}"),
        };
        let replies: Vec<_> = self.w.batch(&self.calls(cmd, fields)).iter().map(reply).collect();
        assert!(replies.iter().all(|reply| reply["ok"] == true), "{cmd} in {:?}: {replies:?}", self.layout);
        replies
    }

    fn push(&mut self, state: &'static str) {
        let layout = self.layout;
        let replies = self.each("PUSHB", |unit| json!({"jobs": layout.jobs(state, unit)}));
        self.jobs.insert(state, replies.iter().map(|reply| json!({"id": reply["ids"][0]})).collect());
        if layout.kind == Kind::Steps {
            self.each("SignalJob", |unit| json!({"id": replies[unit]["ids"][0], "name": "early"}));
        }
    }

    /// Fields that serve any command.
    fn fields(&self, unit: usize) -> Value {
        json!({
            "queue": self.layout.queue(unit), "groupId": format!("g{unit}"), "name": format!("s{unit}"),
            "workerId": format!("w{unit}"), "deduplicationId": format!("ready-{unit}"), "webhookId": self.webhook,
            "parentId": format!("parent-ready-{unit}"), "priority": 5000 + unit, "owner": "w", "count": 1000,
            "limit": 1000, "max": 1, "duration": MINUTE, "concurrency": 2, "delay": 1, "grace": 0, "repeatEvery": 1000,
            "config": {"maxEntries": 1, "maxAge": 1, "stallInterval": HOUR}, "queues": [], "enabled": true,
            "url": "https://hooks.invalid/", "events": ["job.pushed"], "type": "failed", "maxLength": 1, "minutes": 9,
            "includeJobs": true, "unrecoverable": unit % 8 < 4, "message": "m", "call": 1, "outcome": "done",
        })
    }

    /// The batches that try one command, each as its requests.
    fn trials(&self, cmd: &str) -> Vec<(String, Vec<(&'static str, Value)>)> {
        let (layout, units) = (self.layout, 0..if is_read(cmd) { 1 } else { self.units });
        let each = |name: &str, fields: &dyn Fn(usize) -> Value| {
            (name.to_owned(), units.clone().map(|unit| ("", with(self.fields(unit), fields(unit)))).collect::<Vec<_>>())
        };
        let mut trials = Vec::new();
        if cmd.starts_with("PUSH") {
            for (name, queue) in [("new", ""), ("new", "new-"), ("ready", "")] {
                let queue = |unit| format!("{queue}{}", layout.queue(unit));
                let requests = match cmd {
                    "PUSH" => {
                        (units.clone().flat_map(|unit| layout.jobs(name, unit).into_iter().map(move |job| (unit, job))))
                            .map(|(unit, job)| {
                                with(&job, json!({"queue": queue(unit), "jobId": job["customId"], "opKey": null}))
                            })
                            .collect()
                    }
                    "PUSHB" if layout.many_queues => units
                        .clone()
                        .map(|unit| json!({"queue": queue(unit), "jobs": layout.jobs(name, unit)}))
                        .collect(),
                    "PUSHB" => {
                        let jobs: Vec<_> = units.clone().flat_map(|unit| layout.jobs(name, unit)).collect();
                        vec![json!({"queue": queue(0), "jobs": jobs, "opKey": "all"})]
                    }
                    _ => {
                        let job = |unit| {
                            let input = json!({"data": 0, "groupId": format!("g{unit}"), "priority": unit});
                            json!({"id": format!("{name}-{unit}"), "queue": queue(unit), "input": input})
                        };
                        vec![json!({"jobs": units.clone().map(job).collect::<Vec<_>>()})]
                    }
                };
                trials.push((format!("{name} into {}", queue(0)), requests.into_iter().map(|it| ("", it)).collect()));
            }
            return trials;
        }
        if cmd.starts_with("PULL") {
            let count = if layout.many_queues { 3 } else { 1000 };
            for group in [json!({}), json!({"concurrency": 2}), json!({"limit": {"max": 1, "duration": 9}})] {
                trials.push(each(&group.to_string(), &|_| json!({"group": group, "count": count})));
            }
            let (name, pulls) = each("after ACK", &|_| json!({"group": {"concurrency": 1}, "count": 1}));
            let acks = self.jobs["active"].iter().map(|lease| ("ACK", lease.clone()));
            trials.push((name, acks.zip(pulls).flat_map(<[_; 2]>::from).collect()));
            return trials;
        }
        trials.push(each("", &|_| json!({})));
        for (state, jobs) in &self.jobs {
            let one = |unit: usize| {
                let id = &jobs[unit]["id"];
                with(&jobs[unit], json!({"jobId": id, "childId": id, "customId": id}))
            };
            let probe = body(cmd, &with(self.fields(0), one(0)));
            let probe = format!("{:?} {:?}", Request::parse(&probe).command, Extension::parse(&probe));
            if probe.contains("ids") && probe.starts_with("Err") {
                let [ids, tokens] = ["id", "token"].map(|key| jobs.iter().map(|job| &job[key]).collect::<Vec<_>>());
                trials.push(((*state).to_owned(), vec![("", json!({"ids": ids, "tokens": tokens}))]));
            } else if probe.contains(&jobs[0]["id"].to_string()) && (*state != "webhook" || cmd.contains("Webhook")) {
                trials.push(each(state, &one));
            }
        }
        match cmd {
            "Cron" => trials.push(each("at once", &|unit| json!({"name": format!("new-{unit}"), "immediately": true}))),
            "SettleStep" => trials.push(each("in doubt", &|unit| json!({"id": self.jobs["lapsed"][unit]["id"]}))),
            "RegisterWorker" => trials.push(each("without ids", &|_| json!({"workerId": null}))),
            "QueueOverview" | "Throughput" | "Metrics" => trials.push(each("of all", &|_| json!({"queue": null}))),
            _ => {}
        }
        trials
    }

    /// The round trips of one batch of these requests, or of the first if it is a read, and whether any succeeded.
    fn trips(&mut self, cmd: &str, requests: &[(&str, Value)]) -> Option<(usize, bool)> {
        let (mut calls, mut weight) = (Vec::new(), 0);
        for (session, (other, fields)) in (0..).zip(requests) {
            let body = body(if other.is_empty() { cmd } else { other }, fields);
            let Request { id, command } = Request::parse(&body);
            match (command, Extension::parse(&body)) {
                _ if weight >= BATCH_WEIGHT => break,
                (_, Some(Ok(command))) if command.only_reads() => {
                    let w = &mut self.w;
                    let mut store = Counting { store: &mut w.store, trips: 0, rows: 0 };
                    let frame =
                        semel_queue::read_extension(&mut store, w.now, &w.config, &Host::default(), &id, &command)
                            .unwrap();
                    return Some((store.trips, decode(&frame)["ok"] == true));
                }
                (_, Some(command)) => {
                    let command = command.ok()?;
                    weight += command.weight();
                    calls.push(Call::extension(session, id, command));
                }
                (Ok(Command::Write(write)), _) => {
                    weight += write.weight();
                    calls.push(Call::new(session, id, write));
                }
                (Ok(Command::Read(read)), _) => {
                    let (w, host) = (&mut self.w, Host::default());
                    let mut store = Counting { store: &mut w.store, trips: 0, rows: 0 };
                    let frame = semel_queue::read(&mut store, w.now, &w.config, &host, &id, &read).unwrap();
                    return Some((store.trips, decode(&frame)["ok"] == true));
                }
                (Ok(Command::Local(_)), _) => return Some((0, true)),
                (Err(_), _) => return None,
            }
        }
        let Counted { trips, answers, .. } = count(&mut self.w, &calls, false);
        let is_refusal = |answer: &Answer| matches!(answer, Answer::Reply(frame) if decode(frame)["ok"] == false);
        Some((trips, !answers.iter().all(is_refusal)))
    }

    /// The most round trips of a batch while `ms` pass at one stroke.
    fn trips_of_timers(&mut self, ms: i64) -> usize {
        self.w.now += ms;
        let mut most = 0;
        loop {
            let batch = count(&mut self.w, &[], true);
            most = most.max(batch.trips);
            if batch.next_timer.is_none_or(|at| at > self.w.now) {
                return most;
            }
        }
    }
}

/// Collects the cases in which more jobs took more round trips.
#[derive(Default)]
struct Growth(Vec<String>);

impl Growth {
    fn compare(&mut self, what: String, [few, many]: [usize; 2], most: usize) {
        if many > few + SLACK || many > most {
            self.0.push(format!("{what}: {few}, then {many}"));
        }
    }

    fn try_commands(&mut self, sizes: [usize; 2], chosen: impl Fn(&str) -> bool, most: usize) {
        let mut untried: BTreeSet<_> = commands().into_iter().filter(|cmd| chosen(cmd)).collect();
        let commands = untried.clone();
        for layout in layouts() {
            let [mut few, mut many] = sizes.map(|units| Fixture::new(layout, units));
            for cmd in &commands {
                for ((name, small), (_, large)) in few.trials(cmd).into_iter().zip(many.trials(cmd)) {
                    let Some((small, large)) = few.trips(cmd, &small).zip(many.trips(cmd, &large)) else { continue };
                    self.compare(format!("{cmd} {name} in {layout:?}"), [small.0, large.0], most);
                    untried.retain(|other| other != cmd || !large.1);
                }
            }
        }
        assert!(untried.is_empty(), "give these the fields that they need: {untried:?}");
    }

    fn assert_none(self) {
        assert!(self.0.is_empty(), "round trips grew:\n{}", self.0.join("\n"));
    }
}

fn is_read(cmd: &str) -> bool {
    static READS: LazyLock<BTreeSet<String>> = LazyLock::new(|| matched_words(&parser_source(Some("read.rs"))));
    READS.contains(cmd)
}

#[test]
fn no_command_that_writes_takes_more_round_trips_for_more_jobs_groups_or_queues() {
    let mut growth = Growth::default();
    growth.try_commands([6, 16], |cmd| !is_read(cmd) && cmd != "Auth", MOST_TRIPS);
    growth.assert_none();
}

/// The search for a queue's oldest job looks at up to 50 groups or priorities, one after another.
#[test]
fn nor_does_one_that_reads() {
    let mut growth = Growth::default();
    growth.try_commands([52, 64], is_read, MOST_TRIPS + 20);
    growth.assert_none();
}

#[test]
fn nor_do_lost_connections_or_the_passing_of_time() {
    let mut growth = Growth::default();
    for layout in layouts() {
        let mut fixtures = [52, 80].map(|units| Fixture::new(layout, units));
        let lost = |it: &mut Fixture| {
            let calls: Vec<_> = (0..it.units as u64).map(Call::disconnected).collect();
            count(&mut it.w, &calls, false).trips
        };
        growth.compare(format!("lost connections in {layout:?}"), fixtures.each_mut().map(lost), MOST_TRIPS);
        for ms in [MINUTE, 10 * MINUTE, HOUR, 2 * HOUR, 2 * DAY] {
            let trips = fixtures.each_mut().map(|it| it.trips_of_timers(ms));
            growth.compare(format!("{ms} ms more in {layout:?}"), trips, MOST_TRIPS);
        }
    }
    growth.assert_none();
}

#[test]
fn the_fixtures_use_every_option_of_a_job() {
    let mut options = matched_words(&parser_source(Some("push.rs")));
    options.retain(|word| word.starts_with(char::is_lowercase));
    assert!(options.len() > 25, "{options:?}");
    for job in layouts().flat_map(|layout| (0..4).flat_map(move |unit| layout.jobs("ready", unit))) {
        options.retain(|option| job.get(option).is_none());
    }
    assert!(options.is_empty(), "{options:?}");
}

#[test]
fn a_thousand_keyed_grouped_or_repeating_jobs_take_a_handful_of_round_trips_at_each_step() {
    let kinds: [&dyn Fn(usize) -> Value; 4] = [
        &|n| json!({"customId": format!("j{n}"), "uniqueKey": format!("k{n}"), "priority": n}),
        &|n| json!({"groupId": format!("g{n}")}),
        &|n| json!({"groupId": format!("g{}", n % 10)}),
        &|_| json!({"repeat": {"every": HOUR}}),
    ];
    for kind in kinds {
        let mut w = World::new();
        let mut step = |cmd, fields| {
            let Counted { trips, answers, .. } = count(&mut w, &[call(1, cmd, &fields)], true);
            assert!(trips <= 10, "{cmd} of {} took {trips}", kind(1));
            let [Answer::Reply(frame)] = &answers[..] else { panic!("{answers:?}") };
            decode(frame)
        };
        step("PUSHB", json!({"jobs": (0..1000).map(kind).collect::<Vec<_>>()}));
        let pulled = step("PULLB", json!({"count": 1000, "owner": "w"}));
        let ids: Vec<_> = items(&pulled["jobs"]).iter().map(|job| text(&job["id"])).collect();
        step("ACKB", json!({"ids": ids, "tokens": pulled["tokens"]}));
        assert_eq!(w.count("completed"), 1000);
    }
}

#[test]
fn a_failure_climbs_a_deep_flow_in_a_few_round_trips() {
    let (mut w, depth) = (World::new(), 1500);
    let job = |n: usize| {
        let (children, parent) = (Vec::from_iter(n.checked_sub(1).map(|n| n.to_string())), (n + 1).to_string());
        let input = json!({
            "data": 0, "childrenIds": children, "dependsOn": children, "parentId": (n + 1 < depth).then_some(parent),
            "failParentOnFailure": true, "groupId": format!("g{n}"),
        });
        json!({"id": n.to_string(), "queue": "q", "input": input})
    };
    w.ok("PUSHF", json!({"jobs": (0..depth).map(job).collect::<Vec<_>>()}));
    let failure = with(w.take("0"), json!({"unrecoverable": true}));
    let trips = count(&mut w, &[call(1, "FAIL", &failure)], true).trips;
    assert!(trips <= MOST_TRIPS, "{trips}");
    assert_eq!(w.count("failed"), depth as u64);
}
