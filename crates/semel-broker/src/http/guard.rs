//! Who may ask: tokens, and what keeps the pages of other sites out of a broker that has none.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Site;
use super::problem::Problem;
use crate::Caller;

/// With Trusted Types and no policy, a browser refuses to turn any string into markup or code. A picture that needs
/// the token is fetched by a script, and so shown as a blob.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// A header that is not text reads as empty, which no check accepts.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

pub(super) async fn keep_other_sites_out(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match admit(&site, &request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The token travels only in a header that a script must set, never in a cookie that a browser would add by itself.
pub(super) fn caller(site: &Site, headers: &HeaderMap) -> Option<Caller> {
    let offered = header(headers, "authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    site.handle.tokens.admit(offered.map(|(_, token)| token.trim()))
}

/// Gives the request its [`Caller`], as an extension. Nothing can be read or changed without one.
pub(super) async fn authenticate(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let Some(caller) = caller(&site, request.headers()) else { return Problem::Unauthorized.into_response() };
    request.extensions_mut().insert(caller);
    next.run(request).await
}

fn admit(site: &Site, request: &Request) -> Result<(), Problem> {
    let (headers, path) = (request.headers(), request.uri().path());
    // A link in an alert may open the dashboard. Its page holds no data, and no address of it changes anything.
    let follows_link =
        request.method() == Method::GET && path == "/" && header(headers, "sec-fetch-dest") == Some("document");
    if is_cross_site(headers) && !follows_link {
        return Err(Problem::CrossSite);
    }
    // Load balancers probe under any name.
    let is_probe = matches!(path, "/healthz" | "/readyz") || super::bunqueue::PROBES.contains(&path);
    if is_probe || knows_host(site, headers) { Ok(()) } else { Err(Problem::UnknownHost) }
}

pub(super) fn knows_host(site: &Site, headers: &HeaderMap) -> bool {
    site.handle.tokens.required() || header(headers, "host").is_none_or(|host| is_ours(host, &site.hosts))
}

/// Browsers send `Sec-Fetch-Site` only to HTTPS and loopback, but `Origin` with all that could read or change something.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (header(headers, "sec-fetch-site"), header(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
            !authority.zip(header(headers, "host")).is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
        }
        (None, None) => false,
    }
}

/// Any other name may be a stranger's, pointed at this machine so that the stranger's page counts as the same origin.
fn is_ours(host: &str, names: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let host = authority.host();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.iter().map(String::as_str).chain(["localhost"]).any(|name| name.eq_ignore_ascii_case(host))
}
