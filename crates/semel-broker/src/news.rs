//! What a committed batch means for clients that were not part of it, on this broker or another.

use std::sync::Arc;

use bytes::Bytes;
use semel_queue::store::JobKey;
use semel_wire::event::EventKind;
use semel_wire::msgpack::{ArrayWriter, Bin, Kind, MapWriter, Value};

/// An event, encoded once for all its subscribers.
#[derive(Clone)]
pub(crate) struct EventFrame {
    pub(crate) queue: Arc<str>,
    pub(crate) kind: EventKind,
    pub(crate) frame: Bytes,
}

#[derive(Default)]
pub(crate) struct News {
    /// Queues that may have a job to pull.
    pub(crate) woken: Vec<Arc<str>>,
    /// Jobs that came to an end.
    pub(crate) ended: Vec<JobKey>,
    pub(crate) events: Vec<EventFrame>,
    /// When the engine next has something to do by itself.
    pub(crate) next_timer: Option<i64>,
    /// Whether some news was missed, so that anything may have happened.
    pub(crate) gap: bool,
}

impl News {
    pub(crate) fn gap() -> Self {
        Self { gap: true, ..Self::default() }
    }

    /// A map, so that a later release can add to it while older brokers still run.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut map = MapWriter::new(&mut bytes);
        map.put("woken", self.woken.iter().map(|queue| &**queue).collect::<Vec<_>>().as_slice());
        map.put("ended", self.ended.as_slice()).put("nextTimer", self.next_timer);
        let mut events = map.array("events");
        for event in &self.events {
            ArrayWriter::new(events.item()).push(&*event.queue).push(event.kind).push(Bin(&event.frame));
        }
        drop(events);
        drop(map);
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let Ok(map) = Value::parse(bytes) else { return Self::gap() };
        let list = |key| map.get(key).and_then(Value::as_array).into_iter().flatten();
        let event = |event: Value<'_>| {
            let mut parts = event.as_array()?;
            let (queue, kind) = (parts.next()?.as_str()?.into(), EventKind::from_name(parts.next()?.as_str()?)?);
            let Kind::Bin(frame) = parts.next()?.kind() else { return None };
            Some(EventFrame { queue, kind, frame: Bytes::copy_from_slice(frame) })
        };
        Self {
            woken: list("woken").filter_map(Value::as_str).map(Arc::from).collect(),
            ended: list("ended").filter_map(Value::as_i64).collect(),
            events: list("events").filter_map(event).collect(),
            next_timer: map.get("nextTimer").and_then(Value::as_i64),
            gap: false,
        }
    }
}
