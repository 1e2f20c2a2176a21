use std::fmt;
use std::time::Duration;

use semel_wire::flow::without_markers;
use semel_wire::msgpack::{Kind, Value};
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};

use crate::connection::{self, Reply};
use crate::{Error, Payload, PayloadError, Timestamp, time};

/// Where a job is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum JobState {
    /// Ready.
    Waiting,
    /// Ready, with a priority above 0.
    Prioritized,
    /// Ready, in a paused queue. Only listings tell this apart.
    Paused,
    /// Waiting for a time: its delay, or the backoff after a failure.
    Delayed,
    /// Waiting for other jobs.
    WaitingChildren,
    /// With a worker.
    Active,
    /// Done.
    Completed,
    /// A dead letter.
    Failed,
    /// A state that this version does not know.
    #[serde(other)]
    Other,
}

impl JobState {
    /// The protocol's word for the state.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Prioritized => "prioritized",
            Self::Paused => "paused",
            Self::Delayed => "delayed",
            Self::WaitingChildren => "waiting-children",
            Self::Active => "active",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A job as the broker has it. As JSON it has the protocol's keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobInfo {
    /// Its id.
    pub id: String,
    /// Its queue.
    pub queue: String,
    /// Its name.
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    /// Its state, in a lookup by id or a listing.
    pub state: Option<JobState>,
    /// Its data as the producer gave it, without the keys that a flow adds.
    #[serde(default)]
    pub data: Payload,
    /// Its result, unless that is null.
    #[serde(rename = "returnvalue")]
    pub result: Option<Payload>,
    /// Its last error.
    pub failed_reason: Option<String>,
    /// The stack of its last error.
    #[serde(default, deserialize_with = "or_default")]
    pub stacktrace: Vec<String>,
    /// Its failed runs.
    #[serde(default)]
    pub attempts: u32,
    /// The runs that it is allowed.
    #[serde(default)]
    pub max_attempts: u32,
    /// How often a worker abandoned it.
    #[serde(default)]
    pub stall_count: u32,
    /// Its priority.
    #[serde(default)]
    pub priority: i32,
    /// When it was added.
    #[serde(default)]
    pub created_at: Timestamp,
    /// When it may run.
    #[serde(default)]
    pub run_at: Timestamp,
    /// When its last run started.
    pub started_at: Option<Timestamp>,
    /// When it completed.
    pub completed_at: Option<Timestamp>,
    /// The longest that a run may take.
    #[serde(default, with = "time::optional_millis")]
    pub timeout: Option<Duration>,
    /// From 0 to 100.
    #[serde(default)]
    pub progress: f64,
    /// What its handler said with the progress.
    pub progress_message: Option<String>,
    /// The id that its producer chose.
    pub custom_id: Option<String>,
    /// Its deduplication key.
    pub unique_key: Option<String>,
    /// Its group.
    pub group_id: Option<String>,
    /// Its tags. One that a producer did not give as text is shown as JSON.
    #[serde(default, deserialize_with = "texts")]
    pub tags: Vec<String>,
    /// The job that waits for it.
    pub parent_id: Option<String>,
    /// The jobs whose results it may read.
    #[serde(default)]
    pub children_ids: Vec<String>,
    /// The jobs that it waits or waited for.
    #[serde(default)]
    pub depends_on: Vec<String>,
    /// Its changes of state, oldest first.
    #[serde(default)]
    pub timeline: Vec<Transition>,
    /// How many steps and signals it has, in a lookup by id or a listing, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_count: Option<u32>,
}

/// A change in a job's state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transition {
    /// The state that it entered.
    pub state: JobState,
    /// When.
    pub timestamp: Timestamp,
    /// The attempt that this belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The error that caused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(source: D) -> Result<T, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

fn texts<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Vec<String>, D::Error> {
    let text = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(Vec::deserialize(source)?.into_iter().map(text).collect())
}

impl JobInfo {
    pub(crate) fn read(job: Value<'_>) -> Result<Self, PayloadError> {
        // Half of a job's 47 fields are nil, and matching the names of the rest as bytes spares checking them as text.
        let set = job.as_map().unwrap_or_default().filter(|(_, value)| *value != Value::NIL);
        let set =
            set.filter_map(|(key, value)| if let Kind::Str(key) = key.kind() { Some((key, value)) } else { None });
        // The slower way names the field that is at fault.
        let mut info =
            Self::deserialize(MapDeserializer::new(set)).or_else(|_: PayloadError| Self::deserialize(job))?;
        if info.name.is_empty() {
            info.unwrap_legacy_name()?;
        }
        let linked = info.parent_id.is_some() || !info.depends_on.is_empty() || !info.children_ids.is_empty();
        if linked && let Some(data) = without_markers(info.data.value()) {
            info.data = data;
        }
        Ok(info)
    }

    /// Protocol 2 has no name of its own, and keeps it among the data.
    fn unwrap_legacy_name(&mut self) -> Result<(), PayloadError> {
        let data = self.data.value();
        self.name = data.get("name").and_then(Value::as_str).unwrap_or("default").to_owned();
        if data.get("name").and_then(Value::as_str).is_some() {
            self.data = connection::map(|rest| {
                for (key, value) in data.as_map().unwrap_or_default().named().filter(|(key, _)| *key != "name") {
                    rest.put(key, value);
                }
                Ok::<_, PayloadError>(())
            })?;
        }
        Ok(())
    }

    pub(crate) fn from_reply(reply: &Reply, job: Value<'_>) -> Result<Self, Error> {
        Self::read(job).map_err(|error| reply.malformed(format_args!("a job: {error}")))
    }

    pub(crate) fn from_field(reply: &Reply, key: &str) -> Result<Self, Error> {
        Self::from_reply(reply, reply.get(key).unwrap_or(Value::NIL))
    }
}
