//! Checking where a webhook points: when it is added, and again for every connection.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use super::address::is_public;

const URL_BYTES: usize = 2048;
const LOOKUP_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadUrl {
    #[error("Webhook URL too long (max {URL_BYTES} characters)")]
    TooLong,
    #[error("Invalid URL format")]
    Malformed,
    #[error("Webhook URL must use http or https protocol")]
    Scheme,
    #[error("Webhook URL cannot point to a local or private address, unless the broker has --allow-private-webhooks")]
    Private,
}

/// Judges a URL by its text. An address in it is never resolved, so [`PublicOnly`] would not see it.
pub(super) fn parse(url: &str, allow_private: bool) -> Result<Url, BadUrl> {
    if url.len() > URL_BYTES {
        return Err(BadUrl::TooLong);
    }
    let url = Url::parse(url).map_err(|_| BadUrl::Malformed)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(BadUrl::Scheme);
    }
    let address: Option<IpAddr> = match url.host() {
        Some(Host::Ipv4(address)) => Some(address.into()),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    if allow_private || address.is_none_or(is_public) { Ok(url) } else { Err(BadUrl::Private) }
}

/// Judges the URL of a new webhook. A name that does not resolve yet passes, since each delivery checks again.
pub(crate) async fn vet(url: &str, allow_private: bool) -> Result<(), BadUrl> {
    let url = parse(url, allow_private)?;
    if let Some(name) = url.domain().filter(|_| !allow_private)
        && let Ok(Ok(mut addresses)) = tokio::time::timeout(LOOKUP_TIME, tokio::net::lookup_host((name, 0))).await
        && addresses.any(|address| !is_public(address.ip()))
    {
        return Err(BadUrl::Private);
    }
    Ok(())
}

/// The HTTP client connects to exactly the addresses that were checked here, so a name cannot change in between.
pub(super) struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if !addresses.iter().all(|address| is_public(address.ip())) {
                return Err(BadUrl::Private.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_private_address_is_refused() {
        for host in
            ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "[::1]", "[::ffff:7f00:1]", "a@10.1"]
        {
            let url = format!("http://{host}/hook");
            assert_eq!(parse(&url, false), Err(BadUrl::Private), "{url}");
            assert!(parse(&url, true).is_ok(), "{url}");
        }
    }

    #[test]
    fn only_http_urls_of_a_sane_length_are_taken() {
        assert!(parse("https://hooks.example/jobs", false).is_ok());
        assert_eq!(parse("ftp://hooks.example/", true), Err(BadUrl::Scheme));
        assert_eq!(parse("hooks.example", true), Err(BadUrl::Malformed));
        assert_eq!(parse(&format!("https://hooks.example/{}", "a".repeat(URL_BYTES)), true), Err(BadUrl::TooLong));
    }
}
