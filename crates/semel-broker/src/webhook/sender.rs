//! One signed request to a webhook's receiver.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use semel_queue::{WebhookAttempt, WebhookReport};
use semel_wire::msgpack::Value;
use semel_wire::payload::Payload;
use sha2::Sha256;

use super::target;

pub(super) const ATTEMPT_TIME: Duration = Duration::from_secs(10);

type Failure = Box<dyn Error + Send + Sync>;

pub(super) struct Sender {
    allow_private: bool,
    /// Built on first use, so that a broker without webhooks never pays for it.
    client: OnceLock<Result<reqwest::Client, String>>,
}

impl Sender {
    pub(super) fn new(allow_private: bool) -> Self {
        Self { allow_private, client: OnceLock::new() }
    }

    pub(super) async fn make(&self, attempt: &WebhookAttempt) -> WebhookReport {
        let Err(error) = self.post(attempt).await else { return attempt.delivered() };
        let cause = root_cause(&*error);
        attempt.failed(&cause.to_string(), !cause.is::<target::BadUrl>())
    }

    async fn post(&self, attempt: &WebhookAttempt) -> Result<(), Failure> {
        let client = self.client.get_or_init(|| self.build_client().map_err(|error| error.to_string()));
        let json = Payload::from(Value::trusted(&attempt.body)).to_json();
        let mut request = (client.as_ref().map_err(String::as_str)?)
            .post(target::parse(&attempt.webhook.url, self.allow_private)?)
            .header("Content-Type", "application/json")
            .header("X-Webhook-Event", attempt.name)
            .header("X-Webhook-Timestamp", attempt.timestamp)
            .header("X-Webhook-Delivery", &attempt.delivery_id);
        if let Some(secret) = &attempt.webhook.secret {
            request = request.header("X-Webhook-Signature", signature(secret, json.as_bytes())?);
        }
        // A URL often holds a secret, and so stays out of the log.
        let status = request.body(json).send().await.map_err(reqwest::Error::without_url)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}").into()) }
    }

    /// A redirect or a proxy would take a call to an address that nobody checked, so there are neither.
    fn build_client(&self) -> Result<reqwest::Client, Failure> {
        let tls = semel_once::tls::client_config(semel_once::tls::Trust::System)?;
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("semel/", env!("CARGO_PKG_VERSION")))
            .timeout(ATTEMPT_TIME)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        Ok(if self.allow_private { builder } else { builder.dns_resolver(target::PublicOnly) }.build()?)
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

fn signature(secret: &str, body: &[u8]) -> Result<String, Failure> {
    Ok(hex::encode(Hmac::<Sha256>::new_from_slice(secret.as_bytes())?.chain_update(body).finalize().into_bytes()))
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
