//! Random commands of every kind, on so few names that they keep meeting.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::{START, items, leases, with};

pub(crate) const QUEUES: [&str; 2] = ["q", "r"];
pub(crate) const GROUPS: [&str; 3] = ["f", "g", "h"];

/// Each command that changes something, with how often it comes.
pub(crate) const COMMANDS: [(&str, usize); 61] = [
    ("PUSH", 40),
    ("PUSHB", 10),
    ("PUSHF", 8),
    ("PULL", 25),
    ("PULLB", 20),
    ("ACK", 20),
    ("ACKB", 6),
    ("FAIL", 20),
    ("JobHeartbeat", 3),
    ("JobHeartbeatB", 1),
    ("ExtendLock", 2),
    ("ExtendLocks", 1),
    ("Progress", 3),
    ("AddLog", 3),
    ("ClearLogs", 1),
    ("WaitJob", 2),
    ("Cancel", 4),
    ("Discard", 4),
    ("Update", 2),
    ("ChangePriority", 4),
    ("Promote", 3),
    ("ChangeDelay", 3),
    ("MoveToDelayed", 3),
    ("MoveToWait", 5),
    ("MoveToWaitingChildren", 5),
    ("RemoveDeduplicationKey", 1),
    ("RemoveJobDeduplicationKey", 1),
    ("UpdateParent", 6),
    ("RemoveChildDependency", 3),
    ("RemoveUnprocessedChildren", 2),
    ("Pause", 1),
    ("Resume", 5),
    ("Obliterate", 1),
    ("Drain", 1),
    ("Clean", 3),
    ("PromoteJobs", 1),
    ("RetryCompleted", 2),
    ("RateLimit", 1),
    ("RateLimitClear", 1),
    ("SetConcurrency", 1),
    ("ClearConcurrency", 2),
    ("SetStallConfig", 1),
    ("SetDlqConfig", 2),
    ("RetryDlq", 3),
    ("PurgeDlq", 1),
    ("RemoveDlqJob", 1),
    ("SetGroupRateLimit", 1),
    ("SetGroupConcurrency", 1),
    ("PauseGroup", 1),
    ("ResumeGroup", 3),
    ("RateLimitGroup", 1),
    ("Cron", 1),
    ("CronDelete", 2),
    ("RegisterWorker", 1),
    ("UnregisterWorker", 1),
    ("AddWebhook", 1),
    ("LiftGroupWait", 1),
    ("BeginStep", 40),
    ("EndStep", 20),
    ("SettleStep", 6),
    ("SignalJob", 4),
];

const POLICIES: [&str; 5] = [
    "failParentOnFailure",
    "continueParentOnFailure",
    "ignoreDependencyOnFailure",
    "removeDependencyOnFailure",
    "none",
];

pub(crate) struct Traffic {
    random: Rng,
    /// The `id` and `queue` of the jobs that replies named.
    jobs: Vec<Value>,
    leases: Vec<Value>,
    /// The calls that were told to run a step or an undo.
    begun: Vec<Value>,
}

impl Traffic {
    pub(crate) fn new(seed: u64) -> Self {
        let nothing = json!({"id": "none", "queue": "q", "token": "none"});
        let begun = vec![with(&nothing, json!({"name": "n0", "call": 0}))];
        Self { random: Rng::with_seed(seed), jobs: vec![nothing.clone()], leases: vec![nothing], begun }
    }

    pub(crate) fn learn(&mut self, fields: &Value, reply: &Value) {
        let pushed = items(&reply["ids"]).iter().chain(reply.get("id"));
        self.jobs.extend(pushed.map(|id| json!({"id": id, "queue": fields["queue"]})));
        let shown = items(&reply["data"]["jobs"]).iter().chain(items(&reply["jobs"]));
        self.jobs.extend(shown.map(|job| json!({"id": job["id"], "queue": job["queue"]})));
        self.leases.extend(leases(reply));
        self.begun.extend(reply.get("key").map(|_| fields.clone()));
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.random.usize(..from.len())]
    }

    /// One of the last `among` entries.
    fn recent(random: &mut Rng, list: &[Value], among: usize) -> Value {
        list[random.usize(list.len().saturating_sub(among)..list.len())].clone()
    }

    fn job(&mut self) -> Value {
        Self::recent(&mut self.random, &self.jobs, 16)
    }

    fn lease(&mut self) -> Value {
        Self::recent(&mut self.random, &self.leases, 6)
    }

    fn name(&mut self, among: u8) -> String {
        format!("n{}", self.random.u8(..among))
    }

    fn ms(&mut self) -> i64 {
        self.pick(&[1, 50, 300, 1000, 5000])
    }

    fn result(&mut self) -> String {
        "x".repeat(self.pick(&[1, 400]))
    }

    /// Keeps each entry of a map with a chance of one in so many.
    fn some_of(&mut self, one_in: u8, mut map: Value) -> Value {
        map.as_object_mut().unwrap().retain(|_, _| self.random.u8(..one_in) == 0);
        map
    }

    /// The options that any job may have.
    fn options(&mut self) -> Value {
        let options = json!({
            "priority": self.random.u8(..3), "lifo": true, "delay": self.ms(), "ttl": 4 * self.ms(), "timeout": self.ms(),
            "removeOnComplete": true, "removeOnFail": true, "stallTimeout": self.ms(), "keepLogs": 1,
            "groupMaxSize": 4, "groupId": self.pick(&GROUPS), "timestamp": START + self.ms(),
        });
        let usual = json!({
            "groupId": self.pick(&GROUPS), "backoff": self.pick(&[0, 50]), "maxAttempts": self.random.u8(1..5),
            "data": {"n": self.random.u8(..2)},
        });
        with(with(self.some_of(7, options), self.some_of(2, usual)), json!({self.pick(&POLICIES): true}))
    }

    fn new_job(&mut self, id_key: &str) -> Value {
        let dedup = json!({"ttl": self.ms(), "extend": true, "replace": true});
        let names = json!({id_key: self.name(40), "uniqueKey": self.name(3), "dedup": self.some_of(2, dedup)});
        let (job, other) = (self.job(), self.job());
        let running = Self::recent(&mut self.random, &self.leases, 3)["id"].take();
        let running = self.jobs.iter().rfind(|job| job["id"] == running).unwrap_or(&job).clone();
        let child_of = |job: &Value| json!({"parentId": job["id"], "data": {"__parentId": job["id"], "__parentQueue": job["queue"]}});
        let kind = match self.random.u8(..16) {
            0 => json!({"dependsOn": [job["id"], other["id"]]}),
            1 => json!({"dependsOn": [job["id"]], "childrenIds": [job["id"]]}),
            2 => child_of(&job),
            3 | 4 => child_of(&running),
            5 => json!({"repeat": {"every": self.ms(), "limit": 2}, id_key: null}),
            6 | 7 => json!({"opKey": self.name(8)}),
            _ => json!({}),
        };
        with(with(self.options(), self.some_of(4, names)), kind)
    }

    /// A tree in which each job's parent is an earlier one.
    fn flow(&mut self) -> Vec<Value> {
        let prefix = self.name(60);
        let id = |place: usize| format!("{prefix}-{place}");
        let parents: Vec<_> =
            (0..self.random.usize(2..6)).map(|at| (at > 0).then(|| self.random.usize(..at))).collect();
        let node = |(place, parent): (usize, &Option<usize>)| {
            let children: Vec<_> = (0..parents.len()).filter(|&child| parents[child] == Some(place)).map(id).collect();
            let links = json!({"data": 0, "parentId": parent.map(id), "childrenIds": children, "dependsOn": children});
            json!({"id": id(place), "queue": self.pick(&QUEUES), "input": with(self.options(), links)})
        };
        parents.iter().enumerate().map(node).collect()
    }

    fn pull(&mut self) -> Value {
        let limits = json!({"concurrency": 1, "limit": {"max": 2, "duration": self.ms()}});
        let owner = (self.random.u8(..8) > 0).then_some("w");
        json!({
            "count": self.random.u8(1..5), "owner": owner, "lockTtl": 4 * self.ms(), "timeout": self.pick(&[0, 100]),
            "detach": self.random.bool(), "group": self.some_of(3, limits),
        })
    }

    /// A command that parses. What the engine makes of it is open.
    pub(crate) fn command(&mut self) -> (&'static str, Value) {
        let mut ticket = self.random.usize(..COMMANDS.iter().map(|(_, weight)| weight).sum::<usize>());
        let wins = |(_, weight): &(&str, usize)| ticket.checked_sub(*weight).map(|rest| ticket = rest).is_none();
        let (cmd, _) = COMMANDS.into_iter().find(wins).unwrap();
        let fields = self.fields(cmd);
        (cmd, with(json!({"queue": self.pick(&QUEUES)}), fields))
    }

    fn fields(&mut self, cmd: &str) -> Value {
        let (job, lease, ms, few) = (self.job(), self.lease(), self.ms(), self.random.u8(1..4));
        match cmd {
            "PUSH" => self.new_job("jobId"),
            "PUSHB" => json!({"jobs": (0..few).map(|_| self.new_job("customId")).collect::<Vec<_>>()}),
            "PUSHF" => json!({"jobs": self.flow()}),
            "PULL" | "PULLB" => self.pull(),
            "ACK" => with(lease, self.some_of(2, json!({"result": "x".repeat(usize::from(few) * 90)}))),
            "FAIL" => with(lease, self.some_of(3, json!({"error": "e", "stack": ["s"], "unrecoverable": true}))),
            "ACKB" | "JobHeartbeatB" | "ExtendLocks" => {
                let other = self.lease();
                let results = [self.result(), self.result()];
                let [ids, tokens] = ["id", "token"].map(|key| [&lease[key], &other[key]]);
                json!({"ids": ids, "tokens": tokens, "results": results, "durations": [ms, ms]})
            }
            "JobHeartbeat" | "ExtendLock" | "Progress" | "MoveToWaitingChildren" => {
                with(lease, json!({"duration": ms, "progress": few, "message": "m"}))
            }
            "Discard" | "ChangeDelay" | "MoveToDelayed" | "MoveToWait" => {
                with(if self.random.bool() { job } else { lease }, json!({"delay": ms, "reason": "r"}))
            }
            "BeginStep" => {
                let plan = match self.random.u8(..8) {
                    0 => json!({"name": "nap", "sleep": ms}),
                    1 => json!({"name": "wait", "signal": "n0", "timeout": self.random.bool().then_some(ms)}),
                    _ => self.some_of(2, json!({"undo": true, "repeatable": true, "reconcile": true})),
                };
                with(with(lease, json!({"name": self.name(2), "call": few})), plan)
            }
            "EndStep" => {
                let outcome = self.pick(&["done", "done", "failed", "unknown"]);
                with(Self::recent(&mut self.random, &self.begun, 2), json!({"outcome": outcome}))
            }
            "SettleStep" => {
                let finding = json!({"outcome": self.pick(&["done", "not-done"]), "undo": few == 1, "token": null});
                with(Self::recent(&mut self.random, &self.begun, 6), finding)
            }
            "SignalJob" => json!({"id": lease["id"], "name": self.name(2)}),
            "UpdateParent" => json!({"childId": job["id"], "parentId": self.job()["id"]}),
            "Clean" => {
                let states = ["waiting", "prioritized", "paused", "delayed", "waiting-children", "completed", "failed"];
                json!({"state": self.pick(&states), "grace": ms - 1, "limit": few})
            }
            "RetryCompleted" | "RetryDlq" | "PromoteJobs" => {
                with(json!({"count": few}), self.some_of(3, json!({"id": job["id"], "jobId": job["id"]})))
            }
            "RateLimit" | "SetConcurrency" => with(json!({"limit": few}), self.some_of(2, json!({"ttl": ms}))),
            "SetStallConfig" => {
                let config =
                    json!({"enabled": self.random.bool(), "stallInterval": ms, "maxStalls": few, "gracePeriod": 0});
                json!({"config": self.some_of(2, config)})
            }
            "SetDlqConfig" => {
                let config = json!({"autoRetry": self.random.bool(), "autoRetryInterval": ms, "maxAge": 9 * ms, "maxEntries": few});
                json!({"config": self.some_of(2, config)})
            }
            "Cron" | "CronDelete" => {
                let flags =
                    json!({"immediately": true, "preventOverlap": false, "skipIfNoWorker": true, "uniqueKey": "n0"});
                with(json!({"name": self.name(2), "repeatEvery": 300 + ms, "maxLimit": few}), self.some_of(2, flags))
            }
            "RegisterWorker" | "UnregisterWorker" => json!({"workerId": self.name(2), "name": "w", "queues": QUEUES}),
            "AddWebhook" => json!({"url": "https://hooks.invalid/", "events": ["job.pushed", "job.failed"]}),
            _ if cmd.contains("Group") => {
                json!({"groupId": self.pick(&GROUPS), "max": few, "concurrency": few, "duration": ms})
            }
            _ => json!({
                "id": job["id"], "jobId": job["id"], "message": "m", "data": {}, "priority": few - 1,
                "deduplicationId": self.name(3),
            }),
        }
    }
}
