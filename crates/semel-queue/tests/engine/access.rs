//! Roles and scopes. The commands are read from the parser's source, so a new one is walked, or missed, at once.

use semel_queue::access::{FORBIDDEN, Grant, Role, Rule, Scope};
use semel_queue::{Answer, Call, Host};
use semel_wire::command::{Command, Extension, Request};
use serde_json::{Value, json};

use crate::round_trips::{commands, count};
use crate::world::{HOUR, World, body, call, decode, has, ids, items, leases, text, with};

const STATES: [&str; 6] = ["completed", "failed", "active", "ready", "delayed", "parent"];

fn grant(role: Role) -> Grant {
    Grant::new(&[role], Scope::of(&["a.*"]))
}

/// A command, checked and run as a broker does it. The second part is what the log would call it.
fn send_as(w: &mut World, grant: &Grant, cmd: &str, fields: &Value) -> (Value, Option<&'static str>) {
    let (body, mut host) = (body(cmd, fields), Host::default());
    let (Request { id, command }, extension) = (Request::parse(&body), Extension::parse(&body));
    let extension = extension.filter(|_| command.is_err());
    let extension = extension.map(|it| it.unwrap_or_else(|fault| panic!("give {cmd} its fields: {fault}")));
    let rule = match (&extension, &command) {
        (Some(extension), _) => Rule::of_extension(extension),
        (None, Ok(command)) => Rule::of(command),
        (None, Err(fault)) => panic!("give {cmd} its fields: {fault}"),
    };
    let logged = rule.change();
    if let Err(refusal) = grant.check(&rule) {
        return (json!({"ok": false, "error": refusal.as_str()}), logged);
    }
    host.scope = grant.queues().clone();
    let call = match (extension, command) {
        (Some(read), _) if read.only_reads() => {
            let frame = semel_queue::read_extension(&mut w.store, w.now, &w.config, &host, &id, &read);
            return (decode(&frame.unwrap()), logged);
        }
        (Some(extension), _) => Call::extension(9, id, extension),
        (_, Ok(Command::Write(write))) => Call::new(9, id, write),
        (_, Ok(Command::Read(read))) => {
            return (decode(&semel_queue::read(&mut w.store, w.now, &w.config, &host, &id, &read).unwrap()), logged);
        }
        _ => return (json!({"ok": true}), logged),
    };
    match w.run(call.within(host.scope)) {
        Answer::Reply(frame) | Answer::Park { otherwise: frame, .. } => (decode(&frame), logged),
        other => panic!("{cmd} got no reply: {other:?}"),
    }
}

fn as_admin(w: &mut World, cmd: &str, fields: Value) -> Value {
    send_as(w, &grant(Role::Admin), cmd, &fields).0
}

fn is_forbidden(reply: &Value) -> bool {
    reply["error"].as_str().is_some_and(|error| error.starts_with(FORBIDDEN))
}

/// What a team has: a job in every state, a schedule, a worker and a webhook.
struct Team {
    name: &'static str,
    lease: Value,
    webhook: Value,
}

impl Team {
    fn new(w: &mut World, name: &'static str) -> Self {
        let (queue, id) = (format!("{name}.jobs"), |state: &str| format!("{name}-{state}"));
        let job = json!({"queue": queue, "data": {"of": name}});
        w.push(&id("completed"), job.clone());
        w.complete(&id("completed"), json!("result"));
        w.push(&id("failed"), job.clone());
        w.kill(&id("failed"));
        w.push(&id("active"), job.clone());
        let lease = w.take(&id("active"));
        w.ok("AddLog", json!({"id": id("active"), "message": "line"}));
        w.push(&id("ready"), with(&job, json!({"uniqueKey": "key"})));
        w.push(&id("delayed"), with(&job, json!({"delay": HOUR})));
        w.push(&id("parent"), job.clone());
        for child in ["completed", "ready"] {
            w.ok("UpdateParent", json!({"childId": id(child), "parentId": id("parent")}));
        }
        w.ok("Cron", with(&job, json!({"name": id("schedule"), "repeatEvery": HOUR})));
        w.ok("RegisterWorker", json!({"workerId": id("worker"), "name": "w", "queues": [queue]}));
        let hook = json!({"url": "https://hooks.invalid/", "events": ["job.failed"], "queue": queue});
        Self { name, lease, webhook: w.ok("AddWebhook", hook)["data"]["webhookId"].take() }
    }

    /// Fields that aim any command at `queue`, and at this team's job in `state` or its other things.
    fn fields(&self, cmd: &str, queue: &str, state: &str) -> Value {
        let named = |what: &str| json!(format!("{}-{what}", self.name));
        let (job, token) = (named(state), if state == "active" { &self.lease["token"] } else { &Value::Null });
        let id = match cmd {
            "Heartbeat" => named("worker"),
            "SetWebhookEnabled" => self.webhook.clone(),
            _ => job.clone(),
        };
        let fields = json!({
            "queue": queue, "id": id, "token": token, "ids": [job], "tokens": [token], "jobId": job, "customId": job,
            "childId": job, "parentId": named("parent"), "name": named("schedule"), "workerId": named("worker"),
            "webhookId": self.webhook, "queues": [queue], "groupId": "g", "deduplicationId": "key", "data": 1,
            "priority": 1, "count": 9, "limit": 9, "max": 1, "duration": 9, "concurrency": 2, "delay": 1, "grace": 0,
            "repeatEvery": 1000, "config": {}, "enabled": false, "url": "https://hooks.invalid/", "maxLength": 1,
            "events": ["job.pushed"], "type": "failed", "minutes": 9, "includeJobs": true,
            "call": 1, "outcome": "done",
        });
        match cmd {
            "PUSH" => json!({"queue": queue, "data": 1, "dependsOn": [job]}),
            "PUSHB" => json!({"queue": queue, "jobs": [{"data": 1}, {"data": 1, "dependsOn": [job]}]}),
            "PUSHF" => json!({"jobs": [{"id": job, "queue": queue, "input": {"data": 1}}]}),
            _ => fields,
        }
    }
}

/// Each command, with the fields that make it a different one where some do.
fn forms() -> Vec<(String, Value)> {
    let further = [
        ("RetryCompleted", json!({"id": null})),
        ("RetryDlq", json!({"jobId": null})),
        ("RetryDlq", json!({"jobId": null, "filter": {"reason": "unrecoverable"}})),
        ("Dlq", json!({"filter": {"reason": "unrecoverable"}})),
    ];
    let plain = commands().into_iter().map(|cmd| (cmd, json!({})));
    plain.chain(further.map(|(cmd, form)| (cmd.to_owned(), form))).collect()
}

/// The compiler sees to it for all other commands.
#[test]
fn every_extension_has_a_rule() {
    let source = include_str!("../../../semel-wire/src/command/extension.rs");
    let variants = source.split_once("pub enum Extension {").unwrap().1.split_once("\n}").unwrap().0;
    let names: Vec<_> = variants.lines().filter_map(|line| line.trim().split(['(', ' ', ',']).next()).collect();
    let names: Vec<_> = names.into_iter().filter(|name| name.starts_with(char::is_uppercase)).collect();
    let rules = include_str!("../../src/access/rule.rs");
    assert!(names.len() > 5 && names.iter().all(|name| rules.contains(&format!("Extension::{name}"))), "{names:?}");
}

/// The role that the manual gives a command.
fn documented_role(cmd: &str) -> Option<Role> {
    let manual = include_str!("../../../../docs/tokens.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Commands by role")).unwrap();
    let lists = |role: &Role| {
        section.lines().any(|row| row.starts_with(&format!("| `{role}`")) && row.contains(&format!("`{cmd}`")))
    };
    Role::ALL.iter().copied().find(lists)
}

#[test]
fn every_command_needs_the_role_that_the_manual_says_and_is_logged_if_it_destroys_or_reconfigures() {
    let daily_work = [
        "PUSH",
        "PUSHB",
        "PUSHF",
        "UpdateParent",
        "PULL",
        "PULLB",
        "ACK",
        "ACKB",
        "FAIL",
        "Progress",
        "AddLog",
        "JobHeartbeat",
        "JobHeartbeatB",
        "ExtendLock",
        "ExtendLocks",
        "RegisterWorker",
        "Heartbeat",
        "UnregisterWorker",
        "RateLimitGroup",
        "SignalJob",
    ];
    for (cmd, form) in &forms() {
        for &role in Role::ALL {
            let mut w = World::new();
            let fields = with(Team::new(&mut w, "a").fields(cmd, "a.jobs", "ready"), form);
            let body = body(cmd, &fields);
            let only_reads = matches!(Request::parse(&body).command, Ok(Command::Read(_)))
                || Extension::parse(&body).is_some_and(|it| it.is_ok_and(|it| it.only_reads()));
            let needed = documented_role(cmd).or(only_reads.then_some(Role::Read));
            let needed = needed.unwrap_or_else(|| panic!("{cmd} needs a rule, and a place in docs/tokens.md"));

            let before = w.store.clone();
            let (reply, logged) = send_as(&mut w, &grant(role), cmd, &fields);
            assert_eq!(is_forbidden(&reply), !grant(role).may(needed), "{cmd} as {role}: {reply}");
            assert!(logged.is_none_or(|name| name == cmd), "{cmd} is logged as {logged:?}");
            if w.store != before {
                assert!(role != Role::Read, "{cmd} changed something for a reader");
                assert!(logged.is_some() || daily_work.contains(&&**cmd), "{cmd} changed something, and is not logged");
            }
        }
    }
}

/// All that the whole broker says of team b.
fn everything_of_b(w: &mut World) -> Value {
    let mut all = Vec::new();
    for id in STATES.map(|state| format!("b-{state}")) {
        all.extend(["GetJob", "GetLogs", "Why", "GetChildrenValues"].map(|cmd| w.send(cmd, json!({"id": id}))));
    }
    let of_queue =
        ["QueueOverview", "GetJobs", "GetStallConfig", "GetDlqConfig", "GetDeduplicationJobId", "IsGroupPaused"];
    all.extend(of_queue.map(|cmd| w.ok(cmd, json!({"queue": "b.jobs", "deduplicationId": "key", "groupId": "g"}))));
    let lists = [
        w.ask("CronList")["crons"].take(),
        w.ask("ListWorkers")["data"]["workers"].take(),
        w.ask("ListWebhooks")["data"]["webhooks"].take(),
    ];
    all.extend(lists.iter().flat_map(items).filter(|item| item.to_string().contains("b.jobs")).cloned());
    all.into()
}

#[test]
fn no_command_changes_another_teams_things_or_tells_them_from_things_that_are_not_there() {
    // Job ids and the names of schedules and workers are unique in the broker, so these learn that one is taken.
    let takes_a_name = ["PUSHF", "Cron", "RegisterWorker"];
    let (mut shared, mut alone) = (World::new(), World::new());
    for w in [&mut shared, &mut alone] {
        Team::new(w, "a");
    }
    let b = Team::new(&mut shared, "b");
    shared.ok("AddWebhook", json!({"url": "https://hooks.invalid/b.jobs", "events": ["job.failed"], "queue": null}));
    let (expected, stores) = (everything_of_b(&mut shared), [shared.store.clone(), alone.store.clone()]);
    for (cmd, form) in &forms() {
        for (queue, state) in STATES.map(|state| ("a.jobs", state)).into_iter().chain([("b.jobs", "ready")]) {
            let mut worlds = [&mut shared, &mut alone];
            let [among_others, by_itself] = [0, 1].map(|index| {
                let w = &mut *worlds[index];
                w.store = stores[index].clone();
                w.engine = semel_queue::Engine::new(w.config.clone(), 1);
                let mut reply = as_admin(w, cmd, with(b.fields(cmd, queue, state), form));
                if matches!(&**cmd, "QueueOverview" | "Throughput" | "Metrics" | "AddWebhook") {
                    reply["of all"] = as_admin(w, cmd, with(b.fields(cmd, queue, state), json!({"queue": null})));
                }
                reply
            });
            if takes_a_name.contains(&&**cmd) && queue == "a.jobs" {
                assert!(among_others["ok"] == false && !among_others.to_string().contains("b.jobs"), "{among_others}");
            } else {
                assert_eq!(among_others, by_itself, "{cmd} of the {state} job in {queue}");
            }
            if shared.store != stores[0] {
                assert_eq!(everything_of_b(&mut shared), expected, "{cmd} of the {state} job in {queue}");
            }
        }
    }
}

#[test]
fn a_push_reaches_no_other_queue_by_a_flow_a_parent_an_id_or_a_key() {
    let mut w = World::new();
    Team::new(&mut w, "a");
    Team::new(&mut w, "b");
    let generated = w.ok("PUSH", json!({"queue": "b.jobs", "data": 1, "opKey": "order-7"}))["id"].take();
    let flow = |queue| json!({"id": queue, "queue": queue, "input": {"data": 1}});
    let child = json!({"parentId": "b-parent", "data": {"__parentId": "b-parent", "__parentQueue": "a.jobs"}});
    let before = w.store.clone();
    for (cmd, fields, error) in [
        ("PUSHF", json!({"jobs": [flow("a.1"), flow("b.1"), flow("a.2")]}), "the queue b.1 is not among"),
        ("PUSH", child, "Parent job not found: b-parent"),
        ("PUSH", json!({"dependsOn": [generated]}), "Dependency job not found"),
        ("PUSH", json!({"jobId": "b-ready"}), "Job b-ready already exists in another queue"),
        ("PUSH", json!({"jobId": generated}), "already exists in another queue"),
        ("PUSH", json!({"opKey": "order-7"}), "was used for a different request"),
        ("UpdateParent", json!({"childId": "a-delayed", "parentId": "b-parent"}), "Parent job not found"),
        ("UpdateParent", json!({"childId": "b-delayed", "parentId": "a-parent"}), "Child job not found"),
        ("Cron", json!({"name": "a-schedule", "queue": "b.jobs", "repeatEvery": 1}), FORBIDDEN),
        ("RegisterWorker", json!({"name": "w", "queues": ["a.jobs", "b.jobs"]}), FORBIDDEN),
        ("RegisterWorker", json!({"name": "w", "queues": []}), FORBIDDEN),
    ] {
        let reply = as_admin(&mut w, cmd, with(json!({"queue": "a.jobs", "data": 1}), &fields));
        assert!(text(&reply["error"]).contains(error) && w.store == before, "{cmd} {fields}: {reply}");
    }
}

#[test]
fn a_flow_that_a_wider_token_laid_across_teams_runs_and_neither_can_touch_the_others_job() {
    let mut w = World::new();
    w.push("parent", json!({"queue": "a.jobs"}));
    w.push("child", json!({"queue": "b.jobs"}));
    w.ok("UpdateParent", json!({"childId": "child", "parentId": "parent"}));
    has(as_admin(&mut w, "Why", json!({"id": "parent"})), json!({"data": {"count": 1, "children": []}}));
    assert!(is_forbidden(&as_admin(&mut w, "RemoveUnprocessedChildren", json!({"id": "parent"}))));
    let of_b = Grant::new(&[Role::Work], Scope::of(&["b.*"]));
    assert_eq!(send_as(&mut w, &of_b, "RemoveChildDependency", &json!({"id": "child"})).0["removed"], false);

    let pulled = send_as(&mut w, &of_b, "PULL", &json!({"queue": "b.jobs", "owner": "w"})).0;
    send_as(&mut w, &of_b, "ACK", &with(&leases(&pulled)[0], json!({"result": 4})));
    assert_eq!(ids(as_admin(&mut w, "PULLB", json!({"queue": "a.jobs", "count": 9}))), ["parent"]);
    has(
        as_admin(&mut w, "GetChildrenValues", json!({"id": "parent"})),
        json!({"data": {"values": {"b.jobs:child": 4}}}),
    );
}

#[test]
fn a_batch_settles_only_its_own_jobs_and_the_scope_outlasts_neither_its_call_nor_a_step() {
    let mut w = World::new();
    let (a, b) = (Team::new(&mut w, "a").lease, Team::new(&mut w, "b").lease);
    // The last two are in a second step.
    let entries: Vec<_> = std::iter::repeat_n(&json!({"id": "none"}), 5000).chain([&b, &a]).cloned().collect();
    let [ids, tokens] = ["id", "token"].map(|key| entries.iter().map(|entry| entry[key].clone()).collect::<Vec<_>>());
    as_admin(&mut w, "ACKB", json!({"ids": ids, "tokens": tokens}));
    assert_eq!([w.state("a-active"), w.state("b-active")], ["completed", "active"]);

    w.batch(&[call(1, "ACK", &b).within(Scope::of(&["a.*"])), call(1, "Cancel", &json!({"id": "b-delayed"}))]);
    assert_eq!([w.state("b-active"), w.state("b-delayed")], ["active", "unknown"]);
}

#[test]
fn a_worker_of_two_teams_is_shown_to_each_with_its_own_queue_and_removed_by_neither() {
    let mut w = World::new();
    w.ok("RegisterWorker", json!({"workerId": "both", "name": "w", "queues": ["b.jobs", "a.jobs"]}));
    has(as_admin(&mut w, "ListWorkers", json!({})), json!({"data": {"workers": [{"queues": ["a.jobs"]}]}}));
    assert_eq!(as_admin(&mut w, "UnregisterWorker", json!({"workerId": "both"}))["error"], "Worker not found");
}

#[test]
fn a_scope_costs_no_round_trip() {
    let mut w = World::new();
    let job = |n| json!({"id": format!("j{n}"), "queue": format!("a.{n}"), "input": {"data": 1}});
    let mut trips = |calls: Vec<Call>| {
        let scoped: Vec<_> = calls.iter().map(|call| call.clone().within(Scope::of(&["a.*"]))).collect();
        let (free, scoped) = (count(&mut w, &calls, false), count(&mut w, &scoped, true));
        assert!(scoped.trips == free.trips && free.trips <= 10, "{} and {}", free.trips, scoped.trips);
        let reply =
            |answer: &Answer| if let Answer::Reply(frame) = answer { decode(frame) } else { panic!("{answer:?}") };
        let replies: Vec<_> = scoped.answers.iter().map(reply).collect();
        assert!(replies.iter().all(|reply| reply["ok"] == true && reply["data"]["ignoredIds"].is_null()));
        replies
    };
    trips(vec![call(1, "PUSHF", &json!({"jobs": (0..200).map(job).collect::<Vec<_>>()}))]);
    let pulls = (0..200).map(|n| call(1, "PULL", &json!({"queue": format!("a.{n}"), "owner": "w"})));
    let held: Vec<_> = trips(pulls.collect()).iter().flat_map(leases).collect();
    trips(held.iter().map(|lease| call(1, "Progress", lease)).collect());
    let [ids, tokens] = ["id", "token"].map(|key| held.iter().map(|lease| &lease[key]).collect::<Vec<_>>());
    trips(vec![call(1, "ACKB", &json!({"ids": ids, "tokens": tokens}))]);
}

#[test]
fn a_pattern_matches_whole_names() {
    for (pattern, covered, others) in [
        ("mail", &["mail"][..], &["mail.eu", "email", "Mail"][..]),
        ("a.*", &["a.", "a.b", "a.b.c"], &["a", "ab", "ba.b", "aXb"]),
        ("*.eu", &[".eu", "a.eu"], &["a.eu.b"]),
        ("ab*ba", &["abba", "ab.ba"], &["aba"]),
        ("a*b*b*c", &["abbc", "a.b.b.b.c"], &["abc", "abbcd"]),
        ("**", &["", "any"], &[]),
    ] {
        let scope = Scope::of(&[pattern]);
        assert!(covered.iter().all(|name| scope.covers(name)), "{pattern}");
        assert!(!others.iter().any(|name| scope.covers(name)), "{pattern}");
    }
    assert!(!Scope::of(&[""; 0]).covers("a") && !Scope::of(&[""]).covers("a"));
}
