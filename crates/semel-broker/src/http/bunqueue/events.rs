//! Server-sent events. Each stream is a subscriber like one on TCP, whose frames are written out as text.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use bytes::BytesMut;
use semel_wire::command::ReqId;
use semel_wire::frame;
use semel_wire::msgpack::{MapWriter, Value};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Interval, MissedTickBehavior, timeout};

use super::client::{Client, Reply, at, copy, count, request};
use super::{Answer, Surface, health, json, packed, views};
use crate::Caller;
use crate::clock::system_time_ms;
use crate::http::api::problem;
use crate::http::lifetime::Lifetime;
use crate::http::limits::{COUNTED_QUEUES, SMALL_BYTES};
use crate::http::problem::Problem;
use crate::inbox::{ALL_QUEUES, Message, Requester, Subscription};
use crate::limits::OUTAGE_PATIENCE;
use crate::room::Held;
use crate::session::Session;

const TICK: Duration = Duration::from_secs(1);
const STATS_TICKS: u64 = 5;
const HEALTH_TICKS: u64 = 10;

struct Stream {
    surface: Arc<Surface>,
    client: Client,
    session: Arc<Session>,
    /// The session's outbox writes to the other end, so a stream that is not read meets the limits of a socket.
    frames: DuplexStream,
    received: BytesMut,
    lifetime: Lifetime,
    of_all_queues: bool,
    /// What is ready to be sent.
    text: Vec<u8>,
    /// It starts from the time, so that ids keep growing when a client connects again.
    last_id: i64,
    /// The queues that have had an event since their counts were sent, and the one whose counts were sent last.
    changed: BTreeSet<String>,
    counted: String,
    clock: Interval,
    ticks: u64,
    _permit: OwnedSemaphorePermit,
}

pub(super) async fn of_all(
    State(surface): State<Arc<Surface>>,
    Extension(caller): Extension<Caller>,
    Extension(lifetime): Extension<Lifetime>,
) -> Answer {
    let stream = Stream::new(surface, caller, lifetime, true)?;
    // Any token may hear of its own queues, and the writer sends it no others.
    let requester = Requester { session: stream.session.clone(), id: ReqId::default(), ticket: None };
    let subscription = Subscription { queue: ALL_QUEUES.into(), kinds: None };
    stream.client.handle.inbox.send(Message::Subscribe(Some(subscription), requester));
    stream.start().await
}

pub(super) async fn of_one(
    State(surface): State<Arc<Surface>>,
    Extension(caller): Extension<Caller>,
    Extension(lifetime): Extension<Lifetime>,
    Path(queue): Path<String>,
) -> Answer {
    let (request, bytes) = request("SubscribeEvents", |map| _ = map.put("queue", &queue));
    if let Err(refusal) = &request.asked {
        return Err(Problem::Invalid(refusal.to_string()));
    }
    let stream = Stream::new(surface, caller, lifetime, false)?;
    stream.client.handle.route(&stream.session, request, bytes, Held::default()).await;
    stream.start().await
}

impl Stream {
    fn new(surface: Arc<Surface>, caller: Caller, lifetime: Lifetime, of_all_queues: bool) -> Result<Self, Problem> {
        let permit = surface.streams.clone().try_acquire_owned();
        let _permit = permit.map_err(|_| Problem::NotReady("Too many event streams are open; close some"))?;
        let client = Client::new(&surface, caller);
        let session = client.handle.connect();
        session.admit(client.caller.clone());
        let ((pipe, frames), outbox) = (tokio::io::duplex(SMALL_BYTES), session.outbox.clone());
        tokio::spawn(async move { outbox.deliver(pipe).await });
        let mut clock = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            text: format!("retry: 3000\ndata: {{\"connected\":true,\"clientId\":\"{:016x}\"}}\n\n", fastrand::u64(..))
                .into(),
            last_id: system_time_ms() * 1000,
            received: BytesMut::new(),
            changed: BTreeSet::new(),
            counted: String::new(),
            ticks: 0,
            surface,
            client,
            session,
            frames,
            lifetime,
            of_all_queues,
            clock,
            _permit,
        })
    }

    /// The response begins once every broker knows of the subscription, so that nothing after it is missed.
    async fn start(mut self) -> Answer {
        let confirmed = timeout(OUTAGE_PATIENCE, self.confirmation()).await.ok().flatten();
        let reply = confirmed.ok_or(Problem::NotReady("The broker is stopping, or its storage is failing"))?;
        if let Some(refusal) = reply.refusal() {
            return Err(problem(refusal));
        }
        let chunks = futures_util::stream::unfold(self, |mut stream| async move {
            let (handle, caller) = (stream.client.handle.clone(), stream.client.caller.clone());
            let text = tokio::select! {
                biased;
                () = caller.revoked() => None,
                () = handle.stopping.cancelled() => None,
                text = stream.next_text() => text,
            };
            Some((Ok::<_, Infallible>(text?), stream))
        });
        // nginx holds a response back unless it is told not to.
        let headers = [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
        Ok((headers, Body::from_stream(chunks)).into_response())
    }

    async fn confirmation(&mut self) -> Option<Reply> {
        loop {
            match frame::split(&mut self.received, frame::MAX_BYTES).ok()?.map(Reply) {
                Some(frame) if frame.at("event").is_nil() => return Some(frame),
                Some(frame) => self.write_event(frame.at("event")),
                None if self.frames.read_buf(&mut self.received).await.ok()? == 0 => return None,
                None => {}
            }
        }
    }

    /// `None` once the outbox is closed, which is how a subscriber learns that it may have missed something.
    async fn next_text(&mut self) -> Option<Vec<u8>> {
        // Only a client that reads gets here again.
        self.lifetime.allow(Duration::ZERO);
        loop {
            while let Some(frame) = frame::split(&mut self.received, frame::MAX_BYTES).ok()? {
                self.write_event(at(Value::trusted(&frame), "event"));
            }
            if self.received.is_empty() {
                // One large result must not cost its size for as long as the stream lasts.
                self.received = BytesMut::with_capacity(4096);
            }
            if !self.text.is_empty() {
                return Some(std::mem::take(&mut self.text));
            }
            tokio::select! {
                biased;
                _ = self.clock.tick() => self.tick().await,
                read = self.frames.read_buf(&mut self.received) => {
                    read.ok().filter(|bytes| *bytes > 0)?;
                }
            }
        }
    }

    fn write(&mut self, name: &str, fields: impl FnOnce(&mut MapWriter<'_>)) {
        self.last_id += 1;
        self.text.extend(format!("id: {}\nevent: {name}\ndata: ", self.last_id).bytes());
        self.text.extend(json(Value::trusted(&packed(fields))));
        self.text.extend(b"\n\n");
    }

    fn write_event(&mut self, event: Value<'_>) {
        let Some((kind, queue)) = at(event, "eventType").as_str().zip(at(event, "queue").as_str()) else { return };
        if matches!(kind, "paused" | "resumed") {
            self.write(&format!("queue:{kind}"), |map| _ = map.put("queue", queue));
        }
        let name = match kind {
            "pulled" => "job:active".into(),
            "drained" => "queue:drained".into(),
            _ => format!("job:{kind}"),
        };
        self.write(&name, |map| copy(map, event, "queue jobId timestamp error progress prev delay"));
        if !self.changed.contains(queue) {
            self.changed.insert(queue.to_owned());
        }
    }

    /// A figure that cannot be read is left out. `health:status` says why.
    async fn tick(&mut self) {
        self.ticks += 1;
        // In turn by name, so that busy queues cannot keep the counts of another back.
        for _ in 0..COUNTED_QUEUES.min(self.changed.len()) {
            let mut later = self.changed.range::<String, _>((Excluded(&self.counted), Unbounded));
            self.counted = later.next().or(self.changed.first()).cloned().unwrap_or_default();
            self.changed.remove(&self.counted);
            if self.write_counts(&self.counted.clone()).await.is_err() {
                break;
            }
        }
        if self.of_all_queues && self.ticks.is_multiple_of(STATS_TICKS) {
            _ = self.write_stats().await;
        }
        if self.ticks.is_multiple_of(HEALTH_TICKS) {
            let surface = self.surface.clone();
            let healthy = health::is_healthy(&surface.site.handle);
            self.write("health:status", |map| health::write_process(map.put("ok", healthy), &surface));
        }
    }

    async fn write_counts(&mut self, queue: &str) -> Result<(), Problem> {
        let reply = self.client.run("GetJobCounts", |map| _ = map.put("queue", queue)).await?;
        let waiting = count(reply.at("counts.waiting")) + count(reply.at("counts.paused"));
        self.write("queue:counts", |map| {
            map.put("queue", queue).put("waiting", waiting);
            copy(map, reply.at("counts"), "prioritized active completed failed delayed");
        });
        Ok(())
    }

    async fn write_stats(&mut self) -> Result<(), Problem> {
        let (overview, queues) =
            (self.client.ask("DashboardOverview").await?, self.client.ask("DashboardQueues").await?);
        self.write("stats:snapshot", |map| {
            views::write_stats(map, &overview, &queues);
            copy(&mut map.map("workers"), overview.at("data.workers"), "total active");
            let mut by_name = map.map("queues");
            for queue in queues.list("data.queues") {
                let name = at(queue, "name").as_str().unwrap_or_default();
                copy(&mut by_name.map(name), queue, "waiting active delayed dlq paused");
            }
        });
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.session.outbox.close();
        self.client.handle.inbox.send(Message::Closed(self.session.clone()));
    }
}
