use std::fmt;
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{StatusCode, Url, header, redirect};
use semel_once::tls;

use super::token;
use crate::error::{Error, Result};
use crate::finish::cipher::random;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 32 << 10;

/// A server that stamps signatures by RFC 3161, over HTTP or HTTPS.
///
/// Each signature is one request, which is not repeated. The server learns only a digest of the signature.
pub struct TimestampAuthority {
    url: Url,
    timeout: Duration,
    /// Made at first use, so that an async task may load a signer.
    client: OnceLock<Result<Client, String>>,
}

impl TimestampAuthority {
    /// Checks the address, without calling it. A user and password in it are sent by basic authentication.
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::TimestampRefused("its address must be an http:// or https:// URL".into()))?;
        Ok(Self { url, timeout: DEFAULT_TIMEOUT, client: OnceLock::new() })
    }

    /// How long a request may take, from connecting to the last byte. The default is 15 seconds.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub(super) fn stamp(&self, signature: &[u8]) -> Result<Vec<u8>> {
        let nonce = random::<8>()?;
        let reply = self.exchange(token::request(signature, &nonce))?;
        Ok(token::from_reply(&reply, signature, &nonce)?.to_vec())
    }

    fn exchange(&self, query: Vec<u8>) -> Result<Vec<u8>> {
        let client = self.client.get_or_init(|| client().map_err(|error| root_cause(&*error)));
        let client = client.as_ref().map_err(|why| Error::TimestampRefused(why.clone()))?;
        let request = client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/timestamp-query");
        let response = request.timeout(self.timeout).body(query).send();
        let response = response.map_err(|error| Error::TimestampOutage(root_cause(&error.without_url())))?;

        let status = response.status();
        if status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) {
            return Err(Error::TimestampOutage(format!("it answered {status}")));
        } else if !status.is_success() {
            return Err(Error::TimestampRefused(format!("it answered {status}")));
        }
        let mut reply = Vec::new();
        match response.take(MAX_REPLY_BYTES as u64 + 1).read_to_end(&mut reply) {
            Ok(..=MAX_REPLY_BYTES) => Ok(reply),
            Ok(_) => Err(Error::TimestampRefused(format!("its answer is larger than {} KiB", MAX_REPLY_BYTES >> 10))),
            Err(error) => Err(Error::TimestampOutage(root_cause(&error))),
        }
    }
}

fn client() -> Result<Client, Box<dyn std::error::Error>> {
    let builder = Client::builder()
        .tls_backend_preconfigured(tls::client_config(tls::Trust::System)?)
        .user_agent(concat!("semel/", env!("CARGO_PKG_VERSION")))
        .timeout(None)
        .redirect(redirect::Policy::none());
    Ok(builder.build()?)
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The rest of the address may hold a secret.
impl fmt::Debug for TimestampAuthority {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TimestampAuthority").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}
