//! libpq's URL syntax: `postgres://user:password@host:port,host:port/database?option=value`.

use percent_encoding::percent_decode_str;

pub(super) const ESCAPING_HINT: &str = "write @ as %40 and ? as %3F inside a user name, password or option";

/// The host, port and database of a URL, for a message. Credentials and options are left out.
pub fn redact(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return "PostgreSQL".to_owned() };
    let place = rest.split('?').next().and_then(|head| head.rsplit('@').next()).filter(|_| !is_ambiguous(url));
    format!("{scheme}://{}", place.unwrap_or("..."))
}

/// With an `@` after a `?`, either side of it may be part of a password, so no message may quote any part.
pub(super) fn is_ambiguous(url: &str) -> bool {
    url.split_once('?').is_some_and(|(_, after)| after.contains('@'))
}

/// Every option that the URL gives, in order and decoded. A host without a port gives an empty port.
pub(super) fn parse(url: &str) -> Result<Vec<(String, Vec<u8>)>, String> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let (credentials, rest) =
        split_credentials(rest.ok_or("the address must start with postgres:// or postgresql://")?);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = place.split_once('/').unwrap_or((place, ""));
    if servers.contains('@') {
        return Err(ESCAPING_HINT.into());
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs = vec![("user", user), ("password", password), ("dbname", database), ("host", &hosts)];
    pairs.retain(|(_, value)| !value.is_empty());
    if !servers.is_empty() {
        pairs.push(("port", &ports));
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(match pair.split_once('=').ok_or("write each option after the ? as name=value")? {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            ("requiressl", _) => ("sslmode", "prefer"),
            ("keepalives_retries", count) => ("keepalives_count", count),
            pair => pair,
        });
    }
    let decode =
        |(name, value)| (percent_decode_str(name).decode_utf8_lossy().into(), percent_decode_str(value).collect());
    Ok(pairs.into_iter().map(decode).collect())
}

/// libpq looks for the `@` only before the first `/`. A generated password often holds a `/`, and is accepted too.
fn split_credentials(rest: &str) -> (&str, &str) {
    let Some((before, after)) = rest.split_once('@') else { return ("", rest) };
    let is_past_the_host = before.split_once('/').is_some_and(|(start, path)| {
        !start.contains(':')
            || start.starts_with('[')
            || path.split_once('?').is_some_and(|(_, query)| query.contains('='))
    });
    if is_past_the_host { ("", rest) } else { (before, after) }
}

fn split_port(server: &str) -> Result<(&str, &str), String> {
    let Some(bracketed) = server.strip_prefix('[') else { return Ok(server.split_once(':').unwrap_or((server, ""))) };
    let split = bracketed.split_once("]:").or_else(|| Some((bracketed.strip_suffix(']')?, "")));
    split.ok_or_else(|| "write an IPv6 address as [::1] or [::1]:5432".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_is_split_where_libpq_splits_it() {
        for (url, expected) in [
            ("postgres://", ""),
            ("postgres://:6000", "port=6000"),
            ("postgres://[::1]:6000,b/shop", "dbname=shop host=::1,b port=6000,"),
            ("postgres://%2Fsockets/a%20b?ssl=true", "dbname=a b host=/sockets port= sslmode=require"),
            ("postgres://db:1/shop?user=ann@db&options=a+b", "dbname=shop host=db port=1 user=ann@db options=a+b"),
            ("postgres://ann:a/b?c@db", "user=ann password=a/b?c host=db port="),
        ] {
            let show = |(name, value)| format!("{name}={}", String::from_utf8(value).unwrap());
            assert_eq!(super::parse(url).unwrap().into_iter().map(show).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
