//! Calling webhooks: signed, retried, and never in the way of the queue.
//!
//! Calls wait in memory, so a crash loses those not yet made.

mod address;
mod target;

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use backon::Retryable;
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use semel_queue::{Call, Notice};
use semel_wire::msgpack::{MapWriter, Value, to_vec};
use semel_wire::payload::Payload;
use sha2::Sha256;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::inbox::{Inbox, Message, Pending};

pub(crate) use target::vet;

/// The waits between the attempts of one call.
const RETRY_SECONDS: [u64; 5] = [1, 2, 8, 30, 120];
const ATTEMPT_TIME: Duration = Duration::from_secs(10);
/// Requests in flight to one webhook.
const CONCURRENCY: usize = 16;
/// The memory that the waiting calls of one webhook, and of all, may take. Beyond it, calls fail at once.
const BACKLOG_BYTES: usize = 32 << 20;
const TOTAL_BACKLOG_BYTES: usize = 128 << 20;
/// What a waiting call takes besides its event.
const CALL_OVERHEAD_BYTES: usize = 2048;

type Failure = Box<dyn Error + Send + Sync>;

/// Each webhook has limits of its own, so a dead receiver holds up no other.
struct Lane {
    requests: Semaphore,
    backlog: Arc<Semaphore>,
}

pub(crate) struct Webhooks {
    sender: Arc<Sender>,
    lanes: HashMap<String, Weak<Lane>>,
    backlog: Arc<Semaphore>,
    runtime: tokio::runtime::Handle,
    tasks: TaskTracker,
}

impl Webhooks {
    pub(crate) fn new(allow_private: bool, inbox: Inbox, tasks: TaskTracker) -> Self {
        Self {
            sender: Arc::new(Sender { allow_private, inbox, client: OnceLock::new() }),
            lanes: HashMap::new(),
            backlog: Arc::new(Semaphore::new(TOTAL_BACKLOG_BYTES)),
            runtime: tokio::runtime::Handle::current(),
            tasks,
        }
    }

    pub(crate) fn deliver(&mut self, notices: Vec<Notice>) {
        self.lanes.retain(|_, lane| lane.strong_count() > 0);
        for notice in notices {
            let (lane, sender, body) = (self.lane(&notice.webhook.id), self.sender.clone(), body(&notice));
            let bytes = u32::try_from(2 * body.len() + CALL_OVERHEAD_BYTES).unwrap_or(u32::MAX);
            let memory = [&lane.backlog, &self.backlog].map(|pool| pool.clone().try_acquire_many_owned(bytes));
            if memory.iter().any(Result::is_err) {
                tracing::debug!(webhook = %notice.webhook.id, "dropping a webhook call: too many are waiting");
                sender.record(&notice, false);
                continue;
            }
            let call = async move {
                sender.record(&notice, sender.call(&notice, body, &lane).await);
                drop(memory);
            };
            self.tasks.spawn_on(call, &self.runtime);
        }
    }

    fn lane(&mut self, webhook: &str) -> Arc<Lane> {
        self.lanes.get(webhook).and_then(Weak::upgrade).unwrap_or_else(|| {
            let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES));
            let lane = Arc::new(Lane { requests: Semaphore::new(CONCURRENCY), backlog });
            self.lanes.insert(webhook.to_owned(), Arc::downgrade(&lane));
            lane
        })
    }
}

/// The call's content, as MessagePack.
fn body(notice: &Notice) -> Vec<u8> {
    let (event, mut body) = (to_vec(&notice.event), Vec::new());
    let mut map = MapWriter::new(&mut body);
    map.put("event", notice.name);
    for key in ["timestamp", "jobId", "queue", "data", "error", "progress", "terminal"] {
        map.put_some(key, Value::trusted(&event).get(key));
    }
    drop(map);
    body
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

fn signature(secret: &str, body: &[u8]) -> Result<String, Failure> {
    Ok(hex::encode(Hmac::<Sha256>::new_from_slice(secret.as_bytes())?.chain_update(body).finalize().into_bytes()))
}

struct Sender {
    allow_private: bool,
    inbox: Inbox,
    /// Built on first use, because reading the system's certificates takes longer than all the rest of a start.
    client: OnceLock<Result<reqwest::Client, String>>,
}

impl Sender {
    fn record(&self, notice: &Notice, delivered: bool) {
        let call = Call::webhook_result(notice.webhook.id.clone(), delivered);
        self.inbox.send(Message::Calls(vec![Pending::internal(call)]));
    }

    async fn call(&self, notice: &Notice, body: Vec<u8>, lane: &Lane) -> bool {
        let json = Bytes::from(Payload::from(Value::trusted(&body)).to_json());
        drop(body);
        let delivery = format!("{:016x}{:016x}", fastrand::u64(..), fastrand::u64(..));
        let attempt = || async {
            let _turn = lane.requests.acquire().await;
            Box::pin(self.attempt(notice, &delivery, json.clone())).await
        };
        let waits = RETRY_SECONDS.into_iter().map(Duration::from_secs);
        let outcome = attempt.retry(waits).when(|error| !root_cause(&**error).is::<target::BadUrl>()).await;
        if let Err(error) = &outcome {
            tracing::warn!(webhook = %notice.webhook.id, error = %root_cause(&**error), "a webhook call failed");
        }
        outcome.is_ok()
    }

    async fn attempt(&self, notice: &Notice, delivery: &str, json: Bytes) -> Result<(), Failure> {
        let client = self.client.get_or_init(|| self.build_client().map_err(|error| error.to_string()));
        let mut request = (client.as_ref().map_err(String::as_str)?)
            .post(target::parse(&notice.webhook.url, self.allow_private)?)
            .header("Content-Type", "application/json")
            .header("X-Webhook-Event", notice.name)
            .header("X-Webhook-Timestamp", notice.event.timestamp)
            .header("X-Webhook-Delivery", delivery);
        if let Some(secret) = &notice.webhook.secret {
            request = request.header("X-Webhook-Signature", signature(secret, &json)?);
        }
        // A URL often holds a secret, and so stays out of the log.
        let status = request.body(json).send().await.map_err(reqwest::Error::without_url)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}").into()) }
    }

    /// A redirect or a proxy would take a call to an address that nobody checked, so there are neither.
    fn build_client(&self) -> Result<reqwest::Client, Failure> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = rustls::ClientConfig::builder_with_provider(crate::net::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("semel/", env!("CARGO_PKG_VERSION")))
            .timeout(ATTEMPT_TIME)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        Ok(if self.allow_private { builder } else { builder.dns_resolver(target::PublicOnly) }.build()?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_signature_is_hmac_sha256_in_hex() {
        // RFC 4231, test case 2.
        let signature = super::signature("Jefe", b"what do ya want for nothing?").unwrap();
        assert_eq!(signature, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    }
}
