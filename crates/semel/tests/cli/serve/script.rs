//! Putting the same commands to two brokers, and comparing their replies.
//!
//! A script's line is `[name =] Command {fields} [!= /pointer...]`. The pointers are the deliberate differences: the
//! replies must differ at each, and nowhere else. Three steps are no commands:
//!
//! - `@Event {"eventType": kind}` gives the next event, or the next of that kind.
//! - `@Released {"id": id}` gives the job's state once that is not `active`.
//! - `@Reconnect {}` drops the connection, and opens another.
//!
//! In the place of a command may be an HTTP method and a path, in which `<name/pointer>` is a part of an earlier reply.
//! The fields are then the body: none if there are none, and `@text` as it is. The reply has the status in `http`.
//!
//! - `@Listen {"path": path}` opens a stream of server-sent events.
//! - `@Hear {"event": name}` gives its next event of that name, and of the `queue` if one is given.

use std::collections::HashMap;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::harness::{Client, eventually};
use super::stream::Events;
use crate::http::send;

struct Step<'a> {
    line: usize,
    name: &'a str,
    cmd: &'a str,
    fields: Value,
    deliberate: &'a str,
}

fn steps(script: &str) -> impl Iterator<Item = Step<'_>> {
    (1..).zip(script.lines()).filter(|(_, text)| !text.is_empty() && !text.starts_with('#')).map(|(line, text)| {
        let (step, deliberate) = text.split_once(" != ").unwrap_or((text, ""));
        let (head, fields) = step.split_at(step.find('{').unwrap());
        let (name, cmd) = head.split_once(" = ").unwrap_or(("", head));
        Step { line, name: name.trim(), cmd: cmd.trim(), fields: serde_json::from_str(fields).unwrap(), deliberate }
    })
}

/// One broker's run through a script.
struct Run {
    client: Client,
    http: Option<SocketAddr>,
    events: Option<Events>,
    replies: HashMap<String, Value>,
    /// Generated ids, in the order in which they first appeared.
    ids: Vec<String>,
}

impl Run {
    fn new(client: Client) -> Self {
        Self { client, http: None, events: None, replies: HashMap::new(), ids: Vec::new() }
    }

    fn step(&mut self, step: &Step<'_>) -> Value {
        let mut fields = step.fields.clone();
        self.fill_in(&mut fields);
        let mut reply = match step.cmd {
            "@Event" => {
                let is_wanted = |event: &Value| fields.get("eventType").is_none_or(|kind| event["eventType"] == *kind);
                std::iter::repeat_with(|| self.client.event()).find(is_wanted).unwrap()
            }
            "@Released" => {
                let mut state = || json!({"state": self.client.ok("GetState", fields.clone())["state"]});
                eventually("the job is released", || state()["state"] != "active");
                state()
            }
            "@Reconnect" => {
                self.client = Client::connect(self.client.stream.peer_addr().unwrap());
                json!({"ok": true})
            }
            "@Listen" => {
                self.events = Some(Events::open(self.http.unwrap(), fields["path"].as_str().unwrap(), ""));
                json!({"ok": true})
            }
            "@Hear" => {
                let in_queue = |event: &Value| fields.get("queue").is_none_or(|queue| event["data"]["queue"] == *queue);
                let is_wanted = |event: &Value| event["event"] == fields["event"] && in_queue(event);
                self.events.as_mut().unwrap().find(is_wanted).unwrap()
            }
            request if request.contains(" /") => self.request(request, &fields),
            cmd => self.client.try_call(cmd, fields).unwrap(),
        };
        // A broker may have been asked more often than the other.
        reply.as_object_mut().unwrap().remove("reqId");
        self.replies.insert(step.name.to_owned(), reply.clone());
        self.blur("", &mut reply);
        reply
    }

    fn request(&self, request: &str, fields: &Value) -> Value {
        let pieces = request.split(['<', '>']).enumerate().map(|(index, piece)| {
            let mut piece = Value::from(if index % 2 == 1 { format!("${piece}") } else { piece.to_owned() });
            self.fill_in(&mut piece);
            piece.as_str().unwrap().to_owned()
        });
        let body = match fields["@text"].as_str() {
            Some(text) => text.to_owned(),
            None if *fields == json!({}) => String::new(),
            None => fields.to_string(),
        };
        // What `curl -d` says of any body.
        let headers = ["Content-Type: application/x-www-form-urlencoded"];
        let response = send(self.http.unwrap(), &pieces.collect::<String>(), &headers, &body);
        let body = serde_json::from_str(&response.body).unwrap_or(Value::String(response.body));
        let mut reply = if body.is_object() { body } else { json!({"body": body}) };
        reply["http"] = response.status.into();
        reply
    }

    /// Replaces `"$name/pointer"` with that part of an earlier reply.
    fn fill_in(&self, value: &mut Value) {
        match value {
            Value::String(text) if text.starts_with('$') => {
                let (name, pointer) = text[1..].split_at(text.find('/').unwrap() - 1);
                *value = self.replies[name].pointer(pointer).cloned().unwrap_or_default();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill_in(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.fill_in(item)),
            _ => {}
        }
    }

    /// Replaces what two correct brokers would give differently: tokens, times and generated ids.
    fn blur(&mut self, key: &str, value: &mut Value) {
        match value {
            Value::String(_) if key.starts_with("token") => *value = json!("a token"),
            Value::String(text) => *text = self.number_ids(text),
            Value::Number(number) if number.as_f64().unwrap() > 1e12 || matches!(key, "uptime" | "duration") => {
                *value = json!("a time");
            }
            Value::Number(_) if key.ends_with("PerSec") => *value = json!("a rate"),
            Value::Array(items) => items.iter_mut().for_each(|item| self.blur(key, item)),
            Value::Object(map) => {
                // bunqueue's own note on a job, which shows only while it lists jobs from memory.
                map.remove("_state");
                let has_pattern = map.get("schedule").is_some_and(Value::is_string);
                let blurred = map.iter_mut().filter(|(key, _)| !(has_pattern && *key == "nextRun"));
                blurred.for_each(|(key, item)| self.blur(key, item));
            }
            _ => {}
        }
    }

    fn number_ids(&mut self, text: &str) -> String {
        let mut number = |word: &str| {
            if word.len() != 36 || word.matches('-').count() != 4 {
                return word.to_owned();
            }
            if !self.ids.iter().any(|id| id == word) {
                self.ids.push(word.to_owned());
            }
            format!("id{}", self.ids.iter().position(|id| id == word).unwrap())
        };
        text.split(' ').map(&mut number).collect::<Vec<_>>().join(" ")
    }
}

/// Where `ours` lacks or contradicts something in `theirs`. A field that only we send harms no client.
fn differences(path: &str, theirs: &Value, ours: &Value) -> Vec<String> {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(_)) => {
            theirs.iter().flat_map(|(key, value)| differences(&format!("{path}/{key}"), value, &ours[key])).collect()
        }
        (Value::Array(theirs), Value::Array(ours)) if theirs.len() == ours.len() => {
            (theirs.iter().zip(ours).enumerate())
                .flat_map(|(index, (theirs, ours))| differences(&format!("{path}/{index}"), theirs, ours))
                .collect()
        }
        _ if theirs == ours => Vec::new(),
        _ => vec![format!("{path} is {theirs} there and {ours} here")],
    }
}

/// Runs a script whose every command must succeed.
pub(super) fn play(client: Client, script: &str) {
    let mut run = Run::new(client);
    for step in steps(script) {
        let reply = run.step(&step);
        assert_eq!(reply["ok"], true, "line {}: {reply}", step.line);
    }
}

/// Returns the differences that the script does not declare, and the declared ones that are gone.
pub(super) fn compare(theirs: Client, ours: Client, script: &str) -> Vec<String> {
    compare_runs([theirs, ours].map(Run::new), script)
}

/// The same for a script with HTTP requests. Each broker is given by its two addresses, and theirs comes first.
pub(super) fn compare_http(brokers: [(SocketAddr, SocketAddr); 2], script: &str) -> Vec<String> {
    compare_runs(brokers.map(|(tcp, http)| Run { http: Some(http), ..Run::new(Client::connect(tcp)) }), script)
}

fn compare_runs(mut runs: [Run; 2], script: &str) -> Vec<String> {
    let mut findings = Vec::new();
    for step in steps(script) {
        let [theirs, ours] = runs.each_mut().map(|run| run.step(&step));
        let mut found = differences("", &theirs, &ours);
        for pointer in step.deliberate.split_whitespace() {
            found.retain(|difference| !difference.starts_with(pointer));
            if theirs.pointer(pointer) == ours.pointer(pointer) {
                found.push(format!("{pointer} no longer differs"));
            }
        }
        findings.extend(found.iter().map(|difference| format!("line {}, {}: {difference}", step.line, step.cmd)));
    }
    findings
}
