//! The HTTP client under `object_store`, which also mends the two answers of S3 that it would misread.

use std::time::Duration;

use async_trait::async_trait;
use jiff::SignedDuration;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::path::Path;
use object_store::{ClientConfigKey as Key, ClientOptions};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{ClientBuilder, NoProxy, Proxy, StatusCode};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use semel_once::tls::{self, Trust};

use super::Cause;

/// Stands in for `object_store`'s own connector, which panics unless the process has a default cryptography.
#[derive(Debug)]
pub(super) struct Connector {
    /// Trusted besides the system's.
    pub(super) authorities: Vec<CertificateDer<'static>>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = self.client(options).map_err(|source| object_store::Error::Generic { store: "S3", source })?;
        Ok(HttpClient::new(Transport(client)))
    }
}

impl Connector {
    fn client(&self, options: &ClientOptions) -> Result<reqwest::Client, Cause> {
        let value = |key| options.get_config_value(&key);
        let is_on =
            |key| value(key).is_some_and(|text| matches!(&*text.to_lowercase(), "1" | "true" | "on" | "yes" | "y"));

        // Decompression would hide an object's size.
        let mut builder = ClientBuilder::new().http1_only().no_gzip().no_brotli().no_zstd().no_deflate();
        builder = builder.user_agent(value(Key::UserAgent).unwrap_or_else(|| "semel".into()));
        type SetLimit = fn(ClientBuilder, Duration) -> ClientBuilder;
        let limits: [(Key, SetLimit); 4] = [
            (Key::Timeout, ClientBuilder::timeout),
            (Key::ConnectTimeout, ClientBuilder::connect_timeout),
            (Key::ReadTimeout, ClientBuilder::read_timeout),
            (Key::PoolIdleTimeout, ClientBuilder::pool_idle_timeout),
        ];
        for (key, set) in limits {
            let Some(text) = value(key) else { continue };
            let limit = text.parse::<SignedDuration>().and_then(Duration::try_from);
            let name = key.as_ref().to_uppercase();
            builder = set(builder, limit.map_err(|_| format!("AWS_{name} must be a duration like 30s"))?);
        }
        if let Some(count) = value(Key::PoolMaxIdlePerHost) {
            builder = builder.pool_max_idle_per_host(count.parse()?);
        }

        let mut authorities = self.authorities.clone();
        if let Some(url) = value(Key::ProxyUrl) {
            let excluded = value(Key::ProxyExcludes).and_then(|hosts| NoProxy::from_string(&hosts));
            builder = builder.proxy(Proxy::all(url)?.no_proxy(excluded));
            if let Some(pem) = value(Key::ProxyCaCertificate) {
                authorities.push(CertificateDer::from_pem_slice(pem.as_bytes())?);
            }
        }
        let trust = match (is_on(Key::AllowInvalidCertificates), is_on(Key::NoSystemCertificates)) {
            (true, _) => Trust::Anyone,
            (false, true) => {
                let mut roots = RootCertStore::empty();
                authorities.into_iter().try_for_each(|authority| roots.add(authority))?;
                Trust::Authorities(roots)
            }
            (false, false) => Trust::SystemAnd(authorities),
        };
        Ok(builder.tls_backend_preconfigured(tls::client_config(trust)?).https_only(!is_on(Key::AllowHttp)).build()?)
    }
}

#[derive(Debug)]
struct Transport(reqwest::Client);

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "list-type=2"));
        let (mut head, mut body) = self.0.call(request).await?.into_parts();
        if head.status == StatusCode::BAD_REQUEST {
            let text = body.bytes().await?;
            // S3 says 400 for an upload that stalled, and the client tries only a 408 again.
            if String::from_utf8_lossy(&text).contains("<Code>RequestTimeout</Code>") {
                head.status = StatusCode::REQUEST_TIMEOUT;
            }
            body = text.into();
        } else if is_listing && head.status.is_success() {
            body = wrap_keys(&String::from_utf8_lossy(&body.bytes().await?)).into();
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}

/// One key that is no valid [`Path`], such as `Icon\r` or `a//b`, would fail a whole listing. So every key passes
/// through the client percent-encoded, and [`listed_key`] gives it back.
fn wrap_keys(listing: &str) -> String {
    let wrap = |part: &str| match part.split_once("</Key>") {
        Some((key, rest)) => format!("{}</Key>{rest}", utf8_percent_encode(key, NON_ALPHANUMERIC)),
        None => part.to_owned(),
    };
    listing.split("<Key>").map(wrap).collect::<Vec<_>>().join("<Key>")
}

/// The key of an object in a listing, exactly as it is stored.
pub(super) fn listed_key(location: &Path) -> String {
    let xml = percent_decode_str(location.as_ref()).decode_utf8_lossy();
    quick_xml::escape::unescape(&xml).as_deref().unwrap_or(&xml).to_owned()
}
